"""Lower bounds to start from. No sweep lowers them, so distances only rise."""

from typing import NamedTuple

import numpy as np

from gym_transfer._jit import kernel
from gym_transfer.mdp.backups import back_up
from gym_transfer.similarity.actions import Actions, ComparedMDP, Recursion


class Ends(NamedTuple):
    """The distance where one state has no actions, and where both have none. The second is below 0."""

    one: float
    both: float


def ending_chance(task: ComparedMDP, steps: np.ndarray, how: Recursion) -> np.ndarray:
    """Return each state's discounted chance of ending in a state without actions, under the policy that avoids it best.

    The distance between two endings lies below zero, so zeros are no lower bound. ``ends.both`` times the lesser of two
    states' chances is one.
    """
    mdp = task.mdp
    return -back_up(mdp, np.zeros(mdp.rewards.shape), mdp.live - 1.0, steps, how.scale * how.c)


def _with_margin(values: np.ndarray, how: Recursion) -> np.ndarray:
    """Lower the first row and raise the second, by more than rounding can have moved them."""
    return values * (1 + np.array([[-1e-11], [1e-11]]) / (1 - how.scale * how.c))


def value_bounds(task: ComparedMDP, steps: np.ndarray, how: Recursion, ends: Ends, lowest_reward: float) -> np.ndarray:
    """Two optimal values, V and V', such that ``e(u, v) >= V(u) − V'(v)``, and the same the other way round.

    The distance pays at least the difference of any two values that obey the recursion's own discount. An ending is
    worth ``ends.one`` to V and ``ends.one − ends.both`` to V', and a margin covers the rounding in both.
    """
    mdp = task.mdp
    gamma = how.scale * how.c
    rewards = how.scale * how.weight * (task.rewards - lowest_reward)
    values = [back_up(mdp, rewards, ~mdp.live * end, steps, gamma) for end in (ends.one, ends.one - ends.both)]
    return _with_margin(np.array(values), how)


def action_value_bounds(actions: Actions, values: np.ndarray, how: Recursion, lowest_reward: float) -> np.ndarray:
    """The Q-values of `value_bounds`'s ``values``, which bound the scaled distance between actions in the same way."""
    future = np.add.reduceat(actions.chances * values[:, actions.ends], actions.start[:-1], axis=1)
    return np.ascontiguousarray(
        _with_margin(how.scale * (how.weight * (actions.rewards - lowest_reward) + how.c * future), how)
    )


@kernel(_nrt=False)
def fill_lower_bounds(e: np.ndarray, ours: np.ndarray, theirs: np.ndarray, both: float) -> None:
    """Fill in the best bound. Each side has the rows V, V' and the chance of an ending."""
    for u in range(len(e)):
        for v in range(e.shape[1]):
            gap = max(ours[0, u] - theirs[1, v], theirs[0, v] - ours[1, u])
            e[u, v] = max(gap, both * min(ours[2, u], theirs[2, v])) + 0.0  # no negative zeros
