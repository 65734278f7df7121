"""Optimal transport of any size, with POT's failures turned into errors."""

import warnings

import numpy as np

from gym_transfer import _checks
from gym_transfer.similarity import simplex

_MAX_ITERATIONS = 10**9


def optimal_plan(p: np.ndarray, q: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """POT's optimal plan. POT itself only warns when it fails, and returns a wrong number."""
    import ot

    if not np.isfinite(cost).all() or not (p.sum() > 0 and q.sum() > 0):
        raise ValueError("a transport problem needs finite costs and some mass on both sides")
    _checks.fits_in_memory(
        f"transport between {len(p):,} and {len(q):,} states", 56.0 * cost.size, "use 'state' methods"
    )
    scaled = (cost - cost.min()) / (np.ptp(cost) or 1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "numItermax|Problem (infeasible|unbounded)")  # raised below
        plan, log = ot.emd(p, q, np.ascontiguousarray(scaled), numItermax=_MAX_ITERATIONS, log=True)
    if log["result_code"] != 1:
        raise RuntimeError(f"POT could not solve a {len(p)}x{len(q)} transport problem: {log['warning']}")
    return plan


def uniform_plan(cost: np.ndarray) -> np.ndarray:
    """The optimal plan between uniform distributions over the rows and the columns."""
    n_rows, n_columns = cost.shape
    return optimal_plan(np.full(n_rows, 1 / n_rows), np.full(n_columns, 1 / n_columns), cost)


def transport_cost(p: np.ndarray, q: np.ndarray, cost: np.ndarray) -> float:
    """The earth mover's distance (SS2's Eq. 5), accurate relative to itself however small it is.

    >>> transport_cost(np.array([0.5, 0.5]), np.array([0.25, 0.75]), np.array([[0.0, 4.0], [4.0, 0.0]]))
    1.0
    """
    if min(cost.shape) == 1:
        return float(p @ cost @ q)
    space = simplex.workspace(*cost.shape)
    plan = simplex.empty_plans(len(p) + len(q) - 1, len(p) + len(q))
    space.cost[:] = cost
    simplex.first_plan(p, q, plan)
    return simplex.solve(p, q, plan, space)
