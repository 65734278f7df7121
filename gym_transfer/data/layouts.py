"""Undoing Stable-Baselines3's habit of putting an image's channels first, in spaces and in batches."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from gym_transfer.states.batches import Batch


def with_channels_last(space: Any) -> gym.Space:
    """Return the space that an environment had before SB3 put its images' channels first."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(name, with_channels_last(part)) for name, part in space.items()])
    if is_image_space(space) and np.argmin(space.shape) == 0:
        channels, height, width = space.shape
        return spaces.Box(0, 255, (height, width, channels), np.uint8)
    return space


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
