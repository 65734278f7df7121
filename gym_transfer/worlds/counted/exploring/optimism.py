"""Optimism for noisy worlds, in which an action that was unlucky in its few tries would never get another."""

from collections.abc import Sequence

import numpy as np

from gym_transfer.mdp import QTable
from gym_transfer.mdp.assemble import Steps
from gym_transfer.worlds.counted.counting import CountingWorld


def plan_by_node(world: CountingWorld, table: QTable) -> np.ndarray:
    """Return a copy of one of the world's tables with a row for each node of its graph."""
    return table[table.rows(world.graph.keys)]


def optimistic_plan(
    world: CountingWorld, plan: np.ndarray, pairs: Sequence[int], gamma: float, fewest_tries: int, has_routes: bool
) -> tuple[np.ndarray, int]:
    """Plan as if each pair had been tried some more times, and all of those had turned out well.

    The added tries grow with the square root of the real ones, so the optimism fades.

    Args:
        world: The model.
        plan: Its values without optimism, by node.
        pairs: The state-action pairs to be optimistic about.
        gamma: The discount.
        fewest_tries: The fewest tries to add.
        has_routes: Whether the plan leads to any reward yet.

    Returns:
        The optimistic values by node, and the number of tries that were added to each pair.
    """
    steps = world.counts.estimate()
    mean_tries = steps.weights.sum() / len(pairs)
    added_tries = max(fewest_tries, round(np.sqrt(mean_tries)))
    best_value = plan[plan.any(axis=1)].max() if has_routes else max(plan.max(), 1)
    lucky = _lucky_tries(steps, np.array(pairs, dtype=np.int64), added_tries, plan, gamma, best_value)
    both = Steps(*map(np.concatenate, zip(steps, lucky, strict=True)))
    return plan_by_node(world, world.solve(both, gamma)), added_tries


def _lucky_tries(
    steps: Steps, pairs: np.ndarray, count: int, plan: np.ndarray, gamma: float, best_value: float
) -> Steps:
    """Return ``count`` imagined tries of each pair.

    Such a try has the best outcome that any action has had in that state. For an action with fewer than ``count``
    real tries, it ends the episode with ``best_value``.
    """
    n_actions = plan.shape[1]
    nodes = pairs // n_actions
    futures = gamma * plan.max(axis=1)[steps.next_states] * ~steps.terminated
    worst_first = np.argsort(steps.rewards + futures, kind="stable")
    best_rank = np.zeros(len(plan), dtype=np.int64)
    np.maximum.at(best_rank, steps.pairs[worst_first] // n_actions, np.arange(len(worst_first)))
    best_outcome = worst_first[best_rank[nodes]]

    real_tries = np.bincount(steps.pairs, steps.weights, plan.size)[pairs]
    is_known = real_tries > count - 0.5  # the weights are counts, but for rounding
    return Steps(
        pairs=pairs,
        next_states=np.where(is_known, steps.next_states[best_outcome], nodes),
        terminated=steps.terminated[best_outcome] | ~is_known,
        weights=np.full(len(pairs), float(count)),
        rewards=np.where(is_known, steps.rewards[best_outcome], best_value),
    )
