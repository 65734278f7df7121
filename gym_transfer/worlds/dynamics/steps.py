"""Recorded steps as matrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_transfer.states import batches
from gym_transfer.worlds.dynamics.vectors import Controls, States
from gym_transfer.worlds.experience.segments import Segment

LONGEST_RUN = 25
"""Steps are held out in runs of this length, so that predictions over several steps can be judged."""

_ONE_RUN_IN = 10
_FEWEST_PAIRS_WITH_GOALS = 10_000
_SHORT_RUN = 4
_ONE_SHORT_RUN_IN = 5


class Steps(NamedTuple):
    """One row for each step, in the order of time.

    Attributes:
        numbers: Its number among all steps that the world was given.
        rewards: NaN where none was recorded.
        is_seen: Whether its next state was recorded.
        is_first: Whether it began at a reset.
        is_last: Whether no step follows on from it.
        tasks: The number of its task.
    """

    numbers: np.ndarray
    states: np.ndarray
    controls: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    endings: np.ndarray
    is_seen: np.ndarray
    is_first: np.ndarray
    is_last: np.ndarray
    tasks: np.ndarray

    @property
    def n_steps(self) -> int:
        """The number of steps."""
        return len(self.numbers)

    @property
    def is_held_out(self) -> np.ndarray:
        """Whether each step is kept from training."""
        return self.numbers // LONGEST_RUN % _ONE_RUN_IN == _ONE_RUN_IN // 2

    @property
    def judges_an_adaptation(self) -> np.ndarray:
        """Whether each step is kept from the training of an adapted network, which has too few for whole runs."""
        return self.numbers // _SHORT_RUN % _ONE_SHORT_RUN_IN == _ONE_SHORT_RUN_IN - 1

    @property
    def ages(self) -> np.ndarray:
        """How many rows each step comes after the latest reset."""
        rows = np.arange(self.n_steps)
        return rows - np.maximum.accumulate(rows * self.is_first)

    def select(self, rows: Any) -> "Steps":
        """Return the steps in some rows."""
        return Steps(*(array[rows] for array in self))

    def since(self, number: int) -> "Steps":
        """Return the steps from this number on."""
        return self.select(self.numbers >= number)


def with_other_goals(steps: Steps, layout: States, rng: np.random.Generator) -> Steps:
    """Return the steps, each with the ``desired_goal`` of a random one. A few episodes show only a few goals."""
    steps = steps.select(np.tile(np.arange(steps.n_steps), 1 + _FEWEST_PAIRS_WITH_GOALS // steps.n_steps))
    columns = ~layout.is_physical
    goals = rng.permutation(steps.states[:, columns])
    steps.states[:, columns] = goals
    steps.next_states[:, columns] = goals
    return steps


def steps_of(segments: Sequence[Segment], n_steps: int, states: States, controls: Controls) -> Steps:
    """Return the steps of some segments, the last of which is taken to be the last of ``n_steps``."""
    lengths = np.array([segment.n_steps for segment in segments])
    total = int(lengths.sum())
    rows = np.arange(total) + np.repeat(np.arange(len(segments)), lengths)
    is_last = np.diff(rows, append=rows[-1] + 2) > 1

    def of_segments(name: str) -> np.ndarray:
        return np.repeat([getattr(segment, name) for segment in segments], lengths)

    seen = states.encode(batches.concatenate([segment.observations for segment in segments]))
    rewards = np.concatenate([segment.rewards for segment in segments])
    return Steps(
        numbers=np.arange(n_steps - total, n_steps),
        states=seen[rows],
        controls=controls.encode(np.concatenate([segment.actions for segment in segments])),
        next_states=seen[rows + 1],
        rewards=np.where(of_segments("has_rewards"), rewards, np.nan).astype(np.float32),
        endings=is_last & of_segments("terminated"),
        is_seen=~is_last | of_segments("end_is_seen"),
        is_first=np.roll(is_last, 1) & of_segments("begins_at_reset"),
        is_last=is_last,
        tasks=of_segments("task"),
    )
