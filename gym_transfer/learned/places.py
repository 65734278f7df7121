"""Cutting the embedding into places, and choosing how many from held-out steps."""

import numpy as np

from gym_transfer.learned.actions import Actions
from gym_transfer.learned.series import Series, spread_out

MOST_PLACES = 4096
_CANDIDATES = tuple(round(2 ** (half / 2)) for half in range(4, 25))  # from 4 to MOST_PLACES
_SAMPLED_POINTS = 50_000
_LLOYD_ITERATIONS = 3
_ROWS_AT_ONCE = 1024
# Points that lie nearer than this are copies of one observation, which differ by rounding.
_SAME_POINT = 1e-2
_FALLS_TO_STOP = 3
_FEWEST_POINTS_PER_PLACE = 25


def squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the matrix of squared distances."""
    return np.square(points).sum(axis=1, keepdims=True) - 2 * points @ others.T + np.square(others).sum(axis=1)


def nearest(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the number of the centre that is nearest to each point."""
    half_norms = np.square(centers).sum(axis=1) / 2
    numbers = np.empty(len(points), dtype=np.intp)
    for start in range(0, len(points), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        closeness = points[rows] @ centers.T
        closeness -= half_norms
        numbers[rows] = closeness.argmax(axis=1)
    return numbers


def means_by_place(values: np.ndarray, places: np.ndarray, n_places: int) -> np.ndarray:
    """Return the mean row of each place, which is zero where it has none."""
    from scipy.sparse import csr_array

    counts = np.bincount(places, minlength=n_places)
    shares = (1 / counts[places]).astype(values.dtype)
    return csr_array((shares, (places, np.arange(len(places)))), shape=(n_places, len(places))) @ values


class Cutter:
    """Cuts points into any number of places.

    Each next centre is the point that is farthest from all centres so far, and a few rounds of k-means then settle
    them. So places are about equally wide, and a corner that was rarely visited gets as many as a busy one.
    """

    def __init__(self, points: np.ndarray) -> None:
        self._points = points[spread_out(np.arange(len(points)), _SAMPLED_POINTS)]
        self._columns = np.ascontiguousarray(self._points.T, dtype=float)
        self._norms = np.square(self._columns).sum(axis=0)
        self._seeds: list[int] = []
        self._radii: list[float] = []
        self._gaps = np.full(len(self._points), np.inf)  # the squared distance to the nearest seed

    def radius(self, n_places: int) -> float:
        """Return how far a point can lie from the nearest of so many centres, before they are settled."""
        while len(self._seeds) < n_places and self._gaps.max() > _SAME_POINT**2:
            seed = int(self._gaps.argmax())
            self._seeds.append(seed)
            gaps = self._norms - 2 * self._columns[:, seed] @ self._columns + self._norms[seed]
            np.minimum(self._gaps, gaps, out=self._gaps)
            self._radii.append(max(self._gaps.max(), 0) ** 0.5)
        if n_places > len(self._seeds):
            return 0.0
        return self._radii[n_places - 1]

    def centers(self, n_places: int) -> np.ndarray:
        """Return the centres of so many places, or of fewer if there are fewer distinct points."""
        self.radius(n_places)
        centers = self._points[self._seeds[:n_places]]
        for _ in range(_LLOYD_ITERATIONS):
            centers = _settled(centers, self._points)
        return centers


def _settled(centers: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Move each centre to the mean of its points, and drop those that have none."""
    places = nearest(points, centers)
    return means_by_place(points, places, len(centers))[np.unique(places)]


def predictive_information(series: Series, places: np.ndarray, actions: Actions, lag: int) -> float:
    """Return how much a held-out step's place, and its action if that is Discrete, tell of the place after ``lag``.

    The chances are counted on the training rows. Finer places tell more, until their counts become too thin.
    """
    from scipy.sparse import csr_array

    n_places = int(places.max()) + 1
    causes = places
    if actions.are_discrete:
        causes = places * actions.width + series.actions
    training = series.training_rows(lag)
    later = places[training + lag]
    counts = csr_array((np.ones(len(training)), (causes[training], later)), shape=(causes.max() + 1, n_places))
    frequencies = (np.bincount(later, minlength=n_places) + 1) / (len(training) + n_places)

    held_out = series.held_out_rows(lag)
    priors = frequencies[places[held_out + lag]]
    chances = (counts[causes[held_out], places[held_out + lag]] + priors) / (counts.sum(axis=1)[causes[held_out]] + 1)
    return float(np.log(chances / priors).mean())


def choose_centers(series: Series, points: np.ndarray, actions: Actions, time_scale: int, stride: float) -> np.ndarray:
    """Return the centres of that number of places which best predicts the held-out steps.

    No place may be wider than ``stride``, the way that brisk steps go in one time scale, since the policy could not
    steer by it. With Discrete actions the plan runs on the counts of single steps, and two states in one place harm it
    more than one state in two. So those steps are predicted, and the next larger number is taken.
    """
    lag = 1 if actions.are_discrete else series.measurable_lags(time_scale)[-1]
    cutter = Cutter(points)
    tried: list[np.ndarray] = []
    scores = []
    best = 0
    for n_places in _CANDIDATES:
        if cutter.radius(n_places) > stride and n_places < min(MOST_PLACES, len(points) / _FEWEST_POINTS_PER_PLACE):
            continue
        tried.append(cutter.centers(n_places))
        scores.append(predictive_information(series, nearest(points, tried[-1]), actions, lag))
        best = int(np.argmax(scores))
        if len(tried) - 1 - best >= _FALLS_TO_STOP:
            break
    if actions.are_discrete:
        best = min(best + 1, len(tried) - 1)
    return tried[best]
