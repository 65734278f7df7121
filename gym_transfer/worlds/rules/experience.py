"""Keeping the steps of levels that differ in size."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import storage
from gym_transfer.states.batches import Batch
from gym_transfer.worlds.experience.segments import Segment
from gym_transfer.worlds.experience.store import Experience
from gym_transfer.worlds.rules.board import Board


class LevelExperience(Experience):
    """An `Experience` in which each segment has its own rows and columns. Its file pads all grids to the largest."""

    def __init__(self, board: Board, action_space: gym.Space, max_bytes: int, seed: int) -> None:
        super().__init__(board.space, action_space, max_bytes, seed)
        self.board = board

    def space_of(self, observation: Any) -> gym.Space:
        return self.board.space_of(observation)

    def pack(self, kept: Sequence[Segment]) -> storage.Parts:
        sizes = np.array([self.board.size_of(each.observations) for each in kept], dtype=np.int64).reshape(-1, 2)
        largest = sizes.max(axis=0, initial=0)
        header, arrays = super().pack([self._with_size(segment, largest) for segment in kept])
        return storage.Parts(header, arrays | {"stretch.sizes": sizes})

    def unpack(self, header: dict[str, Any], arrays: storage.Arrays) -> list[Segment]:
        pairs = zip(super().unpack(header, arrays), arrays["stretch.sizes"], strict=True)
        return [self._with_size(segment, size) for segment, size in pairs]

    def _with_size(self, segment: Segment, size: np.ndarray) -> Segment:
        observations: Batch = segment.observations
        if not isinstance(observations, dict):
            return segment._replace(observations=_padded_or_cut(observations, size))
        layers = {key: _padded_or_cut(observations[key], size) for key in self.board.layers}
        return segment._replace(observations=observations | layers)


def _padded_or_cut(grids: np.ndarray, size: np.ndarray) -> np.ndarray:
    resized = np.zeros((len(grids), *size, *grids.shape[3:]), grids.dtype)
    rows, columns = np.minimum(size, grids.shape[1:3])
    resized[:, :rows, :columns] = grids[:, :rows, :columns]
    return resized
