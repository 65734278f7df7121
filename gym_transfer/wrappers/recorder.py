"""The recorder for one Gymnasium environment."""

from copy import deepcopy
from typing import Any, TypeVar

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_transfer._layers import layers
from gym_transfer.data.tasks import goal_of
from gym_transfer.data.transition import Listener
from gym_transfer.states import KeyFunction, env_key
from gym_transfer.wrappers.dispatcher import Dispatcher, Info
from gym_transfer.wrappers.stack import Layer, freeze

Argument = TypeVar("Argument")


class _Live:
    """An argument in a spec that goes on learning. Gymnasium copies and caches specs, which would leave it behind."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Live":
        # If the whole environment is being copied, the memo already holds the copy's own value.
        return _Live(memo.get(id(self.value), self.value))


def live(value: object) -> object:
    """What a spec should hold in place of ``value``, so that `current` gives it as it is by then."""
    return None if value is None else _Live(value)


def current(value: Argument) -> Argument:
    """An argument as it was given; from a spec, a copy of its present state."""
    if isinstance(value, _Live):
        return deepcopy(value.value)  # type: ignore[return-value]
    return value


def find_autoreset(env: gym.Env) -> object:
    """The ``Autoreset`` wrapper in ``env``, if any. Its attribute ``autoreset`` says that the next step will reset."""
    return next((layer for layer in layers(env) if isinstance(layer, gym.wrappers.Autoreset)), None)


_KNOWN_PACKAGES = ("gymnasium", "gymnasium_robotics", "minigrid", "stable_baselines3", "gym_transfer")


def _may_reset_unseen(env: gym.Env) -> bool:
    """Whether a layer might reset inside ``step``. In the packages that we know, only ``Autoreset`` does."""
    return any(type(layer).__module__.partition(".")[0] not in _KNOWN_PACKAGES for layer in layers(env))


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
            advice = self._FOR_VECTORS.format(type(self).__name__)
            raise TypeError(f"env must be one environment, got {env!r}; {advice}")
        gym.Wrapper.__init__(self, env)
        listener = current(listener)
        spaces = (env.observation_space, env.action_space)
        self.dispatcher = Dispatcher(listener, env_key(env, state_key, raw), spaces, num_envs=1, frozen=frozen)
        RecordConstructorArgs.__init__(self, listener=live(listener), state_key=state_key, frozen=frozen, raw=raw)
        self.dispatcher.watch_goals(self._task_listener(), lambda: [goal_of(env)])
        self._autoreset = find_autoreset(env)
        self._may_reset_unseen = _may_reset_unseen(env)
        self._terminated = False
        self._truncated = False
        self._step_count_at_end: Any = None

    def note_arguments(self, **arguments: Any) -> None:
        RecordConstructorArgs.__init__(self, **arguments)

    def _task_listener(self) -> object:
        """What is told when the goal moves."""
        return self.dispatcher.listener

    def _begin(self, state: Any) -> None:
        if self.dispatcher.reads_goals:
            self.dispatcher.see_goal(0, goal_of(self.env))
        self.dispatcher.begin(0, state)

    def _step_count(self) -> Any:
        """The steps in this episode, as MiniGrid's environments and ours count them; None for others."""
        return getattr(self.env.unwrapped, "step_count", None)

    def _was_reset_after_the_end(self, terminated: bool, truncated: bool) -> bool:
        """Whether the step that followed an episode's end was really a reset.

        It need not be. A wrapper further out, such as MiniGrid's ``NoDeath``, can cancel a termination and step on.
        """
        if not self._terminated:
            return not (terminated or truncated)  # a time limit cuts off every step until a reset
        if not self._may_reset_unseen:
            return False
        if not self._step_count_at_end:
            return True
        return bool(self._step_count() != self._step_count_at_end + 1)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        if options:
            self.note_options(options)
        self._terminated = False
        self._truncated = False
        self._begin(self.dispatcher.read(observation))
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        was_reset = self._autoreset is not None and getattr(self._autoreset, "autoreset", False)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not was_reset and (self._terminated or self._truncated):
            was_reset = self._was_reset_after_the_end(terminated, truncated)

        dispatcher = self.dispatcher
        state = dispatcher.read(observation)
        if was_reset:
            self._begin(state)
            if dispatcher.term is not None:
                info = {"extrinsic_reward": reward, **info, dispatcher.term.info_name: 0.0, "extrinsic_so_far": 0.0}
        else:
            reward, info = dispatcher.step(0, action, state, observation, reward, terminated, truncated, info)

        self._terminated = terminated
        self._truncated = truncated
        if terminated and self._may_reset_unseen:
            self._step_count_at_end = self._step_count()
        return observation, reward, terminated, truncated, info

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if name == "frozen":  # Gymnasium would stop at the outermost layer
            freeze(self, value)
            return True
        return super().set_wrapper_attr(name, value, force=force)
