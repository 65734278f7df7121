"""What the three recorders share: each environment's episode, and the listener that is told of it."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from gym_transfer import _checks
from gym_transfer.data.transition import Listener, Transition
from gym_transfer.rewards.term import RewardTerm

Info = dict[str, Any]
BENEATH = "extrinsic"
"""Marks the ``info["episode"]`` of a monitor that lies beneath all our rewards. Any monitor further out replaces it."""

_record: Any = tuple.__new__  # twice as fast as calling the class
_ECHOES = 5
_UNKNOWN = ...  # no state's key, and still itself after pickling


class Dispatcher:
    """Turns resets and steps into a listener's `Transition`s, and a reward term's payments into entries of ``info``.

    Attributes:
        term: The listener, if it pays.
        read: Gives the state behind an observation.
        states: Where each environment is.
        frozen: Whether the listener is told nothing.
    """

    def __init__(
        self, listener: Listener, read: Any, spaces: tuple[gym.Space, gym.Space], num_envs: int, frozen: bool
    ) -> None:
        self.listener, self.read, self.frozen = listener, read, bool(frozen)
        self.states: list[Any] = [_UNKNOWN] * num_envs
        self._returns = [0.0] * num_envs
        self._echoes: int | None = 0
        self.term = listener if isinstance(listener, RewardTerm) else None
        if self.term is not None:
            observations, self.term.action_space = spaces
            self.term.attach(None if getattr(read, "hidden", False) else observations)

    def begin(self, env: int, state: Any) -> None:
        """Environment number ``env`` was reset."""
        self.states[env], self._returns[env] = state, 0.0
        if self.term is not None:
            self.term.episodes[env].clear()
        if not self.frozen:
            self.listener.begin(env, state)

    def check_ending(self, env: int, seen: Any, end: Any, start: Any, terminated: bool) -> None:
        """Before an episode's last `step`, compare its ``end`` with the ``start`` of the next one.

        A vector environment keeps the last observation, ``seen``, without copying it, and then resets.
        """
        if self._echoes is None or self.frozen:
            return
        if not isinstance(seen, np.ndarray | dict | list) or not data_equivalence(end, start, exact=True):
            self._echoes = None  # one counter-example settles it
        elif not data_equivalence(self.states[env], end, exact=True):
            self._echoes += _ECHOES if terminated else 1  # a time limit may well find the agent at the start
            if self._echoes >= _ECHOES:
                self._echoes = None
                warnings.warn(
                    "episodes seem to end in the very state in which the next begins. If the environment reuses one "
                    "observation array, its reset overwrites the last one, for your agent too; return a copy",
                    stacklevel=2,
                )

    def step(
        self, env: int, action: Any, state: Any, seen: Any, reward: Any, terminated: bool, truncated: bool, info: Info
    ) -> tuple[Any, Info]:
        """It stepped into ``state`` and observed ``seen``. Returns its reward and info from here on."""
        states, term, worth = self.states, self.term, None
        before, states[env] = states[env], state
        if term is not None and type(reward) is not float:
            reward = float(reward) if type(reward) is int else _checks.reward(reward)
        extrinsic = float(info["extrinsic_reward"]) if "extrinsic_reward" in info else reward  # from a layer inside
        if not self.frozen and before is not _UNKNOWN:
            fields = (env, before, action, extrinsic, state, terminated, truncated, seen, reward)
            worth = self.listener.listen(_record(Transition, fields))
        if term is None:
            return reward, info
        total = self._returns[env] = self._returns[env] + extrinsic
        if "episode" in info and "extrinsic_reward" not in info:
            info = {**info, "episode": {**info["episode"], BENEATH: True}}
        info = {**info, term.info_name: worth or 0.0, "extrinsic_reward": extrinsic, "extrinsic_so_far": total}
        if terminated or truncated:
            info["extrinsic_return"] = total
        return reward if worth is None else reward + term.payment(worth), info
