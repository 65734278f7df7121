"""Where an explorer goes in a learned world."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gym_transfer import _graphs
from gym_transfer.data.random_actions import RandomActions
from gym_transfer.learned import tasks
from gym_transfer.learned.places import squared_distances
from gym_transfer.learned.plan import Plan
from gym_transfer.learned.planning import Planner
from gym_transfer.states import batches

_GAMMA = 0.99
# A sweep first seeks the places that lie this many look-aheads from all that it has entered, and then nearer ones.
_SWEEP_GAPS = (0.5, 0.25, 0.125, 0.0)
# A destination is given up after so many times the steps that it should take, and one look-ahead more.
_PATIENCE = 3
_LOOK_AHEADS_OF_WANDERING = 10
_MOST_ENDINGS = 0.5
_SHARE_SEEN_ONCE = 0.002


class _Trip(NamedTuple):
    plan: Plan
    destination: int
    is_sweep: bool


class Roamer:
    """Chooses the actions that explore, on one fit's places.

    While the present task has no known reward and some places have not been entered in it, the roamer *sweeps* them,
    first coarsely and then finely. Otherwise it goes to a place that is drawn by 1 / (1 + visits)², and acts at random
    from there.

    Args:
        planner: The places and the steps so far.
        random: The random actions.
    """

    def __init__(self, planner: Planner, random: RandomActions) -> None:
        self.place_map = planner.place_map
        self.random = random
        self._attempts = np.zeros(self.place_map.n_places)
        self._is_swept = np.zeros(self.place_map.n_places, dtype=bool)
        self._trip: _Trip | None = None
        self._steps_left = 0
        self._trips_in_episode = 0
        self._sweep_gap = _SWEEP_GAPS[0]
        self.take_in(planner)

    def take_in(self, planner: Planner) -> None:
        """Go on with more steps between the same places."""
        n_places = self.place_map.n_places
        self.planner = planner
        self._visits = np.bincount(planner.steps.ends, minlength=n_places)
        self._is_swept[planner.present.ends] = True
        self._is_swept[planner.present.origins] = True
        self.knows_reward = bool(planner.present.worth_seeking().any())
        # A win ends an episode too, so a trip keeps clear of every ending.
        self._endings = tasks.recorded_task(self.place_map, planner.present).endings
        leads_on = self._endings[planner.origins] <= _MOST_ENDINGS
        self._edges = _graphs.edge_matrix(planner.origins[leads_on], planner.ends[leads_on], n_places)

    @cached_property
    def _gaps(self) -> np.ndarray:
        """The distance between each two places, in look-aheads."""
        centers = self.place_map.centers
        distances = np.sqrt(squared_distances(centers, centers).clip(min=0))
        return distances / (self.place_map.speed * self.place_map.choices.look_ahead)

    def _reachable(self, places: int | np.ndarray) -> np.ndarray:
        return np.isfinite(_graphs.hop_distances(self._edges, places))

    @property
    def has_nothing_to_seek(self) -> bool:
        """Whether nothing is left to sweep, and an episode would hardly come to a place that is new.

        The chance of that is about the share of all visits that were their place's only one (Good and Turing).
        """
        starts = np.unique(self.planner.starts)
        if len(starts) and not self.knows_reward and (self._reachable(starts) & ~self._is_swept).any():
            return False
        steps = self.planner.steps
        n_places = self.place_map.n_places
        stretches = np.arange(steps.n_steps) + steps.room
        visits = np.bincount(np.unique(stretches * n_places + steps.ends) % n_places)
        return bool(np.count_nonzero(visits == 1) <= _SHARE_SEEN_ONCE * visits.sum())

    def end_episode(self, was_cut_off: bool) -> None:
        """Drop the present trip. One that had the whole episode, and still did not arrive, is given up."""
        if self._trip is not None and (self._trips_in_episode == 1 or not was_cut_off):
            self._is_swept[self._trip.destination] = True
        self._trip = None
        self._steps_left = 0
        self._trips_in_episode = 0

    def choose(self, observation: Any) -> Any:
        """Return the next action."""
        place_map = self.place_map
        batch = batches.stack([observation], place_map.observation_space)
        features = place_map.features(batch)
        located = place_map.locate_features(batch, features)
        place = int(located.places[0])
        if not located.is_familiar[0]:  # this is new ground, which is just what random steps should cover
            return self._random_action()
        self._visits[place] += 1
        self._is_swept[place] = True

        self._steps_left -= 1
        if self._trip is not None:
            self._review(self._trip, place)
        if self._trip is None and self._steps_left <= 0:
            self._set_out(place)
        if self._trip is None:
            return self._random_action()
        return self._trip.plan.actions_in(located.places, features)[0]

    def _random_action(self) -> Any:
        return self.random.replace(None, is_new_episode=False)

    def _wander(self) -> None:
        self._trip = None
        self._steps_left = _LOOK_AHEADS_OF_WANDERING * self.place_map.choices.look_ahead

    def _review(self, trip: _Trip, place: int) -> None:
        """End the trip if it has arrived, or has failed."""
        has_failed = self._steps_left <= 0 or not trip.plan.covered[place]
        if not trip.is_sweep:
            if has_failed or self._gaps[place, trip.destination] <= _SWEEP_GAPS[1]:
                self._wander()
            return
        if has_failed:
            self._is_swept[trip.destination] = True
        if self._is_swept[trip.destination] or self._gaps[place, trip.destination] <= self._sweep_gap:
            self._trip = None
            self._steps_left = 0

    def _unswept(self, reachable: np.ndarray) -> np.ndarray:
        """Return the places that the coarsest unfinished sweep has yet to enter."""
        candidates = np.flatnonzero(reachable & ~self._is_swept)
        if self.knows_reward or not len(candidates):
            return candidates[:0]
        gaps = self._gaps[candidates][:, self._is_swept].min(axis=1)
        self._sweep_gap = next((gap for gap in _SWEEP_GAPS if gaps.max() > gap), -1.0)
        return candidates[gaps > self._sweep_gap]

    def _set_out(self, place: int) -> None:
        reachable = self._reachable(place)
        goals = self._unswept(reachable)
        is_sweep = len(goals) > 0
        if not is_sweep:
            weights = (reachable & (self._endings <= _MOST_ENDINGS)) / (1 + self._visits + self._attempts) ** 2
            weights[place] = 0
            if not weights.any():
                self._wander()
                return
            goals = self.random.rng.choice(len(weights), 1, p=weights / weights.sum())
            self._attempts[goals] += 1 + self._attempts[goals]

        plan = self.planner.solve(tasks.task_of_places(self.place_map, self._endings, goals), _GAMMA)
        if not plan.covered[place]:
            self._wander()
            return
        destination = plan.route_from(place)[-1]
        if destination not in goals:  # where outcomes vary, the likeliest ones may run in a circle
            destination = int(goals[self._gaps[place, goals].argmin()])
        expected_steps = 1 + math.log(plan.values[place]) / math.log(_GAMMA)
        self._trip = _Trip(plan, destination, is_sweep)
        self._steps_left = round(_PATIENCE * expected_steps) + self.place_map.choices.look_ahead
        self._trips_in_episode += 1
