"""Training an actor by the gradient through the model, and critics on the recorded steps.

This follows SAC-SVG (Amos et al., 2021). A critic that learns from imagined steps lives off the model's errors, so it
gets some only where the model is nearly exact.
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
    frozen,
    in_own_units,
    step_chances,
    tensor,
    trainable,
)
from gym_transfer.worlds.dynamics.networks import Guide, Outcomes, Physics, guide_inputs, outcome_inputs
from gym_transfer.worlds.dynamics.steps import Steps
from gym_transfer.worlds.dynamics.vectors import Controls, States

_HIDDEN = (128, 128)
_BATCH = 128
_DEPTH = 2
_RATE = 2e-3
# The noise is added before the tanh, in proportion to the usual size of the actor's controls.
_NOISE = 0.35
_SMALLEST_SIZE = 0.1
# This keeps the actor's outputs where tanh still has a slope.
_COST_OF_LARGE_OUTPUTS = 0.003
_PULL_OF_THE_TARGET = 0.03
# Up to half of the runs go on from earlier ones, and none once the model's relative error reaches this.
_ERROR_WITHOUT_TRUST = 0.03
_NEW_CHAINS = 16


class Imagined(NamedTuple):
    """The model in which a guide is trained. The steps before ``first_valid`` come from other physics."""

    layout: States
    controls: Controls
    physics: Physics
    outcomes: Outcomes
    first_valid: int


class _Runs(NamedTuple):
    """Imagined runs. Each of ``outputs`` and ``pairs``, which a critic reads, has an entry more than the steps."""

    outputs: Tensor
    pairs: list[Tensor]
    rewards: Tensor
    chances: Tensor
    ends: Tensor


class _Dreamer:
    """Runs an actor in the model, so that the gradient passes through each step."""

    def __init__(self, model: Imagined, inputs: Scaling, rng: np.random.Generator) -> None:
        physics = model.physics
        self.model = model
        self.rng = rng
        self.size = 1.0
        self._means, self._spreads = map(tensor, inputs)
        self._physics = frozen(physics.weights)
        self._outcomes = frozen(model.outcomes.weights)
        self._bounds = tensor(model.outcomes.bounds)
        self._low, self._high, self._noise = map(tensor, (physics.low, physics.high, physics.noise))

    def _scaled(self, states: Tensor) -> Tensor:
        if self.model.layout.has_goal:
            states = torch.cat([states, self.model.layout.gaps(states)], dim=1)
        return (states - self._means) / self._spreads

    def _normal(self, like: Tensor) -> Tensor:
        return torch.from_numpy(self.rng.standard_normal(like.shape, dtype=np.float32))

    def _controls(self, outputs: Tensor) -> Tensor:
        """Return noisy controls. A discrete choice is one-hot, and passes the gradient of its chances back."""
        controls = self.model.controls
        wishes = outputs.add(self._normal(outputs), alpha=_NOISE * self.size)
        if not controls.choices:
            return torch.tanh(wishes)
        chances = torch.cat([torch.softmax(wishes[:, choice], dim=1) for choice in controls.choices], dim=1)
        return torch.from_numpy(controls.nearest(wishes.detach().numpy())) + chances - chances.detach()

    def _step(self, states: Tensor, controls: Tensor) -> Tensor:
        """Each step gets noise of the size of the model's errors, so that the actor cannot count on fine details."""
        changes = forward(self._physics, torch.cat([states, controls], dim=1))
        return torch.clamp(torch.addcmul(states + changes, self._noise, self._normal(states)), self._low, self._high)

    def run(self, actor: list[Tensor], starts: Tensor) -> _Runs:
        """Return a run from each start."""
        states = [starts]
        seen = []
        outputs = []
        controls: list[Tensor] = []
        for depth in range(_DEPTH + 1):
            if depth:
                states.append(self._step(states[-1], controls[-1]))
            seen.append(self._scaled(states[-1]))
            outputs.append(forward(actor, seen[-1]))
            controls.append(self._controls(outputs[-1]))
        if not self.model.controls.choices:
            self.size = max(_SMALLEST_SIZE, float(outputs[0].detach().tanh().abs().mean()))

        parts = [torch.cat(states[:-1]), torch.cat(controls[:-1]), torch.cat(states[1:])]
        if self.model.layout.has_goal:
            parts.append(torch.linalg.vector_norm(self.model.layout.gaps(parts[2]), dim=1, keepdim=True))
        going_on, at_the_end, logits = torch.clamp(forward(self._outcomes, torch.cat(parts, dim=1)), *self._bounds).T
        chances = torch.sigmoid(logits)
        rewards = torch.lerp(going_on, at_the_end, chances)
        pairs = [torch.cat(pair, dim=1) for pair in zip(seen, controls, strict=True)]
        return _Runs(torch.cat(outputs), pairs, rewards.view(_DEPTH, -1), chances.view(_DEPTH, -1), states[-1].detach())


def learn_guide(
    old: Guide | None,
    model: Imagined,
    steps: Steps,
    first_new: int,
    gamma: float,
    n_updates: int,
    rng: np.random.Generator,
) -> Guide:
    """Return a guide that goes on from the ``old`` one. Its runs begin where the ``steps`` end.

    In place of a step from other physics, the critics get the first step of its run. They also get that of each run
    that goes on from an earlier one. Otherwise nothing would correct a value that is too high where no step has been.
    """
    paid, chances = model.outcomes.of(outcome_inputs(model.layout, steps.states, steps.controls, steps.next_states))
    (least, least_at_the_end, _), (most, most_at_the_end, _) = model.outcomes.bounds.tolist()
    unit = (most - least) / 4 or max(abs(most), abs(least_at_the_end) / 10, abs(most_at_the_end) / 10) or 1.0
    middle = float(np.median(paid)) / (1 - gamma)
    spread = unit / math.sqrt(1 - gamma)
    lowest = min(0, least) / (1 - gamma) + min(0, least_at_the_end)
    highest = max(0, most) / (1 - gamma) + max(0, most_at_the_end)

    inputs = Scaling.of(guide_inputs(model.layout, steps.states))
    actions = Scaling(np.zeros(model.controls.width), np.ones(model.controls.width))
    both = Scaling(*map(np.append, inputs, actions))
    values = Scaling(np.array([middle]), np.array([spread]))
    actor = trainable(None if old is None else old.actor, _HIDDEN, inputs, actions, rng)
    critics = [trainable(None if old is None else old.critics[number], _HIDDEN, both, values, rng) for number in (0, 1)]
    targets = [[parameter.detach().clone() for parameter in critic] for critic in critics]
    dreamer = _Dreamer(model, inputs, rng)
    recorded = both(np.hstack([guide_inputs(model.layout, steps.states), steps.controls]))
    starts = tensor(steps.next_states)
    rewards = tensor(paid)
    discounts = tensor(gamma * (1 - chances))
    is_valid = torch.from_numpy(steps.numbers >= model.first_valid)
    batches = draw_rows(step_chances(steps.ages, steps.numbers >= first_new), _BATCH, rng)
    error = float(np.mean(model.physics.noise / model.physics.scales))
    n_imagined = round(_BATCH / 2 * max(0, 1 - error / _ERROR_WITHOUT_TRUST))
    carried = starts[:0]

    def worth(pairs: Tensor) -> Tensor:
        return middle + spread * torch.minimum(*(forward(target, pairs) for target in targets))[:, 0]

    def loss() -> Tensor:
        nonlocal carried
        for target, parameter in zip(targets[0] + targets[1], critics[0] + critics[1], strict=True):
            target.lerp_(parameter.detach(), _PULL_OF_THE_TARGET)
        rows = next(batches)
        runs = dreamer.run(actor, torch.cat([carried, starts[rows[len(carried) :]]]))
        is_recorded = is_valid[rows] & (torch.arange(_BATCH) >= len(carried))
        goes_on = runs.chances.amax(dim=0) < 0.5
        carried = runs.ends[goes_on][_NEW_CHAINS : _NEW_CHAINS + n_imagined]  # so the oldest chains drop out
        returns = worth(runs.pairs[-1])
        for depth in reversed(range(_DEPTH)):
            returns = runs.rewards[depth] + gamma * (1 - runs.chances[depth]) * returns
        of_actor = _COST_OF_LARGE_OUTPUTS * runs.outputs.square().mean() - returns.mean() / spread

        with torch.no_grad():
            after_the_recorded = rewards[rows] + discounts[rows] * (worth(runs.pairs[0]) + returns) / 2
            pairs = torch.where(is_recorded[:, None], recorded[rows], runs.pairs[0])
            wanted = torch.where(is_recorded, after_the_recorded, returns)
            wanted = (wanted.clamp(lowest, highest) - middle) / spread
        return of_actor + sum((forward(critic, pairs)[:, 0] - wanted).square().mean() for critic in critics) / 2

    descend(actor + critics[0] + critics[1], loss, n_updates, _RATE, largest_gradient=1.0)
    return Guide(
        in_own_units(actor, inputs, actions),
        tuple(in_own_units(critic, both, values) for critic in critics),
        np.array(dreamer.size),
    )
