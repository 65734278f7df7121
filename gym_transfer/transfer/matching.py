"""The SS2 paper's four ways to start a Q-table from others (its Algorithms 2 and 3)."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal, get_args

import numpy as np

from gym_transfer import _checks
from gym_transfer.similarity.distance import MDPDistance
from gym_transfer.similarity.storage import ties, within_rounding
from gym_transfer.similarity.transport import uniform_plan

TransferMethod = Literal["state-act", "state", "avg-act", "avg"]
METHODS = get_args(TransferMethod)

# So many pairs of actions are compared at once, which bounds the memory.
_ACTION_PAIRS = 2**18


def _matched_actions(distance: MDPDistance, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """For each pair of states and each target action the nearest source action, keeping the same index on ties."""
    nearest = ties(distance.action_excesses(u, v), axis=1)
    chosen = nearest.argmax(axis=1)
    pairs, shared = np.nonzero(nearest.diagonal(axis1=1, axis2=2))
    chosen[pairs, shared] = shared
    return chosen


def _copied_values(
    table: np.ndarray, distance: MDPDistance, u: np.ndarray, v: np.ndarray, method: TransferMethod
) -> np.ndarray:
    """The row that each source state in ``u`` gives to the target state in ``v``."""
    if method.endswith("-act"):
        return table[u[:, None], _matched_actions(distance, u, v)]
    return table[u]


def _owners(distances: Sequence[MDPDistance]) -> np.ndarray:
    """For each target state, the first source that holds a nearest state."""
    return ties(np.array([one.least_excess() for one in distances])).argmax(axis=0)


def beyond_reach(distances: Sequence[MDPDistance]) -> np.ndarray:
    """`MDPDistance.beyond_reach` for several sources that act as one."""
    each = [one.beyond_reach() for one in distances]
    if len(each) == 1 or distances[0].metric == "uniform":
        return reduce(np.intersect1d, each)
    owners = _owners(distances)
    return np.sort(np.concatenate([states[owners[states] == number] for number, states in enumerate(each)]))


def _shares(distances: Sequence[MDPDistance], method: TransferMethod) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return source states, target states, and the weight that each source state has in its target state.

    The source states are numbered through all the sources, one after another.
    """
    sizes = [distance.source.n_states for distance in distances]
    n = sum(sizes)
    m = distances[0].target.n_states
    if method.startswith("avg"):
        _checks.fits_in_memory(f"method={method!r} on {n:,} by {m:,} states", 64.0 * n * m, "use a 'state' method")
        excess = distances[0].excess
        if len(distances) > 1:
            excess = np.vstack([distance.excess for distance in distances])
        plan = uniform_plan(excess)
        rows, columns = np.nonzero(plan > 1e-9 / plan.size)
        return rows, columns, plan[rows, columns] / plan.sum(axis=0)[columns]

    first_states = np.cumsum([0, *sizes[:-1]])
    owners = _owners(distances)
    columns = np.arange(m)
    nearest = np.array([distance.nearest() for distance in distances])
    return first_states[owners] + nearest[owners, columns], columns, np.ones(m)


def match(tables: Sequence[np.ndarray], distances: Sequence[MDPDistance], method: TransferMethod) -> np.ndarray:
    """The target's table, from finite tables that fit their distances."""
    result = np.zeros(distances[0].target.action_mask.shape)
    if distances[0].metric == "uniform":  # every plan is optimal, so take the one that favours no state
        if method == "avg":
            return result + np.vstack(tables).mean(axis=0)
        return result + tables[0][0]

    rows, columns, weights = _shares(distances, method)
    first_state = 0
    for table, distance in zip(tables, distances, strict=True):
        own = np.flatnonzero((rows >= first_state) & (rows < first_state + len(table)))
        n_batches = len(own) * table.shape[1] * result.shape[1] // _ACTION_PAIRS + 1
        for batch in np.array_split(own, n_batches):
            values = _copied_values(table, distance, rows[batch] - first_state, columns[batch], method)
            np.add.at(result, columns[batch], weights[batch, None] * values)
        first_state += len(table)
    return result


def match_each(table: np.ndarray, distance: MDPDistance, sizes: Sequence[int], method: TransferMethod) -> np.ndarray:
    """`match` by a ``state`` method, for each of several sources that lie side by side in one MDP.

    ``sizes`` has their numbers of states. The result has the shape (sources, target states, actions).
    """
    excess = distance.excess
    n_target_states = distance.target.n_states
    first_states = np.cumsum([0, *sizes[:-1]])
    least = np.minimum.reduceat(excess, first_states)
    is_nearest = excess <= np.repeat(within_rounding(least), sizes, axis=0)
    numbers = np.arange(len(excess), dtype=np.int32)[:, None]
    first_nearest = np.minimum.reduceat(np.where(is_nearest, numbers, len(excess)), first_states)
    targets = np.tile(np.arange(n_target_states), len(sizes))
    values = _copied_values(table, distance, first_nearest.ravel(), targets, method)
    return values.reshape(len(sizes), n_target_states, -1)
