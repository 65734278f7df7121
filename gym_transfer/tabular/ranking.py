"""Choosing a source without learning in the target."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gym_transfer import _checks
from gym_transfer.mdp.backups import back_up, expected, policy_values
from gym_transfer.mdp.finite import FiniteMDP, check_mdp
from gym_transfer.mdp.planning import value_iteration
from gym_transfer.mdp.routes import reachable, steps_to_reward
from gym_transfer.mdp.tables import state_values
from gym_transfer.similarity import ss2_distance
from gym_transfer.tabular.landing import USUAL_GAMMA
from gym_transfer.tabular.transfer import Method, transfer

_EPSILON, _PATIENT_GAMMA, _ROUNDING = 0.1, 0.999, 1e-7


class RankedSource(NamedTuple):
    """A source's place in the list that was given, its `transfer_score`, and the target table that it yields."""

    source: int
    score: float
    q: np.ndarray


def _share(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """By how much ``high`` exceeds ``low``, relative to the larger in size; 0 within rounding."""
    share = (high - low) / np.maximum(np.maximum(np.abs(high), np.abs(low)), 1e-300)
    return np.where(share > _ROUNDING, share, 0)


def _greedy(mdp: FiniteMDP, q: np.ndarray) -> np.ndarray:
    """Which actions tie for the best of their state."""
    best = state_values(mdp, q)[:, None]
    return mdp.action_mask & (q >= best - 1e-9 * np.abs(best))


def _false_promise(mdp: FiniteMDP, q: np.ndarray, gamma: float) -> np.ndarray:
    """The share of each Q-value that no chain of values at least as high links to a real reward."""
    start, steps = np.minimum(state_values(mdp, q), 0), steps_to_reward(mdp)
    values = back_up(mdp, mdp.rewards, start, steps, min(gamma, _PATIENT_GAMMA), 1e-10, ceiling=q, gamma_of_gains=1.0)
    future = expected(mdp, values)
    return _share(q, mdp.rewards + np.maximum(future, gamma * future))


def _upsets(mdp: FiniteMDP, q: np.ndarray, optimal: np.ndarray, gamma: float) -> np.ndarray:
    """For each worse action, the share by which the discount alone lifts it over its state's negative value."""
    values = np.minimum(state_values(mdp, q), 0)
    return _share(np.minimum(mdp.rewards, 0) + gamma * expected(mdp, values), values[:, None]) * ~_greedy(mdp, optimal)


def _policy_quality(mdp: FiniteMDP, q: np.ndarray, optimal: np.ndarray) -> float:
    """The value of acting ε-greedily on ``q``, from 0 for a random policy to 1 for an optimal table."""
    uniform = mdp.action_mask / np.maximum(mdp.action_mask.sum(axis=1, keepdims=True), 1)

    def value(table: np.ndarray, epsilon: float) -> float:
        policy = (1 - epsilon) * np.eye(mdp.n_actions)[_greedy(mdp, table).argmax(axis=1)] + epsilon * uniform
        return float(mdp.initial @ policy_values(mdp, policy, _PATIENT_GAMMA))

    worst, best = value(q, 1), value(optimal, _EPSILON)
    return float(np.clip((value(q, _EPSILON) - worst) / (best - worst), 0, 1)) if best > worst else 1.0


def transfer_score(target: FiniteMDP, q: np.ndarray, gamma: float = USUAL_GAMMA) -> float:
    """How good a start ``q`` is for Q-learning at ``gamma``, judged on the target's model; 1 for the optimal table.

    Q-learning loses its time wearing down values that promise more than lies behind them, and on worse actions that
    overtake values which are too low. The score falls exponentially with the amount of both, and by up to a third if
    the table's own policy is poor. Its constants were set on mazes with one goal; elsewhere, check it on real runs.
    """
    q, optimal = np.asarray(q), np.where(target.action_mask, value_iteration(target, gamma), 0)
    counted = target.action_mask & reachable(target)[:, None]
    waste = (_false_promise(target, q, gamma) + _upsets(target, q, optimal, gamma))[counted].sum() / target.n_states
    error = (_share(q, optimal) + _share(optimal, q))[counted].sum() / max(counted.sum(), 1)  # only breaks ties
    return float(np.exp(-3 * waste - 1e-3 * error) * (2 + _policy_quality(target, q, optimal)) / 3)


def rank_sources(
    sources: Sequence[FiniteMDP],
    qs: Sequence[ArrayLike],
    target: FiniteMDP,
    method: Method = "state-act",
    *,
    extend: bool = False,
    rescale: bool = False,
    gamma: float | None = None,
    **options: Any,
) -> list[RankedSource]:
    """Transfer from each source with SS2, and return them all, the most promising first.

    It gives the warnings of `transfer_q` for that first one alone.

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
    known = {one for q in qs if (one := getattr(q, "gamma", None))}
    gamma = (known.pop() if len(known) == 1 else USUAL_GAMMA) if gamma is None else gamma
    _checks.number("gamma", gamma, 0, 1, "(]")
    moved = [
        transfer(q, ss2_distance(source, target, **options), method, extend, rescale)
        for source, q in zip(sources, qs, strict=True)
    ]
    ranked = [RankedSource(number, transfer_score(target, one.q, gamma), one.q) for number, one in enumerate(moved)]
    ranked.sort(key=lambda entry: -entry.score)
    for doubt in moved[ranked[0].source].doubts:
        warnings.warn(f"for the best source, {doubt}", stacklevel=2)
    return ranked
