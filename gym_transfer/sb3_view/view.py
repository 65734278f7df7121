"""The way from an environment's own observations to a model's inputs, and back."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer.sb3_view.finding import stages_of
from gym_transfer.sb3_view.layouts import own_layout
from gym_transfer.sb3_view.stages import GymnasiumNormalizer, Stack, Stage, Transpose, VecNormalizer
from gym_transfer.states import Codec, batches, describe
from gym_transfer.states.batches import Batch

Pasts = dict[int, list[Batch]]
"""The latest frames of each stack, by the number of its stage."""

_RAW_ENDING = "raw_terminal_observation"


class ModelView:
    """The stages between an environment and a model, and the `Level`s between those.

    Attributes:
        levels: Those at which the observations have not passed ``VecNormalize``, outermost first.
        readable: Those of them whose observations can be worked out from what the model's environment returns.
    """

    def __init__(self, model: Any) -> None:
        stages = stages_of(model)
        spaces = [*[stage.inner for stage in stages], model.observation_space]
        top = next((number for number, stage in enumerate(stages) if isinstance(stage, VecNormalizer)), len(stages))
        normalizer: Any = stages[top] if top < len(stages) else None
        self.model = model
        self.levels = [
            Level(spaces[number], stages[number:top], stages[number:], normalizer) for number in range(top, -1, -1)
        ]
        self.readable = [level for level in self.levels if not level.passes(GymnasiumNormalizer)]

    @property
    def whole(self) -> "Level":
        """The level of all that the model sees, as its user's environment gives it."""
        outermost, *others = self.readable
        if others and isinstance(others[0].ahead[0], Transpose):
            return others[0]
        return outermost

    @property
    def frame(self) -> "Level":
        """The level just beneath the innermost frame stack, or `whole` if there is none."""
        beneath_a_stack = [level for level in self.readable if level.ahead and isinstance(level.ahead[0], Stack)]
        return beneath_a_stack[-1] if beneath_a_stack else self.whole

    def taken_by(self, codec: Codec, owner: str) -> "Level":
        """Return the `fitting` level for the codec of a policy or a world, which may take more than its own space."""
        spaces: list[Any] = [level.space for level in self.readable if codec.fits(level.space)]
        spaces.append(codec.observation_space)
        return self.fitting(spaces, owner)

    def fitting(self, spaces: list[gym.Space], owner: str) -> "Level":
        """Return the outermost readable level that has one of the spaces which a policy or a world takes."""
        for level in [self.whole, *self.readable]:
            if any(describe.same_space(level.space, space) for space in spaces):
                return level
        raise ValueError(
            f"the {owner} was made for observations of {spaces[-1]}, but the model observes "
            f"{self.model.observation_space}. Only frame stacks, flattening, VecNormalize and SB3's own handling of "
            "images may lie between them, and a stack outside VecNormalize can be read only a frame at a time"
        )


class Level:
    """The observations at one point on their way to a model.

    Attributes:
        space: Their space.
        ahead: The stages that they have yet to pass, innermost first.
    """

    def __init__(
        self, space: gym.Space, to_undo: list[Stage], ahead: list[Stage], normalizer: VecNormalizer | None
    ) -> None:
        self.space = space
        self.ahead = ahead
        self._to_undo = to_undo[::-1]
        self._normalizer = normalizer

    def passes(self, kind: type[Stage]) -> bool:
        """Whether a stage of this kind lies ahead."""
        return any(isinstance(stage, kind) for stage in self.ahead)

    # Towards the model

    def _forward(
        self, batch: Batch, frames_of: Callable[[int, Stack, Batch], list[Batch]], settle: bool, normalizes: bool = True
    ) -> Batch:
        for number, stage in enumerate(self.ahead):
            if isinstance(stage, VecNormalizer) and not normalizes:
                continue
            if settle and isinstance(stage, VecNormalizer):
                stage.settle(batch)
            batch = stage.join(frames_of(number, stage, batch)) if isinstance(stage, Stack) else stage.forward(batch)
        return batch

    def inputs(
        self, observations: Batch, pasts: Pasts | None, is_first: np.ndarray, normalizes: bool = True
    ) -> tuple[Batch, Pasts]:
        """Return what the model receives when these are its episodes' latest observations, and the new pasts.

        A replay buffer gets them as they are without ``VecNormalize``, so for that it never ``normalizes``.
        """
        new_pasts: Pasts = {}

        def frames_of(number: int, stack: Stack, latest: Batch) -> list[Batch]:
            padding = stack.padding(latest)
            earlier = [padding] * (stack.count - 1)
            if pasts is not None:
                earlier = [_where(is_first, padding, frame) for frame in pasts[number][1:]]
            new_pasts[number] = [*earlier, deepcopy(latest)]
            return new_pasts[number]

        return self._forward(observations, frames_of, settle=False, normalizes=normalizes), new_pasts

    def inputs_with_any_past(self, observations: Batch, rng: np.random.Generator) -> Batch:
        """Return inputs in which each earlier frame is padding, the same or any other, so that none of them matters."""
        return self._forward(observations, partial(_any_past, rng), settle=False)

    def settle_statistics(self, observations: Batch, rng: np.random.Generator) -> None:
        """Keep ``VecNormalize``'s statistics of the observations from drifting. Untrained ones are taken from these."""
        self._forward(observations, partial(_any_past, rng), settle=True)

    # Back from what the model's environment returns

    def tap(self) -> None:
        """From now on, have each episode's last observation kept before the normaliser changes it."""
        if self._normalizer is not None:
            beneath = self._normalizer.wrapper.venv
            beneath.step_wait = _KeepEndings(beneath)

    def unnormalized(self, observations: Batch) -> Batch:
        """Return the latest observations of the model's environment, or those that its normaliser has just had."""
        if self._normalizer is None:
            return observations
        return self._normalizer.wrapper.get_original_obs()

    @staticmethod
    def with_unnormalized_ending(info: dict[str, Any]) -> dict[str, Any]:
        """Return the like of one environment's info."""
        if _RAW_ENDING not in info:
            return info
        return info | {"terminal_observation": info[_RAW_ENDING]}

    def read(self, observation: Any) -> Any:
        """Return a copy of this level's observation, from one that is `unnormalized`."""
        if self._to_undo:
            batch = batches.map_arrays(lambda values: np.asarray(values)[None], observation)
            for stage in self._to_undo:
                batch = stage.backward(batch)
            observation = batches.value_at(batch, 0)
        return own_layout(observation, self.space)


class _KeepEndings:
    """Takes the place of ``step_wait`` beneath the normaliser. A wrapper there would upset ``EvalCallback``."""

    def __init__(self, venv: Any) -> None:
        self.venv = venv

    def __call__(self) -> Any:
        result = type(self.venv).step_wait(self.venv)
        for info in result[3]:
            if "terminal_observation" in info:
                info[_RAW_ENDING] = deepcopy(info["terminal_observation"])
        return result


def _where(is_chosen: np.ndarray, chosen: Batch, others: Batch) -> Batch:
    def choose(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.where(is_chosen.reshape(-1, *[1] * (first.ndim - 1)), first, second)

    return batches.map_arrays(choose, chosen, others)


def _any_past(rng: np.random.Generator, number: int, stack: Stack, latest: Batch) -> list[Batch]:
    n_rows = batches.length(latest)
    frames = []
    for _ in range(stack.count - 1):
        rows = np.where(rng.random(n_rows) < 1 / 4, np.arange(n_rows), rng.permutation(n_rows))
        frames.append(_where(rng.random(n_rows) < 1 / 4, stack.padding(latest), batches.select(latest, rows)))
    return [*frames, latest]
