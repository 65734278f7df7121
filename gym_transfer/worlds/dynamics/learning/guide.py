"""Training an actor and a critic on short imagined runs, by the gradient through the model.

This is how Dreamer learns its behaviour (Hafner et al., 2020), here on the observations themselves.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gym_transfer.worlds.dynamics.learning.descent import (
    Scaling,
    descend,
    draw_rows,
    forward,
    hidden_layer,
    in_own_units,
    tensor,
    trainable,
)
from gym_transfer.worlds.dynamics.networks import Guide, Outcomes, Physics
from gym_transfer.worlds.dynamics.steps import Steps
from gym_transfer.worlds.dynamics.vectors import Controls, States

_HIDDEN = (64, 64)
_BATCH = 96
_DEPTH = 8
_LAMBDA = 0.9
_RATE = 3e-3
_NOISE = 0.3
# This keeps the actor's outputs where tanh still has a slope.
_COST_OF_LARGE_OUTPUTS = 0.003
_PULL_OF_THE_TARGET = 0.1
# As a share of the rewards' range, for each factor of e by which a step is too novel.
_COST_OF_NOVELTY = 0.1
_LARGEST_SHARE_OF_THE_BEST = 0.1


class Imagined(NamedTuple):
    """The model in which a guide is trained. Unless it ``is_curious``, an unfamiliar step costs something."""

    layout: States
    controls: Controls
    physics: Physics
    outcomes: Outcomes
    is_curious: bool


class _Runs(NamedTuple):
    """Imagined runs. The first axis is the depth, and ``states`` has one more than the others."""

    states: Tensor
    outputs: Tensor
    rewards: Tensor
    chances: Tensor


class _Dreamer:
    """Runs an actor in the model, so that the gradient passes through each step.

    An actor would find the model's errors and live off them. So each step gets noise of the size of those errors, and
    pays less for being more novel than nine in ten held-out steps.
    """

    def __init__(self, model: Imagined, inputs: Scaling, rng: np.random.Generator) -> None:
        physics = model.physics
        self.model = model
        self.rng = rng
        self._means, self._spreads = map(tensor, inputs)
        self._physics = list(map(tensor, physics.weights))
        self._outcomes = list(map(tensor, model.outcomes.weights))
        self._bounds = tensor(model.outcomes.bounds)
        self._low, self._high, self._noise, self._whitening = map(
            tensor, (physics.low, physics.high, physics.noise, physics.whitening)
        )
        is_cautious = physics.familiar < math.inf and not model.is_curious
        self.caution = _COST_OF_NOVELTY * float(np.ptp(model.outcomes.bounds[:, 0])) * is_cautious

    def scaled(self, states: Tensor) -> Tensor:
        """Return what the actor and the critic read."""
        return (states - self._means) / self._spreads

    def _normal(self, like: Tensor) -> Tensor:
        return torch.from_numpy(self.rng.standard_normal(like.shape, dtype=np.float32))

    def _controls(self, outputs: Tensor) -> Tensor:
        """Return noisy controls. A discrete choice is one-hot, and passes the gradient of its chances back."""
        controls = self.model.controls
        wishes = outputs + _NOISE * self._normal(outputs)
        if not controls.choices:
            return torch.tanh(wishes)
        chances = torch.cat([torch.softmax(wishes[:, choice], dim=1) for choice in controls.choices], dim=1)
        return torch.from_numpy(controls.nearest(wishes.detach().numpy())) + chances - chances.detach()

    def run(self, actor: list[Tensor], starts: Tensor) -> _Runs:
        """Return a run from each start."""
        states = [starts]
        outputs = []
        controls = []
        hidden = []
        for _ in range(_DEPTH):
            outputs.append(forward(actor, self.scaled(states[-1])))
            controls.append(self._controls(outputs[-1]))
            hidden.append(hidden_layer(self._physics, torch.cat([states[-1], controls[-1]], dim=1)))
            offsets = torch.addcmul(self._physics[-1], self._noise, self._normal(starts))
            changes = torch.addmm(offsets, hidden[-1], self._physics[-2])
            states.append(torch.clamp(states[-1] + changes, self._low, self._high))

        parts = [torch.cat(states[:-1]), torch.cat(controls), torch.cat(states[1:])]
        if self.model.layout.has_goal:
            parts.append(torch.linalg.vector_norm(self.model.layout.gaps(parts[2]), dim=1, keepdim=True))
        going_on, at_the_end, logits = torch.clamp(forward(self._outcomes, torch.cat(parts, dim=1)), *self._bounds).T
        chances = torch.sigmoid(logits)
        rewards = torch.lerp(going_on, at_the_end, chances)
        if self.caution:
            novelties = (torch.cat(hidden) @ self._whitening).square().sum(dim=1)
            rewards = rewards - self.caution * torch.log(novelties / self.model.physics.familiar).relu()
        return _Runs(torch.stack(states), torch.stack(outputs), rewards.view(_DEPTH, -1), chances.view(_DEPTH, -1))


def _quantile_of_the_best(physics: Physics) -> float:
    """No imagined state counts as better than this quantile of the recorded ones, or values would feed on errors.

    The more exact the model is, the higher it may be. A goal that the data has seldom come near lies above a low one.
    """
    usual_error = math.sqrt(physics.usual_errors[1].max(initial=0))
    return 1 - min(usual_error, _LARGEST_SHARE_OF_THE_BEST)


def _lambda_returns(rewards: Tensor, discounts: Tensor, later: Tensor) -> Tensor:
    """Return G(t) = r(t) + discount(t) ((1 - λ) V(t + 1) + λ G(t + 1)), which ends in the last value."""
    returns = [later[-1]]
    own = (rewards + discounts * (1 - _LAMBDA) * later).unbind()
    for reward, discount in zip(own[::-1], (_LAMBDA * discounts).unbind()[::-1], strict=True):
        returns.append(torch.addcmul(reward, discount, returns[-1]))
    return torch.stack(returns[:0:-1])


def learn_guide(
    old: Guide | None,
    model: Imagined,
    steps: Steps,
    first_new: int,
    gamma: float,
    n_updates: int,
    rng: np.random.Generator,
) -> Guide:
    """Return a guide that goes on from the ``old`` one. Its runs begin in the recorded states."""
    (least, least_at_the_end, _), (most, most_at_the_end, _) = model.outcomes.bounds.tolist()
    unit = (most - least) / 4 or max(abs(most), abs(least_at_the_end) / 10, abs(most_at_the_end) / 10) or 1.0
    middle = (least + most) / 2 / (1 - gamma)
    spread = unit / math.sqrt(1 - gamma)
    lowest = min(0, least) / (1 - gamma) + min(0, least_at_the_end)
    highest = max(0, most) / (1 - gamma) + max(0, most_at_the_end)

    inputs = Scaling.of(steps.states)
    actions = Scaling(np.zeros(model.controls.width), np.ones(model.controls.width))
    values = Scaling(np.array([middle]), np.array([spread]))
    actor = trainable(None if old is None else old.actor, _HIDDEN, inputs, actions, rng)
    critic = trainable(None if old is None else old.critic, _HIDDEN, inputs, values, rng)
    target = [parameter.detach().clone() for parameter in critic]
    dreamer = _Dreamer(model, inputs, rng)
    quantile = _quantile_of_the_best(model.physics)
    starts = tensor(steps.states)
    batches = draw_rows(steps.numbers >= first_new, _BATCH, 0.25, rng)

    def loss() -> Tensor:
        with torch.no_grad():
            for slow, quick in zip(target, critic, strict=True):
                slow.lerp_(quick, _PULL_OF_THE_TARGET)
        runs = dreamer.run(actor, starts[next(batches)])
        seen = dreamer.scaled(runs.states).flatten(0, 1)
        worth = (middle + spread * forward(target, seen)).view(_DEPTH + 1, _BATCH)
        later = torch.minimum(worth[1:], torch.quantile(worth[0].detach(), quantile))
        discounts = gamma * (1 - runs.chances)
        returns = _lambda_returns(runs.rewards, discounts, later)
        weights = torch.cumprod(torch.cat([torch.ones(1, _BATCH), discounts[:-1].detach()]), dim=0)

        of_actor = _COST_OF_LARGE_OUTPUTS * runs.outputs.square().mean() - (weights * returns).mean() / spread
        wanted = (returns.detach().clamp(lowest, highest) - middle) / spread
        predicted = forward(critic, seen[:-_BATCH].detach()).view(_DEPTH, _BATCH)
        return of_actor + (weights * (predicted - wanted).square()).mean()

    descend(actor + critic, loss, n_updates, _RATE, largest_gradient=1.0)
    guide = Guide(
        in_own_units(actor, inputs, actions),
        in_own_units(critic, inputs, values),
        np.array(np.inf),
        np.array(dreamer.caution),
    )
    return guide._replace(best_value=np.array(np.quantile(guide.values(steps.states), quantile)))
