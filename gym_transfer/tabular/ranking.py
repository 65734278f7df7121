"""Choosing a source without learning in the target."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from gym_transfer.mdp.finite import FiniteMDP, check_mdp
from gym_transfer.mdp.planning import policy_values, value_iteration
from gym_transfer.similarity import ss2_distance
from gym_transfer.tabular.transfer import Method, transfer_q

_EPSILON, _PATIENT_GAMMA = 0.1, 0.999


class RankedSource(NamedTuple):
    """A source's place in the list that was given, its `transfer_score`, and the target table that it yields."""

    source: int
    score: float
    q: np.ndarray


def _reachable(mdp: FiniteMDP) -> np.ndarray:
    pairs, ends, chances, _ = mdp.outcomes
    edges = (pairs // mdp.n_actions).astype(np.int32), ends.astype(np.int32)
    graph = sparse.csr_array((chances, edges), shape=(mdp.n_states, mdp.n_states))
    return np.isfinite(dijkstra(graph, indices=np.flatnonzero(mdp.initial), min_only=True))


def _false_promise(mdp: FiniteMDP, q: np.ndarray) -> float:
    """The summed share of each Q-value that no chain of values at least as high links to a real reward."""
    values = np.minimum(q.max(axis=1), 0) * mdp.action_mask.any(axis=1)
    for _ in range(mdp.n_states):
        backed = np.minimum(q, mdp.rewards + (mdp.transitions @ values).reshape(q.shape))
        before, values = values, np.where(mdp.action_mask, backed, -np.inf).max(axis=1)
        values[np.isinf(values)] = 0
        if np.allclose(values, before, rtol=1e-6, atol=0):
            break
    shares = (q - backed) / np.maximum(np.maximum(np.abs(q), np.abs(backed)), 1e-300)
    return float(shares[mdp.action_mask & _reachable(mdp)[:, None]].sum())


def _policy_quality(mdp: FiniteMDP, q: np.ndarray) -> float:
    """The value of acting ε-greedily on ``q``, from 0 for a random policy to 1 for an optimal table."""
    uniform = mdp.action_mask / np.maximum(mdp.action_mask.sum(axis=1, keepdims=True), 1)

    def value(table: np.ndarray, epsilon: float) -> float:
        greedy = np.eye(mdp.n_actions)[np.where(mdp.action_mask, table, -np.inf).argmax(axis=1)]
        return float(mdp.initial @ policy_values(mdp, (1 - epsilon) * greedy + epsilon * uniform, _PATIENT_GAMMA))

    worst, best = value(q, 1), value(value_iteration(mdp), _EPSILON)
    return float(np.clip((value(q, _EPSILON) - worst) / (best - worst), 0, 1)) if best > worst else 1.0


def transfer_score(target: FiniteMDP, q: np.ndarray) -> float:
    """How good a start ``q`` is for Q-learning on ``target``, from 0 to 1, judged on the target's model.

    Q-learning loses its time wearing down values that promise more than lies behind them. The score falls
    exponentially with the amount of those, and by up to a third if the table's own policy is poor. Its constants were
    set on mazes with one goal; on other tasks, check it against real runs.
    """
    return float(np.exp(-3 * _false_promise(target, q) / target.n_states) * (2 + _policy_quality(target, q)) / 3)


def rank_sources(
    sources: Sequence[FiniteMDP],
    qs: Sequence[ArrayLike],
    target: FiniteMDP,
    method: Method = "state-act",
    **options: Any,
) -> list[RankedSource]:
    """Transfer from each source with SS2, and return them all, the most promising first.

    Args:
        sources: The source MDPs.
        qs: A Q-table for each.
        target: The target MDP.
        method: See `transfer_q`.
        **options: For `ss2_distance`.
    """
    check_mdp("target", target)
    if not len(sources) or len(sources) != len(qs):
        raise ValueError(f"sources and qs must be equally many, at least one; got {len(sources)} and {len(qs)}")
    tables = (
        transfer_q(q, ss2_distance(source, target, **options), method) for source, q in zip(sources, qs, strict=True)
    )
    ranked = [RankedSource(number, transfer_score(target, table), table) for number, table in enumerate(tables)]
    return sorted(ranked, key=lambda entry: -entry.score)
