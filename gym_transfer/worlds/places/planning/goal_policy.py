"""The policy that a learned world gives for a goal-conditioned environment."""

import warnings
from collections import OrderedDict
from functools import cached_property
from typing import Any

import numpy as np

from gym_transfer.control.follower import Recall
from gym_transfer.policy import Prediction
from gym_transfer.states import Codec, batches
from gym_transfer.states.observations import TASK_KEY, is_goal_conditioned
from gym_transfer.worlds.places.planning import tasks
from gym_transfer.worlds.places.planning.episode_state import EpisodeState
from gym_transfer.worlds.places.planning.plan import Plan
from gym_transfer.worlds.places.planning.planner import Planner

_MOST_PLANS = 256


class GoalPolicy:
    """What `LearnedWorld.goal_policy` returns. It plans for the ``desired_goal`` of each observation.

    A goal stands for the recorded observations whose ``achieved_goal`` lies nearest to it.

    Attributes:
        codec: The spaces.
    """

    def __init__(self, planner: Planner, gamma: float) -> None:
        place_map = planner.place_map
        if not is_goal_conditioned(place_map.observation_space):
            raise ValueError("these observations have no achieved_goal and desired_goal; use plan(goal=...)")
        if place_map.has_memory:
            raise ValueError("with history=, a recorded observation has no point of its own; use plan(reward=...)")
        self.codec = Codec(place_map.observation_space, place_map.actions.space)
        self._planner = planner
        self._gamma = gamma
        self._points = place_map.points(place_map.examples)
        self._achieved = place_map.examples["achieved_goal"].reshape(len(self._points), -1).astype(float)
        self._plans: OrderedDict[bytes, Plan] = OrderedDict()

    @cached_property
    def _recall(self) -> Recall:
        return Recall()

    @cached_property
    def _farthest(self) -> float:
        return tasks.FAR * tasks.usual_gap(self._planner.place_map, self._achieved)

    def plan_for(self, desired_goal: Any) -> Plan:
        """Return the plan for one goal."""
        goal = np.asarray(desired_goal, dtype=float).ravel()
        key = goal.tobytes()
        if key not in self._plans:
            planner = self._planner
            distances = np.linalg.norm(self._achieved - goal, axis=1)
            if distances.min() > self._farthest:
                warnings.warn(
                    "a desired_goal lies far from every achieved_goal that this world has seen, so the policy leads "
                    "only to the nearest of those; record steps that reach it",
                    stacklevel=3,
                )
            task = tasks.nearest_task(planner.place_map, planner.hazards, self._points, distances)
            self._plans[key] = planner.solve(task, self._gamma)
            if len(self._plans) > _MOST_PLANS:
                self._plans.popitem(last=False)
        self._plans.move_to_end(key)
        return self._plans[key]

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Prediction:
        """Return the action for one observation, or the actions for a batch, as `Plan.predict` does."""
        batch, is_single = batches.as_batch(observation, self._planner.place_map.observation_space)
        plans = list(map(self.plan_for, batch[TASK_KEY]))

        def goes_on(row: int, latest: EpisodeState) -> bool:
            return plans[row].may_follow(latest, self._planner.place_map.features(batches.select(batch, [row]))[0])

        actions = []
        states = []
        for row, follower in enumerate(self._recall.followers(state, episode_start, len(plans), goes_on)):
            own_state = (follower or plans[row].first_state(),)
            action, (new_state,) = plans[row].predict(batches.value_at(batch, row), own_state)
            actions.append(action)
            states.append(new_state)
        self._recall.latest = states
        if is_single:
            return Prediction(actions[0], tuple(states))
        return Prediction(np.array(actions), tuple(states))

    def __repr__(self) -> str:
        return f"GoalPolicy({self._planner.place_map.n_places} places)"
