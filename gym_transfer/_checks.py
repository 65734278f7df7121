"""Argument checks. Each error names the argument, the value received and what would do instead."""

import math
import operator
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from gymnasium.spaces import Discrete


def integer(name: str, value: Any, low: int = 0, high: float = math.inf) -> int:
    """Return ``value`` as an int in ``[low, high]``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        wanted = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be an integer {wanted}, got {value!r}")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf, ends: str = "[]") -> float:
    """Return ``value`` as a finite float in the interval whose brackets are ``ends``."""
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(x := float(value)):
        above = x >= low if ends[0] == "[" else x > low
        below = x <= high if ends[1] == "]" else x < high
        if above and below:
            return x
    interval = "" if (low, high) == (-math.inf, math.inf) else f" in {ends[0]}{low:g}, {high:g}{ends[1]}"
    raise ValueError(f"{name} must be a finite number{interval}, got {value!r}")


def choice(name: str, value: Any, allowed: Collection[Any]) -> Any:
    """Return ``value`` if it is one of ``allowed``."""
    if not any(value is option or (isinstance(value, str) and value == option) for option in allowed):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, got {value!r}")
    return value


def workers(n_jobs: Any) -> int:
    """Turn ``n_jobs`` into a count: -1 means every core that this process may use."""
    from joblib import cpu_count

    return cpu_count() if n_jobs == -1 else integer("n_jobs (or -1 for all cores)", n_jobs, 1)


def fits_in_memory(what: str, n_bytes: float, advice: str) -> None:
    """Refuse an allocation larger than the memory that is free now."""
    import psutil

    if n_bytes > 2**26 and n_bytes > (free := psutil.virtual_memory().available):
        raise MemoryError(f"{what} needs {n_bytes / 2**30:,.1f} GiB, but {free / 2**30:,.1f} GiB are free; {advice}")


def reward(value: Any) -> float:
    """Return a step's reward as a float."""
    try:
        return float(value)
    except TypeError:
        raise TypeError(f"a reward must be one number, got {value!r}; scalarise it with TransformReward") from None


def discrete_actions(space: object) -> Discrete:
    """Return an action space, which must be Discrete."""
    if not isinstance(space, Discrete):
        raise ValueError(f"the action space must be Discrete, got {space}; discretise it with a wrapper")
    return space


def action(value: Any, n_actions: int, first: int = 0) -> int:
    """Return a discrete action as an int. This runs at every step, so it avoids the slow abstract number types."""
    try:
        if first <= (index := operator.index(value)) < first + n_actions:
            return index
    except TypeError:
        pass
    raise ValueError(f"action must be an integer from {first} to {first + n_actions - 1}, got {value!r}")
