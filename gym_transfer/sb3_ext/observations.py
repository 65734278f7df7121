"""Undoing what SB3 does to observations."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage

_EXACT_IN_FLOAT32 = 2**24


def channels_last(seen: Any, wanted: Any) -> Any:
    """``seen`` without the transposition that SB3 applies to images."""
    if isinstance(seen, spaces.Dict) and isinstance(wanted, spaces.Dict) and seen.keys() == wanted.keys():
        return spaces.Dict([(name, channels_last(seen[name], wanted[name])) for name in wanted])
    if is_image_space(wanted) and seen != wanted and seen == VecTransposeImage.transpose_space(wanted):
        return wanted
    return seen


def own_layout(observation: Any, space: gym.Space) -> Any:
    """A copy of one observation, in the layout and dtype of ``space`` rather than SB3's."""
    if isinstance(space, spaces.Dict):
        return {name: own_layout(observation[name], part) for name, part in space.items()}
    if isinstance(space, spaces.Discrete):
        return int(observation)
    array = np.array(observation, dtype=space.dtype)
    if array.shape == space.shape:
        return array
    return array.transpose(1, 2, 0)  # SB3 has put an image's channels first


def states_of(batch: Any, space: gym.Space) -> Any:
    """The states in a batch that SB3 has made ready for a network."""
    if isinstance(space, spaces.Dict):
        parts = [states_of(batch[name], part) for name, part in space.items()]
        return [dict(zip(space, values, strict=True)) for values in zip(*parts, strict=True)]
    values = batch.detach().cpu().numpy()
    if isinstance(space, spaces.Discrete):
        return values.argmax(axis=-1).ravel().tolist()
    if isinstance(space, spaces.MultiDiscrete):
        one_hot_parts = np.split(values, np.cumsum(space.nvec)[:-1], axis=-1)
        return np.transpose([part.argmax(axis=-1) for part in one_hot_parts])
    if np.dtype(space.dtype).kind in "iu" and np.abs(values).max() >= _EXACT_IN_FLOAT32:
        raise ValueError(
            f"SB3 casts observations to float32, which merges whole numbers from {_EXACT_IN_FLOAT32:,} up; "
            "spread such a number over several smaller entries"
        )
    return [own_layout(row, space) for row in values]


def normalizes_observations(normalizer: VecNormalize | None) -> bool:
    """Whether there is a normaliser, and it changes the observations."""
    return normalizer is not None and normalizer.norm_obs


def original_observations(normalizer: Any, observations: Any) -> Any:
    """Return a vector environment's latest observations as they were before any normalisation."""
    if normalizes_observations(normalizer):
        return normalizer.get_original_obs()
    return observations


def latest_frame(observation: Any, space: gym.Space) -> Any:
    """Return the part of one observation that lies in ``space``, in case a ``VecFrameStack`` has stacked those."""
    if isinstance(space, spaces.Dict):
        return {name: latest_frame(observation[name], part) for name, part in space.items()}
    if not isinstance(space, spaces.Box):
        return observation
    if is_image_space(space) and np.argmin(observation.shape) != np.argmin(space.shape):
        observation = observation.transpose(1, 2, 0)
    return observation[tuple(slice(-length, None) for length in space.shape)]
