"""Where an explorer goes in a learned world."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gym_transfer import _graphs, storage
from gym_transfer.control.places import squared_distances
from gym_transfer.data.random_actions import RandomActions
from gym_transfer.states import batches
from gym_transfer.worlds.places.place_map import Located, Memory, Percept, PlaceMap
from gym_transfer.worlds.places.planning import stored_states, tasks
from gym_transfer.worlds.places.planning.episode_state import EpisodeState
from gym_transfer.worlds.places.planning.plan import Plan
from gym_transfer.worlds.places.planning.planner import Planner
from gym_transfer.worlds.places.steps import PlaceSteps
from gym_transfer.worlds.strategy import HOLD

_GAMMA = 0.99
# The local policy learns from trips too, and can tell what an action does only where others were tried.
_CHANCE_OF_A_SLIP = 0.05
# A sweep first seeks the places that lie this many look-aheads from all that it has entered, and then nearer ones.
_SWEEP_GAPS = (0.5, 0.25, 0.125, 0.0)
# A destination is given up after so many times the steps that it should take, and one look-ahead more.
_PATIENCE = 3
_NEARBY = 0.4
_WEIGHT_OF_ONE_WAY = 0.05
_LOOK_AHEADS_OF_WANDERING = 10
_MOST_ENDINGS = 0.5
_ENOUGH_VISITS = 10
_ENOUGH_ATTEMPTS = 4
_MOST_DOUBLINGS = 100


class _Trip(NamedTuple):
    plan: Plan
    destination: int
    is_sweep: bool


def _thorough_visits(planner: Planner) -> np.ndarray:
    """Count the moves into each place. Those that were also made in reverse count most.

    Standing still teaches nothing, and trips that all pass in one direction do not teach the way back.
    """
    n_places = planner.place_map.n_places
    codes = planner.moves.origins * n_places + planner.moves.ends
    moves = np.bincount(codes, planner.moves.counts, n_places**2).reshape(n_places, -1)
    np.fill_diagonal(moves, 0)
    return np.minimum(moves, moves.T).sum(axis=0) + _WEIGHT_OF_ONE_WAY * moves.sum(axis=0)


class Roamer:
    """Chooses the actions that explore, on one fit's places.

    While the present task has no known reward and some places have not been entered in it, the roamer *sweeps* them,
    first coarsely and then finely. Otherwise it goes to a place that is drawn by 1 / (1 + visits nearby)², and acts at
    random from there.

    Args:
        planner: The places and the steps so far.
        rng: The generator.
    """

    def __init__(self, planner: Planner, rng: np.random.Generator) -> None:
        self.place_map = planner.place_map
        self.rng = rng
        space = self.place_map.actions.space
        self._random = RandomActions(space, 1.0, max(HOLD, self.place_map.choices.look_ahead / 2), rng)
        self._slips = RandomActions(space, _CHANCE_OF_A_SLIP, HOLD, rng)
        self._states: list[EpisodeState] = []
        self._memory: Memory = None
        self._last_place = -1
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
        self.place_map = planner.place_map  # its motors or its background may have changed
        self._visits = _thorough_visits(planner)
        self._is_swept[planner.present.ends] = True
        self._is_swept[planner.present.origins] = True
        self.knows_reward = bool(planner.present.worth_seeking().any())
        # A win ends an episode too, so a trip keeps clear of every ending.
        self._endings = planner.recorded_task.endings
        moves = planner.moves
        leads_on = self._endings[moves.origins] <= _MOST_ENDINGS
        self._edges = _graphs.edge_matrix(moves.origins[leads_on], moves.ends[leads_on], n_places)

    @cached_property
    def _gaps(self) -> np.ndarray:
        """The distance between each two places, in look-aheads."""
        centers = self.place_map.centers
        distances = np.sqrt(squared_distances(centers, centers).clip(min=0))
        np.fill_diagonal(distances, 0)
        return distances / (self.place_map.speed * self.place_map.choices.look_ahead)

    def _reachable(self, places: int | np.ndarray) -> np.ndarray:
        return np.isfinite(_graphs.hop_distances(self._edges, places))

    @property
    def has_nothing_to_seek(self) -> bool:
        """Whether nothing is left to sweep, and the places around each that is worth a trip have had enough visits."""
        starts = np.unique(self.planner.starts)
        is_open = self._reachable(starts) if len(starts) else np.ones(self.place_map.n_places, dtype=bool)
        if not self.knows_reward and (is_open & ~self._is_swept).any():
            return False
        is_open &= (self._endings == 0) & (self._attempts < _ENOUGH_ATTEMPTS)
        is_near = self._gaps[is_open] <= _NEARBY
        return bool((is_near @ self._visits >= _ENOUGH_VISITS * is_near.sum(axis=1)).all())

    def end_episode(self, was_cut_off: bool) -> None:
        """Drop the present trip. One that had the whole episode, and still did not arrive, is given up."""
        if self._trip is not None and (self._trips_in_episode == 1 or not was_cut_off):
            self._is_swept[self._trip.destination] = True
        self._trip = None
        self._steps_left = 0
        self._trips_in_episode = 0
        self._memory = None

    def choose(self, observation: Any) -> Any:
        """Return the next action."""
        place_map = self.place_map
        batch = batches.stack([observation], place_map.observation_space)
        percept = place_map.perceive(place_map.features(batch), [self._memory])
        action = self._choose(percept, place_map.judge(batch, percept))
        self._memory = place_map.remembered(percept, 0, action)
        return action

    def _choose(self, percept: Percept, located: Located) -> Any:
        place = int(located.places[0])
        if not located.is_familiar[0]:  # this is new ground, which is just what random steps should cover
            return self._random_action()
        if self._trip is None and place != self._last_place:
            self._visits[place] += 0.5
        self._last_place = place
        self._is_swept[place] = True

        self._steps_left -= 1
        if self._trip is not None:
            self._review(self._trip, place)
        if self._trip is None and self._steps_left <= 0:
            self._set_out(place)
        if self._trip is None:
            return self._random_action()
        actions, self._states = self._trip.plan.act_on(percept, self._states)
        if self._trip.is_sweep:
            return actions[0]
        return self._slips.replace(actions[0], is_new_episode=False)

    def _random_action(self) -> Any:
        return self._random.replace(None, is_new_episode=False)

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

    def _visits_nearby(self) -> np.ndarray:
        """Return the visits around each place, doubled for each trip to it.

        A place's own count would not do, because one that holds a few odd observations is no frontier.
        """
        return (1 + (self._gaps <= _NEARBY) @ self._visits) * 2.0 ** np.minimum(self._attempts, _MOST_DOUBLINGS)

    def _set_out(self, place: int) -> None:
        reachable = self._reachable(place)
        goals = self._unswept(reachable)
        is_sweep = len(goals) > 0
        if not is_sweep:
            weights = (reachable & (self._endings <= _MOST_ENDINGS)) / (1 + self._visits_nearby()) ** 2
            weights[place] = 0
            if not weights.any():
                self._wander()
                return
            goals = self.rng.choice(len(weights), 1, p=weights / weights.sum())
            self._attempts[goals] += 1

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
        self._states = [plan.first_state()]
        self._trips_in_episode += 1

    # Storing

    _NUMBERS = ("_last_place", "_steps_left", "_trips_in_episode", "_sweep_gap")
    _ARRAYS = ("_attempts", "_is_swept", "_visits")

    def to_parts(self) -> storage.Parts:
        """Return what an agent's file holds of it. Its planner is the one of the last `take_in`."""
        planner = self.planner
        arrays = {name: getattr(self, name) for name in self._ARRAYS}
        arrays |= planner.steps.to_arrays()
        arrays["place_map"] = storage.nest(self.place_map.to_bytes())
        header: dict[str, Any] = {name: getattr(self, name) for name in self._NUMBERS}
        header["planner"] = [planner.n_fitted, planner.task]
        header["random"] = [self._random.to_json(), self._slips.to_json()]
        header["memory"] = stored_states.pack_tuple(self._memory, "memory", arrays)
        if self._trip is not None:
            state = stored_states.pack_plan(self._trip.plan, self._states[0], "trip", arrays)
            header["trip"] = [state, self._trip.destination, self._trip.is_sweep]
        return storage.Parts(header, arrays)

    @classmethod
    def from_parts(cls, header: dict[str, Any], arrays: storage.Arrays, rng: np.random.Generator) -> "Roamer":
        """Invert `to_parts`. It draws from ``rng``."""
        place_map = PlaceMap.from_bytes(arrays["place_map"].tobytes())
        roamer = cls(Planner(place_map, PlaceSteps.from_arrays(arrays, place_map.actions), *header["planner"]), rng)
        vars(roamer).update({name: header[name] for name in cls._NUMBERS})
        vars(roamer).update({name: arrays[name].copy() for name in cls._ARRAYS})
        for random, stored in zip((roamer._random, roamer._slips), header["random"], strict=True):
            random.restore(stored)
        roamer._memory = stored_states.unpack_tuple(header["memory"], "memory", arrays)
        if "trip" in header:
            stored, destination, is_sweep = header["trip"]
            plan, state = stored_states.unpack_plan(stored, "trip", arrays)
            roamer._trip = _Trip(plan, destination, is_sweep)
            roamer._states = [state or plan.first_state()]
        return roamer
