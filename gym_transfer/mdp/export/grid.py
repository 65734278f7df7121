"""Export of our own grids, straight from their layout."""

import numpy as np

from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp.arrays import Outcomes
from gym_transfer.mdp.export.sandbox import Sandbox
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.states import as_key


def is_bare_grid(box: Sandbox) -> bool:
    """Whether no wrapper, subclass or patch can have changed the grid's rules."""
    patched = any(callable(getattr(GridEnv, name, None)) for name in vars(box.base))
    return type(box.env) is GridEnv and not patched


def grid_mdp(env: GridEnv) -> FiniteMDP:
    """The MDP of a bare `GridEnv`, which needs no checking."""
    n = env.layout.n_states
    is_goal = np.isin(np.arange(n), env.task.goals)
    chances = np.where(np.eye(4), 1 - env.slip, env.slip / 3)
    chosen, taken = np.nonzero(chances)
    pairs, ends = (4 * np.arange(n)[:, None] + chosen).ravel(), env.layout.moves[:, taken].ravel()
    return FiniteMDP(
        n,
        4,
        Outcomes(pairs, ends, np.tile(chances[chosen, taken], n), env.goal_reward * is_goal[ends]),
        terminal=env.layout.holes | is_goal,
        initial=env.initial_state_distrib,
        method="model",
        keys=None if env.observation == "index" else [as_key(env.observe(state)) for state in range(n)],
        extra_end=False,
    )
