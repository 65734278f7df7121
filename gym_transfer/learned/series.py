"""Experience as flat arrays with a row for each observation, split into rows to train on and rows to hold out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gym_transfer.learned.actions import Actions
from gym_transfer.learned.features import Features, regrouped
from gym_transfer.learned.stretches import Stretch

LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
"""The numbers of steps among which a time scale and a look-ahead are chosen."""

_HELD_OUT_EVERY = 10
_BLOCKS = 50
_LONGEST_BLOCK = 500
_FEWEST_PAIRS = 30


@dataclass(frozen=True)
class Series:
    """The rows of all stretches, one after another.

    Attributes:
        features: The features of each row.
        actions: The encoded action that was taken from each row, or zero in a stretch's last.
        is_held_out: Whether a row is kept from training.
        room: For how many steps the row's stretch goes on, on the same side of the split.
    """

    features: np.ndarray
    actions: np.ndarray
    is_held_out: np.ndarray
    room: np.ndarray

    @classmethod
    def of(
        cls, stretches: Sequence[Stretch], features: Features, actions: Actions, hold_out_all: bool = False
    ) -> "Series":
        """Hold out every tenth block of rows. Single rows would not do, since each is much like its neighbours."""
        n_rows = sum(stretch.n_steps + 1 for stretch in stretches)
        last_rows = np.cumsum([stretch.n_steps + 1 for stretch in stretches]) - 1
        rows = np.arange(n_rows)
        block = np.clip(n_rows // _BLOCKS, 1, _LONGEST_BLOCK)
        is_held_out = (rows // block % _HELD_OUT_EVERY == _HELD_OUT_EVERY // 2) | hold_out_all

        is_last = np.zeros(n_rows, dtype=bool)
        is_last[last_rows] = True
        taken = actions.encode(np.concatenate([stretch.actions for stretch in stretches]))
        action_of_row = np.zeros((n_rows, *taken.shape[1:]), dtype=taken.dtype)
        action_of_row[~is_last] = taken

        is_last[last_rows[[not stretch.end_is_seen for stretch in stretches]] - 1] = True
        is_last[:-1] |= is_held_out[:-1] != is_held_out[1:]
        ends = np.flatnonzero(is_last)
        room = ends[np.searchsorted(ends, rows)] - rows
        return cls(_all_features(stretches, features, n_rows), action_of_row, is_held_out, room)

    def training_rows(self, lag: int = 1) -> np.ndarray:
        """Return the rows to train on that have a row so many steps later."""
        return np.flatnonzero(~self.is_held_out & (self.room >= lag))

    def held_out_rows(self, lag: int = 1) -> np.ndarray:
        """Return the held-out rows that have a row so many steps later."""
        return np.flatnonzero(self.is_held_out & (self.room >= lag))

    def measurable_lags(self, longest: float = np.inf) -> list[int]:
        """Return those of `LAGS` for which enough pairs are held out. One step always counts."""
        longer = [lag for lag in LAGS[1:] if lag <= longest and len(self.held_out_rows(lag)) >= _FEWEST_PAIRS]
        return [1, *longer]


def spread_out(rows: np.ndarray, most: int) -> np.ndarray:
    """Return at most so many of the rows, evenly spaced."""
    return rows[:: -(-len(rows) // most) or 1]


def _all_features(stretches: Sequence[Stretch], features: Features, n_rows: int) -> np.ndarray:
    result = np.empty((n_rows, features.width), dtype=np.float32)
    start = 0
    for chunk in regrouped(stretch.observations for stretch in stretches):
        values = features(chunk)
        result[start : start + len(values)] = values
        start += len(values)
    return result
