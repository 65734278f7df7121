"""The interface of a reward term."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from gym_transfer.data.transition import Transition

Worth = TypeVar("Worth", float, np.ndarray)


class RewardTerm(ABC):
    """A `Listener` that pays. Any recorder adds its payments to the reward, reports them and freezes it.

    Attributes:
        info_name: The entry of ``info`` that holds a step's worth.
        episodes: For each environment, a dict that is emptied at every reset.
        action_space: That of one environment, once a recorder has the term.
    """

    info_name = "intrinsic_reward"
    action_space: gym.Space | None = None

    def __init__(self) -> None:
        self.episodes: dict[int, dict[Any, Any]] = defaultdict(dict)

    def attach(self, observation_space: gym.Space | None) -> None:  # noqa: B027
        """Is called once with one environment's observation space, or ``None`` if that does not tell the state."""

    def begin(self, env: int, state: Hashable) -> None:  # noqa: B027
        """An episode of environment number ``env`` starts in ``state``."""

    @abstractmethod
    def listen(self, transition: Transition) -> float:
        """Learn from a step, and return its worth, which ``info`` reports."""

    def payment(self, worth: Worth) -> Worth:
        """What a step of this worth, or each in an array, adds to the reward."""
        return worth
