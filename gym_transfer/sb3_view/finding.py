"""Finding the stages between an environment and a model."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, NormalizeObservation
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from gym_transfer._layers import layers
from gym_transfer.sb3_view import stages
from gym_transfer.sb3_view.layouts import with_channels_last
from gym_transfer.sb3_view.stages import Stage


def stages_of(model: Any) -> list[Stage]:
    """Return a model's stages, innermost first. They end at a wrapper that changes the space in an unknown way."""
    venv = model.get_env()
    if venv is None:
        own_space = with_channels_last(model.observation_space)
        return [] if own_space == model.observation_space else [stages.Transpose(own_space)]
    known = takewhile(lambda stage: stage is not None, _from_outside(venv))
    return [stage for stage in known if stage is not None][::-1]


def _from_outside(venv: Any) -> Iterator[Stage | None]:
    """Yield a stage for each wrapper that changes the observations, or None for an unknown one."""
    *wrappers, base = layers(venv)
    for wrapper in wrappers:
        if isinstance(wrapper, VecNormalize) and wrapper.norm_obs:
            yield stages.VecNormalizer(wrapper)
        elif isinstance(wrapper, VecFrameStack):
            yield stages.VecStack(wrapper)
        elif isinstance(wrapper, VecTransposeImage) and not wrapper.skip:
            yield stages.Transpose(wrapper.venv.observation_space)
        elif wrapper.observation_space != wrapper.venv.observation_space:
            yield None
    if isinstance(base, DummyVecEnv):
        yield from _in_this_process(base.envs[0])
    else:
        yield from _in_a_worker(base)


def _in_this_process(env: gym.Env) -> Iterator[Stage | None]:
    *wrappers, _ = layers(env)
    for wrapper in wrappers:
        inner = wrapper.env.observation_space
        if isinstance(wrapper, FrameStackObservation):
            yield stages.GymnasiumStack(inner, wrapper.stack_size, wrapper.padding_type, wrapper.padding_value)
        elif isinstance(wrapper, FlattenObservation):
            yield stages.Flatten(inner)
        elif isinstance(wrapper, NormalizeObservation):
            yield stages.GymnasiumNormalizer(inner, wrapper.obs_rms, wrapper.epsilon)
        elif wrapper.observation_space != inner:
            yield None
        elif isinstance(wrapper, gym.ObservationWrapper):
            yield stages.Unknown(inner)


def _in_a_worker(base: Any) -> Iterator[Stage | None]:
    """A worker tells its wrappers' classes and attributes, but neither their order nor the spaces between them."""
    space = base.observation_space
    is_normalized = all(base.env_is_wrapped(NormalizeObservation))
    is_stacked = all(base.env_is_wrapped(FrameStackObservation))
    if is_normalized and not is_stacked:
        statistics, epsilon = (base.get_attr(name, 0)[0] for name in ("obs_rms", "epsilon"))
        if statistics.mean.shape == space.shape:
            yield stages.GymnasiumNormalizer(space, statistics, epsilon)
    if is_normalized or not is_stacked:
        return

    names = ("stack_size", "padding_type", "padding_value", "stacked_obs")
    count, padding_type, padding_value, example = (base.get_attr(name, 0)[0] for name in names)
    is_flat_box = isinstance(space, spaces.Box) and isinstance(example, np.ndarray) and space.shape == (example.size,)
    if is_flat_box and example.ndim > 1:
        space = spaces.Box(space.low.reshape(example.shape), space.high.reshape(example.shape), dtype=space.dtype)
        yield stages.Flatten(space)
    frame = _last_of_a_stack(space)
    if frame is not None and batch_space(frame, count) == space:
        yield stages.GymnasiumStack(frame, count, padding_type, padding_value)


def _last_of_a_stack(space: Any) -> gym.Space | None:
    """Return the space of one frame, if this may be a stack of Gymnasium's."""
    if isinstance(space, spaces.Dict):
        parts: list[Any] = [(name, _last_of_a_stack(part)) for name, part in space.items()]
        return None if any(part is None for _, part in parts) else spaces.Dict(parts)
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.Discrete(space.nvec[-1], start=space.start[-1])
    if isinstance(space, spaces.Box) and len(space.shape) > 1:
        return spaces.Box(space.low[-1], space.high[-1], dtype=space.dtype)  # type: ignore[arg-type]
    return None
