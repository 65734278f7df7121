"""Observations and actions as rows of floats."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.states.actions import has_bounds
from gym_transfer.states.batches import Batch
from gym_transfer.states.observations import TASK_KEY, is_goal_conditioned, is_numeric

_MOST_ENTRIES = 512
_WIDEST_ACTION = 128


class States:
    """Turns observations into *states*, which are rows of float32, and back.

    Attributes:
        slices: Where each part lies in a state, by its key. A bare array has the key None.
        names: A name for each entry.
        is_physical: Which entries can affect the next state. A ``desired_goal`` cannot.
    """

    def __init__(self, space: Any) -> None:
        self.space = space
        self.parts: dict[Any, Any] = dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}
        self.slices = {}
        self.names: list[str] = []
        for key, part in self.parts.items():
            if not is_numeric(part) or part.shape is None or len(part.shape) > 2 or isinstance(space, spaces.Discrete):
                raise ValueError(
                    f"a DynamicsWorld takes a vector, or a Dict of vectors, got {space}. For pictures use a "
                    "LearnedWorld, for grids a RuleWorld, and for numbered states a WorldModel"
                )
            size = math.prod(part.shape)
            self.slices[key] = slice(len(self.names), len(self.names) + size)
            self.names += [f"entry {number}" if key is None else f"{key}[{number}]" for number in range(size)]
        self.size = len(self.names)
        if self.size > _MOST_ENTRIES:
            raise ValueError(f"a DynamicsWorld takes at most {_MOST_ENTRIES} numbers an observation, got {self.size:,}")
        self._low, self._high = (
            np.concatenate(
                [np.broadcast_to(getattr(part, name, otherwise), part.shape).ravel() for part in self.parts.values()],
                dtype=np.float32,
            )
            for name, otherwise in (("low", -np.inf), ("high", np.inf))
        )
        self.is_physical = np.ones(self.size, dtype=bool)
        self.has_goal = is_goal_conditioned(space)
        if self.has_goal:
            self.is_physical[self.slices[TASK_KEY]] = False

    def encode(self, observations: Batch) -> np.ndarray:
        """Return the state of each observation."""
        arrays = [observations if key is None else observations[key] for key in self.parts]
        return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1, dtype=np.float32)

    def decode(self, states: np.ndarray) -> Batch:
        """Invert `encode`. Whole numbers are rounded."""
        arrays = {}
        for key, part in self.parts.items():
            values = states[:, self.slices[key]].reshape(len(states), *part.shape)
            arrays[key] = (values if part.dtype.kind == "f" else values.round()).astype(part.dtype)
        return arrays.get(None, arrays)

    def within_bounds(self, states: np.ndarray) -> np.ndarray:
        """Return the states, clipped to the bounds that the space declares."""
        return states.clip(self._low, self._high)

    def columns_of(self, read: Callable[[Batch], np.ndarray]) -> np.ndarray:
        """Return the entry of a state that each column holds, in what ``read`` makes of observations."""
        return read(self.decode(np.eye(self.size, dtype=np.float32))).argmax(axis=0)

    def gaps(self, states: Any) -> Any:
        """Return ``achieved_goal`` less ``desired_goal``, of an array or a tensor."""
        return states[..., self.slices["achieved_goal"]] - states[..., self.slices[TASK_KEY]]


class Controls:
    """Turns actions into *controls*, and back. A ``Box`` is scaled to [-1, 1], and each discrete choice is one-hot.

    Attributes:
        choices: Where each discrete choice lies in a control. A ``Box`` has none.
    """

    def __init__(self, space: gym.Space) -> None:
        self.space: Any = space
        self.choices: list[slice] = []
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            ends = np.cumsum(counts).tolist()
            self.choices = [slice(end - count, end) for end, count in zip(ends, counts.tolist(), strict=True)]
            self.width = ends[-1]
        elif isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f":
            if not has_bounds(space):
                raise ValueError(f"a planner needs bounded actions, got {space}; take ClipAction off, or give bounds")
            self.width = math.prod(space.shape)
            self._middle = (space.high.astype(float) + space.low).ravel() / 2
            self._half = (space.high.astype(float) - space.low).ravel() / 2
        else:
            raise ValueError(f"a DynamicsWorld takes Box, Discrete or MultiDiscrete actions, got {space}")
        if self.width > _WIDEST_ACTION:
            raise ValueError(
                f"a DynamicsWorld takes at most {_WIDEST_ACTION} numbers or choices an action, got {space}"
            )

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Return the control of each action. One beyond the bounds counts as clipped, as environments take it."""
        if not self.choices:
            scaled = (actions.reshape(len(actions), -1) - self._middle) / np.where(self._half > 0, self._half, 1)
            return scaled.clip(-1, 1).astype(np.float32)
        numbers = (actions - self.space.start).reshape(len(actions), -1).astype(int)
        controls = np.zeros((len(actions), self.width), np.float32)
        np.put_along_axis(controls, numbers + [choice.start for choice in self.choices], 1, axis=1)
        return controls

    def decode(self, controls: np.ndarray) -> np.ndarray:
        """Invert `encode`."""
        shape = (len(controls), *self.space.shape)
        if not self.choices:
            actions = (self._middle + controls * self._half).reshape(shape).astype(self.space.dtype)
            return actions.clip(self.space.low, self.space.high)
        numbers = np.column_stack([controls[:, choice].argmax(axis=1) for choice in self.choices])
        return (numbers.reshape(shape) + self.space.start).astype(self.space.dtype)

    def nearest(self, wishes: np.ndarray) -> np.ndarray:
        """Return the valid control that is nearest to each row of numbers."""
        if not self.choices:
            return np.minimum(np.maximum(wishes, -1), 1)
        controls = np.zeros_like(wishes)
        rows = np.arange(len(wishes))
        for choice in self.choices:
            controls[rows, choice.start + wishes[:, choice].argmax(axis=1)] = 1
        return controls
