"""Discrete observations that agree with an exported MDP."""

import warnings
from collections.abc import Hashable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from gym_transfer._internals.gymnasium import set_generator
from gym_transfer.files import opened
from gym_transfer.mdp.finite import FiniteMDP, check_mdp
from gym_transfer.states import KeyFunction, StateIndex, env_key
from gym_transfer.storage import PathLike
from gym_transfer.wrappers.export import MDPExport
from gym_transfer.wrappers.recorder import find_autoreset


def _keys_of(mdp: FiniteMDP, space: gym.Space) -> Iterable[Hashable]:
    """The key of each of an MDP's states. If it lists none, they must be the observations of ``space``."""
    if mdp.keys is not None:
        return mdp.keys
    allowed_extra_states = (0,) if mdp.extra_end is False else (0, 1)
    if not isinstance(space, spaces.Discrete) or mdp.n_states - space.n not in allowed_extra_states:
        raise ValueError(f"mdp={mdp!r} was not exported from an environment that observes {space}")
    return range(space.start, space.start + space.n)


class DiscreteObservation(gym.Wrapper, RecordConstructorArgs):
    """Make observation i mean state i of the exported MDP, so that its Q-tables fit any tabular agent.

    A MiniGrid environment is held to the world that was exported, whatever seed ``reset`` gets. States that an
    estimated MDP never saw share its last number, with a warning.

    Args:
        env: The environment.
        mdp: Its export, or its file. The default is ``MDPExport(env, state_key).export(seed=seed)``.
        state_key: The one that the export used.
        seed: Seed of the export, if this makes one.

    >>> env = DiscreteObservation(gym.make("GymTransfer/Grid-v0", layout=["S.G"], observation="coords"))
    >>> env.observation_space, env.reset(seed=0)[0], env.step(1)[0]
    (Discrete(3), 0, 1)
    """

    def __init__(
        self,
        env: gym.Env,
        mdp: FiniteMDP | PathLike | None = None,
        state_key: KeyFunction | None = None,
        *,
        seed: int = 0,
    ) -> None:
        gym.Wrapper.__init__(self, env)
        RecordConstructorArgs.__init__(self, mdp=mdp, state_key=state_key, seed=seed)
        if mdp is None:
            mdp = MDPExport(env, state_key).export(seed=seed)
        mdp = check_mdp("mdp", opened(mdp))
        self.mdp = mdp
        self._numbers = StateIndex(_keys_of(mdp, env.observation_space))
        self._key = env_key(env, state_key)
        self._autoreset = find_autoreset(env)
        self._warned = False
        self.observation_space = spaces.Discrete(mdp.n_states)
        if mdp.codec.numbered and mdp.codec.first_state != 0:
            # The observations count from 0 from here on, and so must the tables that are made from this MDP.
            self.mdp = mdp.with_codec(mdp.codec.replace(observation_space=self.observation_space))

    def _number(self, observation: Any, terminated: bool) -> int:
        key = self._key(observation)
        number = self._numbers.get(key)
        last_state = self.mdp.n_states - 1
        if number is None:
            self._report_unknown_state(key, terminated)
            return last_state
        has_extra_end = len(self._numbers) == last_state
        if terminated and has_extra_end and not self.mdp.terminal[number]:
            return last_state  # the episode has ended in a state in which others go on
        return number

    def _report_unknown_state(self, key: Hashable, terminated: bool) -> None:
        if self.mdp.method != "observed":
            raise ValueError(
                f"state {key!r} is not in the MDP; export this very environment and task, with this state_key"
            )
        if not terminated and not self._warned:
            self._warned = True
            last_state = self.mdp.n_states - 1
            warnings.warn(f"the estimate never saw state {key!r}; all such states become {last_state}", stacklevel=4)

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
