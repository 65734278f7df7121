"""From the steps between places and a task to a plan, by value iteration.

With Discrete actions, the MDP is counted from the steps. With continuous ones, its actions are *options*: each edge out
of a place is one, which the local policy carries out in a few steps, and staying in the place is another.
"""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_transfer.learned import steering, tasks
from gym_transfer.learned.place_map import PlaceFinder, PlaceMap
from gym_transfer.learned.plan import NO_ACTION, Plan
from gym_transfer.learned.steps import PlaceSteps
from gym_transfer.learned.tasks import PlaceTask
from gym_transfer.mdp import FiniteMDP
from gym_transfer.mdp.assemble import Steps
from gym_transfer.states import Codec
from gym_transfer.world import planning
from gym_transfer.world.planning import TaskSteps

# An edge that was taken n times counts as 1 + _RARITY / n times as long, because a rare one may be noise.
_RARITY = 2.0
# Likewise a Discrete action that was tried n times counts as _DOUBT / n steps slower.
_DOUBT = 0.5
_USUAL_QUANTILE = 0.95
_JUMP_FACTOR = 1.4
_DURATION_OF_A_JUMP = 1e9  # so a plan takes one only where it knows no other way


class Planner:
    """Plans any task on fixed steps.

    Attributes:
        place_map: The places.
        steps: The steps of all tasks.
        n_fitted: How many of them, from the first on, the fit has seen.
        present: Those of the present task.
        origins: The place that each distinct transition leaves. They are sorted by this.
        columns: Its action's column.
        ends: The place that it enters.
        counts: How often it was taken.
    """

    def __init__(self, place_map: PlaceMap, steps: PlaceSteps, n_fitted: int, task: int) -> None:
        self.n_fitted = n_fitted
        self.place_map = place_map
        self.steps = steps
        self._is_present = steps.tasks == task
        self.present = steps.select(self._is_present)
        n_columns = place_map.actions.width
        codes = (steps.origins * n_columns + steps.columns) * place_map.n_places + steps.ends
        distinct, self._transition_of_step, self.counts = np.unique(codes, return_inverse=True, return_counts=True)
        pairs, self.ends = np.divmod(distinct, place_map.n_places)
        self.origins, self.columns = np.divmod(pairs, n_columns)

    @cached_property
    def hazards(self) -> np.ndarray:
        """The chance that entering each place ends an episode of the present task without a win."""
        return tasks.hazards(self.place_map, self.present)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first place of each episode: of the present task, or of all if that has had none."""
        steps = self.present if self.present.is_first.any() else self.steps
        return steps.origins[steps.is_first]

    # Discrete actions

    def _counted_outcomes(self, task: PlaceTask) -> Steps:
        rewards = task.rewards[self.ends]
        endings = task.endings[self.ends]
        if task.is_recorded:
            transitions = self._transition_of_step[self._is_present]
            times = np.bincount(transitions, minlength=len(self.counts))
            seen = times > 0
            rewards[seen] = np.bincount(transitions, self.present.rewards, len(times))[seen] / times[seen]
            endings[seen] = np.bincount(transitions, self.present.terminated, len(times))[seen] / times[seen]
        pairs = self.origins * self.place_map.actions.width + self.columns
        return _split_by_ending(pairs, self.ends, self.counts, rewards, endings)

    def _with_doubt(self, outcomes: Steps, task: PlaceTask, gamma: float) -> TaskSteps:
        """Give each action a small weight of getting lost, which matters only where it was rarely tried."""
        pairs = np.unique(outcomes.pairs)
        lost = Steps(
            pairs=pairs,
            next_states=pairs // self.place_map.actions.width,
            terminated=np.ones(len(pairs), dtype=bool),
            weights=np.full(len(pairs), _DOUBT * (1 - gamma)),
            rewards=np.full(len(pairs), min(task.usual_reward, 0)),
        )
        is_lost = np.arange(len(outcomes.pairs) + len(pairs)) >= len(outcomes.pairs)
        return TaskSteps(Steps(*map(np.append, outcomes, lost)), {}, self._left_places, task.usual_reward, is_lost)

    @cached_property
    def _left_places(self) -> list[int]:
        return np.unique(self.origins).tolist()

    def to_mdp(self, task: PlaceTask, notes: list[str], seed: int | None) -> FiniteMDP:
        """Return the counted MDP, whose states are the places."""
        place_map = self.place_map
        if not place_map.actions.are_discrete:
            raise ValueError(f"an MDP needs Discrete actions, and this world has {place_map.actions.space}")
        places, times = np.unique(self.starts[task.endings[self.starts] < 1], return_counts=True)
        starts = dict(zip(places.tolist(), times.tolist(), strict=True))
        examples: dict[Hashable, Any] = {place: place_map.example(place) for place in range(place_map.n_places)}
        codec = Codec(place_map.observation_space, place_map.actions.space, PlaceFinder(place_map), examples=examples)
        steps = TaskSteps(self._counted_outcomes(task), starts, ())
        return planning.to_mdp(steps, list(examples), codec, notes=notes, seed=seed)

    # Continuous actions

    @cached_property
    def _option_numbers(self) -> np.ndarray:
        """The number of each transition among those that leave its place."""
        return np.arange(len(self.origins)) - np.searchsorted(self.origins, self.origins)

    @cached_property
    def _lengths(self) -> np.ndarray:
        """The brisk steps between each transition's places."""
        return self.place_map.steps_between(self.origins, self.ends)

    @cached_property
    def _is_jump(self) -> np.ndarray:
        """Which transitions are much longer than nearly all moves, or were only ever seen on unfamiliar ground.

        As a rule an observation was then put into a wrong place. Since all distant places are about equally far apart
        in the embedding, a single such edge would be a shortcut across the whole world.
        """
        is_move = self.origins != self.ends
        if self.place_map.actions.are_discrete or not is_move.any():
            return np.zeros(len(is_move), dtype=bool)
        longest_usual = np.quantile(np.repeat(self._lengths[is_move], self.counts[is_move]), _USUAL_QUANTILE)
        is_familiar = self.steps.is_familiar.copy()
        is_familiar[1:] &= self.steps.is_familiar[:-1] | (self.steps.room[:-1] == 0)
        was_familiar = np.bincount(self._transition_of_step, is_familiar) > 0
        return (self._lengths > _JUMP_FACTOR * longest_usual) | (is_move & ~was_familiar)

    @cached_property
    def _durations(self) -> np.ndarray:
        """The steps that each option is taken to need. A long edge counts for more, so routes keep to near places."""
        is_move = self.origins != self.ends
        if not is_move.any():
            return np.ones(len(is_move))
        usual_length = np.average(self._lengths[is_move], weights=self.counts[is_move])
        durations = np.maximum(self._lengths**2 / usual_length * (1 + _RARITY / self.counts), 1)
        durations[self._is_jump] = _DURATION_OF_A_JUMP
        return durations

    def _option_outcomes(self, task: PlaceTask, n_options: int) -> TaskSteps:
        """At each step an option arrives with a chance of one in its duration, and otherwise stays."""
        pairs = np.tile(self.origins * n_options + self._option_numbers, 2)
        entered = np.concatenate([self.ends, self.origins])
        chances = np.concatenate([1 / self._durations, 1 - 1 / self._durations])
        outcomes = _split_by_ending(pairs, entered, chances, task.rewards[entered], task.endings[entered])
        return TaskSteps(outcomes, {}, self._left_places, task.usual_reward)

    # Both

    @cached_property
    def _reach(self) -> steering.Reach:
        return steering.Reach.of(self.place_map, self.steps, self.n_fitted, self._is_jump[self._transition_of_step])

    def solve(self, task: PlaceTask, gamma: float) -> Plan:
        """Return the optimal plan."""
        place_map = self.place_map
        n_places = place_map.n_places
        if place_map.actions.are_discrete:
            n_choices = place_map.actions.width
            choice_of_transition = self.columns
            outcomes = self._with_doubt(self._counted_outcomes(task), task, gamma)
        else:
            n_choices = int(self._option_numbers.max()) + 1
            choice_of_transition = self._option_numbers
            outcomes = self._option_outcomes(task, n_choices)
        codec = Codec(spaces.Discrete(n_places), spaces.Discrete(n_choices))
        table = np.asarray(planning.solve(outcomes, list(range(n_places)), codec, gamma))
        choices = table.argmax(axis=1)
        values = table.max(axis=1)

        covered = np.zeros(n_places, dtype=bool)
        covered[self.origins] = True
        if task.goals is not None or self._only_some_places_pay(task):
            covered &= values > 0
        successors = self._likeliest_successors(choice_of_transition == choices[self.origins])
        acts = covered.copy()
        if task.goals is not None:
            covered[task.goals] = True
            acts[task.goals] = False
            values[task.goals] = 1
        successors[~acts] = np.flatnonzero(~acts)

        columns = np.full(n_places, NO_ACTION)
        if place_map.actions.are_discrete:
            columns[acts] = choices[acts]
        worth = task.rewards + gamma * (1 - task.endings) * values
        targets = steering.targets(place_map, self._reach, worth, task.aims, successors, covered)
        return Plan(place_map, values, covered, successors, columns, targets, gamma)

    @staticmethod
    def _only_some_places_pay(task: PlaceTask) -> bool:
        """Whether a value of 0 means that no reward is in reach."""
        return task.usual_reward == 0 and task.rewards.min() >= 0 and task.rewards.max() > 0

    def _likeliest_successors(self, is_chosen: np.ndarray) -> np.ndarray:
        """Return the other place to which each place's chosen transitions most often lead, or the place itself."""
        successors = np.arange(self.place_map.n_places)
        moves = np.flatnonzero(is_chosen & (self.origins != self.ends))
        moves = moves[np.argsort(-self.counts[moves], kind="stable")]
        origins, likeliest = np.unique(self.origins[moves], return_index=True)
        successors[origins] = self.ends[moves[likeliest]]
        return successors


def _split_by_ending(
    pairs: np.ndarray, entered: np.ndarray, weights: np.ndarray, rewards: np.ndarray, endings: np.ndarray
) -> Steps:
    """Return two outcomes for each of the given ones: one that ends the episode, and one that goes on."""
    outcomes = Steps(
        pairs=np.tile(pairs, 2),
        next_states=np.tile(entered, 2),
        terminated=np.repeat([True, False], len(pairs)),
        weights=np.concatenate([weights * endings, weights * (1 - endings)]),
        rewards=np.tile(rewards, 2),
    )
    return Steps(*[column[outcomes.weights > 0] for column in outcomes])
