"""Reading the observations of a grid game, whose levels may have any size."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.states import Codec, batches, describe
from gym_transfer.states.batches import Batch
from gym_transfer.states.observations import is_numeric

LARGEST_VALUE = 32_000
_MOST_CHANNELS = 32
_MOST_EXTRAS = 32
_OTHER_WORLDS = "For pictures or sensors use a LearnedWorld, and for numbered states a WorldModel"


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest value of each entry."""
    low, high = describe.bounds(space)
    return np.asarray(low, dtype=np.int64), np.asarray(high, dtype=np.int64)


def _bounds_of_channels(space: Any) -> tuple[np.ndarray, np.ndarray]:
    low, high = _bounds(space)
    return low.min(axis=(0, 1)), high.max(axis=(0, 1))


def _resized(space: Any, size: tuple[int, ...]) -> gym.Space:
    resized = _with_size(space, size)
    return describe.guessed(resized) if describe.is_guessed(space) else resized


def _with_size(space: Any, size: tuple[int, ...]) -> gym.Space:
    shape = (*size, *space.shape[2:])
    low, high = (np.broadcast_to(bound, shape) for bound in _bounds_of_channels(space))
    if isinstance(space, spaces.Box):
        return spaces.Box(low.astype(space.dtype), high.astype(space.dtype), dtype=space.dtype.type)
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(shape)
    return spaces.MultiDiscrete(high - low + 1, space.dtype, start=low)


class Board:
    """Says which parts of an observation are the grid, and which are *extras*, such as a carried thing.

    Arrays in a ``Dict`` that have the grid's rows and columns are further channels. Text is left out.

    Attributes:
        parts: The space of each part, by its key. A bare array has the key None.
        layers: The keys of the grid's parts.
        extras: The keys of the other numeric parts.
        low: The least value of each channel, and then of each extra.
        high: The greatest.
    """

    def __init__(self, space: Any) -> None:
        self.space = space
        self.parts: dict[Any, Any] = dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}
        numeric = [key for key, part in self.parts.items() if part.dtype != np.dtype(str)]
        for key in numeric:
            part = self.parts[key]
            if not is_numeric(part) or part.shape is None or part.dtype.kind == "f":
                name = "the observations are" if key is None else f"the entry {key!r} is"
                raise ValueError(f"a RuleWorld takes arrays of whole numbers, but {name} {part}. {_OTHER_WORLDS}")
        sizes = [self.parts[key].shape[:2] for key in numeric if len(self.parts[key].shape) in (2, 3)]
        if not sizes:
            raise ValueError(f"a RuleWorld needs a grid of rows, columns and channels, got {space}. {_OTHER_WORLDS}")
        self.size: tuple[int, ...] = max(sizes, key=math.prod)
        self.layers = [key for key in numeric if self.parts[key].shape[:2] == self.size]
        self.extras = [key for key in numeric if key not in self.layers]

        bounds = [_bounds_of_channels(self.parts[key]) for key in self.layers]
        self.n_channels = sum(low.size for low, _ in bounds)
        bounds += [_bounds(self.parts[key]) for key in self.extras]
        self.low = np.concatenate([low.ravel() for low, _ in bounds]).clip(-LARGEST_VALUE, LARGEST_VALUE)
        self.high = np.concatenate([high.ravel() for _, high in bounds]).clip(-LARGEST_VALUE, LARGEST_VALUE)
        self.n_extras = len(self.low) - self.n_channels
        if self.n_channels > _MOST_CHANNELS or self.n_extras > _MOST_EXTRAS:
            raise ValueError(
                f"a RuleWorld takes at most {_MOST_CHANNELS} channels, along the grid's last axis, and {_MOST_EXTRAS} "
                f"numbers beside the grid; got {self.n_channels} and {self.n_extras} in {space}"
            )
        self._spaces = {self.size: space}

    def resized(self, size: tuple[int, ...]) -> Any:
        """Return the observation space of a level with so many rows and columns."""
        if size not in self._spaces:
            parts = self.parts | {key: _resized(self.parts[key], size) for key in self.layers}
            self._spaces[size] = parts[None] if None in parts else spaces.Dict(list(parts.items()))
        return self._spaces[size]

    def size_of(self, observations: Any) -> tuple[int, ...]:
        """Return the rows and columns of one observation or a batch. What has no grid gets the declared size."""
        key = self.layers[0]
        grid = observations
        if key is not None:
            grid = observations.get(key) if isinstance(observations, Mapping) else None
        n_axes = len(self.parts[key].shape)
        shape = np.shape(grid) if isinstance(grid, np.ndarray | list) else ()
        return shape[-n_axes:][:2] if len(shape) >= n_axes else self.size

    def space_of(self, observations: Any) -> Any:
        """Return the space in which one observation or a batch must lie."""
        return self.resized(self.size_of(observations))

    def takes(self, space: gym.Space) -> bool:
        """Whether ``space`` is this board's, but for the rows and columns."""
        try:
            other = Board(space)
        except ValueError:
            return False
        common = (sum(self.size) + sum(other.size), 1)  # a size that neither has, so that both are built alike
        return describe.same_space(self.resized(common), other.resized(common))

    def read(self, observations: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells, shape (n, rows, columns, channels), and the extras, shape (n, extras)."""
        arrays = observations if isinstance(observations, dict) else {None: observations}
        layers = [arrays[key].reshape(*arrays[key].shape[:3], -1) for key in self.layers]
        cells = np.concatenate(layers, axis=3)
        columns = [arrays[key].reshape(len(cells), -1) for key in self.extras]
        extras = np.hstack([np.zeros((len(cells), 0), np.int16), *columns])
        for values in (cells, extras):
            if values.itemsize > 1 and values.size and max(int(values.max()), -int(values.min())) > LARGEST_VALUE:
                raise ValueError(f"a RuleWorld takes symbols from -{LARGEST_VALUE:,} to {LARGEST_VALUE:,}")
        return cells.astype(np.int16), extras.astype(np.int16)

    def write(self, cells: np.ndarray, extras: np.ndarray, like: Batch) -> Batch:
        """Invert `read`. Any text is that of the first observation in ``like``."""
        arrays = {}
        for keys, values, n_axes in ((self.layers, cells, 2), (self.extras, extras, 0)):
            first = 0
            for key in keys:
                shape = self.parts[key].shape[n_axes:]
                chosen = values[..., first : first + math.prod(shape)]
                arrays[key] = chosen.reshape(values.shape[:-1] + shape).astype(self.parts[key].dtype)
                first += math.prod(shape)
        if None in arrays:
            return arrays[None]
        return {key: arrays[key] if key in arrays else like[key][:1].repeat(len(cells)) for key in self.parts}

    def as_batch(self, observations: Any) -> tuple[Batch, bool]:
        """Check one observation or a batch, of any size. Return a batch, and whether there was only the one."""
        return batches.as_batch(observations, self.space_of(observations))


class BoardCodec(Codec):
    """A `Codec` whose spaces fit levels of any size."""

    def fits(self, observation_space: gym.Space, action_space: gym.Space | None = None) -> bool:
        same_actions = action_space is None or describe.same_space(self.action_space, action_space)
        return same_actions and Board(self.observation_space).takes(observation_space)
