"""The recorder for Stable-Baselines3. It lives in the learner's process, in a wrapper or in a callback."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from gym_transfer._internals.sb3 import last_observations, pending_reset_options
from gym_transfer._layers import layers
from gym_transfer.data.tasks import GOAL_ATTRIBUTE
from gym_transfer.data.transition import Listener
from gym_transfer.sb3_ext.buffers import RECEIPT
from gym_transfer.sb3_view.view import Level
from gym_transfer.states import INFO_KEY, KeyFunction, WorkerKey, minigrid
from gym_transfer.states.observations import pick
from gym_transfer.wrappers.dispatcher import Dispatcher, Info
from gym_transfer.wrappers.stack import Layer, freeze


class VecDispatcher(Dispatcher):
    """A `Dispatcher` that reads what an SB3 vector environment returns."""

    def __init__(self, venv: VecEnv, listener: Listener, read: Any, frozen: bool = False) -> None:
        super().__init__(listener, read, (venv.observation_space, venv.action_space), venv.num_envs, frozen)
        self._base = venv.unwrapped
        self.watch_goals(listener, self._read_goals)

    def _read_goals(self) -> list[Any]:
        if self._base.has_attr(GOAL_ATTRIBUTE):
            return self._base.get_attr(GOAL_ATTRIBUTE)
        return [None] * self._base.num_envs

    def _see_goals(self, envs: Sequence[int]) -> None:
        """Ask these environments for their goals, after a reset."""
        if self.reads_goals:
            for env, goal in zip(envs, self._base.get_attr(GOAL_ATTRIBUTE, envs), strict=True):
                self.see_goal(env, goal)

    def read_reset(self, observations: VecEnvObs, envs: Sequence[int]) -> None:
        """These environments were reset."""
        self._see_goals(envs)
        for env in envs:
            self.begin(env, self._first_state(observations, env))

    def _first_state(self, observations: VecEnvObs, env: int) -> Any:
        return self.read(pick(observations, env), self._base.reset_infos[env].get(INFO_KEY))

    def read_step(self, actions: Any, *result: Any) -> Iterator[tuple[float, Info]]:
        """Take in what ``step`` returned. Yields each environment's reward and info, while it is in its new state."""
        observations, rewards, dones, infos = result
        # DummyVecEnv rounds rewards to float32 and SubprocVecEnv does not; rounding both makes them agree.
        rewards = rewards.astype(np.float32).tolist()
        for env, done in enumerate(dones.tolist()):
            info = infos[env]
            if not done:
                observation = pick(observations, env)
                state = self.read(observation, info.get(INFO_KEY))
                yield self.step(env, actions[env], state, observation, rewards[env], False, False, info)
                continue

            # The environment has been reset, and `observations` already holds the next episode's first.
            observation = info["terminal_observation"]
            state = self.read(observation, info.get(INFO_KEY))
            start = self._first_state(observations, env)
            truncated = bool(info.get("TimeLimit.truncated"))
            terminated = not truncated
            if isinstance(self._base, DummyVecEnv):  # it still holds the very object that the environment returned
                self.check_ending(
                    env, self._base.buf_infos[env]["terminal_observation"], state, start, terminated, False
                )
            else:
                self.check_ending(env, observation, state, start, terminated, is_copy=True)
            yield self.step(env, actions[env], state, observation, rewards[env], terminated, truncated, info)
            self._see_goals([env])
            self.begin(env, start)


class CallbackDispatcher(VecDispatcher):
    """A `VecDispatcher` for a callback, made when training starts.

    Its listener is given what ``read`` makes of each observation of a ``level``, and of the key that a `RecordStateKey`
    has recorded with it. Without ``read``, it is given no states.
    """

    def __init__(
        self, callback: BaseCallback, listener: Listener, level: Level, read: Callable[[Any, Any], Any] | None
    ) -> None:
        def read_level(observation: Any, recorded_key: Any) -> Any:
            return None if read is None else read(level.read(observation), recorded_key)

        venv = callback.training_env
        self._level = level
        self._normalizer: Any = callback.model.get_vec_normalize_env()
        super().__init__(venv, listener, read_level)
        if read is not None:
            level.tap()
        # After an early stop or an evaluation, the model's last observation is not where the environment is.
        # Only a reset vouches for it; otherwise the first step is left out.
        observations = last_observations(callback.model)
        if callback.locals["reset_num_timesteps"] and observations is not None:
            self.read_reset(level.unnormalized(observations), range(venv.num_envs))

    def read_locals(self, values: dict[str, Any]) -> None:
        """Take in the step that ``learn`` has just made."""
        rewards = values["rewards"]
        if self._normalizer is not None:
            rewards = self._normalizer.get_original_reward()
        actions = values.get("clipped_actions", values["actions"])  # an on-policy agent draws beyond a Box's bounds
        observations = self._level.unnormalized(values["new_obs"])
        infos = list(map(self._level.with_unnormalized_ending, values["infos"]))
        for _ in self.read_step(actions, observations, rewards, values["dones"], infos):
            pass  # a callback changes no reward


def as_seen(observation: Any, recorded_key: Any) -> Any:
    """The ``read`` that hands over the observation itself."""
    return observation


def state_reader(venv: VecEnv, space: gym.Space, key: KeyFunction | None) -> Callable[[Any, Any], Any]:
    """Return the ``read`` for a listener that tells states apart. It hands over MiniGrid's hidden ones as keys."""
    keys = WorkerKey(space, key, venv.has_attr(minigrid.MARKER_ATTRIBUTE))
    return keys if keys.hidden else as_seen


class VecRecorder(Layer, VecEnvWrapper):
    """`Recorder` for SB3, with one listener for all environments."""

    def __init__(
        self, venv: VecEnv, listener: Listener, state_key: KeyFunction | None = None, frozen: bool = False
    ) -> None:
        name = type(self).__name__
        if not isinstance(venv, VecEnv):
            raise TypeError(f"venv must be an SB3 vector environment, such as make_vec_env gives, got {venv!r}")
        if any(isinstance(layer, VecNormalize) for layer in layers(venv)):
            raise ValueError(
                f"{name} must see raw states, and DQN would never store its reward outside VecNormalize; "
                f"use the order VecNormalize({name}(venv))"
            )
        VecEnvWrapper.__init__(self, venv)
        read = WorkerKey(venv.observation_space, state_key, venv.has_attr(minigrid.MARKER_ATTRIBUTE))
        self.dispatcher: VecDispatcher = VecDispatcher(venv, listener, read, frozen)

    def reset(self) -> VecEnvObs:
        options = pending_reset_options(self)
        for env in range(self.num_envs):
            self.note_options(options[env], [env])
        observations = self.venv.reset()
        self.dispatcher.read_reset(observations, range(self.num_envs))
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, inner_infos = self.venv.step_wait()
        steps = self.dispatcher.read_step(self._actions, observations, rewards, dones, inner_infos)
        totals = []
        infos = []
        for env, (total, info) in enumerate(steps):
            paid = total - float(np.float32(rewards[env]))
            totals.append(total)
            infos.append(self.annotate(env, info, paid, total))
        return observations, np.array(totals, dtype=np.float32), dones, infos

    def annotate(self, env: int, info: Info, paid: float, total: float) -> Info:
        """The info of a step in which this layer ``paid``. A `Receipt` from further inside is kept up to date."""
        receipt = info.get(RECEIPT)
        if receipt is not None:
            info[RECEIPT] = receipt._replace(total=receipt.total + paid)
        return info

    def _owns(self, name: str) -> bool:
        return name in ("frozen", "beta") and hasattr(type(self), name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if self._owns(attr_name):
            return [getattr(self, attr_name) for _ in self._get_indices(indices)]
        return super().get_attr(attr_name, indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if not self._owns(attr_name):
            super().set_attr(attr_name, value, indices)
        elif indices is not None:
            raise ValueError(f"{attr_name} is shared by all environments, so indices must be None, got {indices!r}")
        elif attr_name == "frozen":
            freeze(self, value)
        else:
            for layer in layers(self):
                if isinstance(layer, VecRecorder) and layer._owns(attr_name):
                    setattr(layer, attr_name, value)
