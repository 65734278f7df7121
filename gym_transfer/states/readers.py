"""Reading the state of a running environment: from its observation or, where that hides it, from elsewhere."""

from collections.abc import Hashable
from copy import deepcopy
from typing import Any

import gymnasium as gym

from gym_transfer.states import minigrid
from gym_transfer.states.keys import KeyFunction, observation_key

INFO_KEY = "state_key"
"""The ``info`` entry through which an environment in a worker tells a vector wrapper its state."""


def env_key(env: gym.Env, state_key: KeyFunction | None = None, raw: bool = False) -> KeyFunction:
    """Return the function from ``env``'s latest observation to its key.

    With ``raw``, it returns a copy of the observation instead, unless the state must be read from the environment.
    """
    if isinstance(state_key, minigrid.MiniGridKey):
        if not minigrid.is_minigrid(env):
            raise ValueError(f"MiniGridKey needs a MiniGrid environment, got {env}")
        return minigrid.StateReader(env, with_goal=False)
    if state_key is None and minigrid.hides_state(env):
        return minigrid.StateReader(env)
    if raw:
        return deepcopy
    return observation_key(env.observation_space, state_key)


class WorkerKey:
    """`env_key` for one of several environments that may live in other processes.

    The key comes from the observation, or from ``info["state_key"]`` where `RecordStateKey` has put one there.

    Attributes:
        hidden: Whether the key can only come from ``info``.
    """

    def __init__(self, space: gym.Space, state_key: KeyFunction | None, is_minigrid: bool, raw: bool = False) -> None:
        self.space = space
        self.state_key = state_key
        self.raw = raw
        is_view = state_key is None and is_minigrid and minigrid.is_view(space)
        self.hidden = is_view or isinstance(state_key, minigrid.MiniGridKey)
        self._key: KeyFunction | None = None

    def __call__(self, observation: Any, recorded: tuple[Hashable] | None) -> Any:
        if self.hidden:
            return self._recorded_key(recorded)
        if self.raw:
            return deepcopy(observation)
        if recorded is not None and self.state_key is None:
            return recorded[0]
        if self._key is None:
            # This is made late because it refuses continuous observations, which a recorded key makes harmless.
            self._key = observation_key(self.space, self.state_key)
        return self._key(observation)

    def _recorded_key(self, recorded: tuple[Hashable] | None) -> Hashable:
        if isinstance(self.state_key, minigrid.MiniGridKey):
            if recorded is None or not self.state_key.made(recorded[0]):
                raise ValueError(
                    "MiniGridKey cannot see into a vector environment; wrap each environment in "
                    "RecordStateKey(env, MiniGridKey())"
                )
        elif recorded is None:
            raise ValueError(
                "a MiniGrid view does not tell states apart; wrap each environment in RecordStateKey or "
                "DiscreteObservation from gym_transfer.wrappers, or pass state_key="
            )
        return recorded[0]
