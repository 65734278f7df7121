"""Starting a target's Q-table from those of sources."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_transfer import _checks
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.mdp.qtable import QTable
from gym_transfer.mdp.tables import as_table, finite_table, is_of_another_mdp, table_of
from gym_transfer.similarity.distance import MDPDistance
from gym_transfer.transfer import extension
from gym_transfer.transfer.matching import METHODS, TransferMethod, beyond_reach, match

__all__ = ["METHODS", "TransferMethod", "transfer_q"]


def _source_table(q: Any, distance: MDPDistance, method: str) -> np.ndarray:
    if not isinstance(distance, MDPDistance):
        raise TypeError(f"distance must come from ss2_distance, song_distance or uniform_distance, got {distance!r}")
    return finite_table(source_table(q, distance.source, distance.target, distance.metric, method))


def source_table(q: Any, source: FiniteMDP, target: FiniteMDP, metric: str, method: str) -> np.ndarray:
    """The values of ``q``, once it is known to be a table that ``method`` can move from ``source``."""
    made_for = q.origin.fingerprint if isinstance(q, QTable) and q.origin else None
    if made_for is not None and made_for != source.fingerprint and made_for == target.fingerprint:
        raise ValueError(
            "q is a table of the distance's target, not of its source; the distance goes from the table's own MDP "
            "to the new one, as in ss2_distance(source, target)"
        )
    table = as_table(q, source)
    if method.endswith("-act") and metric != "ss2":
        raise ValueError(
            f"method={method!r} needs action distances, which {metric} lacks; "
            f"use ss2_distance, or method={method[:-4]!r}"
        )
    if not method.endswith("-act") and source.n_actions != target.n_actions:
        raise ValueError(
            f"method={method!r} needs equally many actions, got {source.n_actions} and {target.n_actions}; "
            f"use '{method}-act'"
        )
    if table.shape != source.action_mask.shape:
        raise ValueError(
            f"q must have the source's shape {source.action_mask.shape}, got {table.shape}; is it the source's table?"
        )
    # For Song's distance, users give terminal states loops of their own, which makes the source another MDP.
    if is_of_another_mdp(q, source) and metric != "song":
        raise ValueError("q was made for another MDP than the distance's source; if you mean it, pass q[:]")
    return table


def _check_distances(distances: Sequence[MDPDistance]) -> None:
    first = distances[0]
    for one in distances[1:]:
        if (one.metric, one.floor, one.target.fingerprint) != (first.metric, first.floor, first.target.fingerprint):
            raise ValueError("all distances must have the same target, metric and constants")


def transfer_q(
    q: ArrayLike | Sequence[ArrayLike],
    distance: MDPDistance | Sequence[MDPDistance],
    method: TransferMethod = "state-act",
    *,
    extend: bool | None = None,
    rescale: bool | None = None,
    gamma: float | None = None,
) -> QTable:
    """Return a first Q-table for the target, shape (target states, target actions).

    Target states without actions get zeros, and an unavailable action gets the lowest value of its row. The table is
    extended and rescaled where it needs that. Neither is in the paper, whose method is ``extend=False, rescale=False``.

    Args:
        q: The source's Q-table, or a list with one for each of several sources.
        distance: From the source to the target, or a list of them. Several sources act as one MDP that holds all
            their states.
        method: ``"state"`` copies the row of the nearest source state, the lowest on ties. ``"avg"`` averages source
            rows, weighted by the optimal transport plan between uniform distributions over the states. ``"state-act"``
            and ``"avg-act"`` also map each target action to the nearest source action, and need SS2.
        extend: Fill the rows of `MDPDistance.beyond_reach`, and no others, by backups on the target's model. That is
            planning, from the transferred values outwards. By default it is done if an episode can start there.
        rescale: Map the values from each source's range of rewards to the target's. By default it is done if an end
            of the range moves by more than a quarter of it.
        gamma: The discount of ``q``. By default a `QTable` tells its own, and an array's is estimated from its values.
    """
    _checks.choice("method", method, METHODS)
    if isinstance(distance, Sequence):
        qs: Any = q
        distances = list(distance)
    else:
        qs = [q]
        distances = [distance]
    if not distances or len(qs) != len(distances):
        raise ValueError(
            f"q and distance must list equally many sources, at least one; got {len(qs)} and {len(distances)}"
        )
    tables = list(map(_source_table, qs, distances, [method] * len(qs)))
    _check_distances(distances)
    target = distances[0].target
    if gamma is not None:
        gamma = _checks.number("gamma", gamma, 0, 1, "(]")
    stated_gammas = [gamma or getattr(table, "gamma", None) for table in qs]

    gammas = []
    for number, stated_gamma in enumerate(stated_gammas):
        source = distances[number].source
        gammas.append(stated_gamma or extension.implied_discount(source, tables[number]))
        if rescale or (rescale is None and extension.scales_differ(source, target)):
            tables[number] = extension.rescaled(tables[number], source, target, gammas[number])

    result = match(tables, distances, method)
    beyond = beyond_reach(distances)
    if extend is None:
        extend = bool(target.initial[beyond].any()) and distances[0].metric != "uniform"
    if extend:
        result = extension.extended(result, target, beyond, gammas[0])

    values = finite_table(np.where(target.action_mask, result, -np.inf))
    common_gamma = stated_gammas[0] if len(set(stated_gammas)) == 1 else None
    return table_of(target, values, common_gamma)
