"""How good a start a table is for Q-learning, judged on the target's model."""

from collections.abc import Sequence

import numpy as np

from gym_transfer.mdp.backups import back_up, expected, policy_values
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.mdp.planning import value_iteration
from gym_transfer.mdp.reach import reachable, steps_to_reward
from gym_transfer.mdp.tables import state_values
from gym_transfer.mdp.union import side_by_side
from gym_transfer.transfer.extension import USUAL_GAMMA

_EPSILON = 0.1
# Policies are compared at this discount, so that a distant reward still counts.
_PATIENT_GAMMA = 0.999
_ROUNDING = 1e-7
# Tables are scored together, in batches that hide the cost of a call and still fit the processor's cache.
_STATES_AT_ONCE = 4096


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
    start = np.minimum(state_values(mdp, q), 0)
    steps = steps_to_reward(mdp)
    values = back_up(mdp, mdp.rewards, start, steps, min(gamma, _PATIENT_GAMMA), 1e-10, ceiling=q, gamma_of_gains=1.0)
    future = expected(mdp, values)
    return _share(q, mdp.rewards + np.maximum(future, gamma * future))


def _upsets(mdp: FiniteMDP, q: np.ndarray, optimal: np.ndarray, gamma: float) -> np.ndarray:
    """For each worse action, the share by which the discount alone lifts it over its state's negative value."""
    values = np.minimum(state_values(mdp, q), 0)
    backed_up = np.minimum(mdp.rewards, 0) + gamma * expected(mdp, values)
    is_worse = ~_greedy(mdp, optimal)
    return _share(backed_up, values[:, None]) * is_worse


def _soft_values(mdp: FiniteMDP, q: np.ndarray, epsilon: float) -> np.ndarray:
    """Each state's value when acting ε-greedily on ``q``."""
    uniform = mdp.action_mask / np.maximum(mdp.action_mask.sum(axis=1, keepdims=True), 1)
    policy = (1 - epsilon) * np.eye(mdp.n_actions)[_greedy(mdp, q).argmax(axis=1)] + epsilon * uniform
    return policy_values(mdp, policy, _PATIENT_GAMMA)


def transfer_scores(target: FiniteMDP, tables: Sequence[np.ndarray], gamma: float = USUAL_GAMMA) -> list[float]:
    """How good a start each table is for Q-learning at ``gamma``; 1 for the optimal one.

    Q-learning loses its time wearing down values that promise more than lies behind them, and on worse actions that
    overtake values which are too low. The score falls exponentially with the amount of both, and by up to a third as
    the table's ε-greedy policy falls from the optimal table's to a random one. Its constants were set on mazes with one
    goal; elsewhere, check it on real runs.
    """
    optimal = np.where(target.action_mask, value_iteration(target, gamma), 0)
    counted = (target.action_mask & reachable(target)[:, None]).ravel()
    worst = target.initial @ _soft_values(target, optimal, 1)
    best = target.initial @ _soft_values(target, optimal, _EPSILON)
    policies_differ = bool(_share(best, worst))  # where all earn the same, rounding must not rank the tables

    # Each table of a batch gets a copy of the target, and all the copies form one MDP.
    batch_size = min(len(tables), _STATES_AT_ONCE // target.n_states + 1)
    copies = side_by_side([target] * batch_size)
    ideal = np.tile(optimal, (batch_size, 1))

    def sum_by_table(values: np.ndarray) -> np.ndarray:
        return values.reshape(batch_size, -1)[:, counted].sum(axis=1)

    scores = []
    for first in range(0, len(tables), batch_size):
        batch = list(tables[first : first + batch_size])
        padding = [optimal] * (batch_size - len(batch))
        q = np.concatenate(batch + padding)
        waste = sum_by_table(_false_promise(copies, q, gamma) + _upsets(copies, q, ideal, gamma))
        error = sum_by_table(_share(q, ideal) + _share(ideal, q))  # this only breaks ties
        loss = 3 * waste / target.n_states + 1e-3 * error / max(counted.sum(), 1)

        quality = np.ones(batch_size)
        if policies_differ:
            values = _soft_values(copies, q, _EPSILON).reshape(batch_size, -1)
            earned = (values * target.initial).sum(axis=1)
            quality = np.clip((earned - worst) / (best - worst), 0, 1)
        batch_scores = np.round(np.exp(-loss) * (2 + quality) / 3, 12)
        scores += batch_scores[: len(batch)].tolist()
    return scores


def transfer_score(target: FiniteMDP, q: np.ndarray, gamma: float = USUAL_GAMMA) -> float:
    """`transfer_scores` of one table."""
    return transfer_scores(target, [np.asarray(q)], gamma)[0]
