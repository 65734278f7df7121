"""Every way in which a user names a task, and the one description that a world is given of it."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.states.observations import TASK_KEY, check_observation, is_goal_conditioned
from gym_transfer.worlds.entries import Entries

ObservationFunction = Callable[[Any], Any]
StepFunction = Callable[[Any, Any, Any], Any]

MISSING_REWARDS = (
    "some of this task's steps came from data without rewards, so it cannot be planned. Name a task with goal= or "
    "reward=, or record steps with rewards"
)
"""The refusal of any kind of world."""


@dataclass(frozen=True)
class Objective:
    """A task that is given by functions of whole steps, for ``world.plan(objective=...)``.

    Each function is called as ``f(observations, actions, next_observations)``. The arguments are NumPy arrays with a
    row for each step, or dicts of those. It returns one value for each step, as a NumPy array or a PyTorch tensor.

    Args:
        reward: Gives what each step pays.
        terminal: Tells which steps end the episode. Without it, the world's known dangers end it, such as holes.

    >>> import gym_transfer as gt
    >>> world = gt.Explorer(gym.make("GymTransfer/Grid-v0", layout=["S..G"])).learn(100).world
    >>> leftwards = Objective(lambda observations, actions, next_observations: observations - next_observations)
    >>> int(world.plan(0.5, objective=leftwards).predict(2).actions)
    0
    """

    reward: StepFunction
    terminal: StepFunction | None = None

    def __post_init__(self) -> None:
        for name, function in (("reward", self.reward), ("terminal", self.terminal)):
            is_left_out = name == "terminal" and function is None
            if not callable(function) and not is_left_out:
                raise TypeError(
                    f"{name} must be a function of observations, actions and next_observations, got {function!r:.200}"
                )


class Outcomes(NamedTuple):
    """What each of some steps pays in a task, and whether it ends the episode. ``endings`` may be None."""

    rewards: np.ndarray
    endings: np.ndarray | None


class Task:
    """What `World.plan` makes of its arguments, and hands to `World.plan_for`.

    A task is the recorded one, or has `goals`, or is given by functions. `outcomes` serves for both named kinds.

    Attributes:
        goals: The goals, each as it was given, or None.
        on: The entries that those give, or None if they are whole observations.
        objective: The functions of whole steps, or None.
    """

    def __init__(
        self,
        observation_space: gym.Space,
        *,
        goal: Any = None,
        goals: Any = None,
        on: Any = None,
        reward: ObservationFunction | None = None,
        terminal: ObservationFunction | None = None,
        objective: Objective | None = None,
    ) -> None:
        ways = {"goal": goal, "goals": goals, "reward": reward, "objective": objective}
        given = [name for name, value in ways.items() if value is not None]
        if len(given) > 1:
            raise ValueError(f"pass only one of goal, goals, reward and objective, got {' and '.join(given)}")
        _check_functions(reward, terminal, objective)
        self.observation_space = observation_space
        self.goals = _listed(goal, goals)
        if on is not None and self.goals is None:
            raise ValueError("on says which entries a goal gives, so it goes with goal or goals")
        self.on = None if on is None else Entries(observation_space, on)
        self.objective = objective
        self._reward = reward
        self._terminal = terminal
        if self.on is not None:
            self.goal_values()  # this refuses a goal that does not give those entries

    @property
    def is_recorded(self) -> bool:
        """Whether no task is named, so that the rewards and endings are those of the world's present task."""
        return self.goals is None and self._reward is None and self.objective is None

    @property
    def names_endings(self) -> bool:
        """Whether it has goals, or a function that tells where it ends."""
        has_function = self._terminal is not None or getattr(self.objective, "terminal", None) is not None
        return has_function or self.goals is not None

    def outcomes(self, observations: Batch, actions: Batch, next_observations: Batch) -> Outcomes:
        """Return what a batch of steps pays in a named task. Meeting a goal exactly pays 1, and ends it."""
        if self.is_recorded:
            raise ValueError("the recorded task has no function; its rewards and endings are those that were seen")
        if self.goals is not None:
            is_at_goal = self.distances(next_observations).min(axis=1) == 0
            return Outcomes(is_at_goal.astype(float), is_at_goal)
        if self.objective is None:
            rows = range(batches.length(next_observations))
            return self.on_entering([batches.value_at(next_observations, row) for row in rows])

        steps = (observations, actions, next_observations)
        rewards = _for_each_step("reward", self.objective.reward, steps)
        if self.objective.terminal is None:
            return Outcomes(rewards, None)
        endings = _for_each_step("terminal", self.objective.terminal, steps)
        if not np.isin(endings, (0, 1)).all():
            raise ValueError(f"terminal must return True or False for each step, got {endings!r:.200}")
        return Outcomes(rewards, endings.astype(bool))

    def on_entering(self, observations: Sequence[Any]) -> Outcomes:
        """Return the `outcomes` of entering each of these, for a task that was named by ``reward=``."""
        assert self._reward is not None
        # Each call gets a copy, since the user's function may write into it.
        rewards = np.array([_checked_reward(self._reward(deepcopy(each)), each) for each in observations])
        if self._terminal is None:
            return Outcomes(rewards, None)
        endings = [_checked_flag(self._terminal(deepcopy(each)), each) for each in observations]
        return Outcomes(rewards, np.array(endings, dtype=bool))

    def values(self, observations: Batch) -> np.ndarray:
        """Return the numbers of each observation that a goal gives, as a matrix."""
        if self.on is not None:
            return self.on.of(observations)
        if is_goal_conditioned(self.observation_space):
            observations = {name: part for name, part in observations.items() if name != TASK_KEY}
        if isinstance(self.observation_space, spaces.Dict):
            observations = dict(sorted(observations.items()))
        arrays = [array for array in batches.arrays_of(observations) if array.dtype.kind != "U"]
        return np.hstack([array.reshape(len(array), -1) for array in arrays]).astype(float)

    def goal_values(self) -> np.ndarray:
        """Return the `values` of each goal."""
        if self.goals is None:
            raise ValueError("this task has no goals")
        if self.on is not None:
            return np.array([self.on.of_goal(goal) for goal in self.goals])
        for goal in self.goals:
            check_observation(goal, self.observation_space)
        return self.values(batches.stack(self.goals, self.observation_space))

    def distances(self, observations: Batch) -> np.ndarray:
        """Return the Euclidean distance from each observation to each goal, with a column for each goal."""
        values = self.values(observations)
        goals = self.goal_values()
        if values.shape[1] != goals.shape[1]:
            raise ValueError(
                f"the goal has {goals.shape[1]:,} numbers, but these observations have {values.shape[1]:,}"
            )
        return np.column_stack([np.linalg.norm(values - goal, axis=1) for goal in goals])


def _check_functions(reward: Any, terminal: Any, objective: Any) -> None:
    if objective is not None and not isinstance(objective, Objective):
        raise TypeError(f"objective must be an Objective(reward=...), got {objective!r:.200}")
    if terminal is not None and reward is None:
        raise ValueError(
            "terminal goes with reward; pass both, or put it into the Objective, or name the states to reach with goals"
        )
    for name, function in (("reward", reward), ("terminal", terminal)):
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function of the observation that is entered, got {function!r:.200}")


def _listed(goal: Any, goals: Any) -> list[Any] | None:
    if goal is not None:
        return [goal]
    if goals is None:
        return None
    if isinstance(goals, str | bytes | dict) or not np.iterable(goals):
        raise TypeError(f"goals must be a list of observations, got {goals!r:.200}; for one, pass goal")
    listed = list(goals)
    if not listed:
        raise ValueError("goals is empty")
    return listed


def short(value: Any) -> str:
    """Describe an observation or a key in a message."""
    if isinstance(value, bytes):
        return f"with the key {value.hex()[:8]}"
    if isinstance(value, np.ndarray | np.generic):
        return str(value.tolist()) if value.size <= 16 else f"of shape {value.shape}"
    if isinstance(value, Mapping):
        return str({name: short(part) for name, part in value.items()})
    return f"{value!r:.200}"


def _as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a PyTorch tensor, which may have a gradient or lie on a GPU
        value = value.detach().cpu().double()
    return np.asarray(value)


def _for_each_step(name: str, function: StepFunction, steps: tuple[Batch, Batch, Batch]) -> np.ndarray:
    """Return the finite number that an objective's function gives for each step."""
    n_steps = batches.length(steps[0])
    values = _as_array(function(*batches.map_arrays(np.copy, steps)))
    if values.shape not in ((n_steps,), (n_steps, 1)) or values.dtype.kind not in "biuf":
        raise ValueError(
            f"the objective's {name} is given a batch of {n_steps:,} steps, and must return a number for each; got "
            f"shape {values.shape} and dtype {values.dtype}. A function of one observation belongs in reward="
        )
    values = values.astype(float).ravel()
    if not np.isfinite(values).all():
        row = int(np.isfinite(values).argmin())
        entered = short(batches.value_at(steps[2], row))
        raise ValueError(f"the objective's {name} must be finite, got {values[row]} for a step into {entered}")
    return values


def _single(value: Any) -> Any:
    array = _as_array(value)
    return array.item() if array.size == 1 else None


def _checked_reward(value: Any, observation: Any) -> float:
    number = _single(value)
    if not isinstance(number, Real) or not math.isfinite(number):
        raise ValueError(f"reward must return a finite number, got {value!r:.200} for {short(observation)}")
    return float(number)


def _checked_flag(value: Any, observation: Any) -> bool:
    flag = _single(value)
    if flag not in (0, 1):
        raise ValueError(f"terminal must return True or False, got {value!r:.200} for {short(observation)}")
    return bool(flag)
