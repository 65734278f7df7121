"""Following routes through one episode: getting free after a stall, and giving up the edges that keep failing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gym_transfer.control.routes import Course, Routes

AnyFollower = TypeVar("AnyFollower", bound="Follower")

_NEIGHBORS = 16
# The edges ahead are given up after so many look-aheads without a better place. That leaves time for two detours.
_LOOK_AHEADS_TO_GIVE_UP = 4


class Headway(NamedTuple):
    """What tells a stall, as against the corner of a wall.

    Attributes:
        anchor: The point from which the agent's headway is measured.
        age: The steps since it was there.
        n_stalls: How often it has stalled.
        detour_steps: For how many more steps it heads for ``detour``.
        detour: The place by which it is trying to get free.
    """

    anchor: np.ndarray
    age: int = 0
    n_stalls: int = 0
    detour_steps: int = 0
    detour: int = 0


def _advanced(headway: Headway | None, routes: Routes, place: int, point: np.ndarray, may_rest: bool) -> Headway:
    """Return the headway after one more step.

    After a stall the agent heads for the very next place of its route. After every other one it heads for a random
    neighbour, since that may have been the trouble.
    """
    if headway is None:
        return Headway(point)
    if headway.detour_steps:
        return headway._replace(anchor=point, detour_steps=headway.detour_steps - 1)
    if may_rest or np.linalg.norm(point - headway.anchor) > routes.stall_radius:
        return headway._replace(anchor=point, age=0)
    if headway.age < routes.look_ahead:
        return headway._replace(age=headway.age + 1)

    detour = routes.successors[place]
    if headway.n_stalls % 2:
        neighbors = np.argsort(np.linalg.norm(routes.centers - point, axis=1))[:_NEIGHBORS]
        detour = np.random.default_rng(headway.n_stalls).choice(neighbors)
    return Headway(point, 0, headway.n_stalls + 1, max(routes.look_ahead // 2, 1), int(detour))


@dataclass(frozen=True)
class Follower:
    """What a plan remembers of one episode.

    Attributes:
        origin: The plan's own course.
        course: What has become of it since edges were given up.
        n_given_up: How often that has happened.
        place: The place of the latest observation.
        headway: What tells a stall.
        best_place: The place of the highest value that it has reached lately.
        steps_since_best: The steps since it first got there.
        is_guessed: Whether the caller has not passed it back, so that the observations may be no episode at all.
    """

    origin: Course = field(repr=False)
    course: Course = field(repr=False)
    n_given_up: int = 0
    place: int | None = None
    headway: Headway | None = None
    best_place: int | None = None
    steps_since_best: int = 0
    is_guessed: bool = False

    @property
    def target(self) -> np.ndarray:
        """The point to head for now."""
        if self.headway is not None and self.headway.detour_steps:
            return self.course.routes.centers[self.headway.detour]
        return self.course.routes.targets[self.place]

    def around(self, place: int) -> np.ndarray:
        """Return which places lie near this one. Their edges are given up together."""
        routes = self.course.routes
        return routes.reach.around(place, len(routes.centers))

    def moved_to(self: AnyFollower, place: int, point: np.ndarray) -> AnyFollower:
        """Return the follower once the next observation has been located."""
        course = self.course
        routes = course.routes
        values = routes.values
        may_rest = course.may_rest[place]
        moved = replace(self, place=place, headway=_advanced(self.headway, routes, place, point, may_rest))
        best = self.best_place
        is_lagging = best is not None and values[place] <= values[best] and not may_rest and course.may_give_up
        if is_lagging and self.steps_since_best < _LOOK_AHEADS_TO_GIVE_UP * routes.look_ahead:
            return replace(moved, steps_since_best=self.steps_since_best + 1)

        afresh = replace(moved, best_place=place, steps_since_best=0)
        if best is None or not is_lagging:
            return afresh
        is_near = self.around(best)
        if not is_near[place]:  # it was thrown back, and is on its way again
            return afresh
        # All nearby edges to better places go at once, since a corridor has many side by side.
        without = course.without_edges(is_near & (values <= values[best]), values > values[best])
        return afresh if without is None else replace(afresh, course=without, n_given_up=self.n_given_up + 1)


class Recall:
    """Finds each episode's follower for a plan's ``predict``, whether or not its caller passes the state back.

    Attributes:
        latest: The followers that the plan returned last. It sets them.
    """

    def __init__(self) -> None:
        self.latest: Sequence[Any] = ()

    def followers(
        self, state: Any, episode_start: Any, n_envs: int, goes_on: Callable[[int, Any], bool]
    ) -> list[Any | None]:
        """Return the follower of each episode, or None where one begins.

        Without a ``state``, ``goes_on`` takes a row's number and its latest follower, and tells whether that goes on.
        """
        starts = np.broadcast_to(False if episode_start is None else episode_start, n_envs)
        if state is None:
            if len(self.latest) != n_envs:
                return [None] * n_envs
            return [
                replace(each, is_guessed=True) if not starts[row] and goes_on(row, each) else None
                for row, each in enumerate(self.latest)
            ]
        if not isinstance(state, tuple) or len(state) != n_envs or not isinstance(state[0], Follower):
            raise ValueError(f"state must be what predict returned for these {n_envs} observations, got {state!r:.200}")
        return [None if is_start else each for each, is_start in zip(state, starts, strict=True)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Recall, ()
