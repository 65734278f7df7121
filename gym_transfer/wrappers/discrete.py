"""Discrete observations that agree with an exported MDP."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from gym_transfer._internals.gymnasium import set_generator
from gym_transfer.mdp.finite import FiniteMDP, check_mdp
from gym_transfer.states import KeyFunction, StateIndex, env_key
from gym_transfer.wrappers.export import MDPExport
from gym_transfer.wrappers.recorder import find_autoreset


class DiscreteObservation(gym.Wrapper, RecordConstructorArgs):
    """Make observation i mean state i of the exported MDP, so that its Q-tables fit any tabular agent.

    A MiniGrid environment is held to the world that was exported, whatever seed ``reset`` gets. States that an
    estimated MDP never saw share its last number, with a warning.

    Args:
        env: The environment.
        mdp: Its export. The default is ``MDPExport(env, state_key).export(seed=seed)``.
        state_key: The one that the export used.
        seed: Seed of the export, if this makes one.

    >>> env = DiscreteObservation(gym.make("GymTransfer/Grid-v0", layout=["S.G"], observation="coords"))
    >>> env.observation_space, env.reset(seed=0)[0], env.step(1)[0]
    (Discrete(3), 0, 1)
    """

    def __init__(
        self, env: gym.Env, mdp: FiniteMDP | None = None, state_key: KeyFunction | None = None, *, seed: int = 0
    ) -> None:
        gym.Wrapper.__init__(self, env)
        self.mdp = MDPExport(env, state_key).export(seed=seed) if mdp is None else check_mdp("mdp", mdp)
        RecordConstructorArgs.__init__(self, mdp=mdp, state_key=state_key, seed=seed)
        space, keys = env.observation_space, self.mdp.keys
        if keys is None:
            extra = (0,) if self.mdp.extra_end is False else (0, 1)
            if not isinstance(space, spaces.Discrete) or self.mdp.n_states - space.n not in extra:
                raise ValueError(f"mdp={mdp!r} was not exported from an environment that observes {space}")
            keys = tuple(range(space.start, space.start + space.n))
        self._numbers = StateIndex(keys)
        self._key, self._autoreset, self._warned = env_key(env, state_key), find_autoreset(env), False
        self.observation_space = spaces.Discrete(self.mdp.n_states)
        if self.mdp.codec.numbered and self.mdp.codec.first_state != 0:
            # The observations count from 0 from here on, and so must the tables that are made from this MDP.
            self.mdp = self.mdp.with_codec(self.mdp.codec.replace(observation_space=self.observation_space))

    def _number(self, observation: Any, terminated: bool) -> int:
        number, last = self._numbers.get(key := self._key(observation)), self.mdp.n_states - 1
        if number is None and self.mdp.method != "observed":
            raise ValueError(
                f"state {key!r} is not in the MDP; export this very environment and task, with this state_key"
            )
        if number is None and not terminated and not self._warned:
            self._warned = True
            warnings.warn(f"the estimate never saw state {key!r}; all such states become {last}", stacklevel=3)
        appended = len(self._numbers) == last
        return last if number is None or (terminated and appended and not self.mdp.terminal[number]) else number

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        if self.mdp.seed is None:
            observation, info = self.env.reset(seed=seed, options=options)
        else:  # the same world, but not the same noise in every episode
            noise = self.np_random if seed is None else np.random.default_rng(seed)
            observation, info = self.env.reset(seed=self.mdp.seed, options=options)
            set_generator(self, noise, seed)
        return self._number(observation, terminated=False), info

    def step(self, action: Any) -> tuple[int, Any, bool, bool, dict[str, Any]]:
        if self.mdp.seed is not None and getattr(self._autoreset, "autoreset", False):  # that would draw a new world
            number, info = self.reset()
            return number, 0.0, False, False, info
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._number(observation, terminated), reward, terminated, truncated, info
