"""Optimism for noisy worlds, in which an action that was unlucky in its few tries would never get another."""

from collections.abc import Iterable

import numpy as np

from gym_transfer.mdp.assemble import Steps


def with_optimism(
    steps: Steps, pairs: Iterable[int], enough: int, plan: np.ndarray, gamma: float, prize: float
) -> Steps:
    """``steps``, with ``enough`` more tries of each of ``pairs`` that turn out well.

    Such a try has the best outcome that any action has had in that state, by ``plan[node, action]``. For an action
    with fewer than ``enough`` real tries, it ends the episode with ``prize``.
    """
    hoped, width, values = np.fromiter(pairs, dtype=np.int64), plan.shape[1], plan.max(axis=1)
    order = np.argsort(steps.rewards + gamma * values[steps.next_states] * ~steps.terminated, kind="stable")
    luckiest = np.zeros(len(plan), dtype=np.int64)
    np.maximum.at(luckiest, steps.pairs[order] // width, np.arange(len(order)))
    best, known = order[luckiest[hoped // width]], np.bincount(steps.pairs, steps.weights, plan.size) > enough - 0.5
    hopes = Steps(
        hoped,
        np.where(known[hoped], steps.next_states[best], hoped // width),
        steps.terminated[best] | ~known[hoped],
        np.full(len(hoped), float(enough)),
        np.where(known[hoped], steps.rewards[best], prize),
    )
    return Steps(*map(np.concatenate, zip(steps, hopes, strict=True)))
