"""Any policy as a teacher, which says what it would do in states that another has reached.

A policy that can teach better than through ``predict`` has a method ``as_teacher(observation_space, action_space)``.
"""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_transfer.states import batches
from gym_transfer.states.batches import Batch

# A teacher's own networks take so many observations at once.
_CHUNK = 512


class Advice(NamedTuple):
    """A teacher's action in each of some states, and their values to it. A value that it does not know is NaN."""

    actions: np.ndarray
    values: np.ndarray


class Teacher:
    """Whatever has ``predict``, or a function from one observation to its action.

    Attributes:
        observation_space: The space of what it is shown.
        action_space: The space of its actions.
        has_own_goal: Whether it heads for one goal, whichever the observations name.
        allowed: Which Discrete actions the running episodes allow now, if they have masks. Its user keeps this current.
    """

    has_own_goal = False
    allowed: np.ndarray | None = None

    def __init__(self, policy: Any, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.policy = policy
        self.observation_space = observation_space
        self.action_space = action_space
        self._state: Any = None

    def examples(self) -> Batch | None:
        """Return the observations that it brings along, if any."""
        return None

    def advise(self, observations: Batch, is_first: np.ndarray | None = None) -> Advice:
        """Advise on the latest observation of each running episode, or without ``is_first`` on unrelated ones."""
        n_rows = batches.length(observations)
        if not hasattr(self.policy, "predict"):
            actions = [self.policy(batches.value_at(observations, row)) for row in range(n_rows)]
            return self._without_values(actions)

        if is_first is not None:
            actions, self._state = self._predict(observations, self._state, is_first)
            return self._without_values(actions)
        actions, state = self._predict(observations, None, None)
        if state is not None:
            raise ValueError("this policy has a memory, so it cannot advise on single observations; give it none")
        return self._without_values(actions)

    def _predict(self, observations: Batch, state: Any, is_first: np.ndarray | None) -> tuple[Any, Any]:
        if is_first is None:
            return self.policy.predict(observations, deterministic=True)
        return self.policy.predict(observations, state=state, episode_start=is_first, deterministic=True)

    def _without_values(self, actions: Any) -> Advice:
        actions = np.asarray(actions)
        is_discrete = isinstance(self.action_space, gym.spaces.Discrete)
        is_shaped = actions.ndim > 0 and actions[0].size == np.prod(self.action_space.shape or 1)
        if not is_shaped or not np.isfinite(actions).all() or (is_discrete and not self._are_columns(actions)):
            raise ValueError(f"the policy must give actions of {self.action_space}, but gave {actions!r:.200}")
        return Advice(batches.stack(list(actions), self.action_space), np.full(len(actions), np.nan))

    def _are_columns(self, actions: np.ndarray) -> bool:
        return all(action == int(action) and int(action) in self.action_space for action in np.unique(actions))

    def notice(self, actions: np.ndarray) -> None:
        """Hear the actions that were taken in the running episodes, which need not be its own."""

    def share_covered(self, observations: Batch) -> float:
        """Return the share of these observations on which its advice is grounded."""
        if not hasattr(self.policy, "covers"):
            return 1.0
        return float(np.mean(self.policy.covers(observations)))

    def advise_on_many(self, observations: Batch) -> Advice:
        """Advise on any number of unrelated observations."""
        starts = range(0, batches.length(observations), _CHUNK)
        parts = [self.advise(batches.select(observations, slice(start, start + _CHUNK))) for start in starts]
        return Advice(*map(np.concatenate, zip(*parts, strict=True)))
