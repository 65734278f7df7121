"""Random actions that are held for a few steps."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np


class RandomActions:
    """Random actions for one environment, each held for a random number of steps.

    Args:
        space: The action space, which is copied so that its own generator is left alone.
        epsilon: The chance that a random action begins at a step where none is held.
        hold: The mean number of steps for which one is held.
        rng: The generator.
    """

    def __init__(self, space: gym.Space, epsilon: float, hold: float, rng: np.random.Generator) -> None:
        self.space: Any = deepcopy(space)
        self.space.seed(int(rng.integers(2**32)))
        self.epsilon = epsilon
        self.hold = hold
        self.rng = rng
        self._action: Any = None
        self._steps_left = 0

    def to_json(self) -> dict[str, Any]:
        """Return what a file holds of it, beside ``rng``."""
        held = None if self._action is None else np.asarray(self._action).tolist()
        return {
            "generator": self.space.np_random.bit_generator.state,
            "held": held,
            "steps_left": int(self._steps_left),
        }

    def restore(self, stored: dict[str, Any]) -> None:
        """Invert `to_json`."""
        self.space.np_random.bit_generator.state = stored["generator"]
        self._action = None if stored["held"] is None else np.array(stored["held"], self.space.dtype)[()]
        self._steps_left = stored["steps_left"]

    def replace(self, chosen: Any, is_new_episode: bool, available: np.ndarray | None = None) -> Any:
        """Return the action to take, where the policy has ``chosen`` one. ``available`` masks Discrete actions."""
        if is_new_episode:
            self._steps_left = 0
        if self._steps_left and available is not None and not available[self._action - self.space.start]:
            self._steps_left = 0
        if not self._steps_left:
            if self.rng.random() >= self.epsilon:
                return chosen
            self._action = self.space.sample(None if available is None else available.astype(np.int8))
            self._steps_left = self.rng.geometric(1 / self.hold)
        self._steps_left -= 1
        return self._action
