"""Measuring how much of a change the actions explain."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_transfer.states.actions import Actions
from gym_transfer.worlds.experience.segments import Segment

LAGS = (1, 4, 16)
"""An action's effect is sought after so many steps, since a slow body shows none after one."""

_RIDGE = 1e-4


class Sample(NamedTuple):
    """What was done in some segments, with a row for each observation.

    Attributes:
        action_sums: The sum of all earlier rows' actions, as numbers.
        room: For how many steps the row's segment goes on.
    """

    action_sums: np.ndarray
    room: np.ndarray

    @classmethod
    def of(cls, segments: Sequence[Segment], actions: Actions) -> "Sample":
        taken = [np.pad(actions.as_numbers(actions.encode(segment.actions)), ((1, 0), (0, 0))) for segment in segments]
        room = [np.arange(segment.n_steps, -1, -1) for segment in segments]
        return cls(np.cumsum(np.vstack(taken), axis=0, dtype=float), np.concatenate(room))

    def pushes(self, rows: np.ndarray, lag: int) -> np.ndarray:
        """Return the mean action of the steps that follow each row."""
        sums = self.action_sums[rows + lag] - self.action_sums[rows]
        return (sums / lag).astype(np.float32)


class Variances(NamedTuple):
    """Of each column of some changes."""

    explained: np.ndarray
    total: np.ndarray


def least_squares(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the coefficients of a linear fit. A slight ridge copes with inputs that repeat each other."""
    moments = (inputs.T @ inputs).astype(float)
    moments += _RIDGE * len(inputs) * np.eye(len(moments))
    return np.linalg.solve(moments, inputs.T @ targets).astype(np.float32)


def explained_variances(changes: np.ndarray, causes: np.ndarray, is_early: np.ndarray) -> Variances:
    """Return how much of each column of ``changes`` a linear effect of the causes explains.

    The effect is fitted to the early and to the late rows apart, and only what the two have in common counts. So it
    explains nothing on average if there is no effect, however few the rows.
    """
    changes = changes - changes.mean(axis=0)
    total = np.square(changes).mean(axis=0)
    if is_early.all() or not is_early.any():
        return Variances(np.zeros_like(total), total)
    causes = causes - causes.mean(axis=0)
    early = causes @ least_squares(causes[is_early], changes[is_early])
    late = causes @ least_squares(causes[~is_early], changes[~is_early])
    return Variances((early * late).mean(axis=0), total)
