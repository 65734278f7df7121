"""The two ways in which distances are held: a matrix, or the pairs on each level."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_transfer import _checks
from gym_transfer._jit import inlined, kernel
from gym_transfer.similarity.sweeps import Bands

_ROUNDING = 1e-12


def within_rounding(least: np.ndarray) -> np.ndarray:
    """The most that still ties with ``least``."""
    return least + _ROUNDING * np.abs(least)


def ties(distances: np.ndarray, axis: int = 0) -> np.ndarray:
    """Which entries are the least along the axis, give or take rounding."""
    return distances <= within_rounding(distances.min(axis=axis, keepdims=True))


class Matrix(NamedTuple):
    """Distances held whole."""

    values: np.ndarray

    def least(self, axis: int) -> np.ndarray:
        """The least of each column for axis 0, or of each row."""
        return self.values.min(axis=axis)

    def nearest(self) -> np.ndarray:
        """For each column the first row that ties with its least."""
        return ties(self.values).argmax(axis=0)


class Side(NamedTuple):
    """An MDP's states sorted by level: their own numbers, their levels, and their distances from higher levels."""

    order: np.ndarray
    levels: np.ndarray
    far: np.ndarray


@inlined
def _entry(e: Bands, u: int, v: int) -> float:
    if v < e.low[u]:
        return e.of_columns[v]
    if v < e.high[u]:
        return e.values[e.offsets[u] + v]
    return e.of_rows[u]


@kernel(_nrt=False)
def _look_up(e: Bands, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = _entry(e, rows[i], columns[i])


@kernel(_nrt=False)
def _fill(e: Bands, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for u in range(len(rows)):
        for v in range(len(columns)):
            out[u, v] = _entry(e, rows[u], columns[v])


@inlined
def _shares_band(e: Bands, u: int) -> bool:
    """Whether row ``u`` stores its distances in the very band of the row above."""
    return u > 0 and e.offsets[u] == e.offsets[u - 1] and e.low[u] == e.low[u - 1] and e.high[u] == e.high[u - 1]


@kernel(_nrt=False)
def _least_in_bands(e: Bands, by_column: np.ndarray, by_row: np.ndarray) -> None:
    """Lower each column's entry, and each row's, to the least that it stores."""
    for u in range(len(by_row)):
        if _shares_band(e, u):
            by_row[u] = by_row[u - 1]
            continue
        for v in range(e.low[u], e.high[u]):
            value = e.values[e.offsets[u] + v]
            by_column[v] = min(by_column[v], value)
            by_row[u] = min(by_row[u], value)


@kernel(_nrt=False)
def _first_within(e: Bands, order: np.ndarray, most: np.ndarray, first: np.ndarray) -> None:
    """Lower each column's ``first`` to the lowest number in ``order`` among the rows at ``most`` or less."""
    n_rows = len(order)

    # The rows on the column's own level.
    for u in range(n_rows):
        if _shares_band(e, u):
            continue
        for v in range(e.low[u], e.high[u]):
            if e.values[e.offsets[u] + v] <= most[v]:
                first[v] = min(first[v], order[u])

    # The rows on lower levels. Each has one distance from all higher columns, so only the nearest so far count.
    u = 0
    least = np.inf
    lowest_number = n_rows
    for v in range(len(most)):
        while u < n_rows and e.high[u] <= v:
            if least > e.of_rows[u] * (1 + _ROUNDING):
                lowest_number = order[u]
            elif e.of_rows[u] <= least * (1 + _ROUNDING):  # a tie
                lowest_number = min(lowest_number, order[u])
            least = min(least, e.of_rows[u])
            u += 1
        if least <= most[v]:
            first[v] = min(first[v], lowest_number)

    # The rows on higher levels, which all lie at the column's own distance.
    u = n_rows - 1
    lowest_number = n_rows
    for v in range(len(most) - 1, -1, -1):
        while u >= 0 and e.low[u] > v:
            lowest_number = min(lowest_number, order[u])
            u -= 1
        if e.of_columns[v] <= most[v]:
            first[v] = min(first[v], lowest_number)


@dataclass(frozen=True)
class Levels:
    """Distances of which only the pairs on one level are held. It takes and gives the MDPs' own state numbers."""

    bands: Bands
    rows: Side
    columns: Side

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        return np.argsort(self.rows.order), np.argsort(self.columns.order)

    def __getitem__(self, place: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        rows, columns = np.broadcast_arrays(self._places[0][place[0]], self._places[1][place[1]])
        found = np.empty(rows.size)
        _look_up(self.bands, rows.flatten(), columns.flatten(), found)
        return found.reshape(rows.shape)

    def to_matrix(self) -> np.ndarray:
        """All the distances, if they fit in memory."""
        n, m = map(len, self._places)
        advice = "nearest(), actions(), hausdorff() and the 'state' methods of transfer_q need no matrix"
        _checks.fits_in_memory(f"the matrix of {n:,} by {m:,} distances", 8.0 * n * m, advice)
        matrix = np.empty((n, m))
        _fill(self.bands, *self._places, matrix)
        return matrix

    def least(self, axis: int) -> np.ndarray:
        """See `Matrix.least`."""
        sides = (self.rows, self.columns)
        others = sides[axis]
        own = sides[1 - axis]
        least_so_far = np.minimum.accumulate(np.append(np.inf, others.far))
        on_lower_levels = least_so_far[np.searchsorted(others.levels, own.levels)]
        in_bands = (np.full(len(self.columns.order), np.inf), np.full(len(self.rows.order), np.inf))
        _least_in_bands(self.bands, *in_bands)
        on_own_level = in_bands[axis]
        on_higher_levels = np.where(own.levels < others.levels[-1], own.far, np.inf)
        least = np.minimum.reduce([on_lower_levels, on_own_level, on_higher_levels])
        return least[self._places[1 - axis]]

    def nearest(self) -> np.ndarray:
        """See `Matrix.nearest`."""
        most = within_rounding(self.least(0))[self.columns.order]
        first = np.full(len(most), len(self.rows.order))
        _first_within(self.bands, self.rows.order, most, first)
        return first[self._places[1]]
