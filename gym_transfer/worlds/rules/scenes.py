"""A level as the rules see it: the grid without the avatar, and beside it where that stands and looks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from gym_transfer.states.batches import Batch
from gym_transfer.worlds.rules.board import Board

REACH = 3
"""Rules read and change the cells within so many moves of the avatar."""

OUTSIDE = -32_768
"""Each channel's value beyond the grid's edge."""

DIRECTIONS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
"""Up, right, down and left, as steps along the rows and the columns."""

NO_AVATAR = "this observation does not show exactly one avatar, as the rule world knows it"


@cache
def hash_weights(count: int) -> np.ndarray:
    """Return the fixed random numbers by which a vector of this length is hashed."""
    return np.random.default_rng(count).integers(-(2**63), 2**63, count) | 1


def hashed(values: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each vector along the last axis. It is linear, so the search can update it."""
    return np.einsum("...i,i->...", values, hash_weights(values.shape[-1]), dtype=np.int64, casting="unsafe")


class Scenes(NamedTuple):
    """Some states of levels of one size.

    Attributes:
        cells: Shape (n, rows, columns, channels), inside a rim of `REACH` cells that are `OUTSIDE`.
        extras: The extras, and whatever in the avatar's looks does not follow from the rest.
        positions: The avatar's row and column in ``cells``.
        headings: The number of its direction, or 0 if it has none.
        counts: How many cells have each of the `Avatar`'s ``watched`` contents.
        is_valid: Whether exactly one avatar was found. If not, the rest means nothing.
    """

    cells: np.ndarray
    extras: np.ndarray
    positions: np.ndarray
    headings: np.ndarray
    counts: np.ndarray
    is_valid: np.ndarray

    def select(self, rows: Any) -> "Scenes":
        """Return the scenes in some rows."""
        return Scenes(*(array[rows] for array in self))

    def entries(self) -> np.ndarray:
        """Return the cells and the extras of each scene, in one row."""
        return np.hstack([self.cells.reshape(len(self.cells), -1), self.extras])

    def keys(self) -> np.ndarray:
        """Return a hash of each scene."""
        return hashed(self.entries()) + pose_keys(self.positions, self.headings)


def are_same(first: Scenes, second: Scenes) -> np.ndarray:
    """Return whether each pair of scenes is the same."""
    is_same = first.is_valid & second.is_valid & (first.headings == second.headings)
    for name in ("cells", "extras", "positions"):
        is_equal = getattr(first, name) == getattr(second, name)
        is_same &= is_equal.reshape(len(is_same), -1).all(axis=1)
    return is_same


def reach_of_change(before: Scenes, after: Scenes) -> int:
    """Return how many moves from the avatar the farthest difference between two single scenes lies."""
    changed = np.argwhere((before.cells != after.cells).any(axis=3)[0])
    return int(np.abs(np.vstack([changed, after.positions]) - before.positions).sum(axis=1).max())


def pose_keys(positions: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Return what the avatar adds to a scene's key."""
    return hashed(np.column_stack([positions, headings]))


def mapped(values: np.ndarray, table: Mapping[int, int], otherwise: Any) -> np.ndarray:
    """Look each value up in a small table."""
    found = np.broadcast_to(otherwise, values.shape).astype(np.int16)
    for key, value in table.items():
        found[values == key] = value
    return found


def find_avatar(cells: np.ndarray, channel: int, symbols: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column of a cell with one of these symbols, and whether there is exactly one."""
    layer = cells[..., channel].reshape(len(cells), -1)
    is_avatar = np.logical_or.reduce([layer == symbol for symbol in symbols])
    positions = np.column_stack(np.divmod(is_avatar.argmax(axis=1), cells.shape[2]))
    return positions, is_avatar.sum(axis=1) == 1


def count_contents(cells: np.ndarray, contents: np.ndarray) -> np.ndarray:
    """Return how many cells in each row of ``cells`` have each of these contents."""
    hashes = hashed(cells).reshape(len(cells), 1, -1)
    return (hashes == hashed(contents)[:, None]).sum(axis=2, dtype=np.int16)


@dataclass(frozen=True, eq=False)
class Avatar:
    """How the avatar shows in an observation. It turns observations into `Scenes`, and back.

    A *variable* is a channel's value in the avatar's cell, or an extra. They are numbered in that order.

    Attributes:
        board: The layout of the observations.
        channel: The channel in which it is found.
        symbols: The values that stand for it there.
        beneath: For each channel that it draws on, what lies beneath each of its looks.
        looks: For each of those in which its look follows from what lies beneath, that look.
        headings: For each variable that tells its heading, the direction that each value stands for.
        watched: The contents of cells that are counted, since the game may care whether any is left.
    """

    board: Board
    channel: int
    symbols: tuple[int, ...]
    beneath: dict[int, dict[int, int]]
    looks: dict[int, dict[int, int]]
    headings: dict[int, dict[int, int]]
    watched: np.ndarray

    @cached_property
    def free(self) -> list[int]:
        """The variables that a scene keeps as its extras."""
        n_channels = self.board.n_channels
        variables = [*range(n_channels, n_channels + self.board.n_extras), *self.beneath]
        return [variable for variable in variables if variable not in self.headings and variable not in self.looks]

    def parse(self, observations: Batch) -> Scenes:
        """Return the scenes of some observations."""
        grids, extras = self.board.read(observations)
        positions, is_valid = find_avatar(grids, self.channel, self.symbols)
        at_avatar = (np.arange(len(grids)), *positions.T)
        variables = np.hstack([grids[at_avatar], extras])
        for channel, table in self.beneath.items():
            grids[..., channel][at_avatar] = mapped(variables[:, channel], table, variables[:, channel])

        headings = np.zeros(len(grids), np.int16)
        for variable, table in self.headings.items():
            headings = mapped(variables[:, variable], table, -1)
            is_valid &= headings >= 0
        n_scenes, rows, columns, n_channels = grids.shape
        cells = np.full((n_scenes, rows + 2 * REACH, columns + 2 * REACH, n_channels), OUTSIDE, np.int16)
        cells[:, REACH:-REACH, REACH:-REACH] = grids
        counts = count_contents(grids, self.watched)
        return Scenes(cells, variables[:, self.free], positions + REACH, headings % 4, counts, is_valid)

    def draw(self, scenes: Scenes, like: Batch) -> Batch:
        """Invert `parse`. Any text is that of the first observation in ``like``."""
        grids = scenes.cells[:, REACH:-REACH, REACH:-REACH].copy()
        at_avatar = (np.arange(len(grids)), *(scenes.positions - REACH).T)
        variables = np.hstack([grids[at_avatar], np.zeros((len(grids), self.board.n_extras), np.int16)])
        for channel, table in self.looks.items():
            otherwise = self.symbols[0] if channel == self.channel else variables[:, channel]
            variables[:, channel] = mapped(variables[:, channel], table, otherwise)
        for variable, table in self.headings.items():
            values = {direction: value for value, direction in table.items()}
            variables[:, variable] = mapped(scenes.headings, values, next(iter(table)))
        variables[:, self.free] = scenes.extras
        grids[at_avatar] = variables[:, : self.board.n_channels]
        return self.board.write(grids, variables[:, self.board.n_channels :], like)

    def one_scene(self, start: Any) -> tuple[Batch, Scenes]:
        """Check one observation, and return it as a batch and as a scene."""
        like, is_single = self.board.as_batch(start)
        scene = self.parse(like)
        if not is_single:
            raise ValueError(f"start must be one observation, got a batch of {len(scene.cells)}")
        if not scene.is_valid[0]:
            raise ValueError(NO_AVATAR)
        return like, scene
