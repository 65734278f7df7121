"""The last few observations and actions, as further inputs of the encoder."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gym_transfer.control.places import spread_out

LONGEST_HISTORY = 32
_SAMPLED_ROWS = 20_000


class Past(NamedTuple):
    """An episode's last few steps, the latest first.

    Attributes:
        values: The features of the observation in which each step was taken, without their Fourier features.
        actions: Its action, as numbers.
    """

    values: np.ndarray
    actions: np.ndarray


@dataclass(frozen=True)
class History:
    """Lays the earlier steps out as a *context*: how each observation differed from the present one, and each action.

    Before an episode's start, its first observation is repeated and the actions are 0. So a context of zeros means
    that nothing is known.

    Attributes:
        scales: What the difference at each lag is divided by, so that all together weigh as much as the features.
        n_values: The number of features of an observation that are remembered.
        n_actions: The numbers in an action.
    """

    scales: np.ndarray
    n_values: int
    n_actions: int

    @classmethod
    def fit(cls, length: int, features: np.ndarray, ages: np.ndarray, n_values: int, n_actions: int) -> "History":
        """Fit to the rows of some segments. A row's age is the number of steps since its segment began."""
        rows = spread_out(np.arange(len(features)), _SAMPLED_ROWS)
        values = features[:, :n_values]
        power = max(features[rows].var(axis=0).sum(), 1e-12) / max(length, 1)
        scales = np.ones(length, dtype=np.float32)
        for lag in range(1, length + 1):
            differences = values[rows - np.minimum(lag, ages[rows])] - values[rows]
            scales[lag - 1] = np.sqrt(np.square(differences).sum(axis=1).mean() / power) or 1
        return cls(scales, n_values, n_actions)

    @property
    def length(self) -> int:
        """The number of earlier steps."""
        return len(self.scales)

    @property
    def width(self) -> int:
        """The numbers in a context."""
        return self.length * (self.n_values + self.n_actions)

    def context(self, values: np.ndarray, others: Past) -> np.ndarray:
        """Return the context of each row of ``values``. The ``others`` have a further axis in front, for the rows."""
        differences = (others.values - values[:, None]) / self.scales[:, None]
        return np.concatenate([differences, others.actions], axis=2).reshape(len(values), self.width)

    def before(self, values: np.ndarray, actions: np.ndarray, rows: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """Return the context of some rows of a series, which have these ages."""
        lags = np.arange(1, self.length + 1)
        earlier = rows[:, None] - np.minimum(lags, ages[:, None])
        taken = actions[earlier] * (lags <= ages[:, None])[:, :, None]
        return self.context(values[rows], Past(values[earlier], taken))

    def after(self, values: np.ndarray, rows: np.ndarray, room: np.ndarray) -> np.ndarray:
        """Return the like of `before` for the steps that follow, of which each row has so many.

        It shows no actions. Recorded ones are often held, so they would match those before, wherever the agent is.
        """
        later = rows[:, None] + np.minimum(np.arange(1, self.length + 1), room[:, None])
        no_actions = np.zeros((len(rows), self.length, self.n_actions), dtype=np.float32)
        return self.context(values[rows], Past(values[later], no_actions))

    def _or_empty(self, past: Past | None, features: np.ndarray) -> Past:
        if past is not None:
            return past
        values = np.tile(features[: self.n_values], (self.length, 1))
        return Past(values, np.zeros((self.length, self.n_actions), dtype=np.float32))

    def inputs(self, features: np.ndarray, pasts: list[Past | None] | None = None) -> np.ndarray:
        """Return the encoder's inputs for live observations. Without a past, each is its episode's first."""
        if not self.length:
            return features
        if pasts is None:
            return np.pad(features, ((0, 0), (0, self.width)))
        known = [self._or_empty(past, row) for past, row in zip(pasts, features, strict=True)]
        stacked = Past(*map(np.array, zip(*known, strict=True)))
        return np.hstack([features, self.context(features[:, : self.n_values], stacked)])

    def advanced(self, past: Past | None, features: np.ndarray, action: np.ndarray) -> Past:
        """Return one episode's past after the action, as numbers, was taken on an observation with these features."""
        past = self._or_empty(past, features)
        values = np.vstack([features[: self.n_values], past.values[:-1]])
        return Past(values, np.vstack([action, past.actions[:-1]]))
