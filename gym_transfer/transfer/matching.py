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

_ACTION_PAIRS = 2**18  # compared at once


def _matched_actions(distance: MDPDistance, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """For each pair of states and each target action the nearest source action, keeping the same index on ties."""
    nearest = ties(distance.action_excesses(u, v), axis=1)
    chosen = nearest.argmax(axis=1)
    pairs, shared = np.nonzero(nearest.diagonal(axis1=1, axis2=2))
    chosen[pairs, shared] = shared
    return chosen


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
    """Source states, numbered through all the sources; target states; and the weight of one in the other."""
    n, m = sum(one.source.n_states for one in distances), distances[0].target.n_states
    if method.startswith("avg"):
        _checks.fits_in_memory(f"method={method!r} on {n:,} by {m:,} states", 64.0 * n * m, "use a 'state' method")
        plan = uniform_plan(distances[0].excess if len(distances) == 1 else np.vstack([d.excess for d in distances]))
        rows, columns = np.nonzero(plan > 1e-9 / plan.size)
        return rows, columns, plan[rows, columns] / plan.sum(axis=0)[columns]
    firsts = np.cumsum([0] + [one.source.n_states for one in distances[:-1]])
    owners, columns = _owners(distances), np.arange(m)
    return firsts[owners] + np.array([one.nearest() for one in distances])[owners, columns], columns, np.ones(m)


def match(tables: Sequence[np.ndarray], distances: Sequence[MDPDistance], method: TransferMethod) -> np.ndarray:
    """The target's table, from finite tables that fit their distances."""
    result = np.zeros(distances[0].target.action_mask.shape)
    if distances[0].metric == "uniform":  # every plan is optimal, so take the one that favours no state
        return result + (np.vstack(tables).mean(axis=0) if method == "avg" else tables[0][0])
    rows, columns, weights = _shares(distances, method)
    for table, distance in zip(tables, distances, strict=True):
        own = np.flatnonzero((rows >= 0) & (rows < len(table)))
        for some in np.array_split(own, len(own) * table.shape[1] * result.shape[1] // _ACTION_PAIRS + 1):
            u, v = rows[some], columns[some]
            values = table[u[:, None], _matched_actions(distance, u, v)] if method.endswith("-act") else table[u]
            np.add.at(result, v, weights[some, None] * values)
        rows = rows - len(table)
    return result


def match_each(table: np.ndarray, distance: MDPDistance, sizes: Sequence[int], method: TransferMethod) -> np.ndarray:
    """`match` by a ``state`` method for each source lying side by side; shape (sources, states, actions)."""
    firsts, excess = np.cumsum([0, *sizes[:-1]]), distance.excess
    tied = excess <= np.repeat(within_rounding(np.minimum.reduceat(excess, firsts)), sizes, axis=0)
    u = np.minimum.reduceat(
        np.where(tied, np.arange(len(excess), dtype=np.int32)[:, None], len(excess)), firsts
    ).ravel()
    v = np.tile(np.arange(distance.target.n_states), len(sizes))
    values = table[u[:, None], _matched_actions(distance, u, v)] if method == "state-act" else table[u]
    return values.reshape(len(sizes), distance.target.n_states, -1)
