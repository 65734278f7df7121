"""Experience as flat arrays with a row for each observation, split into rows to train on and rows to hold out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gym_transfer.states.actions import Actions
from gym_transfer.worlds.experience.segments import Segment
from gym_transfer.worlds.places.memory.history import History
from gym_transfer.worlds.places.perception.features import Features
from gym_transfer.worlds.places.perception.jumps import StepSizes

LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
"""The numbers of steps among which a time scale and a look-ahead are chosen."""

_HELD_OUT_EVERY = 10
_BLOCKS = 50
_LONGEST_BLOCK = 500
_FEWEST_PAIRS = 30
_ROWS_AT_ONCE = 2048


class Rows(NamedTuple):
    """The observations of all segments, one after another.

    Attributes:
        features: The features of each.
        actions: The encoded action that was taken from each, or zero in a segment's last.
        ages: The steps since its segment began.
        room: For how many steps its segment goes on.
        is_covered: Whether a distractor hides the agent, so that the features are those of an earlier row.
    """

    features: np.ndarray
    actions: np.ndarray
    ages: np.ndarray
    room: np.ndarray
    is_covered: np.ndarray

    @classmethod
    def of(cls, segments: Sequence[Segment], features: Features, actions: Actions) -> "Rows":
        ages = np.concatenate([np.arange(segment.n_steps + 1) for segment in segments])
        room = np.concatenate([np.arange(segment.n_steps, -1, -1) for segment in segments])
        taken = actions.encode(np.concatenate([segment.actions for segment in segments]))
        action_of_row = np.zeros((len(room), *taken.shape[1:]), dtype=taken.dtype)
        action_of_row[room > 0] = taken
        room[np.repeat([not segment.end_is_seen for segment in segments], ages[room == 0] + 1)] -= 1
        values, is_covered = features.of_segments(segments)
        return cls(values, action_of_row, ages, room.clip(min=0), is_covered)


@dataclass(frozen=True)
class Series:
    """`Rows` as the networks take them.

    Attributes:
        inputs: The features of each row, and then the context that its history gives.
        history: The layout of that context.
        actions: As in `Rows`.
        ages: As in `Rows`.
        numbers: The same actions as rows of numbers.
        is_jump: Whether the step from each row is a jump.
        is_held_out: Whether a row is kept from training.
        room: For how many steps the row's segment goes on without a jump, on the same side of the split.

    """

    inputs: np.ndarray
    history: History
    actions: np.ndarray
    ages: np.ndarray
    numbers: np.ndarray
    is_jump: np.ndarray
    is_held_out: np.ndarray
    room: np.ndarray

    @classmethod
    def of(
        cls, rows: Rows, actions: Actions, history: History, step_sizes: StepSizes, hold_out_all: bool = False
    ) -> "Series":
        """Hold out every tenth block of rows. Single rows would not do, since each is much like its neighbours."""
        n_rows = len(rows.features)
        block = np.clip(n_rows // _BLOCKS, 1, _LONGEST_BLOCK)
        is_held_out = (np.arange(n_rows) // block % _HELD_OUT_EVERY == _HELD_OUT_EVERY // 2) | hold_out_all
        is_last = rows.room == 0
        is_last[:-1] |= is_held_out[:-1] != is_held_out[1:]
        is_jump = np.zeros(n_rows, dtype=bool)
        if not step_sizes.are_distinct_states(actions):  # there every step is a jump, and is counted
            is_jump = step_sizes.jumps(rows.features[:, : history.n_values], rows.ages, rows.room)
        is_jump &= ~rows.is_covered  # an agent that comes out of hiding only seems to leap
        numbers = actions.as_numbers(rows.actions)
        return cls(
            inputs=_with_contexts(rows, numbers, history),
            history=history,
            actions=rows.actions,
            ages=rows.ages,
            numbers=numbers,
            is_jump=is_jump,
            is_held_out=is_held_out,
            room=_steps_until(is_last | is_jump),
        )

    @property
    def features(self) -> np.ndarray:
        """The inputs without their context."""
        return self.inputs[:, : self.inputs.shape[1] - self.history.width]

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


def _steps_until(is_last: np.ndarray) -> np.ndarray:
    """Return how far each row lies from the next one that is marked."""
    rows = np.arange(len(is_last))
    ends = np.flatnonzero(is_last)
    return ends[np.searchsorted(ends, rows)] - rows


def _with_contexts(rows: Rows, numbers: np.ndarray, history: History) -> np.ndarray:
    inputs = history.inputs(rows.features)
    if not history.length:
        return inputs
    values = rows.features[:, : history.n_values]
    for start in range(0, len(inputs), _ROWS_AT_ONCE):
        chunk = np.arange(start, min(start + _ROWS_AT_ONCE, len(inputs)))
        inputs[chunk, -history.width :] = history.before(values, numbers, chunk, rows.ages[chunk])
    return inputs
