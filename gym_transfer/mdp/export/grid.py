"""Export of our own grids, straight from their layout."""

import math
from copy import copy

import numpy as np

from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp.arrays import Outcomes
from gym_transfer.mdp.export.sandbox import Sandbox
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.states import Codec, as_key

_REAL_STEPS = 20


def is_bare_grid(sandbox: Sandbox) -> bool:
    """Whether no wrapper, subclass or patch can have changed the grid's rules, and no noise blurs its states."""
    patched = any(callable(getattr(GridEnv, name, None)) for name in vars(sandbox.base))
    return type(sandbox.env) is GridEnv and not patched and not sandbox.base.noise


def grid_mdp(env: GridEnv) -> FiniteMDP:
    """The MDP of a bare `GridEnv`."""
    layout = env.layout
    number = env.mdp_states
    size = env.mdp_size
    is_goal = np.isin(np.arange(layout.n_states), env.task.goals)

    # In every state, a chosen action turns into each taken one with the same probability.
    probabilities = np.where(np.eye(4), 1 - env.slip, env.slip / 3)
    chosen, taken = np.nonzero(probabilities)
    pairs = (4 * number[:, None] + chosen).ravel()
    next_states = layout.moves[:, taken].ravel()
    outcomes = Outcomes(
        pairs=pairs,
        next_states=number[next_states],
        probabilities=np.tile(probabilities[chosen, taken], layout.n_states),
        rewards=env.goal_reward * is_goal[next_states],
    )

    codec = Codec.of_env(env)
    if not codec.numbered:
        codec = codec.replace(states=[as_key(env.observe(state)) for state in range(layout.n_states)])
    return FiniteMDP(
        size,
        4,
        outcomes,
        terminal=np.bincount(number, layout.holes | is_goal, size) > 0,
        action_mask=np.bincount(pairs, minlength=4 * size).reshape(size, 4) > 0,
        initial=np.bincount(number, env.initial_state_distrib, size),
        method="model",
        extra_end=False,
        codec=codec,
    )


def agrees_with_real_steps(env: GridEnv, mdp: FiniteMDP, seed: int) -> bool:
    """Whether a copy of ``env`` does what ``mdp`` says, in some steps that pay and in as many random ones."""
    trial = copy(env)
    trial.render_mode = None
    trial.reset(seed=seed)
    trial.max_steps = math.inf  # this makes a timed reward constant
    number = env.mdp_states
    if not mdp.initial[number[trial.s]] > 0:
        return False

    table = mdp.transitions
    paying_pairs = np.flatnonzero(mdp.rewards)[:_REAL_STEPS]
    random_pairs = np.random.default_rng(seed).choice(np.flatnonzero(mdp.action_mask), _REAL_STEPS)
    for pair in paying_pairs.tolist() + random_pairs.tolist():
        state, action = divmod(pair, 4)
        trial.s = int(np.searchsorted(number, state))
        _, reward, terminated, _, _ = trial.step(action)
        next_state = number[trial.s]
        entries = slice(table.indptr[pair], table.indptr[pair + 1])
        listed = zip(table.indices[entries].tolist(), mdp.outcome_rewards[entries].tolist(), strict=True)
        if (next_state, reward) not in listed or terminated != mdp.terminal[next_state]:
            return False
    return True
