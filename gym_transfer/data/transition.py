"""The one record of a step, and what it takes to be told of them."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol


class Transition(NamedTuple):
    """A step that an environment really took. A reset is never one.

    Attributes:
        env: The environment's number, among those that run side by side.
        state: The key of the state that was left. An embedding is given observations in place of keys.
        action: What the agent did.
        reward: The extrinsic reward: as it was beneath the innermost of our reward wrappers.
        next_state: The state that was entered, also at an episode's end.
        terminated: Whether the episode ended for good.
        truncated: Whether it was cut off, as far as the recorder can see.
        observation: What the agent saw in ``next_state``. Copy it if you keep it.
        full_reward: The reward as it reached the recorder, with all that inner wrappers added.

    A recorder fills in every field. For `World.observe`, the last two may be left out.
    """

    env: int
    state: Any
    action: Any
    reward: float
    next_state: Any
    terminated: bool
    truncated: bool = False
    observation: Any = None
    full_reward: Any = None


class Listener(Protocol):
    """Whatever learns from experience. A recorder tells it of each episode's start and of each step."""

    def begin(self, env: int, state: Hashable) -> None:
        """An episode of environment number ``env`` starts in ``state``."""

    def listen(self, transition: Transition) -> float | None:
        """A step was taken. Only a `RewardTerm` returns something."""
