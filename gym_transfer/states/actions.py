"""How a network sees actions: as columns if they are discrete, and scaled to [-1, 1] if they are a Box."""

import math
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer._layers import layers

# Environments write float32's largest number, or something like it, for "unbounded".
_LARGEST_BOUND = 1e30
_MOST_COMBINATIONS = 1024


def check_countable(space: gym.Space) -> None:
    """Refuse a space whose actions cannot each have a column."""
    if not isinstance(space, spaces.MultiDiscrete):
        _checks.discrete_actions(space)
        return
    n_columns = math.prod(space.nvec.ravel().tolist())
    if n_columns > _MOST_COMBINATIONS:
        raise ValueError(
            f"each combination of choices counts as one action, and {space} has {n_columns:,}, where the limit is "
            f"{_MOST_COMBINATIONS:,}; for vectors, use a DynamicsWorld"
        )


def check_action_space(space: gym.Space) -> None:
    """Refuse a space that `Actions` does not take."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        check_countable(space)
    elif not isinstance(space, spaces.Box) or np.dtype(space.dtype).kind != "f":
        raise ValueError(
            f"the action space must be MultiDiscrete, Discrete or a Box of floats, got {space}; convert it with a "
            "wrapper"
        )


def has_bounds(space: Any) -> bool:
    """Whether each number of a Box has true bounds, and no stand-ins for infinity."""
    return bool((space.low > -_LARGEST_BOUND).all() and (space.high < _LARGEST_BOUND).all())


def effective_action_space(env: gym.Env) -> gym.Space:
    """Return an environment's action space or, if ``ClipAction`` has taken its bounds away, the one beneath that."""
    for layer in layers(env):
        if isinstance(layer, gym.wrappers.ClipAction):
            return layer.env.action_space
        if isinstance(layer, gym.ActionWrapper):
            break
    return env.action_space


def checked_action(action: Any, space: Any) -> Any:
    """Return a copy of one action, or refuse it."""
    if isinstance(space, spaces.Discrete):
        return _checks.action(action, int(space.n), int(space.start))
    if not isinstance(space, spaces.Box):
        if not space.contains(action):
            raise ValueError(f"an action must lie in {space}, got {action!r:.200}")
        return deepcopy(action)
    values = np.array(action, dtype=space.dtype)
    if values.shape != space.shape or not np.isfinite(values).all():
        raise ValueError(f"an action must be finite numbers of shape {space.shape}, got {action!r:.200}")
    return values


@dataclass(frozen=True)
class Actions:
    """An action space, with the bounds of each number of a Box."""

    space: Any
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def fit(cls, space: Any, taken: np.ndarray) -> "Actions":
        """Where a Box has no bound, the farthest of the actions that were ``taken`` stands in."""
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return cls(space, np.zeros(0), np.zeros(0))
        low = np.where(space.low > -_LARGEST_BOUND, space.low, taken.min(axis=0))
        high = np.where(space.high < _LARGEST_BOUND, space.high, taken.max(axis=0))
        return cls(space, low.ravel().astype(float), high.ravel().astype(float))

    @classmethod
    def of_bounded(cls, space: Any) -> "Actions":
        """Return those of a space that needs no data."""
        return cls.fit(space, np.zeros((1, *space.shape)))

    @property
    def are_discrete(self) -> bool:
        """Whether each action has a column. In a MultiDiscrete space, that is each combination of choices."""
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)

    @property
    def width(self) -> int:
        """The number of the local policy's outputs."""
        if isinstance(self.space, spaces.MultiDiscrete):
            return int(self.space.nvec.prod())
        return spaces.flatdim(self.space)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Return the column, or the scaled numbers, of each action."""
        if isinstance(self.space, spaces.MultiDiscrete):
            choices = (actions.astype(np.int64) - self.space.start).reshape(len(actions), -1)
            return np.asarray(np.ravel_multi_index(tuple(choices.T), self.space.nvec.ravel()))
        if self.are_discrete:
            return actions.astype(np.int64) - int(self.space.start)
        spans = np.where(self.high > self.low, self.high - self.low, 1)
        scaled = 2 * (actions.reshape(len(actions), -1) - self.low) / spans - 1
        return scaled.clip(-1, 1).astype(np.float32)

    def as_numbers(self, encoded: np.ndarray) -> np.ndarray:
        """Return encoded actions as rows of numbers. Discrete ones are one-hot."""
        if self.are_discrete:
            return (encoded[..., None] == np.arange(self.width)).astype(np.float32)
        return encoded

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """Invert `encode`."""
        if isinstance(self.space, spaces.MultiDiscrete):
            choices = np.column_stack(np.unravel_index(encoded, self.space.nvec.ravel()))
            return (choices.reshape(len(encoded), *self.space.shape) + self.space.start).astype(self.space.dtype)
        if self.are_discrete:
            return encoded + int(self.space.start)
        actions = self.low + (encoded + 1) / 2 * (self.high - self.low)
        actions = actions.clip(self.low, self.high)
        return actions.reshape(len(encoded), *self.space.shape).astype(self.space.dtype)

    def losses(self, scores: np.ndarray, encoded: np.ndarray) -> np.ndarray:
        """Return how badly the local policy's scores predict each action: the cross-entropy or the squared error."""
        if not self.are_discrete:
            return np.square(scores - encoded).mean(axis=1)
        return np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(scores)), encoded]
