"""Spaces for data that came without any."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.data.trajectories import Trajectories
from gym_transfer.states import describe
from gym_transfer.states.batches import Batch

MOST_SYMBOLS = 32
"""An array of bytes with more different values than this is a picture."""

_ROWS_TO_LOOK_AT = 200


def _guess(batch: Batch, are_actions: bool) -> gym.Space:
    """Whole numbers count from 0 at least. Other observations get no bounds, as later ones may go farther."""
    if isinstance(batch, dict):
        return spaces.Dict([(name, _guess(part, are_actions)) for name, part in batch.items()])
    if isinstance(batch, tuple):
        return spaces.Tuple([_guess(part, are_actions) for part in batch])
    if batch.dtype.kind == "U":
        return spaces.Text(1024)
    if batch.dtype == np.uint8 and batch.ndim > 2:
        is_picture = len(np.unique(batch[:: 1 + len(batch) // _ROWS_TO_LOOK_AT])) > MOST_SYMBOLS
        return describe.guessed(spaces.Box(0, 255 if is_picture else int(batch.max()), batch.shape[1:], np.uint8))

    rows = batch.reshape(len(batch), *(batch.shape[1:] or (1,)))
    if batch.dtype.kind == "f" and (not np.isfinite(batch).all() or (batch % 1).any()):
        low, high = (rows.min(axis=0), rows.max(axis=0)) if are_actions else (-np.inf, np.inf)
        return describe.guessed(spaces.Box(low, high, rows.shape[1:], batch.dtype.type))
    start = np.minimum(batch.min(axis=0), 0).astype(np.int64)
    count = batch.max(axis=0).astype(np.int64) - start + 1
    if batch.ndim == 1:
        return describe.guessed(spaces.Discrete(int(count), start=int(start)))
    return describe.guessed(spaces.MultiDiscrete(count, start=start))


def with_spaces(data: Trajectories) -> Trajectories:
    """Return the data in its own spaces, or else in guessed ones, which fit any environment that it may come from."""
    observation_space = data.observation_space
    if observation_space is None:
        observation_space = _guess(data.observations, are_actions=False)
    action_space = data.action_space
    if action_space is None:
        action_space = _guess(data.actions, are_actions=True)
    return data.in_spaces(observation_space, action_space)
