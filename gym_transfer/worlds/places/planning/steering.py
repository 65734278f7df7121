"""Choosing the point for which the local policy heads from each place."""

from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.places.perception.clusters import means_by_place, nearest
from gym_transfer.worlds.places.place_map import PlaceMap
from gym_transfer.worlds.places.steps import PlaceSteps

_MOST_LAGS = 12


class Reach(NamedTuple):
    """How often the data got from one place to another within the look-ahead. There is one entry for each such pair."""

    origins: np.ndarray
    ends: np.ndarray
    counts: np.ndarray

    def around(self, place: int, n_places: int) -> np.ndarray:
        """Return which places lie within reach of this one, in either direction."""
        is_near = np.zeros(n_places, dtype=bool)
        is_near[self.ends[self.origins == place]] = True
        is_near[self.origins[self.ends == place]] = True
        return is_near

    @classmethod
    def of(cls, place_map: PlaceMap, steps: PlaceSteps, n_fitted: int, is_unsafe: np.ndarray) -> "Reach":
        """Count it at a few evenly spaced lags, over the runs of steps in which none is unsafe.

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
        return cls(*np.divmod(pairs, n_places), counts[pairs])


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


def targets(
    place_map: PlaceMap,
    reach: Reach,
    worth: np.ndarray,
    aims: np.ndarray,
    successors: np.ndarray,
    covered: np.ndarray,
) -> np.ndarray:
    """Return, for each place, a mean of the places within reach that are worth more.

    A place counts by the square of what it gains, and by the root of how often it was reached. Heading for a single
    place along the route did worse. It cut corners into walls, and it copied whatever velocity that place stood for.

    Args:
        place_map: The places.
        reach: Which lie within reach of which.
        worth: The value of entering each.
        aims: The point that stands for each.
        successors: The next along each one's route, which serves where none is worth more.
        covered: Which have a route. The others borrow the target of the nearest that has one.

    """
    from scipy.sparse import csr_array

    gains = np.maximum(worth[reach.ends] - worth[reach.origins], 0) * covered[reach.ends]
    # Values far from a goal are tiny, so each place's gains are scaled before they are squared.
    largest = np.zeros(place_map.n_places)
    np.maximum.at(largest, reach.origins, gains)
    has_gain = largest > 0
    largest[~has_gain] = 1
    weights = np.square(gains / largest[reach.origins]) * np.sqrt(reach.counts)
    matrix = csr_array((weights, (reach.origins, reach.ends)), shape=(place_map.n_places,) * 2)

    points = aims[successors]
    steers = has_gain & (successors != np.arange(place_map.n_places))
    points[steers] = (matrix @ aims)[steers] / matrix.sum(axis=1)[steers, None]
    if covered.any():
        lenders = nearest(place_map.centers[~covered], place_map.centers[covered])
        points[~covered] = points[covered][lenders]
    return points
