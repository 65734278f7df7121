"""Checking observations, splitting batches of them, and reading them back from their keys."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

TASK_KEY = "desired_goal"
"""This entry of a goal-conditioned observation names the task. A world leaves it out."""

_ARRAY_SPACES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)


def is_numeric(space: gym.Space) -> bool:
    """Whether observations of ``space`` consist of numbers alone."""
    if isinstance(space, spaces.Dict):
        return all(map(is_numeric, space.spaces.values()))
    if isinstance(space, spaces.Tuple):
        return all(map(is_numeric, space.spaces))
    return isinstance(space, _ARRAY_SPACES)


def is_goal_conditioned(space: gym.Space) -> bool:
    """Whether observations of ``space`` follow Gymnasium-Robotics' convention for goals."""
    return isinstance(space, spaces.Dict) and {TASK_KEY, "achieved_goal"} <= space.spaces.keys()


def observation_of(key: Any, space: gym.Space) -> Any:
    """Return the observation of ``space`` whose own key is ``key``, or ``None`` if the key is a digest.

    >>> observation_of((2, 3), spaces.MultiDiscrete([4, 4]))
    array([2, 3])
    """
    if isinstance(space, spaces.Discrete):
        return key if isinstance(key, int) else None
    if not isinstance(key, tuple):
        return None
    if isinstance(space, spaces.Dict):
        names = sorted(space.keys())
        parts = _parts_of(key, [space[name] for name in names])
        return None if parts is None else dict(zip(names, parts, strict=True))
    if isinstance(space, spaces.Tuple):
        return _parts_of(key, list(space.spaces))
    if space.shape is None or len(key) != np.prod(space.shape):
        return None
    return np.array(key, dtype=space.dtype).reshape(space.shape)


def _parts_of(key: tuple[Any, ...], subspaces: list[gym.Space]) -> tuple[Any, ...] | None:
    if len(key) != len(subspaces):
        return None
    parts = tuple(map(observation_of, key, subspaces))
    if any(part is None for part in parts):
        return None
    return parts


def _is_reset_result(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict)


def _refusal(value: Any, space: gym.Space) -> ValueError:
    if isinstance(value, np.ndarray) and value.shape != space.shape:
        return ValueError(f"expected observations of {space}, got shape {value.shape}")
    if _is_reset_result(value):
        return ValueError(
            f"expected observations of {space}, got a tuple that ends in a dict. If that is what reset() returned, "
            "pass its first part"
        )
    return ValueError(f"expected observations of {space}, got {value!r:.200}")


def _arrays(value: Any, space: gym.Space) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield each numeric part of an observation or a batch, with its space."""
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping) or value.keys() != space.spaces.keys():
            raise _refusal(value, space)
        for name, subspace in space.items():
            yield from _arrays(value[name], subspace)
    elif isinstance(space, spaces.Tuple):
        if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(space):
            raise _refusal(value, space)
        for part, subspace in zip(value, space.spaces, strict=True):
            yield from _arrays(part, subspace)
    elif isinstance(space, _ARRAY_SPACES):
        try:
            array = np.asarray(value)
        except ValueError:  # its parts differ in shape
            raise _refusal(value, space) from None
        if array.dtype.kind not in "biuf":
            raise _refusal(value, space)
        yield array, space


def split_batch(value: Any, space: gym.Space) -> list[Any] | None:
    """Return the observations in a batch, which lie along a first axis. Return None for a single observation."""
    sizes = set()
    for array, subspace in _arrays(value, space):
        sizes.add(len(array) if array.ndim > len(subspace.shape) else None)
    if len(sizes) > 1:
        raise _refusal(value, space)
    size = next(iter(sizes), None)
    if size is None:
        return None
    if isinstance(space, _ARRAY_SPACES):
        return list(np.asarray(value))
    return [pick(value, place) for place in range(size)]


def pick(batch: Any, place: Any) -> Any:
    """Return one observation of a batch."""
    if isinstance(batch, Mapping):
        return {name: pick(values, place) for name, values in batch.items()}
    if isinstance(batch, tuple) and not isinstance(batch[0], str):  # Gymnasium batches text as a tuple
        return tuple(pick(values, place) for values in batch)
    return batch[place]


def check_form(observation: Any, space: gym.Space) -> None:
    """Refuse an observation whose parts, types or shapes are not those of ``space``."""
    for array, subspace in _arrays(observation, space):
        if array.shape != subspace.shape:
            raise _refusal(array, subspace)


def check_values(observation: Any, space: gym.Space) -> None:
    """Refuse values that ``space`` rules out. Continuous ones pass, because environments often exceed their bounds."""
    for array, subspace in _arrays(observation, space):
        if subspace.dtype.kind == "f" or getattr(subspace, "is_guessed", False):
            continue
        with np.errstate(invalid="ignore"):
            cast = array.astype(subspace.dtype)
        if not np.array_equal(cast, array) or not subspace.contains(cast):
            raise _refusal(array.tolist(), subspace)


def check_finite(observation: Any, space: gym.Space) -> None:
    """Refuse NaN and infinity."""
    for array, _ in _arrays(observation, space):
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"an observation holds NaN or infinity: {array!r:.200}")


def check_observation(observation: Any, space: gym.Space) -> None:
    """Refuse what is not one observation of ``space``, and NaN or infinity in one."""
    check_form(observation, space)
    check_values(observation, space)
    check_finite(observation, space)


def check_shape(observation: Any, key: Hashable, space: gym.Space, keyed: bool, owner: str) -> None:
    """The quick check for each recorded step: refuse what is plainly no observation of ``space``. A key passes."""
    if isinstance(observation, bytes):
        return
    if isinstance(space, spaces.Discrete) and not keyed:
        if key not in range(space.start, space.start + space.n):
            raise ValueError(f"state {observation!r} is not in the {owner}'s observation space, {space}")
    elif space.shape is not None and np.shape(observation) != space.shape:
        raise ValueError(f"a state must have shape {space.shape}, got shape {np.shape(observation)}")
