"""Finding the entries of a vector that the agent cannot control, and leaving them out."""

import math
from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.places.distractors import influence
from gym_transfer.worlds.places.distractors.influence import Sample

_N_WAVES = 16
_MOST_EFFECTS = 512
_FEWEST_PAIRS = 1000
_STANDARD_ERRORS = 3.0
_LEAST_SHARE = 0.005
_LEAST_PERSISTENCE = 0.5
_LEAST_MOVING = 0.5
# A setting with few values may say which of several worlds this is, and each of those can be learned.
_FEWEST_SETTINGS = 10
_LEAST_MIXTURE = 0.1


class EntryFilter(NamedTuple):
    """Sets some entries of a vector to 0, and takes them out of the others into which they are mixed.

    Attributes:
        columns: The entries.
        mixtures: How much of each of them every entry holds. Reacher observes its fingertip minus its target, say.
    """

    columns: np.ndarray
    mixtures: np.ndarray

    def apply(self, vectors: np.ndarray) -> None:
        """Do it in place."""
        vectors -= vectors[:, self.columns] @ self.mixtures
        vectors[:, self.columns] = 0

    def describe(self) -> str:
        return f"entries {self.columns.tolist()}"


def _standardized(values: np.ndarray) -> np.ndarray:
    deviations = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(deviations > 0, deviations, 1)


def _basis(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return ones, random Fourier features of the values, and the values."""
    width = values.shape[1]
    phases = values @ rng.standard_normal((width, _N_WAVES), dtype=np.float32) / math.sqrt(max(width, 1))
    return np.hstack([np.ones((len(values), 1), dtype=np.float32), np.sin(phases), np.cos(phases), values])


def _depends_on(causes: np.ndarray, changes: np.ndarray, known: np.ndarray, lag: int) -> np.ndarray:
    """Return which of the changes the causes help to explain, beyond what is ``known`` and beyond chance."""
    causes = causes - known @ influence.least_squares(known, causes)
    changes = changes - known @ influence.least_squares(known, changes)
    explained, total = influence.explained_variances(changes, causes, np.arange(len(causes)) < len(causes) // 2)
    standard_error = 2 * math.sqrt(causes.shape[1]) * lag / len(causes)
    return explained > max(_LEAST_SHARE, _STANDARD_ERRORS * standard_error) * total


def _is_controlled(values: np.ndarray, sample: Sample, lags: list[int], rng: np.random.Generator) -> np.ndarray:
    """Return which entries the actions affect, at once or through other entries."""
    basis = _basis(values, rng)
    is_controlled = np.zeros(values.shape[1], dtype=bool)
    for lag in lags:
        rows = np.flatnonzero(sample.room >= lag)
        changes = values[rows + lag] - values[rows]
        pushes = _standardized(sample.pushes(rows, lag))
        is_controlled |= _depends_on(pushes, changes, basis[rows], lag)
        if is_controlled.all():
            return is_controlled
        # An action's effect may depend on the state, as a car's does on its heading.
        states = basis[rows, None, : max(_MOST_EFFECTS // pushes.shape[1], 1)]
        is_controlled |= _depends_on((pushes[:, :, None] * states).reshape(len(rows), -1), changes, basis[rows], lag)

    n_controlled = 0
    while n_controlled < np.count_nonzero(is_controlled) < len(is_controlled):
        n_controlled = int(np.count_nonzero(is_controlled))
        causes = _basis(values[:, is_controlled], rng)
        known = _basis(values[:, ~is_controlled], rng)
        for lag in lags:
            rows = np.flatnonzero(sample.room >= lag)
            is_controlled |= _depends_on(causes[rows], values[rows + lag] - values[rows], known[rows], lag)
    return is_controlled


def find_uncontrolled(vectors: np.ndarray, sample: Sample, rng: np.random.Generator) -> np.ndarray:
    """Return which entries move by themselves, or are drawn anew for each episode and then stay as they are.

    An entry that changes only now and then, such as the position of a box, is kept. It has given too little evidence.
    """
    values = _standardized(vectors)
    lags = [lag for lag in influence.LAGS if np.count_nonzero(sample.room >= lag) >= _FEWEST_PAIRS]
    if not lags:
        return np.zeros(values.shape[1], dtype=bool)
    rows = np.flatnonzero(sample.room > 0)
    steps = values[rows + 1] - values[rows]
    n_settings = np.array([len(np.unique(column)) for column in values[sample.room == 0].T])
    is_setting = ~steps.any(axis=0) & (n_settings >= _FEWEST_SETTINGS)

    rows = np.flatnonzero(sample.room >= lags[-1])
    moves = (values[rows + lags[-1]] != values[rows]).mean(axis=0) >= _LEAST_MOVING
    lasts = 1 - np.square(steps).mean(axis=0) / 2 >= _LEAST_PERSISTENCE
    is_controlled = _is_controlled(values, sample, lags, rng)
    if not is_controlled.any():  # the actions show no effect at all, which the world's check will say
        return is_controlled
    return is_setting | (moves & lasts & ~is_controlled)


def entry_filter(vectors: np.ndarray, is_uncontrolled: np.ndarray, sample: Sample) -> EntryFilter:
    """Return the filter for these entries."""
    deviations = vectors.std(axis=0)
    values = _standardized(vectors)
    rows = np.flatnonzero(sample.room > 0)
    steps = values[rows + 1] - values[rows]
    # Single steps are many and independent, so they show a mixture best. An entry that stands still has none.
    if steps[:, is_uncontrolled].any(axis=0).all():
        deviations = deviations * steps.std(axis=0)
        values = _standardized(steps)
    mixtures = influence.least_squares(values[:, is_uncontrolled], values)
    shares = np.square(values[:, is_uncontrolled] @ mixtures).mean(axis=0)
    mixtures *= (shares >= _LEAST_MIXTURE) * deviations / deviations[is_uncontrolled, None]
    return EntryFilter(np.flatnonzero(is_uncontrolled), mixtures)
