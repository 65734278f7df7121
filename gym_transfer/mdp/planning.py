"""Planning on a known MDP."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from gym_transfer import _checks
from gym_transfer.mdp.finite import FiniteMDP, check_mdp
from gym_transfer.mdp.qtable import QTable


def value_iteration(mdp: FiniteMDP, gamma: float = 0.95, *, tol: float = 1e-10) -> QTable:
    """Return the optimal Q-table, shape (states, actions).

    States without actions get zeros. Elsewhere an unavailable action gets ``-inf``, so ``argmax`` never picks it.

    Args:
        mdp: The MDP.
        gamma: The discount, in (0, 1).
        tol: The error allowed, relative to the values. Tiny values far from any reward are resolved too.

    >>> mdp = FiniteMDP.from_arrays([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[0, 1], [0, 0]], terminal=[1])
    >>> value_iteration(mdp, gamma=0.5).tolist()
    [[0.5, 1.0], [0.0, 0.0]]
    """
    check_mdp("mdp", mdp)
    gamma = _checks.number("gamma", gamma, 0, 1, "()")
    step = max(_checks.number("tol", tol, 0, 1, "()") * (1 - gamma), 1e-14)
    rewards = np.where(mdp.action_mask | ~mdp.action_mask.any(axis=1, keepdims=True), mdp.rewards, -np.inf)
    values, spare = np.zeros(mdp.n_states), mdp.n_states
    while True:
        q = rewards + gamma * (mdp.transitions @ values).reshape(rewards.shape)
        change, values = np.abs(q.max(axis=1) - values), q.max(axis=1)
        if not np.isfinite(values).all():
            raise OverflowError("the values overflow float64; scale the rewards down")
        if change.max() <= step * np.abs(values).max():
            spare -= 1  # a reward needs at most one sweep for each state to reach the farthest one
            if spare < 0 or (change <= step * np.abs(values)).all():
                return QTable(q, gamma, mdp.keys)


def policy_values(mdp: FiniteMDP, policy: np.ndarray, gamma: float) -> np.ndarray:
    """The exact discounted value of each state under ``policy[s, a]``, a table of probabilities."""
    states = np.repeat(np.arange(mdp.n_states), mdp.n_actions)
    choices = sparse.csr_array((policy.ravel(), (states, np.arange(policy.size))))
    system = sparse.identity(mdp.n_states) - gamma * (choices @ mdp.transitions)
    return np.atleast_1d(spsolve(sparse.csc_matrix(system), (policy * mdp.rewards).sum(axis=1)))
