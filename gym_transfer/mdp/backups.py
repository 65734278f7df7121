"""Bellman's backups, in place: the one loop behind planning, SS2's lower bounds and the score of a table."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from gym_transfer._jit import kernel
from gym_transfer.mdp.finite import FiniteMDP

_WORK = 10**7  # outcomes in a kernel call: few enough for Ctrl-C to be felt at once
_MOST_SWEEPS = 10**8


@kernel()
def _sweeps(
    start: np.ndarray,
    ends: np.ndarray,
    chances: np.ndarray,
    rewards: np.ndarray,
    ceiling: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
    discounts: tuple[float, float],
    tol: float,
    count: int,
    spare: int,
) -> int:
    """Sweep ``count`` times at most. Returns what is left of ``spare``, or -1 once the values have settled."""
    n_actions = rewards.shape[1]
    for _ in range(count):
        moved, largest, settled = 0.0, 0.0, True
        for state in order:
            best = -np.inf
            for action in range(n_actions):
                pair, future = state * n_actions + action, 0.0
                for way in range(start[pair], start[pair + 1]):
                    future += chances[way] * values[ends[way]]
                q = rewards[state, action] + (discounts[1] if future > 0 else discounts[0]) * future
                q = min(q, ceiling[state, action])
                best = q if q > best else best
            if best != values[state]:
                change, values[state] = abs(best - values[state]), best
                moved, settled = max(moved, change), settled and change < tol * abs(best)
            largest = max(largest, abs(best))
        spare -= moved < tol * largest
        if settled or spare < 0:
            return -1
    return spare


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
    table, values = mdp.transitions, values.astype(float)
    arrays = (table.indptr.astype(np.int64), table.indices.astype(np.int64), table.data, rewards.astype(float))
    ceiling = np.where(mdp.action_mask, ceiling, -np.inf)
    order = np.argsort(steps, kind="stable")[np.count_nonzero(steps == 0) :]
    discounts, count, spare = (gamma, gamma_of_gains or gamma), _WORK // table.nnz + 1, mdp.n_states
    for _ in range(0, _MOST_SWEEPS, count):
        if (spare := _sweeps(*arrays, ceiling, values, order, discounts, tol, count, spare)) < 0:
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
    paid = policy * (mdp.rewards if rewards is None else rewards)
    return np.atleast_1d(spsolve(sparse.csc_matrix(system), paid.sum(axis=1)))
