"""Which states are goals: those that the user named, or those that the agent has found."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.data.transition import Transition
from gym_transfer.states import KeyFunction, ObservationKey, as_key

GoalTest = Callable[[Any], bool]


def _is_state(value: Any, space: gym.Space) -> bool:
    if isinstance(value, bytes) or (isinstance(value, Mapping) and isinstance(space, spaces.Dict)):
        return True
    if isinstance(space, spaces.Box):  # whatever its dtype
        return np.shape(value) == space.shape
    return space.contains(value)


def goal_keys(goal: Any, space: gym.Space | None, state_key: KeyFunction | None) -> list[Hashable]:
    """The keys of ``goal``, which is one observation of ``space`` or a collection of them."""
    if space is None:
        raise ValueError("a MiniGrid view names no state; use is_goal=, a state_key, or DiscreteObservation")
    is_collection = not _is_state(goal, space) and isinstance(goal, Iterable)
    goals = list(goal) if is_collection else [goal]
    if not goals or not all(_is_state(one, space) for one in goals):
        raise ValueError(f"goal must be an observation of {space}, or a list of them, got {goal!r}")
    if isinstance(space, spaces.Discrete) and isinstance(goal, tuple) and len(goal) == 2:
        raise ValueError(f"goal={goal} may be two states or a (row, column); pass a cell's observation, or a list")
    return [one if isinstance(one, bytes) else ObservationKey(space, state_key)(one) for one in goals]


class FoundGoals:
    """The nodes in which the agent has won, and still can as far as it knows.

    A goal has moved if the agent enters it and does not win. A coarse ``state_key`` makes that hard to tell, because it
    can put the goal and ordinary states into one node. Under such a key, a goal is dropped in two cases only: the agent
    sees the same observation that won before and does not win, or it passes the goal's node and then wins elsewhere. A
    node that is passed and then won in within one episode must be such a mixed one, and is never dropped.

    Attributes:
        nodes: The key of the observation that last won in each node, if there is a ``state_key``. The latest win
            comes last.
    """

    def __init__(self, is_goal: GoalTest | None, keyed: bool) -> None:
        self.is_goal = is_goal
        self.keyed = keyed
        self.nodes: dict[int, Hashable] = {}
        self._mixed: set[int] = set()

    def _is_win(self, step: Transition) -> bool:
        if self.is_goal is not None:
            return self.is_goal(step.observation)
        return step.terminated and step.reward > 0

    def _observation_key(self, step: Transition) -> Hashable:
        return as_key(step.observation) if self.keyed else None

    def review(self, step: Transition, node: int, passed: dict[int, None]) -> bool:
        """Judge a step into ``node``, given the nodes that its episode ``passed``. Returns whether goals changed."""
        if self._is_win(step):
            return self._note_win(step, node, passed)
        passed[node] = None
        if node not in self.nodes or node in self._mixed or self.nodes[node] != self._observation_key(step):
            return False
        del self.nodes[node]
        return True

    def _note_win(self, step: Transition, node: int, passed: dict[int, None]) -> bool:
        before = set(self.nodes)
        if node in passed:
            self._mixed.add(node)
        for goal in before:
            has_moved = goal in passed and goal not in self._mixed
            if has_moved or goal == node:  # the second is added again, so that it comes last
                del self.nodes[goal]
        self.nodes[node] = self._observation_key(step)
        return before != self.nodes.keys()
