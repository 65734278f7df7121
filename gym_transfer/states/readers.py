"""Reading the state of a running environment, from its observation or, where that hides it, from elsewhere."""

from collections.abc import Hashable
from copy import deepcopy
from typing import Any

import gymnasium as gym

from gym_transfer.states import minigrid
from gym_transfer.states.keys import KeyFunction, observation_key

INFO_KEY = "state_key"
"""The ``info`` entry through which an environment in a worker tells a vector wrapper its state."""


def env_key(env: gym.Env, state_key: KeyFunction | None = None, raw: bool = False) -> KeyFunction:
    """Return the function from ``env``'s latest observation to its key; with ``raw``, to a copy if that is a state."""
    if state_key is None and minigrid.is_minigrid(env) and minigrid.is_view(env.observation_space):
        return minigrid.MiniGridKey(env)
    return deepcopy if raw else observation_key(env.observation_space, state_key)


class WorkerKey:
    """`env_key` for one of several environments that may live in other processes.

    The key comes from the observation, or from ``info["state_key"]`` where `RecordStateKey` has put one there.
    """

    def __init__(self, space: gym.Space, state_key: KeyFunction | None, is_minigrid: bool, raw: bool = False) -> None:
        self.space, self.state_key, self.raw = space, state_key, raw
        self.hidden = state_key is None and is_minigrid and minigrid.is_view(space)
        self._key: KeyFunction | None = None

    def __call__(self, observation: Any, recorded: tuple[Hashable] | None) -> Any:
        if self.raw and not self.hidden:
            return deepcopy(observation)
        if recorded is not None and self.state_key is None:
            return recorded[0]
        if self.hidden:
            raise ValueError(
                "a MiniGrid view does not tell states apart; wrap each environment in RecordStateKey or "
                "DiscreteObservation from gym_transfer.wrappers, or pass state_key="
            )
        self._key = self._key or observation_key(self.space, self.state_key)
        return self._key(observation)
