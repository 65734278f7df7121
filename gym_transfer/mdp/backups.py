"""Bellman's backups, in place: the one loop behind planning, SS2's lower bounds and the score of a table."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from gym_transfer._jit import kernel
from gym_transfer.mdp.finite import FiniteMDP

# A kernel call visits about so many outcomes, which is few enough for Ctrl-C to be felt at once.
_OUTCOMES_PER_CALL = 10**7
_MOST_SWEEPS = 10**8


@kernel(_nrt=False)
def _sweeps(
    first_outcome: np.ndarray,
    next_states: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    ceiling: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
    discounts: tuple[float, float],
    tol: float,
    n_sweeps: int,
    patience: int,
) -> int:
    """Sweep ``n_sweeps`` times at most. Returns what is left of ``patience``, or -1 once the values have settled.

    They have settled when no value moves by more than ``tol`` of itself. A sweep in which none moves by more than
    ``tol`` of the largest value uses up one unit of ``patience``, and they also count as settled when that runs out.
    """
    n_actions = rewards.shape[1]
    discount, discount_of_gains = discounts
    for _ in range(n_sweeps):
        largest_change = 0.0
        largest_value = 0.0
        settled = True
        for state in order:
            best = -np.inf
            for action in range(n_actions):
                pair = state * n_actions + action
                future = 0.0
                for outcome in range(first_outcome[pair], first_outcome[pair + 1]):
                    future += probabilities[outcome] * values[next_states[outcome]]
                q = rewards[state, action] + (discount_of_gains if future > 0 else discount) * future
                q = min(q, ceiling[state, action])
                if q > best:
                    best = q
            if best != values[state]:
                change = abs(best - values[state])
                values[state] = best
                largest_change = max(largest_change, change)
                settled = settled and change < tol * abs(best)
            largest_value = max(largest_value, abs(best))
        if largest_change < tol * largest_value:
            patience -= 1
        if settled or patience < 0:
            return -1
    return patience


def back_up(
    mdp: FiniteMDP,
    rewards: np.ndarray,
    values: np.ndarray,
    steps: np.ndarray,
    gamma: float,
    tol: float = 0.0,
    *,
    ceiling: np.ndarray | float = np.inf,
    gamma_of_gains: float | None = None,
) -> np.ndarray:
    """Iterate ``V(s) = max_a min(ceiling, r + γ E V(s'))`` until it settles, and return V.

    States take turns in the order of ``steps``, so one sweep carries a reward to the farthest of them.

    Args:
        mdp: Gives the transitions and the available actions.
        rewards: Shape (states, actions).
        values: Where to start. From below, news travels fastest.
        steps: Each state's distance from the rewards. A state at 0 keeps its value.
        gamma: The discount.
        tol: The change at which a value has settled, relative to itself; or to the largest, after as many more sweeps
            as there are states. Only values that move one way are sure to meet 0.
        ceiling: The most that each action may be worth.
        gamma_of_gains: The discount where the future is worth more than 0, if it differs.
    """
    table = mdp.transitions
    arrays = (table.indptr.astype(np.int64), table.indices.astype(np.int64), table.data, rewards.astype(float))
    values = values.astype(float)
    ceiling = np.where(mdp.action_mask, ceiling, -np.inf)
    n_fixed = np.count_nonzero(steps == 0)
    order = np.argsort(steps, kind="stable")[n_fixed:]
    discounts = (gamma, gamma_of_gains or gamma)

    sweeps_per_call = _OUTCOMES_PER_CALL // table.nnz + 1
    patience = mdp.n_states
    for _ in range(0, _MOST_SWEEPS, sweeps_per_call):
        patience = _sweeps(*arrays, ceiling, values, order, discounts, tol, sweeps_per_call, patience)
        if patience < 0:
            return values
    raise ValueError(f"the values had not settled after {_MOST_SWEEPS:,} sweeps; use a smaller discount than {gamma}")


def expected(mdp: FiniteMDP, values: np.ndarray) -> np.ndarray:
    """The mean value of each action's next state, shape (states, actions)."""
    return (mdp.transitions @ values).reshape(mdp.action_mask.shape)


def policy_values(mdp: FiniteMDP, policy: np.ndarray, gamma: float, rewards: np.ndarray | None = None) -> np.ndarray:
    """The exact value of each state under ``policy[s, a]``, a table of probabilities."""
    states = np.repeat(np.arange(mdp.n_states), mdp.n_actions)
    choices = sparse.csr_array((policy.ravel(), (states, np.arange(policy.size))))
    system = sparse.identity(mdp.n_states) - gamma * (choices @ mdp.transitions)
    if rewards is None:
        rewards = mdp.rewards
    mean_rewards = (policy * rewards).sum(axis=1)
    return np.atleast_1d(spsolve(sparse.csc_matrix(system), mean_rewards))
