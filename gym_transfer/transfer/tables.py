"""Starting a target's Q-table from those of sources, and saying where the result will not serve."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gym_transfer import _checks
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.mdp.qtable import QTable
from gym_transfer.mdp.tables import as_table, finite_table, is_of_another_mdp, table_of
from gym_transfer.similarity.distance import MDPDistance
from gym_transfer.transfer import extension
from gym_transfer.transfer.matching import METHODS, TransferMethod, beyond_reach, match

__all__ = ["METHODS", "TransferMethod", "Transferred", "transfer", "transfer_q"]


class Transferred(NamedTuple):
    """A target's table, and the reasons why it may not serve there."""

    q: QTable
    doubts: list[str]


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
        warnings.warn("q was made for another MDP than the distance's source; if you mean it, pass q[:]", stacklevel=5)
    return table


def _check_distances(distances: Sequence[MDPDistance]) -> None:
    first = distances[0]
    for one in distances[1:]:
        if (one.metric, one.floor, one.target.fingerprint) != (first.metric, first.floor, first.target.fingerprint):
            raise ValueError("all distances must have the same target, metric and constants")


def _doubt_about_scale(source: FiniteMDP, target: FiniteMDP) -> str:
    low, high = extension.reward_range(source)
    new_low, new_high = extension.reward_range(target)
    return (
        f"the source's rewards lie in [{low:g}, {high:g}] and the target's in [{new_low:g}, {new_high:g}], so a "
        "learner must first undo the copied values; rescale=True maps them"
    )


def _doubt_about_reach(beyond: np.ndarray, target: FiniteMDP) -> str:
    return (
        f"{len(beyond):,} of the target's {target.n_states:,} states, a start among them, lie beyond the source's "
        "reach: no source state like them is as far from a reward, so the table's policy may never get to one. "
        f"distance.beyond_reach() lists them, {np.array2string(beyond, threshold=8)}, and extend=True plans them"
    )


def transfer(
    q: Any,
    distance: Any,
    method: TransferMethod,
    extend: bool = False,
    rescale: bool = False,
    gamma: float | None = None,
) -> Transferred:
    """`transfer_q`, with its warnings handed back. That serves studies which keep to the paper's methods on purpose."""
    _checks.choice("method", method, METHODS)
    if isinstance(distance, Sequence):
        qs = q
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

    doubts = []
    gammas = []
    for number, stated_gamma in enumerate(stated_gammas):
        source = distances[number].source
        gammas.append(stated_gamma or extension.implied_discount(source, tables[number]))
        if rescale:
            tables[number] = extension.rescaled(tables[number], source, target, gammas[number])
        elif extension.scales_differ(source, target):
            doubts.append(_doubt_about_scale(source, target))

    result = match(tables, distances, method)
    beyond = beyond_reach(distances)
    if extend:
        result = extension.extended(result, target, beyond, gammas[0])
    elif target.initial[beyond].any() and distances[0].metric != "uniform":
        doubts.append(_doubt_about_reach(beyond, target))

    values = finite_table(np.where(target.action_mask, result, -np.inf))
    common_gamma = stated_gammas[0] if len(set(stated_gammas)) == 1 else None
    return Transferred(table_of(target, values, common_gamma), doubts)


def transfer_q(
    q: ArrayLike | Sequence[ArrayLike],
    distance: MDPDistance | Sequence[MDPDistance],
    method: TransferMethod = "state-act",
    *,
    extend: bool = False,
    rescale: bool = False,
    gamma: float | None = None,
) -> QTable:
    """Return a first Q-table for the target, shape (target states, target actions).

    Target states without actions get zeros, and an unavailable action gets the lowest value of its row. It warns where
    the table needs ``extend`` or ``rescale``, neither of which is in the paper.

    Args:
        q: The source's Q-table, or a list with one for each of several sources.
        distance: From the source to the target, or a list of them. Several sources act as one MDP that holds all
            their states.
        method: ``"state"`` copies the row of the nearest source state, the lowest on ties. ``"avg"`` averages source
            rows, weighted by the optimal transport plan between uniform distributions over the states. ``"state-act"``
            and ``"avg-act"`` also map each target action to the nearest source action, and need SS2.
        extend: Fill the rows of `MDPDistance.beyond_reach`, and no others, by backups on the target's model. That is
            planning, from the transferred values outwards.
        rescale: Map the values from each source's range of rewards to the target's.
        gamma: The discount of ``q``. By default a `QTable` tells its own, and an array's is estimated from its values.
    """
    table, doubts = transfer(q, distance, method, extend, rescale, gamma)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    return table
