"""Which states are goals: those that the user named, or those that the agent has found."""

import warnings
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
    goals = [goal] if _is_state(goal, space) or not isinstance(goal, Iterable) else list(goal)
    if not goals or not all(_is_state(one, space) for one in goals):
        raise ValueError(f"goal must be an observation of {space}, or a list of them, got {goal!r}")
    if isinstance(space, spaces.Discrete) and isinstance(goal, tuple) and len(goal) == 2:
        warnings.warn(f"goal={goal} is read as two states, not as (row, column); a list says so plainly", stacklevel=2)
    return [one if isinstance(one, bytes) else ObservationKey(space, state_key)(one) for one in goals]


class FoundGoals:
    """The nodes in which the agent has won, and still can as far as it knows.

    A goal has moved if the agent enters it and does not win. But a coarse key lumps a goal with ordinary states, so
    that counts at once only for the very observation that won; otherwise when the episode goes on to win elsewhere.
    A node that is entered both ways in one episode is such a lump, and stays.
    """

    def __init__(self, is_goal: GoalTest | None, keyed: bool) -> None:
        self.is_goal, self.keyed = is_goal, keyed
        self.nodes: dict[int, Hashable] = {}  # with the observation that last won there; the latest comes last
        self._lumps: set[int] = set()

    def review(self, step: Transition, node: int, passed: dict[int, None]) -> bool:
        """Judge a step into ``node``, given the nodes that its episode ``passed``. Returns whether goals changed."""
        won = step.terminated and step.reward > 0 if self.is_goal is None else self.is_goal(step.observation)
        if not won:
            passed[node] = None
            if node not in self.nodes:
                return False
        before, seen = set(self.nodes), as_key(step.observation) if self.keyed else None
        if won:
            self._lumps |= passed.keys() & {node}
            stay = (before - passed.keys() | before & self._lumps) - {node}
            self.nodes = {goal: at for goal, at in self.nodes.items() if goal in stay} | {node: seen}
        elif self.nodes[node] == seen and node not in self._lumps:
            del self.nodes[node]
        return before != self.nodes.keys()
