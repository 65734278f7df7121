"""A Gymnasium environment that steps by a learned model."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import _checks
from gym_transfer.states import batches
from gym_transfer.states.actions import checked_action
from gym_transfer.worlds.dynamics.networks import Physics
from gym_transfer.worlds.dynamics.planning.plan import Payoff
from gym_transfer.worlds.dynamics.vectors import Controls, States


class DynamicsEnv(gym.Env):
    """What `DynamicsWorld.as_env` returns. Each episode begins in one of the ``starts``, which are states."""

    def __init__(
        self, layout: States, controls: Controls, physics: Physics, payoff: Payoff, starts: np.ndarray, max_steps: int
    ) -> None:
        self.observation_space = layout.space
        self.action_space = controls.space
        self.max_steps = _checks.integer("max_steps", max_steps, 1)
        self._layout = layout
        self._controls = controls
        self._physics = physics
        self._payoff = payoff
        self._starts = starts
        self._state: np.ndarray | None = None
        self._n_steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options:
            raise ValueError(f"this environment has no reset options, got {options!r}")
        super().reset(seed=seed)
        self._state = self._starts[[self.np_random.integers(len(self._starts))]]
        self._n_steps = 0
        return batches.value_at(self._layout.decode(self._state), 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        control = self._controls.encode(np.array([checked_action(action, self.action_space)]))
        next_state = self._layout.within_bounds(self._physics.step(self._state, control))
        (reward,), (chance,) = self._payoff(self._state, control, next_state)
        self._state = next_state
        self._n_steps += 1
        terminated = bool(chance > 0.5)
        truncated = self._n_steps >= self.max_steps and not terminated
        return batches.value_at(self._layout.decode(next_state), 0), float(reward), terminated, truncated, {}
