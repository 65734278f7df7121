"""Training an actor by the gradient through the model, and critics on the recorded steps.

This follows SAC-SVG (Amos et al., 2021). A critic that learns from imagined steps lives off the model's errors, so it
gets some only where the model is nearly exact.
"""

import math
from copy import copy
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
from gym_transfer.worlds.dynamics.networks import Guide, Outcomes, Physics, outcome_inputs
from gym_transfer.worlds.dynamics.planning.outlook import Outlook
from gym_transfer.worlds.dynamics.steps import Steps
from gym_transfer.worlds.dynamics.vectors import Controls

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
# At each update, so many of the runs that have gone on for longest make way for new ones.
_RUNS_THAT_RETIRE = 16
_FEWEST_PAIRS_WITH_WAYPOINTS = 20_000


class Imagined(NamedTuple):
    """The model in which a guide is trained. The steps before ``first_valid`` come from other physics.

    Without ``outcomes``, a step pays only the outlook's progress, and none ends an episode.
    """

    outlook: Outlook
    controls: Controls
    physics: Physics
    outcomes: Outcomes | None
    first_valid: int


class _Runs(NamedTuple):
    """Imagined runs. Each of ``outputs`` and ``pairs``, which a critic reads, has an entry more than the steps.

    ``ends`` holds the last state of each, and beside it its waypoint.
    """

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
        if model.outcomes is not None:
            self._outcomes = frozen(model.outcomes.weights)
            self._bounds = tensor(model.outcomes.bounds)
        self._outlook = copy(model.outlook)
        if physics.frame is not None:
            frame = physics.frame
            self._outlook.frame = frame._replace(rates=tensor(frame.rates), kept=tensor(frame.kept))
        self._low, self._high, self._noise = map(tensor, (physics.low, physics.high, physics.noise))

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
        frame = self._outlook.frame
        if frame is None:
            return self._own_step(states, controls)
        headings = frame.headings(states, torch)
        own = frame.own(states, headings, torch)
        return states + frame.turned(self._own_step(own, controls) - own, headings, torch)

    def _own_step(self, states: Tensor, controls: Tensor) -> Tensor:
        changes = forward(self._physics, torch.cat([states, controls], dim=1))
        return torch.clamp(torch.addcmul(states + changes, self._noise, self._normal(states)), self._low, self._high)

    def _outcomes_of(self, states: Tensor, controls: Tensor, next_states: Tensor) -> tuple[Tensor, Tensor]:
        if self.model.outcomes is None:
            return torch.zeros(len(states)), torch.zeros(len(states))
        parts = [states, controls, next_states]
        layout = self._outlook.layout
        if layout.has_goal:
            parts.append(torch.linalg.vector_norm(layout.gaps(next_states), dim=1, keepdim=True))
        going_on, at_the_end, logits = torch.clamp(forward(self._outcomes, torch.cat(parts, dim=1)), *self._bounds).T
        chances = torch.sigmoid(logits)
        return torch.lerp(going_on, at_the_end, chances), chances

    def run(self, actor: list[Tensor], starts: Tensor, waypoints: Tensor) -> _Runs:
        """Return a run from each start."""
        states = [starts]
        seen = []
        outputs = []
        controls: list[Tensor] = []
        for depth in range(_DEPTH + 1):
            if depth:
                states.append(self._step(states[-1], controls[-1]))
            seen.append((self._outlook.inputs(states[-1], waypoints, torch) - self._means) / self._spreads)
            outputs.append(forward(actor, seen[-1]))
            controls.append(self._controls(outputs[-1]))
        if not self.model.controls.choices:
            self.size = max(_SMALLEST_SIZE, float(outputs[0].detach().tanh().abs().mean()))

        before, after = torch.cat(states[:-1]), torch.cat(states[1:])
        rewards, chances = self._outcomes_of(before, torch.cat(controls[:-1]), after)
        rewards = rewards + self._outlook.progress(before, after, waypoints.repeat(_DEPTH, 1), torch)
        pairs = [torch.cat(pair, dim=1) for pair in zip(seen, controls, strict=True)]
        ends = torch.cat([states[-1].detach(), waypoints], dim=1)
        return _Runs(torch.cat(outputs), pairs, rewards.view(_DEPTH, -1), chances.view(_DEPTH, -1), ends)


class _Values(NamedTuple):
    """The usual value, the usual spread of the values around it, and the least and the most that are possible."""

    middle: float
    spread: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, model: Imagined, paid: np.ndarray, gamma: float) -> "_Values":
        bounds = np.zeros((2, 3)) if model.outcomes is None else model.outcomes.bounds
        (least, least_at_the_end, _), (most, most_at_the_end, _) = bounds.tolist()
        most += 3 * model.outlook.speed
        unit = (most - least) / 4 or max(abs(most), abs(least_at_the_end) / 10, abs(most_at_the_end) / 10) or 1.0
        return cls(
            middle=float(np.median(paid)) / (1 - gamma),
            spread=unit / math.sqrt(1 - gamma),
            lowest=min(0, least) / (1 - gamma) + min(0, least_at_the_end),
            highest=max(0, most) / (1 - gamma) + max(0, most_at_the_end),
        )


def _most_runs_that_go_on(physics: Physics) -> int:
    if not physics.usual_errors.size:  # its error is unknown
        return 0
    error = float(np.mean(physics.noise / physics.scales))
    return round(_BATCH / 2 * max(0, 1 - error / _ERROR_WITHOUT_TRUST))


class _Trainer:
    """Holds the actor and the critics, and gives their loss on one batch after another."""

    def __init__(
        self, old: Guide | None, model: Imagined, steps: Steps, first_new: int, gamma: float, rng: np.random.Generator
    ) -> None:
        outlook = model.outlook
        waypoints = outlook.draw_waypoints(steps.states, rng)
        paid = chances = np.zeros(steps.n_steps)
        if model.outcomes is not None:
            paid, chances = model.outcomes.of(
                outcome_inputs(outlook.layout, steps.states, steps.controls, steps.next_states)
            )
        paid = paid + outlook.progress(steps.states, steps.next_states, waypoints)
        seen = outlook.inputs(steps.states, waypoints)
        self.gamma = gamma
        self.values = _Values.of(model, paid, gamma)

        inputs = Scaling.of(seen)
        actions = Scaling(np.zeros(model.controls.width), np.ones(model.controls.width))
        both = Scaling(*map(np.append, inputs, actions))
        self.of_actor = (inputs, actions)
        self.of_critics = (both, Scaling(np.array([self.values.middle]), np.array([self.values.spread])))
        self.actor = trainable(None if old is None else old.actor, _HIDDEN, *self.of_actor, rng)
        old_critics = (None, None) if old is None else old.critics
        self.critics = [trainable(critic, _HIDDEN, *self.of_critics, rng) for critic in old_critics]
        self._targets = [[parameter.detach().clone() for parameter in critic] for critic in self.critics]
        self.dreamer = _Dreamer(model, inputs, rng)

        self._pairs = both(np.hstack([seen, steps.controls]))
        self._starts = tensor(np.hstack([steps.next_states, waypoints]))
        self._widths = [steps.states.shape[1], waypoints.shape[1]]
        self._rewards = tensor(paid)
        self._discounts = tensor(gamma * (1 - chances))
        self._is_valid = torch.from_numpy(steps.numbers >= model.first_valid)
        self._batches = draw_rows(step_chances(steps.ages, steps.numbers >= first_new), _BATCH, rng)
        self._most_going_on = _most_runs_that_go_on(model.physics)
        self._going_on = self._starts[:0]

    def _worth(self, pairs: Tensor) -> Tensor:
        lower = torch.minimum(*(forward(target, pairs) for target in self._targets))
        return self.values.middle + self.values.spread * lower[:, 0]

    def _next_runs(self, rows: Tensor) -> tuple[_Runs, Tensor]:
        """Return runs, and which of them begin where their row's step ended. The others go on from earlier runs."""
        n_going_on = len(self._going_on)
        starts = torch.cat([self._going_on, self._starts[rows[n_going_on:]]])
        runs = self.dreamer.run(self.actor, *starts.split(self._widths, dim=1))
        survivors = runs.ends[runs.chances.amax(dim=0) < 0.5]
        self._going_on = survivors[_RUNS_THAT_RETIRE:][: self._most_going_on]
        return runs, torch.arange(_BATCH) >= n_going_on

    def loss(self) -> Tensor:
        """Return the loss of the actor and of the critics."""
        middle, spread, lowest, highest = self.values
        for targets, critic in zip(self._targets, self.critics, strict=True):
            for target, parameter in zip(targets, critic, strict=True):
                target.lerp_(parameter.detach(), _PULL_OF_THE_TARGET)
        rows = next(self._batches)
        runs, follows_its_step = self._next_runs(rows)
        returns = self._worth(runs.pairs[-1])
        for depth in reversed(range(_DEPTH)):
            returns = runs.rewards[depth] + self.gamma * (1 - runs.chances[depth]) * returns
        of_actor = _COST_OF_LARGE_OUTPUTS * runs.outputs.square().mean() - returns.mean() / spread

        with torch.no_grad():
            is_recorded = self._is_valid[rows] & follows_its_step
            of_the_step = self._rewards[rows] + self._discounts[rows] * (self._worth(runs.pairs[0]) + returns) / 2
            pairs = torch.where(is_recorded[:, None], self._pairs[rows], runs.pairs[0])
            wanted = torch.where(is_recorded, of_the_step, returns)
            wanted = (wanted.clamp(lowest, highest) - middle) / spread
        return of_actor + sum((forward(critic, pairs)[:, 0] - wanted).square().mean() for critic in self.critics) / 2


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
    if model.outlook.speed:  # each step gets several waypoints
        steps = steps.select(np.tile(np.arange(steps.n_steps), 1 + _FEWEST_PAIRS_WITH_WAYPOINTS // steps.n_steps))
    trainer = _Trainer(old, model, steps, first_new, gamma, rng)
    parameters = trainer.actor + trainer.critics[0] + trainer.critics[1]
    descend(parameters, trainer.loss, n_updates, _RATE, largest_gradient=1.0)
    return Guide(
        actor=in_own_units(trainer.actor, *trainer.of_actor),
        critics=tuple(in_own_units(critic, *trainer.of_critics) for critic in trainer.critics),
        size=np.array(trainer.dreamer.size),
        speed=np.array(model.outlook.speed),
    )
