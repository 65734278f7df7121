"""The SS2 paper's four ways to start a Q-table from others (its Algorithms 2 and 3)."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from gym_transfer import _checks
from gym_transfer.mdp.tables import as_table, finite_table
from gym_transfer.similarity.distance import MDPDistance, ties
from gym_transfer.similarity.transport import uniform_plan

Method = Literal["state-act", "state", "avg-act", "avg"]
METHODS = get_args(Method)


def _source_table(q: Any, distance: MDPDistance, method: str) -> np.ndarray:
    if not isinstance(distance, MDPDistance):
        raise TypeError(f"distance must come from ss2_distance, song_distance or uniform_distance, got {distance!r}")
    source, table = distance.source, as_table(q, distance.source)
    if method.endswith("-act") and distance.metric != "ss2":
        raise ValueError(
            f"method={method!r} needs action distances, which {distance.metric} lacks; "
            f"use ss2_distance, or method={method[:-4]!r}"
        )
    if not method.endswith("-act") and source.n_actions != distance.target.n_actions:
        raise ValueError(
            f"method={method!r} needs equally many actions, got {source.n_actions} and {distance.target.n_actions}; "
            f"use '{method}-act'"
        )
    if table.shape != source.action_mask.shape:
        raise ValueError(
            f"q must have the source's shape {source.action_mask.shape}, got {table.shape}; is it the source's table?"
        )
    return finite_table(table)


def _matched_actions(distance: MDPDistance, u: int, v: int) -> np.ndarray:
    """For each target action the nearest source action, keeping the same index on ties."""
    nearest = ties(distance.action_excess(u, v))
    shared = np.flatnonzero(nearest.diagonal())
    chosen = nearest.argmax(axis=0)
    chosen[shared] = shared
    return chosen


def transfer_q(
    q: ArrayLike | Sequence[ArrayLike], distance: MDPDistance | Sequence[MDPDistance], method: Method = "state-act"
) -> np.ndarray:
    """Return a first Q-table for the target, shape (target states, target actions).

    Target states without actions get zeros, and an unavailable action gets the lowest value of its row.

    Args:
        q: The source's Q-table, or a list with one for each of several sources.
        distance: From the source to the target, or a list of them. Several sources act as one MDP that holds all
            their states.
        method: ``"state"`` copies the row of the nearest source state, the lowest on ties. ``"avg"`` averages source
            rows, weighted by the optimal transport plan between uniform distributions over the states. ``"state-act"``
            and ``"avg-act"`` also map each target action to the nearest source action, and need SS2.
    """
    _checks.choice("method", method, METHODS)
    qs: Any
    qs, distances = (q, list(distance)) if isinstance(distance, Sequence) else ([q], [distance])
    if not distances or len(qs) != len(distances):
        raise ValueError(
            f"q and distance must list equally many sources, at least one; got {len(qs)} and {len(distances)}"
        )
    tables = [_source_table(table, one, method) for table, one in zip(qs, distances, strict=True)]
    first, target = distances[0], distances[0].target
    for one in distances[1:]:
        same_target = one.target.transitions.shape == target.transitions.shape and all(
            map(np.array_equal, one.target.outcomes, target.outcomes)
        )
        if (one.metric, one.floor) != (first.metric, first.floor) or not same_target:
            raise ValueError("all distances must have the same target, metric and constants")

    result = np.zeros(target.action_mask.shape)
    if first.metric == "uniform":  # every plan is optimal, so take the one that favours no state
        result[:] = np.vstack(tables).mean(axis=0) if method == "avg" else tables[0][0]
    else:
        excess = first.excess if len(distances) == 1 else np.vstack([one.excess for one in distances])
        if method.startswith("avg"):
            plan = uniform_plan(excess)
            rows, columns = np.nonzero(plan > 1e-9 / plan.size)
            weights = plan[rows, columns] / plan.sum(axis=0)[columns]
        else:
            rows, columns, weights = ties(excess).argmax(axis=0), np.arange(target.n_states), np.ones(target.n_states)
        owners = [(table, one, u) for table, one in zip(tables, distances, strict=True) for u in range(len(table))]
        for row, v, weight in zip(rows.tolist(), columns.tolist(), weights.tolist(), strict=True):
            table, one, u = owners[row]
            result[v] += weight * (table[u, _matched_actions(one, u, v)] if method.endswith("-act") else table[u])
    return finite_table(np.where(target.action_mask, result, -np.inf))
