"""Checking the arguments by which a user names a task."""

import math
from collections.abc import Callable, Hashable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gym_transfer.states import Codec, observations

ObservationFunction = Callable[[Any], Any]

MISSING_REWARDS = (
    "some of this task's steps came from data without rewards, and count as paying 0. Name a task with goal= or "
    "reward=, or call new_task() before you record one"
)
"""The warning of either kind of world."""


class TaskArguments(NamedTuple):
    """The arguments of `WorldModel.plan` that name a task. With none of them, the task is the recorded one."""

    goal: Any
    goals: Any
    reward: ObservationFunction | None
    terminal: ObservationFunction | None
    reversible: bool

    def check(self) -> None:
        """Refuse arguments that name two tasks, or half of one."""
        given = [name for name in ("goal", "goals", "reward") if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"pass only one of goal, goals and reward, got {' and '.join(given)}")
        if self.terminal is not None and self.reward is None:
            raise ValueError("terminal goes with reward; pass both, or name the states to reach with goals")
        if self.reversible and self.is_recorded:
            raise ValueError("reversible goes with goal, goals or reward; the recorded task ends at its goal")
        for name in ("reward", "terminal"):
            function = getattr(self, name)
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be a function of the observation that is entered, got {function!r:.200}")

    @property
    def is_recorded(self) -> bool:
        """Whether no task is named."""
        return self.goal is None and self.goals is None and self.reward is None

    def listed_goals(self) -> list[Any]:
        """Return the goal or the goals as a list."""
        if self.goal is not None:
            return [self.goal]
        if isinstance(self.goals, str | bytes | dict) or not np.iterable(self.goals):
            raise TypeError(f"goals must be a list of observations, got {self.goals!r:.200}; for one, pass goal")
        goals = list(self.goals)
        if not goals:
            raise ValueError("goals is empty")
        return goals


def goal_key(goal: Any, codec: Codec) -> Hashable:
    """Return the key of a goal, which must be one observation or a key."""
    if isinstance(goal, bytes):
        return goal
    if codec.hidden:
        raise ValueError(
            "this world's states were read from a MiniGrid environment, so no observation names one. Give the world "
            "state_key=MiniGridKey(), and pass goals=MiniGridKey().at(env, (x, y)). Under FullyObsWrapper, a state_key "
            "that returns observation['image'] lets observations be goals"
        )
    space: Any = codec.observation_space
    if isinstance(space, spaces.Discrete) and np.ndim(goal) > 0:
        raise ValueError(
            f"a goal must be one observation of {space}, got {goal!r:.200}; pass several as goals, and a cell as the "
            "observation that the environment gives there"
        )
    observations.check_form(goal, space)
    observations.check_values(goal, space)
    return codec.key(goal)


def short(value: Any) -> str:
    """Describe an observation or a key in a message."""
    if isinstance(value, bytes):
        return f"with the key {value.hex()[:8]}"
    if isinstance(value, np.ndarray | np.generic):
        return str(value.tolist()) if value.size <= 16 else f"of shape {value.shape}"
    if isinstance(value, Mapping):
        return str({name: short(part) for name, part in value.items()})
    return f"{value!r:.200}"


def checked_reward(value: Any, observation: Any) -> float:
    """Return what a user's ``reward`` gave for an observation, which must be a finite number."""
    number = np.asarray(value).item() if np.size(value) == 1 else None
    if not isinstance(number, Real) or not math.isfinite(number):
        raise ValueError(f"reward must return a finite number, got {value!r:.200} for {short(observation)}")
    return float(number)


def checked_flag(value: Any, observation: Any) -> bool:
    """Return what a user's ``terminal`` gave for an observation, which must be a truth value."""
    flag = np.asarray(value).item() if np.size(value) == 1 else None
    if flag not in (0, 1):
        raise ValueError(f"terminal must return True or False, got {value!r:.200} for {short(observation)}")
    return bool(flag)
