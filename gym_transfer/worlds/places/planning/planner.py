"""From the steps between places and a task to a plan."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from gym_transfer.control.routes import Reach
from gym_transfer.mdp import FiniteMDP
from gym_transfer.states import Codec
from gym_transfer.worlds import task_steps
from gym_transfer.worlds.places.changes import walls
from gym_transfer.worlds.places.changes.rewards import first_step_of_latest_task
from gym_transfer.worlds.places.place_map import PlaceFinder, PlaceMap
from gym_transfer.worlds.places.planning import efforts, outcomes, tasks
from gym_transfer.worlds.places.planning.moves import LAST_RESORT, Moves
from gym_transfer.worlds.places.planning.plan import Plan
from gym_transfer.worlds.places.planning.problem import Problem
from gym_transfer.worlds.places.planning.steering import Clearance, reach_of, run_ups
from gym_transfer.worlds.places.planning.tasks import PlaceTask
from gym_transfer.worlds.places.steps import PlaceSteps
from gym_transfer.worlds.task_steps import TaskSteps

_SHORTEST_HORIZON = 100
_HORIZON_IN_SPANS = 4
# The local policy is not sent through a place in which this share of the steps has jumped or lost.
_RISKY = 0.02
# An edge that seems closed is still tried where no other way is known.
_DELAY_OF_A_CLOSED_EDGE = 30


class Planner:
    """Plans any task on fixed steps.

    Attributes:
        place_map: The places.
        steps: The steps of all tasks.
        n_fitted: How many of them, from the first on, the fit has seen.
        present: Those of the present task, from the last change on that they show. Their rewards are without
            any cost of force.
        moves: The distinct moves among all steps, but for those that later steps have overruled.
        n_closed: How many moves they have overruled.
    """

    def __init__(self, place_map: PlaceMap, steps: PlaceSteps, n_fitted: int, task: int) -> None:
        self.n_fitted = n_fitted
        self.task = task
        self.place_map = place_map
        self.steps = steps
        present = steps.select(steps.tasks == task)
        present = present.select(slice(first_step_of_latest_task(present, place_map.n_places), None))
        self.present, self._effort_rewards = efforts.without_costs(present, place_map.n_places)
        standing = walls.overruled(place_map, steps)
        moves, self._move_of_step = Moves.of(place_map, standing)
        self._is_closed = walls.closed_edges(place_map, steps, n_fitted, moves)
        self.moves = moves._replace(durations=moves.durations * np.where(self._is_closed, _DELAY_OF_A_CLOSED_EDGE, 1))
        overruled = np.column_stack([steps.origins, steps.columns])[standing.ends != steps.ends]
        self.n_closed = int(self._is_closed.sum()) + len(np.unique(overruled, axis=0))

    @cached_property
    def hazards(self) -> np.ndarray:
        """The chance that entering each place ends an episode of the present task without a win."""
        return tasks.hazards(self.place_map, self.present)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first place of each episode: of the present task, or of all if that has had none."""
        steps = self.present if self.present.is_first.any() else self.steps
        return steps.origins[steps.is_first]

    @cached_property
    def recorded_task(self) -> PlaceTask:
        """The present task. A move that it has not made pays and ends as the place that it enters does."""
        steps = self.present
        if steps.has_reward.any():  # the others tell only the dynamics
            steps = steps.select(steps.has_reward)
        task = tasks.recorded_task(self.place_map, steps)._replace(effort_rewards=self._effort_rewards)
        return self.with_outcomes_of_moves(task, steps, has_endings=True)

    def with_outcomes_of_moves(self, task: PlaceTask, steps: PlaceSteps, has_endings: bool) -> PlaceTask:
        """Return a task in which each move of Discrete actions pays, and ends, as it did in these steps."""
        if not self.place_map.actions.are_discrete:
            return task
        made = self.moves.numbers_of(self.place_map, steps)
        is_known = made >= 0
        times = np.bincount(made[is_known], minlength=len(self.moves.ends))

        def means(values: np.ndarray, by_place: np.ndarray) -> np.ndarray:
            sums = np.bincount(made[is_known], values[is_known], len(times))
            return np.where(times > 0, sums / np.maximum(times, 1), by_place[self.moves.ends])

        endings = means(steps.terminated, task.endings) if has_endings else task.endings[self.moves.ends]
        return task._replace(move_rewards=means(steps.rewards, task.rewards), move_endings=endings)

    @cached_property
    def is_within_reach(self) -> np.ndarray:
        """Which places the main part of the world leads to."""
        return self.moves.is_within_reach(self.place_map.n_places)

    @cached_property
    def patient_gamma(self) -> float:
        """A discount at which the longest routes keep most of their value, so no shortcut is worth a great risk."""
        return 1 - 1 / max(_SHORTEST_HORIZON, _HORIZON_IN_SPANS * self.moves.span(self.place_map.n_places))

    @cached_property
    def _reach(self) -> Reach:
        moves = self.moves
        risks = self.hazards + np.bincount(moves.origins, outcomes.jump_chances(moves), self.place_map.n_places)
        is_unsafe = (moves.durations >= LAST_RESORT) | self._is_closed | (risks[moves.origins] > _RISKY)
        reach = reach_of(self.place_map, self.steps, self.n_fitted, is_unsafe[self._move_of_step])
        return self._clearance.shortened(reach, self.place_map)

    @cached_property
    def _clearance(self) -> Clearance:
        present = self.present
        is_loss = present.terminated & ~present.wins() & (not self.place_map.actions.are_discrete)
        return Clearance.of(self.place_map, present.points[is_loss])

    @cached_property
    def _run_ups(self) -> np.ndarray:
        return run_ups(self.place_map, self.steps)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # All else is derived, and a pickle of 0.3.0 lacks some of it.
        steps = PlaceSteps.from_arrays(state["steps"].to_arrays(), state["place_map"].actions)
        vars(self).update(
            vars(Planner(state["place_map"], steps, state["n_fitted"], state.get("task", steps.tasks[-1])))
        )

    def solve(self, task: PlaceTask, gamma: float) -> Plan:
        """Return the optimal plan."""
        pays_most = task.rewards == task.rewards.max()
        task = task._replace(aims=task.aims + self._clearance.shifts * ~pays_most[:, None])
        problem = Problem(self.place_map, self.moves, self._reach, self._run_ups, task, gamma)
        return Plan(*efforts.solved(problem, self.starts))

    def to_mdp(self, task: PlaceTask, notes: list[str], seed: int | None) -> FiniteMDP:
        """Return the counted MDP of Discrete actions, whose states are the places."""
        place_map = self.place_map
        places, times = np.unique(self.starts[task.endings[self.starts] < 1], return_counts=True)
        starts = dict(zip(places.tolist(), times.tolist(), strict=True))
        examples: dict[Hashable, Any] = {place: place_map.example(place) for place in range(place_map.n_places)}
        codec = Codec(place_map.observation_space, place_map.actions.space, PlaceFinder(place_map), examples=examples)
        steps = TaskSteps(outcomes.counted(self.moves, task, place_map.actions.width), starts, ())
        return task_steps.to_mdp(steps, list(examples), codec, notes=notes, seed=seed)
