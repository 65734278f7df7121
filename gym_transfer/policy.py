"""The one protocol of a policy, which is Stable-Baselines3's ``predict``, and running any policy in an environment."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.sb3_view import is_model
from gym_transfer.states import Codec, env_key, minigrid
from gym_transfer.states.observations import split_batch

ActionFunction = Callable[[Any], Any]
"""A plain function from one observation to its action."""


class Prediction(NamedTuple):
    """What ``predict`` returns: the actions, and the recurrent state if there is one."""

    actions: np.ndarray
    state: Any = None


class Policy(Protocol):
    """Whatever has SB3's ``predict``: an SB3 model, a `QTable`, a plan, `QLearning` or `Explorer`."""

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        """Return the action for one observation, or the actions for a batch, and the recurrent state if any."""


def read_hidden_state(
    reader: minigrid.StateReader, space: gym.Space, observation: Any
) -> tuple[bytes, tuple[int, ...]]:
    """Return the key of the state behind the latest observation, and the shape that its action should have.

    ``evaluate_policy`` passes the observation as a batch of one.
    """
    batch = split_batch(observation, space)
    if batch is None:
        return reader.verified(observation), ()
    if len(batch) != 1:
        raise ValueError(f"this policy reads its state from one environment, so it takes no batch of {len(batch)}")
    return reader.verified(batch[0]), (1,)


class BoundPolicy:
    """A policy whose state is hidden, as on MiniGrid, together with the environment to read that state from.

    `success_rate` does this by itself. Use it for ``evaluate_policy``, or in a loop of your own. Any other policy is
    passed through unchanged.

    Args:
        policy: A table, a plan or an agent.
        env: The one environment whose observations `predict` will be given.
    """

    def __init__(self, policy: Any, env: gym.Env) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(f"env must be one Gymnasium environment, got {env!r}")
        self.policy = policy
        self.env = env
        self.reader: Any = None
        self._warned = False
        codec = getattr(policy, "codec", None)
        if isinstance(codec, Codec) and codec.hidden:
            self.reader = env_key(env, codec.state_key)
            if not isinstance(self.reader, minigrid.StateReader):
                raise ValueError(f"the policy's states were read from a MiniGrid environment's view, but got {env}")

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        """Return the policy's action in the environment's present state."""
        if self.reader is None:
            return self.policy.predict(
                observation, state=state, episode_start=episode_start, deterministic=deterministic
            )
        key, shape = read_hidden_state(self.reader, self.env.observation_space, observation)
        self._warn_of_another_level(key)
        action, _ = self.policy.predict(key, deterministic=deterministic)
        return Prediction(np.full(shape, action)[()])

    def _warn_of_another_level(self, key: bytes) -> None:
        if self._warned or self.reader.env.step_count > 0:
            return
        if self.policy.locate(key) < 0:
            self._warned = True
            warnings.warn(
                "this episode starts in a state that the policy has never seen, so its actions are arbitrary. Most "
                "MiniGrid levels are drawn anew at each reset; reset with the seed that the policy was learned on",
                stacklevel=3,
            )


class CallablePolicy:
    """A policy's greedy actions, both through ``predict`` and as a plain function, which remembers no earlier step."""

    def __init__(self, policy: Any) -> None:
        self.predict = policy.predict

    def __call__(self, observation: Any) -> Any:
        action, _ = self.predict(observation, deterministic=True)
        return plain_action(action)


class Actor:
    """Runs a `Policy` or a plain function in one environment, and carries a recurrent policy's state between steps.

    An SB3 model gets the observations through its own normaliser and frame stack, and the environment's action masks.

    Attributes:
        recurrent: Whether the policy has returned a state, so that its actions depend on the episode so far.
    """

    def __init__(self, policy: Policy | ActionFunction, env: gym.Env, deterministic: bool = True) -> None:
        policy = with_memory(policy)
        check_policy(policy, env.observation_space, env.action_space)
        self._function: Any = None
        self._policy: Policy
        self._deterministic = deterministic
        if is_model(policy):
            from gym_transfer.sb3_view.running import ModelPolicy  # this loads SB3

            self._policy = ModelPolicy(policy, env.observation_space, env)
        elif hasattr(policy, "predict"):
            self._policy = BoundPolicy(policy, env)
        elif deterministic:
            self._function = policy
        else:
            raise ValueError("deterministic=False needs a policy with predict(); a function is run as it is")
        self.recurrent = False
        self.reset()

    def reset(self) -> None:
        """Begin a new episode."""
        self._state = None
        self._episode_start = True

    def __call__(self, observation: Any) -> Any:
        """Return the next action."""
        if self._function is not None:
            return self._function(observation)
        starts = np.array([self._episode_start])
        action, self._state = self._policy.predict(observation, self._state, starts, self._deterministic)
        self._episode_start = False
        if self._state is not None:
            self.recurrent = True
        return plain_action(action)


def stands_for_predict(act: Any) -> Any:
    """Mark an agent's method that does what its ``predict`` does, but is not told where episodes start."""
    act.stands_for_predict = True
    return act


def with_memory(policy: Any) -> Any:
    """Return the agent in place of a method that `stands_for_predict`. Any other policy stays."""
    if getattr(policy, "stands_for_predict", False):
        return policy.__self__
    return policy


def plain_action(action: Any) -> Any:
    """Return a single number as a Python one, because toy-text environments look their actions up in a dict."""
    if isinstance(action, np.ndarray | np.generic) and action.ndim == 0:
        return action.item()
    return action


def check_policy(policy: Any, observation_space: gym.Space, action_space: gym.Space) -> None:
    """Refuse what is no policy, and one of ours for other spaces, whose actions would look valid and mean nothing."""
    if not hasattr(policy, "predict") and not callable(policy):
        raise TypeError(
            f"policy must have predict(), or be a function from an observation to an action; got {policy!r:.200}. "
            "For a plain array of values, pass QTable(values)"
        )
    codec = getattr(policy, "codec", None)
    if not isinstance(codec, Codec):
        return
    if codec.hidden or _has_extra_end(codec, observation_space):
        codec = codec.replace(observation_space=None)
    if not codec.fits(observation_space, action_space):
        raise ValueError(
            f"the policy was made for observations of {codec.observation_space} and actions of {codec.action_space}, "
            f"but the environment has {observation_space} and {action_space}"
        )


def _has_extra_end(codec: Codec, observed: gym.Space) -> bool:
    """Whether ``observed`` is the codec's space with the terminal state that an export may append."""
    ours = codec.observation_space
    if not isinstance(ours, spaces.Discrete) or not isinstance(observed, spaces.Discrete):
        return False
    return bool(observed.start == ours.start and observed.n == ours.n + 1)
