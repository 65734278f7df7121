"""Following a plan through one episode, and giving up the edges that keep failing."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gym_transfer.worlds.places.place_map import Memory
from gym_transfer.worlds.places.planning import stalls
from gym_transfer.worlds.places.planning.problem import Problem, Solution
from gym_transfer.worlds.places.planning.stalls import Headway

# The edges ahead are given up after so many look-aheads without a better place. That leaves time for two detours.
_LOOK_AHEADS_TO_GIVE_UP = 4


@dataclass(frozen=True, eq=False, repr=False)
class Course:
    """A problem and its solution."""

    problem: Problem
    solution: Solution

    @cached_property
    def may_rest(self) -> np.ndarray:
        """Whether each place lies at the end of its route, where making no headway is no fault."""
        place_map = self.problem.place_map
        ends = self.solution.successors
        for _ in range(place_map.n_places.bit_length()):
            ends = ends[ends]
        gaps = np.linalg.norm(place_map.centers - place_map.centers[ends], axis=1)
        return self.solution.covered & (gaps <= stalls.stall_radius(place_map))

    def without(self, is_given_up: np.ndarray) -> "Course":
        problem = self.problem.without(is_given_up)
        return Course(problem, problem.solve())


@dataclass(frozen=True)
class EpisodeState:
    """What `Plan.predict` remembers of one episode.

    Attributes:
        origin: The plan's own course.
        course: What has become of it since edges were given up.
        n_given_up: How often that has happened.
        memory: What locates the next observation, if the world has a history.
        place: The place of the latest observation.
        failures: With Discrete actions, how often in a row each place's action has led to no better place.
        headway: With continuous actions, what tells a stall.
        best_place: The place of the highest value that it has reached lately.
        steps_since_best: The steps since it first got there.
    """

    origin: Course = field(repr=False)
    course: Course = field(repr=False)
    n_given_up: int = 0
    memory: Memory = None
    place: int | None = None
    failures: Mapping[int, int] = field(default_factory=dict)
    headway: Headway | None = None
    best_place: int | None = None
    steps_since_best: int = 0

    def moved_to(self, place: int, point: np.ndarray) -> "EpisodeState":
        """Return the state once the next observation has been located."""
        if self.course.problem.place_map.actions.are_discrete:
            return replace(self._after_action(place), place=place)
        return replace(self._after_push(place, point), place=place)

    def _giving_up(self, is_given_up: np.ndarray) -> "EpisodeState":
        return replace(self, course=self.course.without(is_given_up), n_given_up=self.n_given_up + 1)

    def _after_action(self, place: int) -> "EpisodeState":
        solution = self.course.solution
        left = self.place
        if left is None:
            return self
        n_failures = 0
        if solution.values[place] <= solution.values[left]:
            n_failures = self.failures.get(left, 0) + 1
        if n_failures < solution.patience[left]:
            return replace(self, failures={**self.failures, left: n_failures})
        moves = self.course.problem.moves
        state = self._giving_up((moves.origins == left) & (moves.columns == solution.columns[left]))
        return replace(state, failures={**self.failures, left: 0})

    def _after_push(self, place: int, point: np.ndarray) -> "EpisodeState":
        course = self.course
        problem = course.problem
        values = course.solution.values
        successor = course.solution.successors[place]
        headway = stalls.advanced(self.headway, problem.place_map, point, successor, course.may_rest[place])
        afresh = replace(self, headway=headway, best_place=place, steps_since_best=0)
        best = self.best_place
        if best is None or values[place] > values[best] or course.may_rest[place] or problem.task.pays_for_staying:
            return afresh
        if self.steps_since_best < _LOOK_AHEADS_TO_GIVE_UP * problem.place_map.choices.look_ahead:
            return replace(self, headway=headway, steps_since_best=self.steps_since_best + 1)

        is_near = problem.reach.around(best, len(values))
        if not is_near[place]:  # it was thrown back, and is on its way again
            return afresh
        # All nearby edges to better places go at once, since a corridor has many side by side.
        moves = problem.moves
        leads_on = (
            is_near[moves.origins] & (values[moves.origins] <= values[best]) & (values[moves.ends] > values[best])
        )
        if not (leads_on & moves.is_edge).any():
            return afresh
        return afresh._giving_up(leads_on)
