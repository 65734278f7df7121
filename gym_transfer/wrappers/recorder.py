"""The recorder for one Gymnasium environment."""

from copy import deepcopy
from typing import Any, TypeVar

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_transfer.data.transition import Listener
from gym_transfer.states import KeyFunction, env_key
from gym_transfer.wrappers.dispatcher import Dispatcher, Info
from gym_transfer.wrappers.stack import Layer, freeze, layers

Argument = TypeVar("Argument")


class _Live:
    """An argument in a spec that goes on learning. Gymnasium copies and caches specs, which would leave it behind."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Live":
        return _Live(memo.get(id(self.value), self.value))  # a copied environment has its own


def live(value: object) -> object:
    """What a spec should hold in place of ``value``, so that `current` gives it as it is by then."""
    return None if value is None else _Live(value)


def current(value: Argument) -> Argument:
    """An argument as it was given; from a spec, a copy of its present state."""
    return deepcopy(value.value) if isinstance(value, _Live) else value  # type: ignore[return-value]


def find_autoreset(env: gym.Env) -> object:
    """The ``Autoreset`` wrapper in ``env``, if any. Its attribute ``autoreset`` says that the next step will reset."""
    return next((layer for layer in layers(env) if isinstance(layer, gym.wrappers.Autoreset)), None)


class Recorder(Layer, gym.Wrapper, RecordConstructorArgs):
    """Tell a listener of each episode and each `Transition`, and add to the reward if it is a `RewardTerm`.

    A reset that arrives through ``step``, as under ``Autoreset``, is no transition and earns nothing.

    Args:
        env: The environment.
        listener: What learns from the steps.
        state_key: Maps an observation to its state; needed for continuous observations.
        frozen: Start in evaluation mode.
        raw: Give the listener copies of the observations in place of their keys.
    """

    _FOR_VECTORS = "use Vector{}, or its form in sb3_ext"

    def __init__(
        self,
        env: gym.Env,
        listener: Listener,
        state_key: KeyFunction | None = None,
        frozen: bool = False,
        raw: bool = False,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"env must be one environment, got {env!r}; {self._FOR_VECTORS.format(type(self).__name__)}"
            )
        gym.Wrapper.__init__(self, env)
        self.dispatcher = Dispatcher(
            current(listener), env_key(env, state_key, raw), (env.observation_space, env.action_space), 1, frozen
        )
        RecordConstructorArgs.__init__(
            self, listener=live(self.dispatcher.listener), state_key=state_key, frozen=frozen, raw=raw
        )
        self._autoreset, self._terminated, self._truncated = find_autoreset(env), False, False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        if options:
            self.note_options(options)
        self._terminated = self._truncated = False
        self.dispatcher.begin(0, self.dispatcher.read(observation))
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        resets = self._autoreset is not None and getattr(self._autoreset, "autoreset", False)
        observation, reward, terminated, truncated, info = self.env.step(action)
        dispatcher = self.dispatcher
        state = dispatcher.read(observation)
        # Nothing follows a termination, and a truncated episode that runs again was reset, by whatever means.
        if resets or self._terminated or (self._truncated and not (terminated or truncated)):
            dispatcher.begin(0, state)
            if dispatcher.term is not None:
                info = {"extrinsic_reward": reward, **info, dispatcher.term.info_name: 0.0, "extrinsic_so_far": 0.0}
        else:
            reward, info = dispatcher.step(0, action, state, observation, reward, terminated, truncated, info)
        self._terminated, self._truncated = terminated, truncated
        return observation, reward, terminated, truncated, info

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if name == "frozen":  # Gymnasium would stop at the outermost layer
            freeze(self, value)
            return True
        return super().set_wrapper_attr(name, value, force=force)
