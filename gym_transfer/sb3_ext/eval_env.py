"""A frozen copy of a model's wrappers around another environment, in which the model can be evaluated."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import RecordEpisodeStatistics, RecordVideo
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
)

from gym_transfer.sb3_view import takes_masks
from gym_transfer.sb3_view.running import mask_reader
from gym_transfer.states import batches
from gym_transfer.states.observations import pick
from gym_transfer.wrappers import FirstVisitBonus, freeze
from gym_transfer.wrappers.controls import BonusControls, ShapingControls

# These change no observation and no action, and some hold an open file.
_LEFT_OUT = (
    Monitor,
    VecMonitor,
    RecordEpisodeStatistics,
    RecordVideo,
    VecVideoRecorder,
    BonusControls,
    ShapingControls,
    FirstVisitBonus,
)


class _Tap(gym.Wrapper):
    """Notes what the task itself pays and says, beneath all wrappers."""

    paid = 0.0
    last: tuple[bool, dict[str, Any]] = (False, {})

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.paid += float(reward)
        self.last = (terminated, dict(info))
        return observation, reward, terminated, truncated, info


class _Echo(VecEnvWrapper):
    """Shows one environment as several, since a copied vector wrapper has room for as many as it was trained with."""

    def __init__(self, env: gym.Env, num_envs: int) -> None:
        super().__init__(DummyVecEnv([lambda: env]))
        self.num_envs = num_envs

    @property
    def unwrapped(self) -> VecEnv:
        return self

    def _repeated(self, batch: Any) -> Any:
        return batches.map_arrays(lambda values: np.repeat(values, self.num_envs, axis=0), batch)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return self.venv.get_attr(attr_name) * len(list(self._get_indices(indices)))

    def reset(self) -> Any:
        observations = self.venv.reset()
        self.reset_infos = self.venv.reset_infos * self.num_envs
        return self._repeated(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(actions[:1])

    def step_wait(self) -> Any:
        observations, rewards, dones, (info,) = self.venv.step_wait()
        self.reset_infos = self.venv.reset_infos * self.num_envs
        infos = [deepcopy(info) for _ in range(self.num_envs)]
        return self._repeated(observations), self._repeated(rewards), self._repeated(dones), infos


class _SeenThrough(gym.Wrapper):
    """A task whose observations and actions pass through vector wrappers. Its rewards and its endings are its own."""

    def __init__(self, tap: _Tap, venv: VecEnv) -> None:
        super().__init__(tap)
        self._tap = tap
        self.inner_venv = venv
        self.observation_space = venv.observation_space
        self.action_space = venv.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.inner_venv.seed(seed)
        self.inner_venv.set_options(options)
        return deepcopy(pick(self.inner_venv.reset(), 0)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._tap.paid = 0.0
        observations, _, dones, infos = self.inner_venv.step(np.array([action] * self.inner_venv.num_envs))
        terminated, info = self._tap.last
        observation = infos[0]["terminal_observation"] if dones[0] else pick(observations, 0)
        return deepcopy(observation), self._tap.paid, terminated, bool(dones[0]) and not terminated, info


class SeenPolicy:
    """A model in an environment that `frozen_twin` has returned, which needs nothing more but the action masks."""

    def __init__(self, model: Any, twin: gym.Env) -> None:
        self._model = model
        self._read_masks = None
        if takes_masks(model):
            self._read_masks = mask_reader(twin.inner_venv if isinstance(twin, _SeenThrough) else twin)

    def predict(self, observation: Any, *arguments: Any, **options: Any) -> Any:
        if self._read_masks is not None:
            options["action_masks"] = self._read_masks()[0]
        return self._model.predict(observation, *arguments, **options)


def _copied_around(inner: Any, originals: list[Any], memo: dict[int, Any]) -> Any:
    """Copy wrappers, the innermost first, each around the copy before. ``memo`` maps what they wrap to ``inner``."""
    for layer in originals:
        if not isinstance(layer, _LEFT_OUT):
            inner = object.__new__(type(layer))
            memo[id(layer)] = inner
            for name, value in vars(layer).items():
                # SB3's wrappers keep their class's members under this name, and those cannot be copied.
                vars(inner)[name] = value if name == "class_attributes" else deepcopy(value, memo)
            if isinstance(inner, VecNormalize):
                inner.training = False
            elif hasattr(type(inner), "update_running_mean"):  # Gymnasium's normalisers
                inner.update_running_mean = False
        memo[id(layer)] = inner
    return inner


def frozen_twin(wrappers: list[Any], task: gym.Env, vector_layers: list[Any], env: gym.Env) -> gym.Env:
    """Return ``env`` as a model sees it, or ``env`` itself if no wrapper changes that.

    Args:
        wrappers: Those around one of the model's training environments, the innermost first.
        task: The environment that they wrap.
        vector_layers: The model's vector environment, and then each wrapper around it.
        env: The environment to evaluate in.
    """
    base, *vector_wrappers = vector_layers
    if all(isinstance(layer, (*_LEFT_OUT, VecTransposeImage)) for layer in wrappers + vector_wrappers):
        return env
    tap = _Tap(env)
    memo: dict[int, Any] = {id(task): tap, id(task.unwrapped): env.unwrapped}
    single = _copied_around(tap, wrappers, memo)
    freeze(single)
    echo = _Echo(single, base.num_envs)
    memo[id(base)] = echo
    venv = _copied_around(echo, vector_wrappers, memo)
    freeze(venv)
    return _SeenThrough(tap, venv)
