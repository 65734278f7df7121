"""What a network must offer in order to be taught, and how far its answers are from a teacher's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch.nn import functional

from gym_transfer.states.actions import Actions, check_action_space, has_bounds
from gym_transfer.states.batches import Batch

SPREAD = 0.1
"""With Discrete actions, an actor spreads this much probability over all of them, so that it goes on exploring."""
NOISE = 0.3
"""With continuous ones, it keeps this deviation, in units of half their range."""

# A critic of actions is taught that missing the teacher's by half their range loses so many deviations of the values.
_COST_OF_A_MISS = 0.5
_WEIGHT_OF_VALUES = 0.5


class Answer(NamedTuple):
    """A student's outputs for some states.

    Attributes:
        choices: The logits of Discrete actions, or the continuous action scaled to [-1, 1].
        values: A column for each critic, or None if it has none.
        deviations: The deviation of its exploration along each action, on the scale of the choices, if it has one.
    """

    choices: torch.Tensor
    values: torch.Tensor | None = None
    deviations: torch.Tensor | None = None


class Student(ABC):
    """An actor and its critics.

    Critics are taught values of mean 0 and deviation 1, whatever the task pays. `finish` then folds the true scale
    into their last layers.

    Attributes:
        module: Holds all weights that are taught.
        actions: The space of the actions.
        middle: The middle of each continuous action's range.
        half_range: The distance from there to its bounds.
        value_layers: The last layer of each critic.
        values_actions: Whether the critics take a continuous action, or only the state.
    """

    values_actions = False

    def __init__(self, module: torch.nn.Module, action_space: gym.Space, critics: list[torch.nn.Module]) -> None:
        if isinstance(action_space, spaces.MultiDiscrete):
            raise ValueError(f"a warm start needs actions that are Discrete or a Box of floats, got {action_space}")
        check_action_space(action_space)
        if isinstance(action_space, spaces.Box) and not has_bounds(action_space):
            raise ValueError(
                f"continuous actions must have bounds, got {action_space}; declare the range that the task uses"
            )
        self.module = module
        self.actions = Actions.of_bounded(action_space)
        self.value_layers = [_last_layer(critic) for critic in critics]
        self.device = next(module.parameters()).device
        self.middle = self.tensor((self.actions.high + self.actions.low) / 2)
        self.half_range = self.tensor(np.maximum(self.actions.high - self.actions.low, 1e-12) / 2)

    @abstractmethod
    def answer(self, inputs: Batch, tried: torch.Tensor | None = None) -> Answer:
        """Return its outputs. Critics of actions value the ``tried`` ones, and give nothing without them."""

    def prepare(self) -> None:  # noqa: B027
        """Set what needs no teaching, before the first lesson."""

    def finish(self, mean: float, deviation: float) -> None:
        """Give the critics the scale of the true values."""
        with torch.no_grad():
            for layer in self.value_layers:
                layer.weight.mul_(deviation)
                layer.bias.mul_(deviation).add_(mean)

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        """Return numbers on the student's device."""
        return torch.as_tensor(values, dtype=torch.get_default_dtype(), device=self.device)

    @contextmanager
    def in_mode(self, training: bool) -> Iterator[None]:
        """Switch layers such as batch normalisation for a while, and gradients with them."""
        modes = {part: part.training for part in self.module.modules()}
        self.module.train(training)
        try:
            with torch.set_grad_enabled(training):
                yield
        finally:
            for part, mode in modes.items():
                part.training = mode

    def greedy(self, choices: torch.Tensor) -> np.ndarray:
        """Return the encoded action of each choice."""
        if self.actions.are_discrete:
            return choices.argmax(dim=1).cpu().numpy()
        return choices.clamp(-1, 1).cpu().numpy()

    def behavior(self, inputs: Batch) -> torch.Tensor:
        """Return the probability of each Discrete action, or the continuous action scaled to [-1, 1]."""
        choices = self.answer(inputs).choices
        if self.actions.are_discrete:
            return choices.softmax(dim=1)
        return choices.clamp(-1, 1)

    def loss(self, inputs: Batch, actions: np.ndarray, values: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
        """Return how far it is from these encoded actions, and from those of the standardised values that are known."""
        tried = None
        if self.values_actions:
            reach = rng.uniform(size=(len(actions), 1))
            others = (actions + reach * rng.standard_normal(actions.shape)).clip(-1, 1)
            values = values - _COST_OF_A_MISS * np.square(others - actions).mean(axis=1)
            tried = self.tensor(others)
        answer = self.answer(inputs, tried)
        loss = self._action_loss(answer.choices, actions)
        if answer.deviations is not None:
            loss = loss + (answer.deviations / NOISE).log().square().mean()
        is_known = np.isfinite(values)
        if answer.values is not None and is_known.any():
            errors = answer.values[is_known] - self.tensor(values[is_known, None])
            loss = loss + _WEIGHT_OF_VALUES * functional.smooth_l1_loss(errors, torch.zeros_like(errors))
        return loss

    def _action_loss(self, choices: torch.Tensor, actions: np.ndarray) -> torch.Tensor:
        if self.actions.are_discrete:
            return functional.cross_entropy(choices, self.tensor(actions).long(), label_smoothing=SPREAD)
        wanted = self.tensor(actions)
        # Actions are clipped, so going beyond a bound is no error where the teacher goes up to it.
        is_beyond = (wanted.abs() > 1 - 1e-6) & (choices * wanted > 1)
        return (choices - wanted).masked_fill(is_beyond, 0).square().mean()


def _last_layer(critic: torch.nn.Module) -> Any:
    layers = [part for part in critic.modules() if isinstance(part, torch.nn.Linear)]
    if not layers or layers[-1].bias is None:
        raise ValueError("a critic must end in a torch.nn.Linear with a bias")
    return layers[-1]
