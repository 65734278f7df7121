"""What the recorded steps tell of the points for which the local policy can head."""

from typing import NamedTuple

import numpy as np

from gym_transfer.control.places import means_by_place, spread_out, squared_distances
from gym_transfer.control.routes import Reach
from gym_transfer.worlds.places.place_map import PlaceMap
from gym_transfer.worlds.places.steps import PlaceSteps

_MOST_LAGS = 12
_MOST_LOSSES = 1000
_STRIDES_OF_A_MARGIN = 0.5


class Clearance(NamedTuple):
    """Keeps the local policy from cutting a corner at which episodes were lost.

    Attributes:
        steps: The brisk steps from each place to the nearest loss.
        shifts: What moves each place's aim away from the losses near it.
    """

    steps: np.ndarray
    shifts: np.ndarray

    @classmethod
    def of(cls, place_map: PlaceMap, losses: np.ndarray) -> "Clearance":
        """Return the clearance from these points."""
        centers = place_map.centers
        losses = spread_out(losses, _MOST_LOSSES)
        stride = place_map.speed * place_map.choices.time_scale
        distances = np.sqrt(squared_distances(centers, losses).clip(min=1e-6))
        nearness = np.exp(-np.square(distances / stride))
        weights = nearness / distances / (1 + nearness.sum(axis=1, keepdims=True))
        away = weights.sum(axis=1, keepdims=True) * centers - weights @ losses
        return cls(distances.min(axis=1, initial=np.inf) / place_map.speed, _STRIDES_OF_A_MARGIN * stride * away)

    def shortened(self, reach: Reach, place_map: PlaceMap) -> Reach:
        """Return the reach without the places that lie both beyond a time scale and beyond the nearest loss."""
        limits = np.maximum(self.steps, place_map.choices.time_scale)
        is_kept = place_map.steps_between(reach.origins, reach.ends) <= limits[reach.origins]
        return Reach(*[column[is_kept] for column in reach])


def reach_of(place_map: PlaceMap, steps: PlaceSteps, n_fitted: int, is_unsafe: np.ndarray) -> Reach:
    """Count how often the data got from one place to another within the look-ahead, with no unsafe step on the way.

    Only the first ``n_fitted`` steps have trained the local policy. Later ones, which a plan may have taken at full
    speed, would lend it targets that are farther than any it knows, so they count only as single steps.
    """
    n_places = place_map.n_places
    lags = np.unique(np.linspace(1, place_map.choices.look_ahead, _MOST_LAGS).round().astype(int))
    codes = [(steps.origins * n_places + steps.ends)[~is_unsafe]]
    unsafe_before = np.append(0, np.cumsum(is_unsafe))
    for lag in lags[1:]:
        rows = np.flatnonzero(steps.room[:n_fitted] >= lag - 1)
        rows = rows[unsafe_before[rows + lag] == unsafe_before[rows]]
        codes.append(steps.origins[rows] * n_places + steps.ends[rows + lag - 1])
    counts = np.bincount(np.concatenate(codes))
    pairs = np.flatnonzero(counts)
    return Reach(*np.divmod(pairs, n_places), counts[pairs])


def run_ups(place_map: PlaceMap, steps: PlaceSteps) -> np.ndarray:
    """Return, for each place, the point to head for in order to jump from it.

    That lies as far beyond the start of its jumps as the agent was before it, a time scale earlier.
    """
    last_steps = np.flatnonzero(steps.room == 0)
    rows = np.flatnonzero(steps.is_jump)
    first_steps = np.append(0, last_steps + 1)[np.searchsorted(last_steps, rows)]
    has_run_up = rows > first_steps
    rows = rows[has_run_up]
    earlier = np.maximum(rows - 1 - place_map.choices.time_scale, first_steps[has_run_up])
    places = steps.origins[rows]
    points = place_map.centers.copy()
    points[places] = means_by_place(2 * steps.points[rows - 1] - steps.points[earlier], places, len(points))[places]
    return points
