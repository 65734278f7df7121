"""What a rule sees of a scene: the cells around the avatar, turned to the direction of its action, and a few facts."""

import numpy as np

from gym_transfer.worlds.rules.scenes import DIRECTIONS, REACH, Avatar, Scenes, count_contents


def _places() -> list[tuple[int, int]]:
    steps = range(-REACH, REACH + 1)
    within_reach = [(ahead, right) for ahead in steps for right in steps if abs(ahead) + abs(right) <= REACH]
    return sorted(within_reach, key=lambda place: (abs(place[0]) + abs(place[1]), -place[0]))


PLACES = _places()
"""The cells of a window, nearest first, as steps ahead and steps to the right."""

HERE, AHEAD, BEYOND = (PLACES.index((steps, 0)) for steps in range(3))

SOME_LEFT, NONE_LEFT, LAST_GONE = range(3)
"""What a window says of a watched content. Only an outcome sees `LAST_GONE`, since it is judged after the step."""


def to_grid(places: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Turn steps ahead and to the right into steps along the rows and the columns."""
    return places[..., :1] * DIRECTIONS[directions] + places[..., 1:] * DIRECTIONS[(directions + 1) % 4]


def from_grid(steps: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Invert `to_grid`."""
    ahead = (steps * DIRECTIONS[directions]).sum(axis=-1)
    right = (steps * DIRECTIONS[(directions + 1) % 4]).sum(axis=-1)
    return np.stack([ahead, right], axis=-1)


OFFSETS = to_grid(np.array(PLACES)[None], np.arange(4)[:, None])
"""The row and the column of each place, counted from the avatar, for each direction."""


class Window:
    """The numbers of a window's *slots*. A batch of windows is a matrix with a column for each.

    Attributes:
        cells: The slot of each place and channel.
        extras: Those of the scene's extras.
        heading: The avatar's heading, as quarter turns to the right of the window's direction.
        move: Its steps ahead and to the right. They are 0 until a rule sets them.
        direction: The window's direction on the grid. No rule changes this slot or those after it.
        is_present: Whether the step belongs to the present task. A rule that has changed can thus be told apart.
        census: For each watched content, whether any is left in the whole level.
        low: The least value of each slot.
        high: The greatest.
    """

    def __init__(self, avatar: Avatar) -> None:
        board = avatar.board
        self.watched = avatar.watched
        self.cells = np.arange(len(PLACES) * board.n_channels).reshape(len(PLACES), -1)
        self.extras = self.cells.size + np.arange(len(avatar.free))
        self.heading = self.cells.size + len(self.extras)
        self.move = self.heading + np.array([1, 2])
        self.direction = self.heading + 3
        self.is_present = self.heading + 4
        self.census = self.heading + 5 + np.arange(len(self.watched))
        self.size = self.heading + 5 + len(self.census)

        self.variables = np.array([*range(board.n_channels)] * len(PLACES) + avatar.free)
        self.low = np.full(self.size, -REACH)
        self.high = np.full(self.size, REACH)
        self.low[: self.heading] = board.low[self.variables]
        self.high[: self.heading] = board.high[self.variables]

    def place_of(self, slot: int) -> int | None:
        """Return the number of a slot's place, or None if it is no cell's."""
        return slot // self.cells.shape[1] if slot < self.cells.size else None

    @staticmethod
    def _index(positions: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, ...]:
        rows_and_columns = positions[:, None] + OFFSETS[directions]
        return np.arange(len(positions))[:, None], rows_and_columns[..., 0], rows_and_columns[..., 1]

    def read(self, scenes: Scenes, directions: np.ndarray, around: np.ndarray | None = None) -> np.ndarray:
        """Return each scene's window. To read the end of a step, pass the positions from before it as ``around``."""
        around = scenes.positions if around is None else around
        windows = np.empty((len(around), self.size), np.int16)
        windows[:, : self.cells.size] = scenes.cells[self._index(around, directions)].reshape(len(around), -1)
        windows[:, self.extras] = scenes.extras
        windows[:, self.heading] = (scenes.headings - directions) % 4
        windows[:, self.move] = from_grid(scenes.positions - around, directions)
        windows[:, self.direction] = directions
        windows[:, self.is_present] = 1
        windows[:, self.census] = scenes.counts == 0
        return windows

    def contents(self, windows: np.ndarray) -> np.ndarray:
        """Return the cells of some windows, shape (n, places, channels)."""
        return windows[:, : self.cells.size].reshape(len(windows), *self.cells.shape)

    def changed_parts(self, is_changed: np.ndarray) -> np.ndarray:
        """Return, from a mask of the slots that have changed, whether each place has, and then whether an extra has."""
        return np.column_stack([self.contents(is_changed).any(axis=2), is_changed[:, self.extras].any(axis=1)])

    def counts_after(self, counts: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return the counts of the watched contents, once some windows have changed."""
        counts = counts.copy()
        rows = np.flatnonzero((before != after)[:, : self.cells.size].any(axis=1))
        if len(rows):
            counts[rows] += count_contents(self.contents(after[rows]), self.watched)
            counts[rows] -= count_contents(self.contents(before[rows]), self.watched)
        return counts

    def for_outcomes(self, before: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the windows from before some steps, with the census that these later ``counts`` give."""
        windows = before.copy()
        was_none_left = before[:, self.census] == NONE_LEFT
        windows[:, self.census] = np.where(counts > 0, SOME_LEFT, np.where(was_none_left, NONE_LEFT, LAST_GONE))
        return windows

    def write(self, scenes: Scenes, after: np.ndarray, counts: np.ndarray) -> Scenes:
        """Return new scenes, in which the windows have become ``after``."""
        directions = after[:, self.direction]
        cells = scenes.cells.copy()
        cells[self._index(scenes.positions, directions)] = self.contents(after)
        positions = scenes.positions + to_grid(after[:, self.move], directions)
        headings = (after[:, self.heading] + directions) % 4
        return Scenes(cells, after[:, self.extras], positions, headings, counts, scenes.is_valid)
