"""Holding a Q-table against what was really seen."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from gym_transfer.mdp.tables import finite_table
from gym_transfer.world.model import WorldModel

_TRIES = 3
_CLEARLY = 0.1


def refuted_states(q: np.ndarray, world: WorldModel, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """For each row of ``q``, whether experience speaks against its greedy action, and the steps taken from it.

    The table's policy is evaluated on the steps seen, and believed where they are too few. It is refuted where it
    then earns next to none of what it promised, or clearly less than another action is known to. So a table whose
    values are off, but whose policy works, stands. ``world`` numbers its states as the rows; later ones are worth 0.
    """
    n, width = q.shape
    values, steps, gamma = finite_table(q), world.counts.seen(), min(gamma, 0.9999)
    if not len(steps.pairs):
        return np.zeros(n, dtype=bool), np.zeros(n)
    promised, number = values.max(axis=1), np.array(world.graph.keys)
    states, actions, ends = number[steps.pairs // width], steps.pairs % width, number[steps.next_states]
    best = np.isfinite(q) & (values >= promised[:, None] - 1e-9 * np.abs(promised[:, None]))
    tries = np.bincount(states, steps.weights * best[states, actions], n)
    chances = steps.weights * best[states, actions] * (tries[states] >= _TRIES) / np.maximum(tries[states], 1)
    goes_on = ~steps.terminated & (ends < n)
    moves = sparse.csc_array((chances[goes_on], (states[goes_on], ends[goes_on])), shape=(n, n))
    paid = np.where(tries >= _TRIES, np.bincount(states, chances * steps.rewards, n), promised)
    earned = np.atleast_1d(spsolve(sparse.identity(n, format="csc") - gamma * moves, paid))
    other = np.where(best, -np.inf, world.plan(gamma)[:n]).max(axis=1)
    broken = earned < promised - 0.999 * np.abs(promised)
    beaten = (tries >= _TRIES) & (other > earned + _CLEARLY * np.abs(earned).max())
    return broken | beaten, np.bincount(states, steps.weights, n)
