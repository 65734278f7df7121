"""Where a body goes in order to map a layout."""

from typing import Any

import numpy as np

from gym_transfer.control.follower import Follower
from gym_transfer.worlds.dynamics.planning.outlook import FAR
from gym_transfer.worlds.dynamics.routes.atlas import LOOK_AHEAD, Atlas, nearest_of
from gym_transfer.worlds.dynamics.routes.plan import waypoint_of

_CANDIDATES = 1000
_LOOK_AHEADS_TO_A_CANDIDATE = 1.5
# A candidate's appeal grows with this power of its distance from all that is known, and halves with so many steps.
_POWER_OF_NOVELTY = 4
_STEPS_OF_HALF_THE_APPEAL = 10
# A trip is given up after so many times the brisk steps that it should take, and a look-ahead more.
_PATIENCE = 3
_LEAST_HEADWAY = 0.3
_LOOK_AHEADS_OF_A_VENTURE = 7


class Mapper:
    """Picks a point beyond the map, follows a route to the place before it, and ventures straight on until it stalls.

    Attributes:
        atlas: The places.
        tried: The points that ventures have headed for. Those in a wall thus lose their appeal.
    """

    def __init__(self, atlas: Atlas, rng: np.random.Generator) -> None:
        self.rng = rng
        self.tried: list[np.ndarray] = []
        self._anchor = np.zeros(0)  # where the venture was a look-ahead ago
        self.take_in(atlas)
        self.begin()

    def take_in(self, atlas: Atlas) -> None:
        """Go on with a later atlas. A trip that is under way keeps to its own."""
        self.atlas = atlas
        self._trail: list[np.ndarray] = []  # where it has been since

    def begin(self) -> None:
        """An episode starts."""
        self._trip: Any = None
        self._steps_left = 0

    def waypoint(self, point: np.ndarray) -> np.ndarray:
        """Return where to head from this point."""
        self._steps_left -= 1
        if self._steps_left % LOOK_AHEAD == 0:
            self._trail.append(point)
            if self._trip is None and self._steps_left > 0:
                self._judge_venture(point)
        if self._steps_left <= 0:
            self._set_out(point)
        if self._trip is not None:
            course = self._trip.course
            place = int(course.atlas.locate(point))
            if course.goals_in_reach[place] < 0:
                self._trip = self._trip.moved_to(place, point)
                return waypoint_of(self._trip, point)
            self._venture(point)
        return point + self._direction * FAR * self.atlas.speed

    def _judge_venture(self, point: np.ndarray) -> None:
        if (point - self._anchor) @ self._direction < _LEAST_HEADWAY * LOOK_AHEAD * self.atlas.speed:
            self.tried.append(point + self._direction * _LOOK_AHEADS_TO_A_CANDIDATE * LOOK_AHEAD * self.atlas.speed)
            self._steps_left = 0
        self._anchor = point

    def _set_out(self, point: np.ndarray) -> None:
        atlas = self.atlas
        look_ahead = LOOK_AHEAD * atlas.speed
        place = int(atlas.locate(point))
        is_on_the_map = atlas.is_near(point, place)
        starts, steps = point[None], np.zeros(1)
        if is_on_the_map:
            # A part of the map that no route leads to counts as unknown, so that the parts grow together.
            steps = atlas.steps_from(place)
            is_joined = np.isfinite(steps)
            starts, steps = atlas.centers[is_joined], steps[is_joined]
        drawn = self.rng.integers(len(starts), size=_CANDIDATES)
        directions = self.rng.standard_normal((_CANDIDATES, len(point)))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        candidates = starts[drawn] + directions * _LOOK_AHEADS_TO_A_CANDIDATE * look_ahead
        known = np.vstack([starts, *self._trail, *self.tried])
        novelties, _ = nearest_of(candidates, known)
        best = np.argmax(novelties**_POWER_OF_NOVELTY / (_STEPS_OF_HALF_THE_APPEAL + steps[drawn]))

        self.tried.append(candidates[best])
        self._direction = directions[best]
        self._venture(point)
        if is_on_the_map:
            course = atlas.course_to(starts[drawn[[best]]])
            self._trip = Follower(course, course)
            self._steps_left = round(_PATIENCE * steps[drawn[best]]) + LOOK_AHEAD

    def _venture(self, point: np.ndarray) -> None:
        self._trip = None
        self._anchor = point
        self._steps_left = _LOOK_AHEADS_OF_A_VENTURE * LOOK_AHEAD
