"""Recorded steps between places."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_transfer import storage
from gym_transfer.states.actions import Actions
from gym_transfer.worlds import task_steps
from gym_transfer.worlds.experience.segments import Segment
from gym_transfer.worlds.places.place_map import Located


class PlaceSteps(NamedTuple):
    """One row for each step, of all tasks.

    Attributes:
        origins: The place that it left.
        columns: The column of its action, or 0 if actions are continuous.
        ends: The place that it entered.
        points: The point that it entered.
        rewards: What it paid.
        terminated: Whether it ended its episode for good.
        is_first: Whether it followed a reset.
        room: How many steps of its segment come after it.
        is_familiar: Whether what it entered is like anything that the fit has seen.
        is_jump: Whether it changed the observation far more than steps do.
        has_reward: Whether its reward was recorded.
        tasks: The number of its task.
        pushes: Its continuous action, scaled to [-1, 1]. With Discrete actions this has no columns.
    """

    origins: np.ndarray
    columns: np.ndarray
    ends: np.ndarray
    points: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    is_first: np.ndarray
    room: np.ndarray
    is_familiar: np.ndarray
    is_jump: np.ndarray
    has_reward: np.ndarray
    tasks: np.ndarray
    pushes: Any = None  # a pickle of 0.3.0 has none

    @classmethod
    def of(cls, segments: Sequence[Segment], located: Located, is_jump: np.ndarray, actions: Actions) -> "PlaceSteps":
        """Return the steps of the segments, whose observations have been ``located``."""
        lengths = np.array([segment.n_steps for segment in segments])
        n_steps = int(lengths.sum())
        rows = np.arange(n_steps) + np.repeat(np.arange(len(segments)), lengths)
        last_steps = np.cumsum(lengths) - 1
        terminated = np.zeros(n_steps, dtype=bool)
        terminated[last_steps] = [segment.terminated for segment in segments]
        is_first = np.zeros(n_steps, dtype=bool)
        is_first[last_steps - lengths + 1] = [segment.begins_at_reset for segment in segments]
        encoded = actions.encode(np.concatenate([segment.actions for segment in segments]))
        return cls(
            origins=located.places[rows],
            columns=encoded if actions.are_discrete else np.zeros(n_steps, dtype=np.int64),
            ends=located.places[rows + 1],
            points=located.points[rows + 1],
            rewards=np.concatenate([segment.rewards for segment in segments], dtype=float),
            terminated=terminated,
            is_first=is_first,
            room=np.repeat(last_steps, lengths) - np.arange(n_steps),
            is_familiar=located.is_familiar[rows + 1],
            is_jump=is_jump[rows],
            has_reward=np.repeat([segment.has_rewards for segment in segments], lengths),
            tasks=np.repeat([segment.task for segment in segments], lengths),
            pushes=np.zeros((n_steps, 0), np.float32) if actions.are_discrete else encoded,
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return what a file holds."""
        return {f"steps.{name}": column for name, column in self._asdict().items() if column is not None}

    @classmethod
    def from_arrays(cls, arrays: storage.Arrays, actions: Actions) -> "PlaceSteps":
        """Invert `to_arrays`. Files of version 1 hold no pushes, which are then NaN until the next fit."""
        shape = (len(arrays["steps.origins"]), 0 if actions.are_discrete else actions.width)
        pushes = arrays.get("steps.pushes", np.full(shape, np.nan, np.float32))
        return cls(*[arrays[f"steps.{name}"] for name in cls._fields[:-1]], pushes)  # type: ignore[call-arg]

    @property
    def n_steps(self) -> int:
        """The number of steps."""
        return len(self.origins)

    def joined(self, later: "PlaceSteps") -> "PlaceSteps":
        """Return these steps, and then the later ones."""
        return PlaceSteps(*map(np.concatenate, zip(self, later, strict=True)))

    def select(self, rows: np.ndarray | slice) -> "PlaceSteps":
        """Return some of the steps."""
        return PlaceSteps(*[column[rows] for column in self])

    def usual_reward(self) -> float:
        """Return the median reward of the steps that do not end an episode."""
        rewards = self.rewards[~self.terminated]
        if not len(rewards):
            return 0.0
        return float(np.quantile(rewards, 0.5, method="lower"))

    def wins(self) -> np.ndarray:
        """Return which steps ended their episodes with a win. They must all be of one task."""
        return task_steps.wins(self.terminated, self.rewards, self.usual_reward())

    def worth_seeking(self) -> np.ndarray:
        """Return which steps won, or paid more than usual. They must all be of one task."""
        return self.wins() | (self.rewards > self.usual_reward())
