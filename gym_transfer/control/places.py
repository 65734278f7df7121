"""Cutting points into clusters of about equal width, and finding the nearest."""

import numpy as np

_SAMPLED_POINTS = 50_000
_LLOYD_ITERATIONS = 3
_ROWS_AT_ONCE = 1024
# Points that lie nearer than this are copies of one observation, which differ by rounding.
_SAME_POINT = 1e-2


def spread_out(rows: np.ndarray, most: int) -> np.ndarray:
    """Return at most so many of the rows, evenly spaced."""
    return rows[:: -(-len(rows) // most) or 1]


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
