"""A dynamics world's policy, which tries action sequences in the model before each step."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gym_transfer.control.optimiser import Optimiser
from gym_transfer.policy import Prediction
from gym_transfer.states import Codec, batches
from gym_transfer.worlds.dynamics.networks import Guide, Physics
from gym_transfer.worlds.dynamics.planning.outlook import Outlook
from gym_transfer.worlds.dynamics.vectors import Controls

Payoff = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From the states, the controls and the next states of some steps to their rewards and their chances of ending."""

_SAMPLES = 48
_ROUNDS = 2
_ROWS_AT_ONCE = 8
_SMOOTHNESSES = (0.3, 0.7, 0.95)


class Search(NamedTuple):
    """How a plan searches: its horizon, the smoothness of its noise, and the seed of that."""

    horizon: int
    smoothness: float
    seed: int


class DynamicsPlan:
    """The policy that `DynamicsWorld.plan` returns. Its action depends on the observation alone.

    A quick actor proposes each action of a run, an optimiser searches for corrections to those, and a critic values the
    state in which the run ends.

    Attributes:
        codec: The spaces.
    """

    def __init__(
        self,
        codec: Codec,
        physics: Physics,
        payoff: Payoff,
        outlook: Outlook,
        guide: Guide,
        gamma: float,
        search: Search,
    ) -> None:
        self.codec = codec
        self.physics = physics
        self.payoff = payoff
        self.outlook = outlook
        self.guide = guide
        self.gamma = gamma
        self.search = search
        self._layout = outlook.layout
        self._controls = Controls(codec.action_space)
        self._size = float(guide.size)
        self._optimiser = Optimiser(
            search.horizon, self._controls.width, _SAMPLES, _ROUNDS, search.smoothness, search.seed
        )

    @property
    def horizon(self) -> int:
        """The steps that it looks ahead."""
        return self.search.horizon

    def with_best_noise(self, states: np.ndarray, waypoints: np.ndarray) -> "DynamicsPlan":
        """Return the plan whose noise finds the highest returns from these states."""
        parts = (self.codec, self.physics, self.payoff, self.outlook, self.guide, self.gamma)
        plans = [DynamicsPlan(*parts, self.search._replace(smoothness=smoothness)) for smoothness in _SMOOTHNESSES]
        return max(plans, key=lambda plan: plan._best(states, waypoints)[1].mean())

    def _corrected(self, inputs: np.ndarray, corrections: np.ndarray | float) -> np.ndarray:
        return self._controls.nearest(self.guide.propose(inputs) + corrections)

    def _returns(self, starts: np.ndarray, waypoints: np.ndarray, corrections: np.ndarray) -> np.ndarray:
        horizon, n_problems, n_samples, width = corrections.shape
        corrections = self._size * corrections.reshape(horizon, -1, width)
        waypoints = waypoints.repeat(n_samples, axis=0)
        states = np.empty((horizon + 1, n_problems * n_samples, starts.shape[1]), np.float32)
        controls = np.empty_like(corrections)
        states[0] = starts.repeat(n_samples, axis=0)
        for step in range(horizon):
            controls[step] = self._corrected(self.outlook.inputs(states[step], waypoints), corrections[step])
            states[step + 1] = self.physics.step(states[step], controls[step])

        before, taken, after = (array.reshape(-1, array.shape[2]) for array in (states[:-1], controls, states[1:]))
        rewards, chances = self.payoff(before, taken, after)
        rewards = rewards + self.outlook.progress(before, after, np.tile(waypoints, (horizon, 1)))
        rewards = rewards.reshape(horizon, -1)
        inputs = self.outlook.inputs(states[-1], waypoints)
        beyond = self.guide.values(inputs, self._corrected(inputs, 0.0))
        weights = np.cumprod(self.gamma * (1 - chances.reshape(horizon, -1)), axis=0)
        returns = rewards[0] + (weights[:-1] * rewards[1:]).sum(axis=0) + weights[-1] * beyond
        return returns.reshape(n_problems, n_samples)

    def _best(self, states: np.ndarray, waypoints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the best first control in each state, and the return that is expected there."""
        controls = []
        returns = []
        for first in range(0, len(states), _ROWS_AT_ONCE):
            problems = (states[first : first + _ROWS_AT_ONCE], waypoints[first : first + _ROWS_AT_ONCE])
            draws = np.array([zlib.crc32(state.tobytes()) for state in problems[0]])
            corrections, expected = self._optimiser.best(partial(self._returns, *problems), draws)
            controls.append(self._corrected(self.outlook.inputs(*problems), self._size * corrections[0]))
            returns.append(expected)
        return np.concatenate(controls), np.concatenate(returns)

    def actions(self, states: np.ndarray, waypoints: np.ndarray) -> np.ndarray:
        """Return the best action in each state."""
        return self._controls.decode(self._best(states, waypoints)[0])

    def proposals(self, states: np.ndarray, waypoints: np.ndarray) -> np.ndarray:
        """Return the actor's own action in each state, with no search."""
        return self._controls.decode(self._corrected(self.outlook.inputs(states, waypoints), 0.0))

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Prediction:
        """Return the action for one observation, or for each in a batch."""
        observations, is_single = batches.as_batch(observation, self._layout.space)
        states = self._layout.encode(observations)
        actions = self.actions(states, states[:, :0])
        return Prediction(actions[0] if is_single else actions)

    def __repr__(self) -> str:
        return f"DynamicsPlan(horizon={self.horizon}, smoothness={self.search.smoothness})"
