"""A state's *key*: a hashable value made of numbers, strings, bytes, ``None`` and tuples.

Two observations are the same state when their keys are equal. A ``bytes`` object is always taken to be a key already.
"""

import hashlib
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

KeyFunction = Callable[[Any], Hashable]

_LONGEST_READABLE_ARRAY = 16


def as_key(value: Any) -> Hashable:
    """Return the key of an observation, or of what a user's ``state_key`` returned.

    Short arrays become tuples, and longer ones a 128-bit digest of their values.

    >>> as_key({"position": np.array([2, 3]), "has_key": np.True_})
    (True, (2, 3))
    """
    if type(value) is int or value is None or isinstance(value, bytes):
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and math.isnan(value):
        raise ValueError("a state holds NaN, which equals no other state; check the observation or state_key")
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, tuple | list):
        return tuple([as_key(part) for part in value])
    if isinstance(value, Mapping):
        return tuple([as_key(value[name]) for name in sorted(value)])
    if isinstance(value, np.ndarray):
        return _array_key(value)
    raise TypeError(f"a state must be made of numbers, strings, bytes, arrays, tuples and dicts, got {value!r}")


def _array_key(array: np.ndarray) -> Hashable:
    if array.ndim == 0:
        return as_key(array.item())
    if array.dtype.kind not in "biuf" or array.size <= _LONGEST_READABLE_ARRAY:
        values = array.ravel().tolist()
        if array.dtype.kind in "biu":  # whole numbers need no further check
            return tuple(values)
        return as_key(values)
    as_key(array.min())  # this refuses NaN
    # The values are digested in the narrowest type that holds them exactly, so that their dtype makes no difference.
    with np.errstate(invalid="ignore"):
        for dtype in (np.uint8, np.int64, np.float64):
            narrow = array.astype(dtype, copy=False)
            if narrow is array or np.array_equal(narrow, array):
                break
    return digest(narrow.tobytes())


def digest(data: bytes) -> bytes:
    """A 128-bit key for long data."""
    return hashlib.sha256(data).digest()[:16]


def is_countable(space: gym.Space) -> bool:
    """Whether observations of ``space`` can recur exactly."""
    if isinstance(space, spaces.Tuple):
        return all(map(is_countable, space.spaces))
    if isinstance(space, spaces.Dict):
        return all(map(is_countable, space.spaces.values()))
    if isinstance(space, spaces.Box):
        return np.dtype(space.dtype).kind in "biu"
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Text):
        return True
    return space.dtype == np.dtype(str)  # MiniGrid's mission has a space of its own


class ObservationKey:
    """The key of an observation of ``space``: its value, or what the user's ``state_key`` makes of it."""

    def __init__(self, space: gym.Space, state_key: KeyFunction | None = None) -> None:
        if not isinstance(space, gym.Space):
            raise TypeError(f"expected a Gymnasium space, such as env.observation_space, got {space!r}")
        if state_key is not None and not callable(state_key):
            raise TypeError(f"state_key must be a function of the observation, got {state_key!r}")
        if state_key is None and not is_countable(space):
            raise ValueError(
                f"observations of {space} are continuous, so no state would ever recur; pass "
                "state_key=gym_transfer.BinningKey(space, bins=...) or a function of your own, or use a LearnedWorld"
            )
        self.state_key = state_key

    def __call__(self, observation: Any) -> Hashable:
        if self.state_key is None or isinstance(observation, bytes):
            return as_key(observation)
        return as_key(self.state_key(observation))


def observation_key(space: gym.Space, state_key: KeyFunction | None) -> KeyFunction:
    """Check the arguments as `ObservationKey` does, and return the fastest function that gives the same keys."""
    key = ObservationKey(space, state_key)
    if state_key is None:
        return as_key
    return key
