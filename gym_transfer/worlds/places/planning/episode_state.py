"""Following a learned world's plan through one episode."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gym_transfer.control import routes
from gym_transfer.control.follower import Follower
from gym_transfer.worlds.places.place_map import Memory
from gym_transfer.worlds.places.planning.problem import Problem, Solution

# A caller who keeps no state may ask about one observation so many more times, and get the same answer.
_REPEATED_QUESTIONS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Course(routes.Course):
    """A problem and its solution."""

    problem: Problem
    solution: Solution

    @cached_property
    def routes(self) -> routes.Routes:
        place_map = self.problem.place_map
        solution = self.solution
        return routes.Routes(
            centers=place_map.centers,
            values=solution.values,
            covered=solution.covered,
            successors=solution.successors,
            targets=solution.targets,
            reach=self.problem.reach,
            speed=place_map.speed * self.problem.task.effort,
            look_ahead=place_map.choices.look_ahead,
        )

    @cached_property
    def may_give_up(self) -> bool:
        return not self.problem.task.pays_for_staying

    @cached_property
    def has_hazards(self) -> bool:
        """Whether some place may end an episode without a win."""
        task = self.problem.task
        return bool(((task.endings > 0) & (task.rewards <= task.usual_reward)).any())

    def without(self, is_given_up: np.ndarray) -> "Course":
        """Return the course in which these moves are a last resort."""
        problem = self.problem.without(is_given_up)
        return Course(problem, problem.solve())

    def without_edges(self, origins: np.ndarray, ends: np.ndarray) -> "Course | None":
        moves = self.problem.moves
        is_given_up = origins[moves.origins] & ends[moves.ends]
        return self.without(is_given_up) if (is_given_up & moves.is_edge).any() else None


@dataclass(frozen=True)
class EpisodeState(Follower):
    """What `Plan.predict` remembers of one episode.

    Attributes:
        memory: What locates the next observation, if the world has a history.
        failures: With Discrete actions, how often in a row each place's action has led to no better place.
    """

    origin: Course = field(repr=False)
    course: Course = field(repr=False)
    memory: Memory = None
    failures: Mapping[int, int] = field(default_factory=dict)

    @property
    def target(self) -> np.ndarray:
        """The point to head for now. Among hazards, it first keeps to its target in a place that is worse.

        Otherwise a place that only seems risky would send it back in a circle.
        """
        if not self.course.has_hazards:
            return super().target
        place_map = self.course.problem.place_map
        is_on_a_detour = self.headway is not None and self.headway.detour_steps > 0
        if self.best_place is None or is_on_a_detour or 2 * self.steps_since_best > place_map.choices.look_ahead:
            return super().target
        steps_away = place_map.steps_between(self.best_place, np.asarray(self.place))
        has_leapt = steps_away > place_map.choices.time_scale + self.steps_since_best
        return super().target if has_leapt else self.course.routes.targets[self.best_place]

    def around(self, place: int) -> np.ndarray:
        """Once giving up has not helped, also take all places within a look-ahead's way.

        The data has reached few from a rarely visited place, so a cut there leaves gaps. A wide cut at once sent plans
        on needless detours between holes.
        """
        is_near = super().around(place)
        if not self.n_given_up:
            return is_near
        place_map = self.course.problem.place_map
        steps = place_map.steps_between(place, np.arange(place_map.n_places))
        return is_near | (steps <= place_map.choices.look_ahead)

    def moved_to(self, place: int, point: np.ndarray) -> "EpisodeState":
        """Return the state once the next observation has been located."""
        if self.course.problem.place_map.actions.are_discrete:
            return replace(self._after_action(place), place=place)
        state = self
        if self.headway is not None and self._is_circling(point):
            state = replace(self, headway=self.headway._replace(anchor=point))  # so that this is no headway
        return Follower.moved_to(state, place, point)

    def _is_circling(self, point: np.ndarray) -> bool:
        """Whether a look-ahead has brought no better place, although the agent has stayed near its best.

        Where the data is thin, the local policy can swing between the targets of two places for ever.
        """
        routes = self.course.routes
        if self.steps_since_best <= routes.look_ahead:
            return False
        return bool(np.linalg.norm(point - routes.centers[self.best_place]) <= routes.speed * routes.look_ahead)

    def _after_action(self, place: int) -> "EpisodeState":
        solution = self.course.solution
        left = self.place
        if left is None:
            return self
        n_failures = 0
        if solution.values[place] <= solution.values[left]:
            n_failures = self.failures.get(left, 0) + 1
        if n_failures < solution.patience[left] + _REPEATED_QUESTIONS * self.is_guessed:
            return replace(self, failures={**self.failures, left: n_failures})
        moves = self.course.problem.moves
        course = self.course.without((moves.origins == left) & (moves.columns == solution.columns[left]))
        return replace(self, course=course, n_given_up=self.n_given_up + 1, failures={**self.failures, left: 0})
