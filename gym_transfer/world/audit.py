"""Holding a Q-table against what was really seen."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from gym_transfer.mdp.tables import finite_table
from gym_transfer.world.model import WorldModel

# The table's action is judged in a state once it has been tried there so often.
_TRIES = 3
# Another action must be better by this share of the largest value.
_CLEAR_LEAD = 0.1


def refuted_states(q: np.ndarray, world: WorldModel, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """For each row of ``q``, whether experience speaks against its greedy action, and the steps taken from it.

    The table's policy is evaluated on the steps seen, and believed where they are too few. It is refuted where it
    then earns next to none of what it promised, or clearly less than another action is known to. So a table whose
    values are off, but whose policy works, stands. ``world`` numbers its states as the rows; later ones are worth 0.
    """
    n_states, n_actions = q.shape
    steps = world.counts.seen()
    if not len(steps.pairs):
        return np.zeros(n_states, dtype=bool), np.zeros(n_states)
    gamma = min(gamma, 0.9999)
    values = finite_table(q)
    promised = values.max(axis=1)
    is_greedy = np.isfinite(q) & (values >= promised[:, None] - 1e-9 * np.abs(promised[:, None]))

    row_of_node = np.array(world.graph.keys)
    states = row_of_node[steps.pairs // n_actions]
    next_states = row_of_node[steps.next_states]
    greedy_counts = steps.weights * is_greedy[states, steps.pairs % n_actions]
    tries = np.bincount(states, greedy_counts, n_states)
    is_judged = tries >= _TRIES

    # Solve for the policy's values. A state that is not judged pays what the table promised, and ends there.
    probabilities = greedy_counts * is_judged[states] / np.maximum(tries[states], 1)
    goes_on = ~steps.terminated & (next_states < n_states)
    edges = (states[goes_on], next_states[goes_on])
    transitions = sparse.csc_array((probabilities[goes_on], edges), shape=(n_states, n_states))
    rewards = np.where(is_judged, np.bincount(states, probabilities * steps.rewards, n_states), promised)
    earned = np.atleast_1d(spsolve(sparse.identity(n_states, format="csc") - gamma * transitions, rewards))

    best_other = np.where(is_greedy, -np.inf, world.plan(gamma)[:n_states]).max(axis=1)
    is_broken = earned < promised - 0.999 * np.abs(promised)
    is_beaten = is_judged & (best_other > earned + _CLEAR_LEAD * np.abs(earned).max())
    return is_broken | is_beaten, np.bincount(states, steps.weights, n_states)
