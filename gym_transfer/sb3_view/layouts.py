"""Undoing SB3's habit of putting an image's channels first, where its wrappers are not at hand to ask."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from gym_transfer.states.batches import Batch

_EXACT_IN_FLOAT32 = 2**24


def with_channels_last(space: Any, wanted: Any = None) -> Any:
    """Return the space of which SB3 would have made this one. An image that is as ``wanted`` stays as it is.

    SB3 transposes an image unless its first axis is the shortest. A stack of four 7x7x3 views is so left alone.
    """
    if isinstance(space, spaces.Dict):
        parts = wanted if isinstance(wanted, spaces.Dict) else {}
        return spaces.Dict([(name, with_channels_last(part, parts.get(name))) for name, part in space.items()])
    if space == wanted or not is_image_space(space) or np.argmin(space.shape) != 0:
        return space
    channels, height, width = space.shape
    if np.argmin((height, width, channels)) == 0:
        return space
    return spaces.Box(0, 255, (height, width, channels), np.uint8)


def in_layout(batch: Batch, space: Any) -> Batch:
    """Return a batch whose images have their channels where ``space`` has them. All else stays as it is."""
    if isinstance(space, spaces.Dict) and isinstance(batch, dict):
        return {name: in_layout(part, space.get(name)) for name, part in batch.items()}
    if not isinstance(space, spaces.Box) or not isinstance(batch, np.ndarray) or batch.ndim != 4:
        return batch
    for order in ((0, 1, 2, 3), (0, 2, 3, 1), (0, 3, 1, 2)):
        if batch.transpose(order).shape[1:] == space.shape:
            return batch.transpose(order)
    return batch


def own_layout(observation: Any, space: gym.Space) -> Any:
    """A copy of one observation, in the layout and dtype of ``space`` rather than SB3's."""
    if isinstance(space, spaces.Dict):
        return {name: own_layout(observation[name], part) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(own_layout, observation, space))
    if isinstance(space, spaces.Discrete):
        return int(observation)
    return in_layout(np.array([observation], dtype=space.dtype), space)[0]


def states_of(batch: Any, space: gym.Space, image_scale: float) -> Any:
    """The states in a batch that SB3 has made ready for a network, and whose images it has divided by this scale."""
    if isinstance(space, spaces.Dict):
        parts = [states_of(batch[name], part, image_scale) for name, part in space.items()]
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
    if is_image_space(space):
        values = np.rint(values * image_scale)
    return list(in_layout(values.astype(space.dtype), space))
