"""From keys back to observations, and between one observation and a batch."""

from collections.abc import Hashable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def observation_of(key: Any, space: gym.Space) -> Any:
    """The observation of ``space`` whose own key is ``key``, or ``None`` where that is a digest.

    >>> observation_of((2, 3), spaces.MultiDiscrete([4, 4]))
    array([2, 3])
    """
    if isinstance(space, spaces.Discrete):
        return key if isinstance(key, int) else None
    if not isinstance(key, tuple):
        return None
    if isinstance(space, spaces.Dict | spaces.Tuple):
        names: list[Any] = sorted(space.keys()) if isinstance(space, spaces.Dict) else list(range(len(space)))
        parts = {name: observation_of(part, space[name]) for name, part in zip(names, key, strict=False)}
        if len(key) != len(names) or any(part is None for part in parts.values()):
            return None
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    fits = space.shape is not None and len(key) == np.prod(space.shape)
    return np.array(key, dtype=space.dtype).reshape(space.shape or ()) if fits else None


def is_batch(observation: Any, space: gym.Space) -> bool:
    """Whether ``observation`` holds several of ``space``, along a first axis."""
    if isinstance(space, spaces.Dict):
        return any(is_batch(observation[name], part) for name, part in space.items())
    if isinstance(space, spaces.Tuple):
        return is_batch(observation[0], space[0])
    return np.ndim(observation) > len(space.shape or ())


def pick(batch: Any, place: int) -> Any:
    """One observation of a batch."""
    if isinstance(batch, Mapping):
        return {name: pick(values, place) for name, values in batch.items()}
    return tuple(values[place] for values in batch) if isinstance(batch, tuple) else batch[place]


def check_observation(observation: Any, key: Hashable, space: gym.Space, keyed: bool, owner: str) -> None:
    """Refuse what is plainly no observation of ``space``. A key that stands in for one passes."""
    if isinstance(observation, bytes):
        return
    if isinstance(space, spaces.Discrete) and not keyed:
        if key not in range(space.start, space.start + space.n):
            raise ValueError(f"state {observation!r} is not in the {owner}'s observation space, {space}")
    elif space.shape is not None and np.shape(observation) != space.shape:
        raise ValueError(f"a state must have shape {space.shape}, got shape {np.shape(observation)}")
