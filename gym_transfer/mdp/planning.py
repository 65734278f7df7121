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
    """Refuse an MDP in which some policy earns for ever.

    Such a policy is a flow over the actions that never end an episode, in which each state is left as often as it is
    entered. A linear program finds the flow that pays most.
    """
    never_ends = expected(mdp, ~mdp.live) == 0
    pairs = np.flatnonzero(mdp.action_mask & never_ends)
    rewards = mdp.rewards.ravel()[pairs]
    if not (rewards > 0).any():
        return
    from scipy.optimize import linprog

    states = pairs // mdp.n_actions
    leaving = sparse.csr_array((np.ones(len(pairs)), (np.arange(len(pairs)), states)), (len(pairs), mdp.n_states))
    balance = (leaving - mdp.transitions[pairs]).T
    flow = linprog(-rewards / rewards.max(), A_eq=balance, b_eq=np.zeros(mdp.n_states), bounds=(0, 1))
    if not flow.success:
        raise RuntimeError(f"could not tell whether the values are finite at gamma=1: {flow.message}")
    if -flow.fun > 1e-9 * flow.x.sum() + 1e-12:
        state, action = divmod(int(pairs[np.argmax(flow.x * rewards)]), mdp.n_actions)
        raise ValueError(
            f"with gamma=1 the values are infinite: action {action} in state {state} lies on a loop that pays for "
            "ever; use a gamma below 1"
        )


def _way_out(mdp: FiniteMDP, safe: np.ndarray) -> np.ndarray:
    """The undiscounted values of a policy that heads for the ``safe`` states and stops there."""
    pairs, ends, _, _ = mdp.outcomes
    steps = steps_to(mdp, safe[ends]) * ~safe
    trapped = steps == NEVER
    if trapped.any():
        raise ValueError(
            f"with gamma=1 the values of {trapped.sum():,} states are not finite: from state {trapped.argmax()}, no "
            "policy ends the episode or stops the costs; use a gamma below 1, or mark a state as terminal"
        )
    comes_nearer = steps[ends] < steps[pairs // mdp.n_actions]
    may_come_nearer = np.bincount(pairs, comes_nearer, mdp.action_mask.size).reshape(mdp.action_mask.shape) > 0
    actions = np.where(may_come_nearer, expected(mdp, steps), np.inf).argmin(axis=1)
    policy = np.eye(mdp.n_actions)[actions] * ~safe[:, None]
    return policy_values(mdp, policy, 1.0)


def _lower_bound(mdp: FiniteMDP, gamma: float, steps: np.ndarray) -> np.ndarray:
    """Values to start from that no backup lowers. They are 0 in the *safe* states, which can avoid all costs."""
    values = np.zeros(mdp.n_states)
    worst = mdp.rewards.max(axis=1, where=mdp.action_mask, initial=-np.inf)[mdp.live].min()
    if worst >= 0:
        return values
    safe = back_up(mdp, np.where(mdp.rewards < 0, -np.inf, 0), values, steps, 1.0) == 0
    if gamma == 1:
        return _way_out(mdp, safe)
    return np.where(safe, 0, float(worst) / (1 - gamma))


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
    tol = _checks.number("tol", tol, 0, 1, "()")
    change = max(tol * (1 - gamma), 1e-14)  # the error is at most the last change over 1 - gamma
    if gamma == 1:
        _refuse_paying_loops(mdp)
    steps = steps_to_reward(mdp)
    values = back_up(mdp, mdp.rewards, _lower_bound(mdp, gamma, steps), steps, gamma, change)
    if not np.isfinite(values).all():
        raise OverflowError("the values overflow float64; scale the rewards down")
    q = mdp.rewards + gamma * expected(mdp, values)
    return table_of(mdp, np.where(mdp.action_mask | ~mdp.live[:, None], q, -np.inf), gamma)
