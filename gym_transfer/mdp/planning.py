"""Planning on a known MDP."""

import numpy as np
from scipy import sparse

from gym_transfer import _checks
from gym_transfer.mdp.backups import back_up, expected, policy_values
from gym_transfer.mdp.finite import FiniteMDP, check_mdp
from gym_transfer.mdp.qtable import QTable
from gym_transfer.mdp.reach import NEVER, steps_to, steps_to_reward
from gym_transfer.mdp.tables import table_of


def _refuse_paying_loops(mdp: FiniteMDP) -> None:
    """Seek the best mix of actions that can go on for ever: it leaves each state as often as it enters."""
    pairs = np.flatnonzero(mdp.action_mask & (expected(mdp, ~mdp.live) == 0))
    rewards, states = mdp.rewards.ravel()[pairs], pairs // mdp.n_actions
    if not (rewards > 0).any():
        return
    from scipy.optimize import linprog

    leaving = sparse.csr_array((np.ones(len(pairs)), (np.arange(len(pairs)), states)), (len(pairs), mdp.n_states))
    balance = (leaving - mdp.transitions[pairs]).T
    mix = linprog(-rewards / rewards.max(), A_eq=balance, b_eq=np.zeros(mdp.n_states), bounds=(0, 1))
    if not mix.success:
        raise RuntimeError(f"could not tell whether the values are finite at gamma=1: {mix.message}")
    if -mix.fun > 1e-9 * mix.x.sum() + 1e-12:
        state, action = divmod(int(pairs[np.argmax(mix.x * rewards)]), mdp.n_actions)
        raise ValueError(
            f"with gamma=1 the values are infinite: action {action} in state {state} lies on a loop that pays for "
            "ever; use a gamma below 1"
        )


def _way_out(mdp: FiniteMDP, safe: np.ndarray) -> np.ndarray:
    """The undiscounted values of a policy that heads for the ``safe`` states and stops there."""
    pairs, ends, _, _ = mdp.outcomes
    steps = steps_to(mdp, safe[ends]) * ~safe
    if (trapped := steps == NEVER).any():
        raise ValueError(
            f"with gamma=1 the values of {trapped.sum():,} states are not finite: from state {trapped.argmax()}, no "
            "policy ends the episode or stops the costs; use a gamma below 1, or mark a state as terminal"
        )
    nearer = np.bincount(pairs, steps[ends] < steps[pairs // mdp.n_actions], mdp.action_mask.size) > 0
    actions = np.where(nearer.reshape(mdp.action_mask.shape), expected(mdp, steps), np.inf).argmin(axis=1)
    return policy_values(mdp, np.eye(mdp.n_actions)[actions] * ~safe[:, None], 1.0)


def _lower_bound(mdp: FiniteMDP, gamma: float, steps: np.ndarray) -> np.ndarray:
    """Values that no backup lowers: 0 in the states that can avoid all costs."""
    values = np.zeros(mdp.n_states)
    worst = mdp.rewards.max(axis=1, where=mdp.action_mask, initial=-np.inf)[mdp.live].min()
    if worst >= 0:
        return values
    safe = back_up(mdp, np.where(mdp.rewards < 0, -np.inf, 0), values, steps, 1.0) == 0
    return _way_out(mdp, safe) if gamma == 1 else np.where(safe, 0, float(worst) / (1 - gamma))


def value_iteration(mdp: FiniteMDP, gamma: float = 0.95, *, tol: float = 1e-10) -> QTable:
    """Return the optimal Q-table, shape (states, actions).

    States without actions get zeros. Elsewhere an unavailable action gets ``-inf``, so ``argmax`` never picks it.

    Args:
        mdp: The MDP.
        gamma: The discount, in (0, 1]. At 1, a free detour ties with the direct way, so ``argmax`` may walk in circles.
        tol: The error allowed, relative to the values. Tiny values far from any reward are resolved too.

    Raises:
        ValueError: If ``gamma`` is 1 and a loop pays for ever, or a state cannot escape its costs.

    >>> mdp = FiniteMDP.from_arrays([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[0, 1], [0, 0]], terminal=[1])
    >>> value_iteration(mdp, gamma=0.5).tolist()
    [[0.5, 1.0], [0.0, 0.0]]
    """
    check_mdp("mdp", mdp)
    gamma = _checks.number("gamma", gamma, 0, 1, "(]")
    change = max(_checks.number("tol", tol, 0, 1, "()") * (1 - gamma), 1e-14)
    if gamma == 1:
        _refuse_paying_loops(mdp)
    steps = steps_to_reward(mdp)
    values = back_up(mdp, mdp.rewards, _lower_bound(mdp, gamma, steps), steps, gamma, change)
    if not np.isfinite(values).all():
        raise OverflowError("the values overflow float64; scale the rewards down")
    q = mdp.rewards + gamma * expected(mdp, values)
    return table_of(mdp, np.where(mdp.action_mask | ~mdp.live[:, None], q, -np.inf), gamma)
