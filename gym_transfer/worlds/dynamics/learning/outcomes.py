"""Training the network that predicts rewards and endings."""

import numpy as np
import torch
from torch import Tensor

from gym_transfer.worlds.dynamics.learning.descent import (
    Scaling,
    descend,
    draw_rows,
    favouring,
    forward,
    in_own_units,
    tensor,
    trainable,
)
from gym_transfer.worlds.dynamics.networks import Outcomes, outcome_inputs
from gym_transfer.worlds.dynamics.steps import Steps
from gym_transfer.worlds.dynamics.vectors import States

_HIDDEN = (64, 64)
_BATCH = 256
_RATE = 3e-2
_MARGIN = 0.1
_SURE = 12.0
_SHARE_OF_ENDINGS = 0.05


def _range(rewards: np.ndarray) -> tuple[float, float]:
    """A little more than was ever paid may be predicted, or nothing would draw a plan beyond its best so far."""
    if not len(rewards):
        return 0.0, 0.0
    margin = _MARGIN * np.ptp(rewards) * (len(np.unique(rewards)) > 2)
    return rewards.min() - margin, rewards.max() + margin


def learn_outcomes(
    old: Outcomes | None, steps: Steps, layout: States, n_updates: int, rng: np.random.Generator
) -> Outcomes:
    """Return a network that goes on from the ``old`` one. Endings are rare, so none is held out."""
    is_held_out = steps.is_held_out & ~steps.endings & ~steps.is_held_out.all()
    all_inputs = outcome_inputs(layout, steps.states, steps.controls, steps.next_states)
    training = steps.select(~is_held_out)
    inputs = Scaling.of(all_inputs)
    going_on, at_the_end = (
        steps.rewards[flags] if flags.any() else steps.rewards for flags in (~steps.endings, steps.endings)
    )
    scalings = [Scaling.of(rewards[:, None]) for rewards in (going_on, at_the_end)]
    outputs = Scaling(*(np.concatenate([*pair, [last]]) for *pair, last in zip(*scalings, (0.0, 4.0), strict=True)))
    parameters = trainable(None if old is None else old.weights, _HIDDEN, inputs, outputs, rng)

    seen = inputs(all_inputs[~is_held_out])
    heads = torch.from_numpy(training.endings.astype(np.int64))[:, None]
    rewards = tensor((training.rewards[:, None] - outputs.means[heads.numpy()]) / outputs.spreads[heads.numpy()])
    endings = tensor(training.endings)
    batches = draw_rows(favouring(np.ones(training.n_steps), training.endings, _SHARE_OF_ENDINGS), _BATCH, rng)

    def loss() -> Tensor:
        rows = next(batches)
        predicted = forward(parameters, seen[rows])
        of_rewards = torch.nn.functional.smooth_l1_loss(predicted.gather(1, heads[rows]), rewards[rows], beta=0.02)
        return of_rewards + torch.nn.functional.binary_cross_entropy_with_logits(4 * predicted[:, 2], endings[rows])

    descend(parameters, loss, n_updates, _RATE if old is None else _RATE / 2)
    logits = (-3 * _SURE, _SURE if steps.endings.any() else -3 * _SURE)
    bounds = np.array([_range(going_on), _range(at_the_end), logits], dtype=np.float32).T
    outcomes = Outcomes(in_own_units(parameters, inputs, outputs), bounds, np.zeros(()))
    judging = is_held_out if is_held_out.any() else ~steps.endings | steps.endings.all()
    predicted, _ = outcomes.of(all_inputs[judging])
    return outcomes._replace(usual_error=np.array(np.square(predicted - steps.rewards[judging]).mean()))
