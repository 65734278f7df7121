"""Argument checks. Each error names the argument, the value received and what would do instead."""

import math
import operator
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from gymnasium.spaces import Discrete

MOST_ACTIONS = 2**16


def integer(name: str, value: Any, low: int = 0, high: float = math.inf) -> int:
    """Return ``value`` as an int in ``[low, high]``."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if is_integer and low <= int(value) <= high:
        return int(value)
    if high == math.inf:
        raise ValueError(f"{name} must be an integer of at least {low}, got {value!r}")
    raise ValueError(f"{name} must be an integer from {low} to {high}, got {value!r}")


def optional_integer(name: str, value: Any, low: int = 0, high: float = math.inf) -> int | None:
    """Return `integer` of a value that is not None."""
    if value is None:
        return None
    return integer(name, value, low, high)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf, ends: str = "[]") -> float:
    """Return ``value`` as a finite float from ``low`` to ``high``. In ``ends``, a round bracket leaves an end out."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and _lies_in(float(value), low, high, ends):
        return float(value)
    interval = ""
    if (low, high) != (-math.inf, math.inf):
        interval = f" in {ends[0]}{low:g}, {high:g}{ends[1]}"
    raise ValueError(f"{name} must be a finite number{interval}, got {value!r}")


def _lies_in(value: float, low: float, high: float, ends: str) -> bool:
    is_above_low = value > low or (value == low and ends[0] == "[")
    is_below_high = value < high or (value == high and ends[1] == "]")
    return math.isfinite(value) and is_above_low and is_below_high


def choice(name: str, value: Any, allowed: Collection[Any]) -> Any:
    """Return ``value`` if it is one of ``allowed``."""
    for option in allowed:
        # Only strings are compared by value, because an array would compare element by element.
        if value is option or (isinstance(value, str) and value == option):
            return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, got {value!r}")


def workers(n_jobs: Any) -> int:
    """Turn ``n_jobs`` into a count: -1 means every core that this process may use."""
    from joblib import cpu_count

    if n_jobs == -1:
        return cpu_count()
    return integer("n_jobs (or -1 for all cores)", n_jobs, 1)


def fits_in_memory(what: str, n_bytes: float, advice: str) -> None:
    """Refuse an allocation larger than the memory that is free now."""
    import psutil

    if n_bytes <= 2**26:  # asking the system would take longer than allocating so little
        return
    free = psutil.virtual_memory().available
    if n_bytes > free:
        raise MemoryError(f"{what} needs {n_bytes / 2**30:,.1f} GiB, but {free / 2**30:,.1f} GiB are free; {advice}")


def reward(value: Any) -> float:
    """Return a step's reward as a float."""
    try:
        return float(value)
    except TypeError:
        raise TypeError(f"a reward must be one number, got {value!r}; scalarise it with TransformReward") from None


def finite_reward(value: Any) -> float:
    """Return a step's reward as a float, and refuse NaN and infinity."""
    number = reward(value)
    if not math.isfinite(number):
        raise ValueError(f"reward must be finite, got {number}")
    return number


def discrete_actions(space: object) -> Discrete:
    """Return an action space, which must be Discrete and within the limit."""
    if not isinstance(space, Discrete):
        raise ValueError(f"the action space must be Discrete, got {space}; discretise it with a wrapper")
    if space.n > MOST_ACTIONS:
        raise ValueError(
            f"there may be at most {MOST_ACTIONS:,} Discrete actions, got {space.n:,}; merge some in a wrapper"
        )
    return space


def action(value: Any, n_actions: int, first: int = 0) -> int:
    """Return a discrete action as an int. This runs at every step, so it avoids the slow abstract number types."""
    try:
        index = operator.index(value)
        if first <= index < first + n_actions:
            return index
    except TypeError:
        pass
    raise ValueError(f"action must be an integer from {first} to {first + n_actions - 1}, got {value!r}")
