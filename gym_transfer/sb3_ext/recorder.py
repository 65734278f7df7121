"""The recorder for Stable-Baselines3. It lives in the learner's process, in a wrapper or in a callback."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from gym_transfer._internals.sb3 import last_observations, pending_reset_options
from gym_transfer.data.tasks import GOAL_ATTRIBUTE
from gym_transfer.data.transition import Listener
from gym_transfer.sb3_ext.buffers import RECEIPT
from gym_transfer.sb3_ext.observations import latest_frame, normalizes_observations, original_observations, own_layout
from gym_transfer.states import INFO_KEY, KeyFunction, WorkerKey, minigrid
from gym_transfer.states.observations import pick
from gym_transfer.wrappers.dispatcher import Dispatcher, Info
from gym_transfer.wrappers.stack import Layer, freeze, layers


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
            self.check_ending(env, observation, state, start, terminated)
            yield self.step(env, actions[env], state, observation, rewards[env], terminated, truncated, info)
            self._see_goals([env])
            self.begin(env, start)


class CallbackDispatcher(VecDispatcher):
    """A `VecDispatcher` for a callback, made when training starts.

    Its listener is given what ``read`` makes of each observation, as that was before any normalisation, and of the key
    that a `RecordStateKey` has recorded with it.
    """

    def __init__(self, callback: BaseCallback, listener: Listener, read: Callable[[Any, Any], Any]) -> None:
        venv = callback.training_env
        self._normalizer: Any = callback.model.get_vec_normalize_env()
        super().__init__(venv, listener, read)
        # After an early stop or an evaluation, the model's last observation is not where the environment is.
        # Only a reset vouches for it; otherwise the first step is left out.
        observations = last_observations(callback.model)
        if callback.locals["reset_num_timesteps"] and observations is not None:
            self.read_reset(original_observations(self._normalizer, observations), range(venv.num_envs))

    @classmethod
    def of_states(
        cls,
        callback: BaseCallback,
        listener: Listener,
        space: gym.Space,
        key: KeyFunction | None,
        entry: str | None = None,
    ) -> "CallbackDispatcher":
        """Return one whose listener is given observations of ``space``. With ``entry`` they are part of a ``Dict``."""
        if normalizes_observations(callback.model.get_vec_normalize_env()):
            raise ValueError("normalised observations drift, so they are no states; use VecNormalize(norm_obs=False)")
        keys = WorkerKey(space, key, callback.training_env.has_attr(minigrid.MARKER_ATTRIBUTE))
        if keys.hidden:
            return cls(callback, listener, keys)

        def copy_observation(observation: Any, recorded_key: Any) -> Any:
            return own_layout(observation if entry is None else observation[entry], space)

        return cls(callback, listener, copy_observation)

    def read_locals(self, values: dict[str, Any]) -> None:
        """Take in the step that ``learn`` has just made."""
        rewards = values["rewards"]
        if self._normalizer is not None:
            rewards = self._normalizer.get_original_reward()
        actions = values.get("clipped_actions", values["actions"])  # an on-policy agent draws beyond a Box's bounds
        observations = original_observations(self._normalizer, values["new_obs"])
        infos = values["infos"]
        if normalizes_observations(self._normalizer):
            infos = list(map(self._with_original_ending, infos))
        for _ in self.read_step(actions, observations, rewards, values["dones"], infos):
            pass  # a callback changes no reward

    def _with_original_ending(self, info: Info) -> Info:
        """The normaliser keeps no copy of an episode's last observation, so that is worked out, to within rounding."""
        if "terminal_observation" not in info:
            return info
        latest = latest_frame(info["terminal_observation"], self._normalizer.venv.observation_space)
        return info | {"terminal_observation": self._normalizer.unnormalize_obs(latest)}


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
        self.note_options(options[0])
        for env in range(1, self.num_envs):
            self.dispatcher.see_options(options[env], [env])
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
