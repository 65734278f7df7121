"""What each wrapper that we understand does to a batch of observations, and how that is undone."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from gym_transfer.states import batches
from gym_transfer.states.batches import Batch

# Statistics of fewer observations than this are replaced, and those that count as so many hardly move again.
_FEW_OBSERVATIONS = 1000
_SETTLED_COUNT = 1e12


class Stage:
    """One wrapper. ``inner`` is the space of what it is given."""

    def __init__(self, inner: gym.Space) -> None:
        self.inner: Any = inner

    def forward(self, batch: Batch) -> Batch:
        """Return what the wrapper makes of these observations."""
        raise NotImplementedError

    def backward(self, batch: Batch) -> Batch:
        """Return the latest observations that the wrapper was given, from what it has made of them."""
        raise NotImplementedError


class Unknown(Stage):
    """A wrapper of the user's that keeps the space. What it does counts as the environment's own work.

    So frames can still be read from a stack beneath it, but no model is run from there, since that would leave it out.
    """

    def forward(self, batch: Batch) -> Batch:
        return batch

    def backward(self, batch: Batch) -> Batch:
        return batch


class Transpose(Stage):
    """``VecTransposeImage``, which a model puts on by itself."""

    def _transposed(self, batch: Batch, order: tuple[int, ...]) -> Batch:
        if isinstance(self.inner, spaces.Dict):
            images = [name for name, part in self.inner.items() if is_image_space(part)]
            return batch | {name: batch[name].transpose(order) for name in images}
        return batch.transpose(order)

    def forward(self, batch: Batch) -> Batch:
        return self._transposed(batch, (0, 3, 1, 2))

    def backward(self, batch: Batch) -> Batch:
        return self._transposed(batch, (0, 2, 3, 1))


class Flatten(Stage):
    """Gymnasium's ``FlattenObservation``."""

    def forward(self, batch: Batch) -> Batch:
        if isinstance(self.inner, spaces.Box):
            return batch.reshape(len(batch), -1)
        rows = range(batches.length(batch))
        return np.array([spaces.flatten(self.inner, batches.value_at(batch, row)) for row in rows])

    def backward(self, batch: Batch) -> Batch:
        return batches.stack([spaces.unflatten(self.inner, row) for row in batch], self.inner)


class Stack(Stage, ABC):
    """A stack of ``count`` frames. What it makes depends on the past, so it has `join` in place of `forward`."""

    def __init__(self, inner: gym.Space, count: int) -> None:
        super().__init__(inner)
        self.count = count

    @abstractmethod
    def join(self, frames: list[Batch]) -> Batch:
        """Return the stacks of these frames, which come oldest first."""

    def padding(self, first: Batch) -> Batch:
        """Return what stands for the frames before an episode's first."""
        return batches.map_arrays(np.zeros_like, first)


class VecStack(Stack):
    """SB3's ``VecFrameStack``, which joins the frames along an axis that they have."""

    def __init__(self, wrapper: Any) -> None:
        stacks = wrapper.stacked_obs
        super().__init__(wrapper.venv.observation_space, stacks.n_stack)
        if isinstance(self.inner, spaces.Dict):
            stacks = dict(stacks.sub_stacked_observations)
        self._stacks = stacks

    def join(self, frames: list[Batch]) -> Batch:
        def joined(stack: Any, *parts: np.ndarray) -> np.ndarray:
            # The stack has the dtype of the space, so it rounds normalised whole numbers towards 0.
            return np.concatenate(parts, stack.stack_dimension).astype(stack.stacked_obs.dtype)

        return batches.map_arrays(joined, self._stacks, *frames)

    def backward(self, batch: Batch) -> Batch:
        return batches.map_arrays(
            lambda stack, part: np.split(part, self.count, stack.stack_dimension)[-1], self._stacks, batch
        )


class GymnasiumStack(Stack):
    """Gymnasium's ``FrameStackObservation``, which puts the frames along a new axis."""

    def __init__(self, inner: gym.Space, count: int, padding_type: str, padding_value: Any) -> None:
        super().__init__(inner, count)
        self._padding = None if padding_type == "reset" else padding_value

    def join(self, frames: list[Batch]) -> Batch:
        return batches.map_arrays(lambda *parts: np.stack(parts, axis=1), *frames)

    def backward(self, batch: Batch) -> Batch:
        return batches.select(batch, (slice(None), -1))

    def padding(self, first: Batch) -> Batch:
        if self._padding is None:
            return first
        return batches.stack([self._padding] * batches.length(first), self.inner)


class GymnasiumNormalizer(Stage):
    """Gymnasium's ``NormalizeObservation``. Each environment has its own statistics, and the first one's serve."""

    def __init__(self, inner: gym.Space, statistics: Any, epsilon: float) -> None:
        super().__init__(inner)
        self._statistics = statistics
        self._epsilon = epsilon

    def forward(self, batch: Batch) -> Batch:
        return ((batch - self._statistics.mean) / np.sqrt(self._statistics.var + self._epsilon)).astype(np.float32)


class VecNormalizer(Stage):
    """SB3's ``VecNormalize``. It clips and rounds, so it is not undone; `Tap` reads from beneath it."""

    def __init__(self, wrapper: Any) -> None:
        inner = wrapper.venv.observation_space
        if isinstance(inner, spaces.Dict):
            # In a Dict, the wrapper has written its own space over each image's, in the environment's very object.
            overwritten = [name for name in wrapper.norm_obs_keys if _is_normalized_image(inner[name], wrapper)]
            images = {name: spaces.Box(0, 255, inner[name].shape, np.uint8) for name in overwritten}
            inner = spaces.Dict(list((inner.spaces | images).items()))
        super().__init__(inner)
        self.wrapper = wrapper

    def forward(self, batch: Batch) -> Batch:
        return self.wrapper.normalize_obs(batch)

    def settle(self, batch: Batch) -> None:
        """Keep the statistics from drifting. Untrained ones are first taken from these observations."""
        if not self.wrapper.training:
            return
        statistics = self.wrapper.obs_rms
        if not isinstance(statistics, dict):
            statistics = {None: statistics}
            batch = {None: batch}
        for name, moments in statistics.items():
            if moments.count < _FEW_OBSERVATIONS:
                moments.mean = batch[name].mean(axis=0, dtype=float)
                variances = batch[name].var(axis=0, dtype=float)
                moments.var = np.where(variances > 0, variances, 1)
            moments.count = _SETTLED_COUNT


def _is_normalized_image(space: Any, wrapper: Any) -> bool:
    return len(space.shape) == 3 and space == spaces.Box(-wrapper.clip_obs, wrapper.clip_obs, space.shape, np.float32)
