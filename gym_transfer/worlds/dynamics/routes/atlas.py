"""The places through which some entries of the state have passed, and the shortest ways between them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gym_transfer.control import routes
from gym_transfer.control.places import Cutter, means_by_place, spread_out
from gym_transfer.control.routes import Reach, Routes
from gym_transfer.worlds.dynamics.networks import Physics
from gym_transfer.worlds.dynamics.steps import Steps

LOOK_AHEAD = 10
"""The brisk steps within which a plan needs no route."""

_STEPS_OF_A_STRIDE = 5
_BRISK_QUANTILE = 0.9
# No recorded point lies more brisk steps than this from the middle of its place, unless that takes too many places.
_RADIUS = 2.5
_MOST_PLACES = 2048
_POINTS_TO_CUT = 10_000
# An edge counts so many times as long: at the very rim of the data, where no step has made it, and once it
# has been given up.
_AT_THE_RIM = 8.0
_UNTRIED = 1.5
_LAST_RESORT = 100.0
# A task has another layout if this share of its steps lie out of reach of all steps before it.
_NEW_GROUND = 0.15
# A step that goes so many times as far as a brisk one is a jump, which cannot be steered.
_JUMP = 10.0
# A body keeps up to so many brisk steps farther from a wall, and half of that where the mean push is this large.
_CLEARANCE = 7.0
_PUSH_OF_A_WALL = 0.15


def brisk_speed(steps: Steps, columns: list[int]) -> float:
    """Return how far these entries change in a step when the agent keeps going."""
    points = steps.states[:, columns]
    episodes = np.cumsum(steps.is_last)
    rows = np.flatnonzero(
        episodes[:-_STEPS_OF_A_STRIDE] - steps.is_last[:-_STEPS_OF_A_STRIDE] == episodes[_STEPS_OF_A_STRIDE - 1 : -1]
    )
    ways = np.linalg.norm(points[rows + _STEPS_OF_A_STRIDE] - points[rows], axis=1) / _STEPS_OF_A_STRIDE
    if not len(ways):
        ways = np.linalg.norm(steps.next_states[:, columns] - points, axis=1)
    return max(float(np.quantile(ways, _BRISK_QUANTILE)), 1e-9)


def _centers(points: np.ndarray, speed: float) -> np.ndarray:
    middle = points.mean(axis=0, dtype=float)
    cutter = Cutter((spread_out(points, _POINTS_TO_CUT) - middle) / speed)
    n_places = 1
    while cutter.radius(n_places) > _RADIUS and n_places < _MOST_PLACES:
        n_places += 1
    return middle + speed * cutter.centers(n_places)


def nearest_of(points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance from each point to the nearest of the others, and its number."""
    from scipy.spatial import KDTree

    return KDTree(others).query(points)


def _open_pairs(centers: np.ndarray, pushes: np.ndarray, reach: float) -> np.ndarray:
    """Return the pairs of nearby places with no sign of a wall between them, in both orders.

    Without them, two trails that run side by side may lead opposite ways, and a body would swing between the two.
    """
    from scipy.spatial import KDTree

    pairs = KDTree(centers).query_pairs(reach, output_type="ndarray")
    ways = centers[pairs[:, 1]] - centers[pairs[:, 0]]
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    apart = np.maximum(-(pushes[pairs[:, 0]] * ways).sum(axis=1), (pushes[pairs[:, 1]] * ways).sum(axis=1))
    pairs = pairs[apart < _PUSH_OF_A_WALL]
    return np.vstack([pairs, pairs[:, ::-1]])


def in_present_layout(steps: Steps, columns: list[int]) -> Steps:
    """Return the steps from the latest task on that has been on new ground. Earlier routes may lead through walls."""
    reach = LOOK_AHEAD * brisk_speed(steps, columns)
    for task in np.unique(steps.tasks)[1:].tolist():
        earlier, own = (steps.states[rows][:, columns] for rows in (steps.tasks < task, steps.tasks == task))
        gaps, _ = nearest_of(spread_out(own, _POINTS_TO_CUT), spread_out(earlier, _POINTS_TO_CUT))
        if (gaps > reach).mean() > _NEW_GROUND:
            steps = steps.select(steps.tasks >= task)
    return steps


@dataclass(frozen=True, eq=False, repr=False)
class Atlas:
    """Places, and edges between them.

    Attributes:
        centers: The middle of each place.
        visits: The steps that began in each.
        pushes: The sum of what has pushed the body in each, beyond the model's predictions. That is a wall's doing.
        origins: The place that each edge leaves.
        ends: The place that it enters.
        lengths: Its length, times a factor for any doubt that it can be taken.
        speed: How far a brisk step goes.
    """

    centers: np.ndarray
    visits: np.ndarray
    pushes: np.ndarray
    origins: np.ndarray
    ends: np.ndarray
    lengths: np.ndarray
    speed: float

    @classmethod
    def of(cls, steps: Steps, columns: list[int], physics: Physics) -> "Atlas":
        """Return the places of these entries."""
        speed = brisk_speed(steps, columns)
        before, after = steps.states[:, columns], steps.next_states[:, columns]
        centers = _centers(after, speed)
        n_places = len(centers)
        left, entered = (nearest_of(points, centers)[1] for points in (before, after))
        visits = np.bincount(left, minlength=n_places)

        is_edge = (left != entered) & (np.linalg.norm(after - before, axis=1) < _JUMP * speed)
        made = (left * n_places + entered)[is_edge]
        codes = np.union1d(made, (entered * n_places + left)[is_edge])

        pushes = np.zeros(centers.shape)
        if physics.frame is not None and columns == physics.frame.position:  # otherwise the model learns the walls too
            misses = after - physics.step(steps.states, steps.controls)[:, columns]
            np.add.at(pushes, left, misses / max(np.median(np.linalg.norm(misses, axis=1)), 1e-3 * speed))
            pairs = _open_pairs(centers, pushes / (visits[:, None] + 1), LOOK_AHEAD * speed)
            codes = np.union1d(codes, pairs @ [n_places, 1])
        origins, ends = np.divmod(codes, n_places)
        lengths = np.linalg.norm(centers[origins] - centers[ends], axis=1)
        lengths *= np.where(np.isin(codes, made), 1, _UNTRIED)
        return cls(centers, visits, pushes, origins, ends, lengths, speed)

    @property
    def n_places(self) -> int:
        """The number of places."""
        return len(self.centers)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.centers)

    def locate(self, points: np.ndarray) -> np.ndarray:
        """Return the place of one point, or of each."""
        return self._tree.query(points)[1]

    def is_near(self, points: np.ndarray, places: np.ndarray | int) -> np.ndarray:
        """Return whether one point, or each, lies within a look-ahead of its place."""
        return np.linalg.norm(points - self.centers[places], axis=-1) < LOOK_AHEAD * self.speed

    def _graph(self, weights: np.ndarray) -> Any:
        from scipy.sparse import csr_array

        cells = (self.origins.astype(np.int32), self.ends.astype(np.int32))
        return csr_array((weights, cells), shape=(self.n_places, self.n_places))

    @cached_property
    def reach(self) -> Reach:
        """The pairs of places that lie within a look-ahead of each other, along the edges."""
        from scipy.sparse.csgraph import dijkstra

        limit = max(LOOK_AHEAD * self.speed, 2 * float(np.median(self.lengths)) if len(self.lengths) else 0)
        origins, ends = np.nonzero(np.isfinite(dijkstra(self._graph(self.lengths), limit=limit)))
        return Reach(origins, ends, np.ones(len(origins)))

    def _mean_within_reach(self, values: np.ndarray) -> np.ndarray:
        return means_by_place(values[self.reach.ends], self.reach.origins, self.n_places)

    @cached_property
    def _aims(self) -> np.ndarray:
        """The point that stands for each place. It lies away from any wall, against which a body may trip."""
        pushes = self._mean_within_reach(self.pushes) / self._mean_within_reach(self.visits[:, None] + 1.0)
        sizes = np.linalg.norm(pushes, axis=1, keepdims=True)
        return self.centers + _CLEARANCE * self.speed * pushes / (sizes + _PUSH_OF_A_WALL)

    @cached_property
    def _costs(self) -> Any:
        """Edges cost more near the rim of the data, which keeps routes off the walls."""
        outwards = np.linalg.norm(self.centers - self._mean_within_reach(self.centers), axis=1)
        # The mean of half a disc lies about 0.4 of its radius from the middle.
        rim = np.minimum(outwards / (0.4 * LOOK_AHEAD * self.speed), 1)
        return self._graph(self.lengths * (1 + (_AT_THE_RIM - 1) * np.square(rim[self.ends])))

    def steps_from(self, place: int) -> np.ndarray:
        """Return the brisk steps from one place to each."""
        from scipy.sparse.csgraph import dijkstra

        return dijkstra(self._graph(self.lengths), indices=place) / self.speed

    def course_to(self, goals: np.ndarray) -> "AtlasCourse":
        """Return the routes to the nearest of some points."""
        from scipy.sparse.csgraph import dijkstra

        places = self.locate(goals)
        costs, successors, _ = dijkstra(self._costs.T, indices=places, min_only=True, return_predecessors=True)
        covered = np.isfinite(costs)
        values = -np.where(covered, costs, costs[covered].max() + 1)
        successors = np.where(successors < 0, np.arange(self.n_places), successors)
        targets = routes.targets(self.centers, self.reach, values, self._aims, successors, covered)
        found = Routes(self.centers, values, covered, successors, targets, self.reach, self.speed, LOOK_AHEAD)
        return AtlasCourse(self, goals, found)


class AtlasCourse(routes.Course):
    """The routes to some goals.

    Attributes:
        atlas: The places.
        goals: The points to reach.
        goals_in_reach: The number of a goal that lies within reach of each place, or else -1.
    """

    def __init__(self, atlas: Atlas, goals: np.ndarray, found: Routes) -> None:
        self.atlas = atlas
        self.goals = goals
        self._routes = found
        self.goals_in_reach = np.full(atlas.n_places, -1)
        for number, place in enumerate(atlas.locate(goals)):
            self.goals_in_reach[atlas.reach.origins[atlas.reach.ends == place]] = number

    @property
    def routes(self) -> Routes:
        return self._routes

    def without_edges(self, origins: np.ndarray, ends: np.ndarray) -> "AtlasCourse | None":
        atlas = self.atlas
        is_given_up = origins[atlas.origins] & ends[atlas.ends]
        if not is_given_up.any():
            return None
        return replace(atlas, lengths=atlas.lengths * np.where(is_given_up, _LAST_RESORT, 1)).course_to(self.goals)
