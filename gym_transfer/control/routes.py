"""Routes between places, and the point for which a controller heads from each place."""

import warnings
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_transfer.control.places import nearest

# An agent has stalled if a whole look-ahead has not taken it this share of the way that brisk steps would.
_LEAST_HEADWAY = 0.25
_LEAST_COVERED = 0.9


class Reach(NamedTuple):
    """The pairs of places between which a controller needs no route, and how much evidence there is for each."""

    origins: np.ndarray
    ends: np.ndarray
    counts: np.ndarray

    def around(self, place: int, n_places: int) -> np.ndarray:
        """Return which places lie within reach of this one, in either direction."""
        is_near = np.zeros(n_places, dtype=bool)
        is_near[self.ends[self.origins == place]] = True
        is_near[self.origins[self.ends == place]] = True
        return is_near


class Routes(NamedTuple):
    """The way from each place to a goal.

    Attributes:
        centers: The point in the middle of each place.
        values: Any numbers that rise along each route.
        covered: Whether each place has a route.
        successors: The next place along each route, or the place itself where the route ends.
        targets: The point to head for from each place.
        reach: Which places lie within reach of which.
        speed: How far a brisk step goes.
        look_ahead: The steps in which a target should be reached.
    """

    centers: np.ndarray
    values: np.ndarray
    covered: np.ndarray
    successors: np.ndarray
    targets: np.ndarray
    reach: Reach
    speed: float
    look_ahead: int

    @property
    def stall_radius(self) -> float:
        """The distance within which a stalled agent stays."""
        return _LEAST_HEADWAY * self.speed * self.look_ahead

    def from_place(self, place: int) -> list[int]:
        """Return the places along the route from this one, beginning with itself."""
        route = [place]
        while int(self.successors[route[-1]]) not in route:
            route.append(int(self.successors[route[-1]]))
        return route


class Course(ABC):
    """Routes that can be planned again without some of their edges."""

    @property
    @abstractmethod
    def routes(self) -> Routes:
        """The routes."""

    @property
    def may_give_up(self) -> bool:
        """Whether a long time without a better place shows that the way is closed."""
        return True

    @abstractmethod
    def without_edges(self, origins: np.ndarray, ends: np.ndarray) -> "Course | None":
        """Return the course that avoids all edges from some places to some others, or None if there is no such edge.

        Both sets are given as a flag for each place.
        """

    @cached_property
    def may_rest(self) -> np.ndarray:
        """Whether each place lies at the end of its route, where making no headway is no fault."""
        routes = self.routes
        ends = routes.successors
        for _ in range(len(ends).bit_length()):
            ends = ends[ends]
        gaps = np.linalg.norm(routes.centers - routes.centers[ends], axis=1)
        return routes.covered & (gaps <= routes.stall_radius)


def check_coverage(is_covered: np.ndarray, stacklevel: int) -> None:
    """Given whether each recorded start has a route, warn if many have none, and refuse if all."""
    if not len(is_covered):
        return
    share = is_covered.mean()
    if share == 0:
        raise ValueError(
            "no route to the goal is known from any recorded start, since the places do not connect; record more steps"
        )
    if share < _LEAST_COVERED:
        warnings.warn(
            f"no route to the goal is known from {1 - share:.0%} of the recorded starts, because the places do not "
            "connect. Record more steps; plan.covers(observation) tells from where there is one",
            stacklevel=stacklevel,
        )


def targets(
    centers: np.ndarray, reach: Reach, worth: np.ndarray, aims: np.ndarray, successors: np.ndarray, covered: np.ndarray
) -> np.ndarray:
    """Return, for each place, a mean of the places within reach that are worth more.

    A place counts by the square of what it gains, and by the root of how often it was reached. Heading for a single
    place along the route did worse. It cut corners into walls, and it copied whatever velocity that place stood for.

    Args:
        centers: The middle of each place.
        reach: Which lie within reach of which.
        worth: The value of entering each.
        aims: The point that stands for each.
        successors: The next along each one's route, which serves where none is worth more.
        covered: Which have a route. The others borrow the target of the nearest that has one.
    """
    from scipy.sparse import csr_array

    n_places = len(centers)
    gains = np.maximum(worth[reach.ends] - worth[reach.origins], 0) * covered[reach.ends]
    # Values far from a goal are tiny, so each place's gains are scaled before they are squared.
    largest = np.zeros(n_places)
    np.maximum.at(largest, reach.origins, gains)
    has_gain = largest > 0
    largest[~has_gain] = 1
    weights = np.square(gains / largest[reach.origins]) * np.sqrt(reach.counts)
    matrix = csr_array((weights, (reach.origins, reach.ends)), shape=(n_places, n_places))

    points = aims[successors]
    steers = has_gain & (successors != np.arange(n_places))
    points[steers] = (matrix @ aims)[steers] / matrix.sum(axis=1)[steers, None]
    if covered.any():
        lenders = nearest(centers[~covered], centers[covered])
        points[~covered] = points[covered][lenders]
    return points
