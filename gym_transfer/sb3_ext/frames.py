"""The way from an environment's own observations to a model's inputs, through frame stacks and normalisation."""

from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

from gym_transfer.data.layouts import in_layout, with_channels_last
from gym_transfer.sb3_ext.observations import normalizes_observations, own_layout
from gym_transfer.states import Codec, batches
from gym_transfer.states.batches import Batch
from gym_transfer.wrappers.stack import layers

# Statistics of fewer observations than this are replaced, and those that count as so many hardly move again.
_FEW_OBSERVATIONS = 1000
_SETTLED_COUNT = 1e12


def _last_of_a_stack(space: Any) -> gym.Space:
    """Return a space for one frame of Gymnasium's stack, which does not tell the space that it was made from."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(name, _last_of_a_stack(part)) for name, part in space.items()])
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.Discrete(space.nvec[-1], start=space.start[-1])
    return spaces.Box(space.low[-1], space.high[-1], dtype=space.dtype)


class Frames:
    """Makes a model's inputs from observations of ``space``, and finds those again in what the model sees.

    Attributes:
        space: The space of the observations.
        count: How many of them make one input.
    """

    def __init__(self, model: Any, space: gym.Space, is_one_frame: bool) -> None:
        self.model = model
        self.space = space
        self.count = 1
        self._is_one_frame = is_one_frame
        self._normalizer = model.get_vec_normalize_env()
        self._layers = list(layers(model.get_env()))[::-1]
        self._vec_stack = next((layer for layer in self._layers if isinstance(layer, VecFrameStack)), None)
        if is_one_frame and self._vec_stack is not None:
            self.count = self._vec_stack.stacked_obs.n_stack
        elif is_one_frame:
            (self.count,) = model.get_env().get_attr("stack_size", 0)

    @classmethod
    def fitting(cls, model: Any, codec: Codec, owner: str) -> "Frames":
        """Return the way from the observations that a policy or a world takes, whole stacks or single frames."""
        whole_spaces = cls.whole_spaces(model)
        if codec.observation_space is None:
            return cls(model, whole_spaces[-1], is_one_frame=False)
        for space in whole_spaces:
            if codec.fits(space):
                return cls(model, space, is_one_frame=False)
        for space in cls.frame_spaces(model, codec.observation_space):
            if codec.fits(space):
                return cls(model, space, is_one_frame=True)
        raise ValueError(
            f"the {owner} was made for observations of {codec.observation_space}, but the model observes "
            f"{model.observation_space}. Only a frame stack, VecNormalize and SB3's own handling of images may lie "
            "between them"
        )

    @staticmethod
    def whole_spaces(model: Any) -> list[gym.Space]:
        """Return the spaces in which all that the model sees may be given: its own, and that with channels last."""
        space = model.observation_space
        venv = model.get_env()
        if venv is None or any(isinstance(layer, VecTransposeImage) for layer in layers(venv)):
            return [space, with_channels_last(space)]
        return [space]

    @staticmethod
    def frame_spaces(model: Any, expected: gym.Space | None) -> list[gym.Space]:
        """Return the like for one frame, or none if no frames are stacked. The ``expected`` space serves if it can."""
        venv = model.get_env()
        for layer in layers(venv):
            if isinstance(layer, VecFrameStack):
                return [layer.venv.observation_space, with_channels_last(layer.venv.observation_space)]
        if venv is None or not all(venv.env_is_wrapped(FrameStackObservation)):
            return []
        stacked = venv.unwrapped.observation_space
        if expected is not None and batch_space(expected, *venv.get_attr("stack_size", 0)) == stacked:
            return [expected]
        return [_last_of_a_stack(stacked)]

    def _stack_axes(self) -> Any:
        """Return the axis of a batch along which the vector wrapper stacks, for each part of an observation."""
        stacks: Any = self._vec_stack and self._vec_stack.stacked_obs
        if isinstance(self.space, spaces.Dict):
            return {name: stack.stack_dimension for name, stack in stacks.sub_stacked_observations.items()}
        return stacks.stack_dimension

    def _with_any_past(self, observations: Batch, rng: np.random.Generator) -> list[Batch]:
        """Return the frames, oldest first. An earlier one is blank, the same or any other, so that none matters."""
        n_rows = batches.length(observations)
        frames = []
        for _ in range(self.count - 1):
            rows = np.where(rng.random(n_rows) < 1 / 4, np.arange(n_rows), rng.permutation(n_rows))
            frame = batches.select(observations, rows)
            is_blank = rng.random(n_rows) < 1 / 4
            for values in batches.arrays_of(frame):
                values[is_blank] = 0
            frames.append(frame)
        return [*frames, observations]

    def _through_wrappers(self, observations: Batch, rng: np.random.Generator, settle: bool = False) -> Batch:
        frames = self._with_any_past(observations, rng)
        if self.count > 1 and self._vec_stack is None:
            frames = [batches.map_arrays(lambda *parts: np.stack(parts, axis=1), *frames)]
        for layer in self._layers:
            if isinstance(layer, VecFrameStack) and len(frames) > 1:
                frames = [in_layout(frame, layer.venv.observation_space) for frame in frames]
                frames = [
                    batches.map_arrays(lambda axis, *parts: np.concatenate(parts, axis), self._stack_axes(), *frames)
                ]
            elif isinstance(layer, VecNormalize) and layer.norm_obs:
                frames = [in_layout(frame, layer.venv.observation_space) for frame in frames]
                if settle and layer.training:
                    _settle(layer, frames[-1])
                frames = [layer.normalize_obs(frame) for frame in frames]
        return frames[-1]

    def settle_statistics(self, observations: Batch, rng: np.random.Generator) -> None:
        """Keep ``VecNormalize``'s statistics of the observations from drifting. Untrained ones are taken from these."""
        self._through_wrappers(observations, rng, settle=True)

    def seen_by_the_model(self, observations: Batch, rng: np.random.Generator) -> Batch:
        """Return the observations as the model's environment would give them."""
        return in_layout(self._through_wrappers(observations, rng), self.model.observation_space)

    def inputs(self, observations: Batch, rng: np.random.Generator) -> Any:
        """Return the tensors that the model's networks take."""
        tensors, _ = self.model.policy.obs_to_tensor(self.seen_by_the_model(observations, rng))
        return tensors

    @cached_property
    def _is_normalized_before_stacking(self) -> bool:
        """The normaliser's copy of the original observation is then a single frame."""
        if not normalizes_observations(self._normalizer) or self._vec_stack is None:
            return False
        return self._layers.index(self._normalizer) < self._layers.index(self._vec_stack)

    def latest(self, observation: Any) -> Any:
        """Return the observation of ``space`` in one that the model has seen, before any normalisation."""
        if self._is_normalized_before_stacking:
            if not self._is_one_frame:
                raise ValueError("whole stacks cannot be read from beneath VecNormalize; put it around VecFrameStack")
            return own_layout(observation, self.space)
        if self.count == 1:
            return own_layout(observation, self.space)
        batch = batches.map_arrays(lambda values: np.asarray(values)[None], observation)
        if self._vec_stack is None:
            batch = in_layout(batch, self._layers[0].observation_space)
            return own_layout(batches.value_at(batches.value_at(batch, 0), -1), self.space)
        batch = in_layout(batch, self._vec_stack.observation_space)
        batch = batches.map_arrays(lambda part, axis: np.split(part, self.count, axis)[-1], batch, self._stack_axes())
        return own_layout(batches.value_at(in_layout(batch, self.space), 0), self.space)


def _settle(normalizer: VecNormalize, observations: Batch) -> None:
    statistics: Any = normalizer.obs_rms
    if not isinstance(statistics, dict):
        statistics = {None: statistics}
        observations = {None: observations}
    for name, moments in statistics.items():
        if moments.count < _FEW_OBSERVATIONS:
            moments.mean = observations[name].mean(axis=0, dtype=float)
            variances = observations[name].var(axis=0, dtype=float)
            moments.var = np.where(variances > 0, variances, 1)
        moments.count = _SETTLED_COUNT
