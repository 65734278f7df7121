"""Telling an observation that is like nothing seen. The encoder cannot, since it maps anything to some point."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_transfer.control.places import means_by_place, spread_out
from gym_transfer.states.batches import Batch
from gym_transfer.worlds.experience.segments import Segment
from gym_transfer.worlds.places.perception.features import Features, regrouped

_MOST_DEVIATIONS = 10.0
_MARGIN = 1.25
_QUANTILE = 0.999
_ROUNDING = 1e-3
_SAMPLED_ROWS = 50_000
_SAMPLED_FOR_NOISE = 5000


class Familiarity(NamedTuple):
    """An observation is familiar if its features lie near its place's, and the inputs that they leave out are quiet.

    A pixel that lights up for the first time is among those, and so is a wall that has moved.

    Attributes:
        typical_features: The mean features of each place.
        radius: How far from those an observation may lie.
        loudness: How large the sum of squares of the inputs that are left out may be.
    """

    typical_features: np.ndarray
    radius: np.ndarray
    loudness: np.ndarray

    @classmethod
    def fit(
        cls, segments: Sequence[Segment], features: Features, values: np.ndarray, places: np.ndarray
    ) -> "Familiarity":
        """Fit to the segments, whose rows have these feature ``values`` and these places."""
        typical = means_by_place(values, places, int(places.max()) + 1)
        rows = spread_out(np.arange(len(values)), _SAMPLED_ROWS)
        distances = np.linalg.norm(values[rows] - typical[places[rows]], axis=1)
        sample = segments[:: 1 + len(values) // _SAMPLED_FOR_NOISE]
        chunks = regrouped(segment.observations for segment in sample)
        loudness = np.concatenate([np.square(features.noise(chunk)).sum(axis=1) for chunk in chunks])
        return cls(typical, _limit(distances), _limit(loudness))

    def is_quiet(self, features: Features, observations: Batch) -> np.ndarray:
        """Return in which observations the inputs that the features leave out are as usual."""
        squares = np.square(features.noise(observations))
        return (squares.max(axis=1, initial=0) <= _MOST_DEVIATIONS**2) & (squares.sum(axis=1) <= self.loudness + 1)

    def is_near(self, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return which rows of features lie near those of their places."""
        return np.linalg.norm(values - self.typical_features[places], axis=1) <= self.radius


def _limit(sizes: np.ndarray) -> np.ndarray:
    return np.asarray(_MARGIN * np.quantile(sizes, _QUANTILE) + _ROUNDING)
