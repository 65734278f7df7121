"""An MDP as the kernels read it: each state's actions, and each action's reward and outcomes."""

from typing import NamedTuple

import numpy as np

from gym_transfer._jit import kernel
from gym_transfer.mdp import FiniteMDP
from gym_transfer.similarity.transport import transport_cost


class Actions(NamedTuple):
    """State s has actions ``first[s]:first[s + 1]``, and action α has outcomes ``start[α]:start[α + 1]``."""

    first: np.ndarray
    start: np.ndarray
    rewards: np.ndarray
    ends: np.ndarray
    chances: np.ndarray


@kernel()
def _distinct(
    first: np.ndarray, start: np.ndarray, rewards: np.ndarray, ends: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """For each action, whether no earlier action of its state has the same reward and outcomes."""
    distinct = np.ones(len(rewards), dtype=np.bool_)
    for state in range(len(first) - 1):
        for a in range(first[state], first[state + 1]):
            for b in range(first[state], a):
                size = start[a + 1] - start[a]
                same = rewards[a] == rewards[b] and size == start[b + 1] - start[b]
                for i in range(size if same else 0):
                    same &= ends[start[a] + i] == ends[start[b] + i] and chances[start[a] + i] == chances[start[b] + i]
                distinct[a] &= not same
    return distinct


def _offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate(([0], np.cumsum(counts))).astype(np.int64)


def read_actions(mdp: FiniteMDP, rewards: np.ndarray) -> Actions:
    """The available actions, with ``rewards[s, a]``. The likeliest outcome comes first, for good first plans."""
    pairs, ends, chances, _ = mdp.outcomes
    order = np.lexsort((-chances, pairs))
    sizes = np.diff(mdp.transitions.indptr)[mdp.action_mask.ravel()]
    first = _offsets(mdp.action_mask.sum(axis=1))
    return Actions(first, _offsets(sizes), rewards[mdp.action_mask], ends[order].astype(np.uint32), chances[order])


def without_duplicates(actions: Actions) -> Actions:
    """Drop each action that repeats another of its state, which changes no Hausdorff distance."""
    keep, sizes = _distinct(*actions), np.diff(actions.start)
    outcomes = np.repeat(keep, sizes)
    first = _offsets(keep)[actions.first]
    return Actions(
        first, _offsets(sizes[keep]), actions.rewards[keep], actions.ends[outcomes], actions.chances[outcomes]
    )


def action_costs(
    source: Actions, target: Actions, u: int, v: int, e: np.ndarray, weight: float, c: float
) -> np.ndarray:
    """``weight |r_α − r_β| + c EMD(p_α, p_β; e)`` for each action α of state u and β of state v."""
    alphas, betas = np.arange(*source.first[u : u + 2]), np.arange(*target.first[v : v + 2])
    if len(source.ends) == len(source.rewards) and len(target.ends) == len(target.rewards):
        moves = e[source.ends[alphas, None], target.ends[betas]]
    else:
        moves = np.empty((len(alphas), len(betas)))
        for i, j in np.ndindex(moves.shape):
            p, q = slice(*source.start[alphas[i] :][:2]), slice(*target.start[betas[j] :][:2])
            moves[i, j] = transport_cost(source.chances[p], target.chances[q], e[source.ends[p, None], target.ends[q]])
    return weight * np.abs(source.rewards[alphas, None] - target.rewards[betas]) + c * moves
