"""Observations as rows of numbers, before anything is learned from them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.states import batches, observations
from gym_transfer.states.batches import Batch
from gym_transfer.states.observations import TASK_KEY, is_goal_conditioned
from gym_transfer.worlds.places.distractors.images import Eraser
from gym_transfer.worlds.places.distractors.vectors import EntryFilter

MAX_INPUTS = 8192
"""The most numbers that one part of an observation gives. A larger picture is shrunk, and anything else refused."""

_SMALLEST_SIDE = 8


class Part(NamedTuple):
    """One numeric part of an observation, the keys or positions that lead to it, and the filter of its distractors."""

    path: tuple[Any, ...]
    space: Any
    filter: Eraser | EntryFilter | None = None

    @property
    def is_picture(self) -> bool:
        """Whether it has at least two axes that are long enough to be a picture's rows and columns."""
        return len(self.picture_axes()) >= 2

    @property
    def is_measurement(self) -> bool:
        """Whether its numbers may each have a unit of their own."""
        return isinstance(self.space, spaces.Box) and not self.is_picture

    def picture_axes(self) -> list[int]:
        """Return its two longest axes, if they are long enough."""
        if not isinstance(self.space, spaces.Box | spaces.MultiBinary):
            return []
        long_axes = [axis for axis, length in enumerate(self.space.shape) if length >= _SMALLEST_SIDE]
        return sorted(long_axes, key=self.space.shape.__getitem__)[-2:]

    def pick(self, batch: Batch) -> np.ndarray:
        """Return this part of a batch of observations."""
        for key in self.path:
            batch = batch[key]
        return batch

    def read(self, batch: Batch) -> np.ndarray:
        """Return a new matrix with a row for each observation, without distractors. Categories are one-hot.

        A vector keeps its precision, since the digits that tell places apart may come after a large offset.
        """
        values = self.pick(batch)
        if isinstance(self.space, spaces.Discrete):
            return _one_hot(values - self.space.start, self.space.n)
        if isinstance(self.space, spaces.MultiDiscrete):
            columns = (values - self.space.start).reshape(len(values), -1).T
            return np.hstack(list(map(_one_hot, columns, self.space.nvec.ravel())))
        if self.is_picture:
            values = self.pictures(batch)
        else:
            values = values.reshape(len(values), -1).astype(np.result_type(values, np.float32))
        if self.filter is not None:
            self.filter.apply(values)
        return values.reshape(len(values), -1)

    def pictures(self, batch: Batch) -> np.ndarray:
        """Return new float32 pictures of shape (frames, rows, columns, channels), shrunk if they are large."""
        pictures = self.pick(batch)
        if math.prod(self.space.shape) > MAX_INPUTS:
            pictures = self._shrink(pictures)
        pictures = np.moveaxis(pictures, [axis + 1 for axis in sorted(self.picture_axes())], [1, 2])
        return pictures.reshape(*pictures.shape[:3], -1).astype(np.float32, order="C")

    def _shrink(self, pictures: np.ndarray) -> np.ndarray:
        """Average square blocks of pixels, so that about `MAX_INPUTS` numbers remain."""
        block = math.ceil(math.sqrt(math.prod(self.space.shape) / MAX_INPUTS))
        for axis in self.picture_axes():
            starts = np.arange(0, self.space.shape[axis], block)
            pictures = np.add.reduceat(pictures, starts, axis=axis + 1, dtype=np.float32)
        return pictures / block**2


def _one_hot(categories: np.ndarray, count: int) -> np.ndarray:
    return (categories[:, None] == np.arange(count)).astype(np.float32)


def _walk(space: gym.Space, path: tuple[Any, ...]) -> Iterator[Part]:
    if isinstance(space, spaces.Dict):
        for name, subspace in space.items():
            if not (name == TASK_KEY and is_goal_conditioned(space)):
                yield from _walk(subspace, (*path, name))
    elif isinstance(space, spaces.Tuple):
        for position, subspace in enumerate(space):
            yield from _walk(subspace, (*path, position))
    elif observations.is_numeric(space):
        yield Part(path, space)


def parts_of(space: gym.Space) -> list[Part]:
    """Return the parts of an observation that a world learns from. Text, such as MiniGrid's mission, is left out."""
    batches.check_stackable(space)
    parts = list(_walk(space, ()))
    if not parts:
        raise ValueError(f"observations of {space} hold no numbers to learn from")
    for part in parts:
        width = spaces.flatdim(part.space)
        if width > MAX_INPUTS and not part.is_picture:
            raise ValueError(
                f"observations of {part.space} are {width:,} inputs, and the limit is {MAX_INPUTS:,}. If their states "
                "recur exactly, use a WorldModel"
            )
    return parts
