"""The policy that a learned world gives for one task."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.control.follower import Recall
from gym_transfer.policy import Prediction
from gym_transfer.states import Codec, batches
from gym_transfer.states.batches import Batch
from gym_transfer.states.observations import check_observation
from gym_transfer.teacher import Advice, Teacher
from gym_transfer.worlds.places.place_map import Percept, PlaceFinder, PlaceMap
from gym_transfer.worlds.places.planning.episode_state import Course, EpisodeState
from gym_transfer.worlds.places.planning.problem import NO_ACTION, Problem, Solution


class Plan:
    """What `LearnedWorld.plan` returns. It holds all that it needs, and stays as it is when the world learns more.

    Attributes:
        place_map: The embedding, the places and the local policy.
        values: The discounted return that is expected from each place. With continuous actions, it rests on a rough
            guess of how long each edge takes.
        covered: Whether each place has a known route to a goal or a reward or, in a task of costs, any known way out.
        successors: The next place along each place's route, or the place itself where the route ends.
        columns: With Discrete actions, the column of each place's action. It is -1 where the local policy acts.
        targets: The point for which the local policy heads from each place.
        gamma: The discount.
    """

    def __init__(self, problem: Problem, solution: Solution) -> None:
        self.course = Course(problem, solution)
        self.place_map: PlaceMap = problem.place_map
        self.values = solution.values
        self.covered = solution.covered
        self.successors = solution.successors
        self.columns = solution.columns
        self.targets = solution.targets
        self.gamma = problem.gamma
        self._recall = Recall()

    @cached_property
    def place(self) -> PlaceFinder:
        """The function from an observation to its place."""
        return PlaceFinder(self.place_map)

    @property
    def codec(self) -> Codec:
        """The spaces, and `place` as the ``state_key`` unless a place depends on earlier observations."""
        if self.place_map.has_memory:
            return Codec(self.observation_space, self.action_space)
        return Codec(self.observation_space, self.action_space, self.place)

    @property
    def observation_space(self) -> Any:
        """The space of the observations."""
        return self.place_map.observation_space

    @property
    def action_space(self) -> Any:
        """The space of the actions."""
        return self.place_map.actions.space

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Prediction:
        """Return the action for one observation, or the actions for a batch, as an SB3 model does.

        The ``state`` holds the world's history. By it the plan also notices that it is stuck, gets free, and gives up
        an edge that keeps failing, for the rest of the episode. If it is not passed back, the plan goes on from its
        last call wherever the observation can follow from that. For an answer that depends on the observation alone,
        pass ``episode_start=True``.
        """
        batch, is_single = batches.as_batch(observation, self.observation_space)
        features = self.place_map.features(batch)
        followers = self._recall.followers(
            state, episode_start, len(features), lambda row, latest: self.may_follow(latest, features[row])
        )
        states = list(map(self._own_state, followers))
        percept = self.place_map.perceive(features, [each.memory for each in states])
        actions, states = self.act_on(percept, states)
        if self.place_map.has_memory:  # this saves copying each state at every step
            for row, action in enumerate(actions):
                states[row] = replace(states[row], memory=self.place_map.remembered(percept, row, action))
        self._recall.latest = states
        if is_single:
            return Prediction(actions[0], tuple(states))
        return Prediction(actions, tuple(states))

    def first_state(self) -> EpisodeState:
        """Return what is remembered of an episode at its start."""
        return EpisodeState(self.course, self.course)

    def may_follow(self, latest: EpisodeState, features: np.ndarray) -> bool:
        """Whether an observation with these features can be the next of an episode under this plan."""
        if latest.origin is not self.course or latest.place is None:
            return False
        (place,) = self.place_map.perceive(features[None], [latest.memory]).places
        problem = latest.course.problem
        if not self.place_map.actions.are_discrete:
            return bool(self.place_map.steps_between(latest.place, place) <= self.place_map.choices.look_ahead)
        column = latest.course.solution.columns[latest.place]
        is_taken = (problem.moves.origins == latest.place) & ((problem.moves.columns == column) | (column == NO_ACTION))
        return bool(place == latest.place or place in problem.moves.ends[is_taken])

    def _own_state(self, state: EpisodeState | None) -> EpisodeState:
        """Of another plan's state, where the user has changed plans within an episode, only the history still holds."""
        if state is None:
            return self.first_state()
        if state.origin is self.course:
            return state
        if state.course.problem.place_map.fingerprint != self.place_map.fingerprint:
            return self.first_state()
        return replace(self.first_state(), memory=state.memory)

    def act_on(self, percept: Percept, states: Sequence[EpisodeState]) -> tuple[np.ndarray, list[EpisodeState]]:
        """Do the work of `predict`, for observations that have been located."""
        place_map = self.place_map
        targets = np.empty_like(percept.points)
        columns = np.empty(len(targets), dtype=np.int64)
        has_stalled = np.zeros(len(targets), dtype=bool)
        moved = []
        for row, place in enumerate(percept.places.tolist()):
            state = states[row].moved_to(place, percept.points[row])
            moved.append(state)
            columns[row] = state.course.solution.columns[place]
            targets[row] = state.target
            has_stalled[row] = state.headway is not None and state.headway.n_stalls > 0

        if not place_map.actions.are_discrete:
            pushes = place_map.head_for(percept, targets, has_stalled, self.course.problem.task.effort)
            return place_map.actions.decode(pushes), moved
        if (columns == NO_ACTION).any():
            columns = np.where(columns == NO_ACTION, place_map.head_for(percept, targets), columns)
        return place_map.actions.decode(columns), moved

    def covers(self, observation: Any) -> np.ndarray:
        """Return whether one observation, or each in a batch, is like some that were seen and has a known route.

        With a history, each is taken as the first of its episode. So it is in `route`.
        """
        batch, is_single = batches.as_batch(observation, self.observation_space)
        located = self.place_map.locate(batch)
        covers = located.is_familiar & self.covered[located.places]
        if is_single:
            return covers[0]
        return covers

    def route(self, observation: Any) -> list[int]:
        """Return the places through which the plan expects to lead from one observation, beginning with its own."""
        check_observation(observation, self.observation_space)
        (place,) = self.place_map.places(batches.stack([observation], self.observation_space))
        return self.route_from(int(place))

    def route_from(self, place: int) -> list[int]:
        """Return the `route` from a place."""
        return self.course.routes.from_place(place)

    def as_teacher(self, observation_space: Any, action_space: Any) -> Teacher:
        """Return what a warm start learns from."""
        return _PlanTeacher(self, observation_space, action_space)

    # Storing

    def to_bytes(self) -> bytes:
        """Return the contents of the file that `save` writes."""
        header, arrays = self.course.problem.to_parts()
        return storage.pack("plan", header, arrays | self.course.solution._asdict())

    def save(self, path: storage.PathLike) -> None:
        """Write the plan. It opens and runs without its world."""
        storage.write_atomically(path, self.to_bytes())

    @staticmethod
    def load(path: storage.PathLike | bytes) -> "Plan":
        """Read what `save` wrote."""

        def build(header: dict[str, Any], arrays: storage.Arrays) -> Plan:
            problem = Problem.from_parts(header, arrays)
            solution = Solution(*[arrays[name] for name in Solution._fields])
            if any(len(column) != problem.place_map.n_places for column in solution):
                raise ValueError("its arrays do not fit its places")
            return Plan(problem, solution)

        return storage.load(path, "plan", build)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan.load, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"Plan({np.count_nonzero(self.covered)} of {self.place_map.n_places} places covered)"


class _PlanTeacher(Teacher):
    """A plan that never takes a student's fumbling for a stall, and that remembers the student's own actions."""

    has_own_goal = True
    policy: Plan

    def examples(self) -> Batch | None:
        if self.policy.place_map.has_memory:
            return None
        return self.policy.place_map.examples

    def advise(self, observations: Batch, is_first: np.ndarray | None = None) -> Advice:
        plan = self.policy
        place_map = plan.place_map
        if is_first is None and place_map.has_memory:
            raise ValueError("this plan has a history, so it cannot advise on single observations; give it none")
        memories = None
        if is_first is not None and self._state is not None:
            memories = [None if first else memory for first, memory in zip(is_first, self._state, strict=True)]
        self._percept = place_map.perceive(place_map.features(observations), memories)
        places = self._percept.places
        actions, _ = plan.act_on(self._percept, [plan.first_state()] * len(places))
        return Advice(actions, np.where(plan.covered[places], plan.values[places], np.nan))

    def notice(self, actions: np.ndarray) -> None:
        place_map = self.policy.place_map
        self._state = [place_map.remembered(self._percept, row, action) for row, action in enumerate(actions)]
