"""Choosing a source without learning in the target."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gym_transfer import _checks
from gym_transfer.mdp.finite import FiniteMDP, check_mdp
from gym_transfer.mdp.qtable import QTable
from gym_transfer.mdp.tables import finite_table, table_of
from gym_transfer.mdp.union import side_by_side
from gym_transfer.similarity import ss2_distance
from gym_transfer.similarity.actions import ComparedMDP
from gym_transfer.similarity.distance import MDPDistance
from gym_transfer.similarity.sparse import step_reward
from gym_transfer.transfer.extension import USUAL_GAMMA
from gym_transfer.transfer.matching import match_each
from gym_transfer.transfer.score import transfer_scores
from gym_transfer.transfer.tables import TransferMethod, source_table, transfer_q

_PAIRS_AT_ONCE = 2**19


class RankedSource(NamedTuple):
    """A source's place in the given list, its score (1 at best), and the target table that it yields."""

    source: int
    score: float
    q: np.ndarray


def _batches(sources: Sequence[FiniteMDP], target: FiniteMDP) -> Iterator[list[int]]:
    """The places of small deterministic sources that SS2 would scale alike, in groups whose distances fit a matrix."""
    groups: dict[object, list[int]] = {}
    for place, source in enumerate(sources):
        is_small = source.n_states * target.n_states < _PAIRS_AT_ONCE / 4
        if source.deterministic and target.deterministic and is_small:
            reward_range = (min(source.rewards.min(), 0), max(source.rewards.max(), 0))
            groups.setdefault((source.n_actions, reward_range), []).append(place)
    for places in groups.values():
        n_pairs = target.n_states * sum(sources[place].n_states for place in places)
        for batch in np.array_split(places, n_pairs // _PAIRS_AT_ONCE + 1):
            if len(batch) > 1:
                yield batch.tolist()


def _together(
    sources: Sequence[FiniteMDP], qs: Sequence[ArrayLike], target: FiniteMDP, method: TransferMethod
) -> dict[int, Any]:
    """The transferred tables of those sources that one run of the sparse solver can serve, as it is exact."""
    tables = {}
    for places in _batches(sources, target):
        batch = [sources[place] for place in places]
        union = side_by_side(batch)
        reward_or_obstacle = step_reward(ComparedMDP(union, union.rewards), ComparedMDP(target, target.rewards))
        if isinstance(reward_or_obstacle, str):
            continue
        distance = ss2_distance(union, target, progress=False)
        given = np.concatenate([source_table(qs[place], sources[place], target, "ss2", method) for place in places])
        matched = match_each(finite_table(given), distance, [source.n_states for source in batch], method)
        rows = np.where(target.action_mask, matched, -np.inf).reshape(-1, target.n_actions)
        for place, values in zip(places, finite_table(rows).reshape(matched.shape), strict=True):
            tables[place] = table_of(target, values, getattr(qs[place], "gamma", None) or None)
    return tables


def _common_discount(qs: Sequence[ArrayLike]) -> float:
    """The discount of the tables that know theirs, if they agree; otherwise the usual one."""
    known = {q.gamma for q in qs if isinstance(q, QTable) and q.gamma}
    if len(known) != 1:
        return USUAL_GAMMA
    return known.pop()


def rank_sources(
    sources: Sequence[FiniteMDP],
    qs: Sequence[ArrayLike],
    target: FiniteMDP,
    method: TransferMethod = "state-act",
    *,
    extend: bool | None = None,
    rescale: bool | None = None,
    gamma: float | None = None,
    **options: Any,
) -> list[RankedSource]:
    """Transfer from each source with SS2, and return them all, the most promising first.

    By default the scores are those of the tables as they are matched, since any source would do once its table was
    planned anew. The first one's table is then extended and rescaled if it needs that, as `transfer_q` does.

    Args:
        sources: The source MDPs.
        qs: A Q-table for each.
        target: The target MDP.
        method: See `transfer_q`.
        extend: See `transfer_q`.
        rescale: See `transfer_q`.
        gamma: The learner's discount. The default is the one that the tables know, if they agree, or else 0.95.
        **options: For `ss2_distance`.
    """
    check_mdp("target", target)
    if not len(sources) or len(sources) != len(qs):
        raise ValueError(f"sources and qs must be equally many, at least one; got {len(sources)} and {len(qs)}")
    if gamma is None:
        gamma = _common_discount(qs)
    _checks.number("gamma", gamma, 0, 1, "(]")
    for source in sources:
        check_mdp("source", source)

    @lru_cache(maxsize=1)
    def distance(place: int) -> MDPDistance:
        return ss2_distance(sources[place], target, **options)

    def as_matched(place: int) -> QTable:
        return transfer_q(qs[place], distance(place), method, extend=bool(extend), rescale=bool(rescale))

    changes_distance = bool(options.keys() - {"n_jobs", "progress"})
    shared = {}
    if method in ("state", "state-act") and not (extend or rescale or changes_distance):
        shared = _together(sources, qs, target, method)
    tables = [shared[place] if place in shared else as_matched(place) for place in range(len(sources))]
    ranked = list(map(RankedSource, range(len(tables)), transfer_scores(target, tables, gamma), tables))
    ranked.sort(key=lambda entry: -entry.score)
    if extend is None or rescale is None:
        best = ranked[0].source
        ranked[0] = ranked[0]._replace(q=transfer_q(qs[best], distance(best), method, extend=extend, rescale=rescale))
    return ranked
