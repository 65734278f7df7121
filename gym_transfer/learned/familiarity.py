"""Telling an observation that is like nothing seen. The encoder cannot, since it maps anything to some point."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_transfer.learned.features import Features, regrouped
from gym_transfer.learned.places import means_by_place
from gym_transfer.learned.series import spread_out
from gym_transfer.learned.stretches import Stretch
from gym_transfer.states.batches import Batch

_RANGE_MARGIN = 0.25
_RADIUS_MARGIN = 1.25
_RADIUS_QUANTILE = 0.999
_ROUNDING = 1e-3


def _inputs(features: Features, observations: Batch) -> np.ndarray:
    return np.hstack([part.read(observations) for part in features.parts])


class Familiarity(NamedTuple):
    """An observation is familiar if each input lies near its range so far, and its features near its place's.

    The first test sees a pixel that lights up for the first time, which the features leave out as noise.
    """

    low: np.ndarray
    high: np.ndarray
    typical_features: np.ndarray
    radius: np.ndarray

    @classmethod
    def fit(
        cls, stretches: Sequence[Stretch], features: Features, values: np.ndarray, places: np.ndarray
    ) -> "Familiarity":
        """Fit to the stretches, whose rows have these feature ``values`` and these places."""
        low = np.float32(np.inf)
        high = np.float32(-np.inf)
        for chunk in regrouped(stretch.observations for stretch in stretches):
            inputs = _inputs(features, chunk)
            low = np.minimum(low, inputs.min(axis=0))
            high = np.maximum(high, inputs.max(axis=0))
        margin = _RANGE_MARGIN * (high - low) + 1e-5 * np.abs(high)

        typical = means_by_place(values, places, int(places.max()) + 1)
        rows = spread_out(np.arange(len(values)), 50_000)
        distances = np.linalg.norm(values[rows] - typical[places[rows]], axis=1)
        radius = _RADIUS_MARGIN * np.quantile(distances, _RADIUS_QUANTILE) + _ROUNDING
        return cls(np.asarray(low - margin), np.asarray(high + margin), typical, np.asarray(radius))

    def holds(self, features: Features, observations: Batch, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return which observations are familiar, given their feature ``values`` and their places."""
        inputs = _inputs(features, observations)
        is_in_range = ((inputs >= self.low) & (inputs <= self.high)).all(axis=1)
        is_near = np.linalg.norm(values - self.typical_features[places], axis=1) <= self.radius
        return is_in_range & is_near
