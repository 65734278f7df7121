"""The policy for a far goal. A route gives the next waypoint, and a plan that steers heads for that."""

from typing import Any

import numpy as np

from gym_transfer.control.follower import Follower, Recall
from gym_transfer.policy import Prediction
from gym_transfer.states import batches
from gym_transfer.states.observations import TASK_KEY
from gym_transfer.teacher import Advice, Teacher
from gym_transfer.worlds.dynamics.planning.outlook import FAR, Steering
from gym_transfer.worlds.dynamics.planning.plan import DynamicsPlan
from gym_transfer.worlds.dynamics.routes.atlas import Atlas, AtlasCourse

_MOST_COURSES = 256


def waypoint_of(follower: Any, point: np.ndarray) -> np.ndarray:
    """Return the goal once it is within reach. Until then a point far beyond the target keeps the body from braking."""
    course = follower.course
    goal = course.goals_in_reach[follower.place]
    if goal >= 0 and not follower.headway.detour_steps:
        return course.goals[goal]
    target = follower.target
    if (follower.headway.n_stalls or follower.n_given_up) and not follower.headway.detour_steps:
        # The usual targets may cut a corner that no step has touched, so from now on it goes from place to place.
        target = course.routes.centers[course.routes.successors[follower.place]]
    gap = target - point
    return point + gap * FAR * course.atlas.speed / max(np.linalg.norm(gap), 1e-12)


class RoutePlan:
    """The policy that `DynamicsWorld.plan` returns for a far goal.

    Like a learned world's `Plan`, it notices when it is stuck, and gives up an edge that keeps failing for the rest of
    the episode.

    Attributes:
        codec: The spaces.
        atlas: The places. Its ``centers`` are values of the entries that the goal gives.
        steerer: The plan that heads for each waypoint.
    """

    def __init__(self, steerer: DynamicsPlan, atlas: Atlas, goals: np.ndarray | None) -> None:
        assert isinstance(steerer.outlook, Steering)
        self.codec = steerer.codec
        self.atlas = atlas
        self.steerer = steerer
        self.goals = goals
        self._layout = steerer.outlook.layout
        self._columns = steerer.outlook.columns
        self._recall = Recall()
        self._courses: dict[bytes, AtlasCourse] = {}

    def _course_of(self, state: np.ndarray) -> AtlasCourse:
        """Without goals of its own, it takes that of the observation."""
        goals = state[None, self._layout.slices[TASK_KEY]] if self.goals is None else self.goals
        key = goals.tobytes()
        if key not in self._courses:
            if len(self._courses) >= _MOST_COURSES:
                del self._courses[next(iter(self._courses))]
            self._courses[key] = self.atlas.course_to(goals)
        return self._courses[key]

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Prediction:
        """Return the action for one observation, or for each in a batch, and the state as `Plan.predict` does."""
        observations, is_single = batches.as_batch(observation, self._layout.space)
        states = self._layout.encode(observations)
        points = states[:, self._columns]

        def goes_on(row: int, latest: Follower) -> bool:
            return latest.place is not None and bool(self.atlas.is_near(points[row], latest.place))

        actions, followers = self._act(states, self._recall.followers(state, episode_start, len(states), goes_on))
        self._recall.latest = followers
        return Prediction(actions[0] if is_single else actions, tuple(followers))

    def _act(self, states: np.ndarray, followers: list[Follower | None]) -> tuple[np.ndarray, list[Follower]]:
        points = states[:, self._columns]
        moved = []
        for state, point, place, follower in zip(states, points, self.atlas.locate(points), followers, strict=True):
            course = self._course_of(state)
            if follower is None or follower.origin is not course:
                follower = Follower(course, course)
            moved.append(follower.moved_to(int(place), point))
        waypoints = np.array(list(map(waypoint_of, moved, points)), dtype=np.float32)
        return self.steerer.actions(states, waypoints), moved

    def covers(self, observation: Any) -> np.ndarray:
        """Return whether one observation, or each in a batch, lies on the map and has a known route."""
        observations, is_single = batches.as_batch(observation, self._layout.space)
        states = self._layout.encode(observations)
        points = states[:, self._columns]
        places = self.atlas.locate(points)
        covers = np.array(
            [self._course_of(state).routes.covered[place] for state, place in zip(states, places, strict=True)]
        )
        covers &= self.atlas.is_near(points, places)
        return covers[0] if is_single else covers

    def route(self, observation: Any) -> np.ndarray:
        """Return the middles of the places through which it expects to lead from one observation."""
        states = self._layout.encode(batches.stack([observation], self._layout.space))
        (place,) = self.atlas.locate(states[:, self._columns])
        return self.atlas.centers[self._course_of(states[0]).routes.from_place(int(place))]

    def as_teacher(self, observation_space: Any, action_space: Any) -> Teacher:
        """Return what a warm start learns from."""
        return _RouteTeacher(self, observation_space, action_space)

    def __repr__(self) -> str:
        return f"RoutePlan({self.atlas.n_places} places)"


class _RouteTeacher(Teacher):
    """A plan that never takes a student's fumbling for a stall."""

    policy: RoutePlan

    def advise(self, observations: Any, is_first: np.ndarray | None = None) -> Advice:
        states = self.policy._layout.encode(observations)
        return self._without_values(self.policy._act(states, [None] * len(states))[0])
