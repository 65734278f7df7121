"""A map: its walls, its holes, the numbering of its cells and the paths between them."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gym_transfer import _graphs

Cell = tuple[int, int]
Cells = Cell | Sequence[Cell] | np.ndarray

MOVES = ((0, -1), (0, 1), (-1, 0), (1, 0))
"""Row and column steps of the actions left, right, up and down."""

MAX_SIDE = 1024


class Layout:
    """Walls and holes on a grid. A state is a cell without a wall, numbered in reading order.

    It is ``env.unwrapped.layout``, prints as its map, and can be given to ``Grid-v0`` as ``layout=``.

    >>> print(Layout(np.array([[False, True], [False, False]]), start=(0, 0), goal=(1, 1)))
    S#
    .G

    Attributes:
        walls: Boolean array of shape (rows, columns).
        cells: Row and column of each state, shape (states, 2).
        numbers: The ``"cell"`` observation of each state.
        holes: For each state, whether entering it ends the episode without reward.
        moves: The state that each action leads to, shape (states, 4).
        start: The cell marked as the start, a tuple of several, or None.
        goal: The same for the goal.
        either: The cells marked as a start or the goal, shape (cells, 2).
    """

    def __init__(
        self,
        walls: np.ndarray,
        start: Cells | None = None,
        goal: Cells | None = None,
        holes: np.ndarray | None = None,
        either: np.ndarray | None = None,
    ) -> None:
        self.walls = walls
        self.either = np.zeros((0, 2), dtype=int) if either is None else either
        self.cells = np.argwhere(~walls)
        self.n_states = len(self.cells)
        self.numbers = np.flatnonzero(~walls)
        self.holes = np.zeros(self.n_states, dtype=bool) if holes is None else holes[~walls]
        self._index = self.to_grid(np.arange(self.n_states), fill=-1)
        self.moves = self._find_moves()
        self.start = None if start is None else self.named(self.states(start))
        self.goal = None if goal is None else self.named(self.states(goal))

    def _find_moves(self) -> np.ndarray:
        # A ring of walls around the map lets every cell look at all four sides.
        padded = np.pad(self._index, 1, constant_values=-1)
        rows, columns = (self.cells + 1).T
        ahead = np.stack([padded[rows + down, columns + right] for down, right in MOVES], axis=1)
        staying = np.arange(self.n_states)[:, None]
        return np.where(ahead < 0, staying, ahead)

    def state(self, cell: Any, name: str = "cell") -> int:
        """Return the state at ``(row, column)``; ``name`` is the argument to blame in an error."""
        rows, columns = self.walls.shape
        pair = np.asarray(cell)
        if pair.shape != (2,) or pair.dtype.kind not in "iu":
            raise ValueError(f"{name} must be a (row, column) pair of integers, got {cell!r}")
        row, column = pair.tolist()
        if not (0 <= row < rows and 0 <= column < columns):
            raise ValueError(
                f"{name}={(row, column)} is outside the {rows}x{columns} map; rows and columns count from 0"
            )
        if self.walls[row, column]:
            nearest = int(np.abs(self.cells - pair).sum(axis=1).argmin())
            raise ValueError(f"{name}={(row, column)} is on a wall; the nearest floor cell is {self.cell(nearest)}")
        return int(self._index[row, column])

    def states(self, cells: Any, name: str = "cell") -> np.ndarray:
        """Return the distinct states at one ``(row, column)`` or at several, in order."""
        is_list_of_cells = isinstance(cells, list | tuple) and len(cells) > 0 and np.ndim(cells[0]) > 0
        is_array_of_cells = getattr(cells, "ndim", 0) == 2
        if not (is_list_of_cells or is_array_of_cells):
            return np.array([self.state(cells, name)])
        if all(np.shape(cell) == (2,) for cell in cells) and self._are_floor(np.asarray(cells)):
            rows, columns = np.asarray(cells).T
            return np.unique(self._index[rows, columns])
        # Going through the cells one by one is slower, but its error names the cell to blame.
        return np.unique([self.state(cell, name) for cell in cells])

    def _are_floor(self, cells: np.ndarray) -> bool:
        if cells.dtype.kind not in "iu" or not ((cells >= 0) & (cells < self.walls.shape)).all():
            return False
        return not self.walls[cells[:, 0], cells[:, 1]].any()

    def named(self, states: np.ndarray) -> Any:
        """Return the cell of one state, a tuple of the cells of several, or None."""
        cells = tuple(map(tuple, self.cells[states].tolist()))
        if len(cells) == 1:
            return cells[0]
        return cells or None

    def cell(self, state: int) -> Cell:
        """Return the ``(row, column)`` of a state."""
        row, column = self.cells[state].tolist()
        return row, column

    def to_grid(self, values: Any, fill: float = np.nan) -> np.ndarray:
        """Spread one value, or one row of values, for each state over the map, with ``fill`` on the walls."""
        values = np.asarray(values)
        if len(values) != self.n_states:
            raise ValueError(f"values must have one entry for each of the {self.n_states} states, got {len(values)}")
        grid = np.full(self.walls.shape + values.shape[1:], fill)
        grid[~self.walls] = values
        return grid

    @cached_property
    def _paths(self) -> Any:
        origins = np.repeat(np.arange(self.n_states), 4)
        ends = self.moves.ravel()
        safe = ~self.holes[origins] & ~self.holes[ends]
        return _graphs.edge_matrix(origins[safe], ends[safe], self.n_states)

    def distances(self, state: int | np.ndarray) -> np.ndarray:
        """Steps from ``state``, or the nearest of several, to every state, around the holes; infinite if no way."""
        return _graphs.hop_distances(self._paths, state)

    def largest_region(self) -> np.ndarray:
        """The states of the largest part of the map that hangs together."""
        from scipy.sparse.csgraph import connected_components

        _, labels = connected_components(self._paths)
        return np.flatnonzero(labels == np.bincount(labels, weights=~self.holes).argmax())

    def far_pair(self, state: int = 0) -> tuple[int, int, int]:
        """Two states far apart in the region of ``state``, and their distance: at least half the region's diameter."""
        first_in_region = int(np.isfinite(self.distances(state)).argmax())
        return _graphs.far_pair(self._paths, first_in_region)

    def rows(self, marks: Iterable[tuple[Any, str]] = ()) -> list[str]:
        """The map as text, with each ``(states, letter)`` of ``marks`` written on it."""
        letters = np.where(self.holes, "H", ".")
        for state, letter in marks:
            letters[state] = letter
        grid = np.full(self.walls.shape, "#")
        grid[~self.walls] = letters
        return ["".join(row) for row in grid]

    def __str__(self) -> str:
        marks = [(self.start, "S"), (self.goal, "G")]
        return "\n".join(self.rows((self.states(cells), letter) for cells, letter in marks if cells is not None))

    def __repr__(self) -> str:
        return f"Layout({self.walls.shape[0]}x{self.walls.shape[1]}, {self.n_states} states)"
