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


def is_bare_grid(box: Sandbox) -> bool:
    """Whether no wrapper, subclass or patch can have changed the grid's rules."""
    patched = any(callable(getattr(GridEnv, name, None)) for name in vars(box.base))
    return type(box.env) is GridEnv and not patched


def grid_mdp(env: GridEnv) -> FiniteMDP:
    """The MDP of a bare `GridEnv`."""
    n, number, size = env.layout.n_states, env.mdp_states, env.mdp_size
    is_goal = np.isin(np.arange(n), env.task.goals)
    chances = np.where(np.eye(4), 1 - env.slip, env.slip / 3)
    chosen, taken = np.nonzero(chances)
    pairs, ends = (4 * number[:, None] + chosen).ravel(), env.layout.moves[:, taken].ravel()
    return FiniteMDP(
        size,
        4,
        Outcomes(pairs, number[ends], np.tile(chances[chosen, taken], n), env.goal_reward * is_goal[ends]),
        terminal=np.bincount(number, env.layout.holes | is_goal, size) > 0,
        action_mask=np.bincount(pairs, minlength=4 * size).reshape(size, 4) > 0,
        initial=np.bincount(number, env.initial_state_distrib, size),
        method="model",
        keys=None if env.observation in ("index", "cell") else [as_key(env.observe(state)) for state in range(n)],
        extra_end=False,
        codec=Codec.of_env(env),
    )


def bears_out(env: GridEnv, mdp: FiniteMDP, seed: int) -> bool:
    """Whether real steps of a copy agree with ``mdp``: each step that pays, up to some number, and as many others."""
    twin, rng, table = copy(env), np.random.default_rng(seed), mdp.transitions
    twin.render_mode = None
    twin.reset(seed=seed)
    number = env.mdp_states
    agrees, twin.max_steps = mdp.initial[number[twin.s]] > 0, math.inf
    paying = np.flatnonzero(mdp.rewards)[:_REAL_STEPS]
    for pair in [*paying.tolist(), *rng.choice(np.flatnonzero(mdp.action_mask), _REAL_STEPS).tolist()]:
        twin.s, action = int(np.searchsorted(number, pair // 4)), pair % 4
        _, reward, terminated, _, _ = twin.step(action)
        span = slice(*table.indptr[pair : pair + 2])
        listed = zip(table.indices[span].tolist(), mdp.outcome_rewards[span].tolist(), strict=True)
        agrees &= (number[twin.s], reward) in listed and terminated == mdp.terminal[number[twin.s]]
    return bool(agrees)
