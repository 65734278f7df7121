"""The values that a critic starts from."""

import numpy as np
from scipy.optimize import isotonic_regression

# Past a time limit, the task is taken to go on paying as it did in so many last steps.
_LAST_STEPS = 20
_N_KNOTS = 20


def discounted_returns(rewards: np.ndarray, terminated: bool, gamma: float) -> np.ndarray:
    """Return what followed each step of an episode.

    >>> discounted_returns(np.array([0.0, 1.0]), True, 0.5).tolist()
    [0.5, 1.0]
    >>> discounted_returns(np.array([-1.0, -1.0]), False, 0.5).tolist()
    [-2.0, -2.0]
    """
    later = 0.0
    if not terminated and gamma < 1:
        later = rewards[-_LAST_STEPS:].mean() / (1 - gamma)
    returns = np.empty(len(rewards))
    for step in reversed(range(len(rewards))):
        later = rewards[step] + gamma * later
        returns[step] = later
    return returns


def value_targets(teachers_values: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Return a value for each state, from the teacher's and from the returns that followed. NaN stands for unknown.

    The teacher's values rank the states without noise, but at its own discount and with its own idea of the rewards.
    So they are put through the rising function that fits the returns best.
    """
    has_value = np.isfinite(teachers_values)
    has_both = has_value & np.isfinite(returns)
    if np.count_nonzero(has_both) < _N_KNOTS:
        return teachers_values if has_value.any() else returns
    order = np.flatnonzero(has_both)[np.argsort(teachers_values[has_both], kind="stable")]
    groups = np.array_split(order, _N_KNOTS)
    knots = [teachers_values[group].mean() for group in groups]
    heights = isotonic_regression([returns[group].mean() for group in groups]).x
    return np.where(has_value, np.interp(np.nan_to_num(teachers_values), knots, heights), returns)
