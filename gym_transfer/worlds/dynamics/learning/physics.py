"""Training the network that predicts the next state, and adapting it to other physics from a few steps."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gym_transfer.worlds.dynamics.frame import Frame
from gym_transfer.worlds.dynamics.learning.descent import (
    Scaling,
    descend,
    draw_rows,
    forward,
    in_own_units,
    step_chances,
    trainable,
)
from gym_transfer.worlds.dynamics.networks import Physics, Weights, features, in_frame
from gym_transfer.worlds.dynamics.steps import Steps
from gym_transfer.worlds.dynamics.vectors import States

HIDDEN = (128, 128, 128)
_BATCH = 256
_RATE = 2e-2
_LEAST_GAIN = 0.01
_MARGIN = 0.25
_SMALLEST_CHANGE = 1e-7
_MOST_STEPS_FOR_NOVELTY = 5000
_QUANTILES_OF_NOVELTY = (0.3, 0.6, 0.9)


def _loss(predicted: Tensor, changes: Tensor) -> Tensor:
    """A rare large change, such as a collision's, must not outweigh the rest."""
    return torch.nn.functional.smooth_l1_loss(predicted, changes, beta=0.1)


def _scalings(steps: Steps, layout: States) -> tuple[Scaling, Scaling]:
    means, spreads = Scaling.of(steps.states)
    width = steps.controls.shape[1]
    inputs = Scaling(
        np.append(means, np.zeros(width)), np.append(np.where(layout.is_physical, spreads, np.inf), [0.7] * width)
    )
    outputs = Scaling.of(steps.next_states - steps.states, _SMALLEST_CHANGE)
    return inputs, outputs


def _examples(steps: Steps, inputs: Scaling, outputs: Scaling) -> tuple[Tensor, Tensor]:
    return inputs(np.hstack([steps.states, steps.controls])), outputs(steps.next_states - steps.states)


def _shares_of_spots(frame: Frame | None, steps: Steps, scales: np.ndarray) -> np.ndarray:
    """With a frame, the steps in one spot count as one together. Those of a body that is stuck at a wall pile up."""
    if frame is None:
        return np.ones(steps.n_steps)
    spots = frame.spots(steps, scales)
    return 1 / np.bincount(spots)[spots]


def _thinned(is_chosen: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return some of the chosen rows, each as often as its share of the largest says."""
    rows = np.flatnonzero(is_chosen)
    counts = np.floor(np.cumsum(shares[rows] / shares[rows].max(initial=1e-9)))
    return rows[np.diff(counts, prepend=0) > 0]


def learn_physics(
    old: Physics | None,
    steps: Steps,
    first_new: int,
    layout: States,
    frame: Frame | None,
    n_updates: int,
    rng: np.random.Generator,
) -> Physics:
    """Return a network that goes on from the ``old`` one. The steps from ``first_new`` on count more."""
    located = steps
    steps = in_frame(steps, frame)
    is_training = ~steps.is_held_out | steps.is_held_out.all()
    training = steps.select(is_training)
    inputs, outputs = _scalings(training, layout)
    parameters = trainable(None if old is None else old.weights, HIDDEN, inputs, outputs, rng)
    before, changes = _examples(training, inputs, outputs)
    chances = step_chances(steps.ages[is_training], training.numbers >= first_new)
    shares = _shares_of_spots(frame, located, outputs.spreads)
    batches = draw_rows(chances * shares[is_training], _BATCH, rng)

    def loss() -> Tensor:
        rows = next(batches)
        return _loss(forward(parameters, before[rows]), changes[rows])

    descend(parameters, loss, n_updates, _RATE if old is None else _RATE / 2)
    weights = in_own_units(parameters, inputs, outputs)
    return _finished(
        weights, outputs.spreads, layout, frame, steps, training, steps.select(_thinned(steps.is_held_out, shares))
    )


def _finished(
    weights: Weights,
    scales: np.ndarray,
    layout: States,
    frame: Frame | None,
    steps: Steps,
    training: Steps,
    held_out: Steps,
) -> Physics:
    """Add the bounds, and what it takes to tell an unfamiliar step from one that contradicts the network."""
    seen = np.vstack([steps.states, steps.next_states])
    margins = _MARGIN * np.ptp(seen, axis=0)
    # Beyond the bounds of the space no step could ever correct a critic, and a plan would be drawn there.
    low = np.minimum(seen.min(axis=0), layout.within_bounds(seen.min(axis=0) - margins))
    high = np.maximum(seen.max(axis=0), layout.within_bounds(seen.max(axis=0) + margins))
    sample = training.select(slice(None, None, 1 + training.n_steps // _MOST_STEPS_FOR_NOVELTY))
    hidden = features(weights, np.hstack([sample.states, sample.controls])).astype(float)
    variances, axes = np.linalg.eigh(hidden.T @ hidden / len(hidden))
    whitening = (axes / np.sqrt(variances + 1e-6 * variances.max() + 1e-12)).astype(np.float32)
    physics = Physics(weights, low, high, scales, 0 * scales, whitening, np.zeros((2, 0)))
    framed = physics._replace(frame=frame)  # these steps are in the frame already
    if held_out.n_steps < 10:
        return framed

    novelties = physics.novelty(held_out.states, held_out.controls)
    misses = physics.misses(held_out)
    errors = np.square(misses).mean(axis=1)
    limits = np.quantile(novelties, _QUANTILES_OF_NOVELTY)
    pairs = zip([-np.inf, *limits[:-1]], limits, strict=True)
    usual = [
        np.quantile(errors[(low <= novelties) & (novelties <= high)], framed.usual_quantile) for low, high in pairs
    ]
    noise = 2 * np.median(np.abs(misses), axis=0) * scales
    return framed._replace(noise=noise, usual_errors=np.array([limits, usual]))


def adapt_physics(
    old: Physics, old_steps: Steps, steps: Steps, layout: States, n_updates: int, rng: np.random.Generator
) -> Physics:
    """Return the network that best predicts a held-out part of ``steps``, which come from other physics.

    The old network first gets a linear map of its controls and a gain on each change, and is then tuned as a whole.
    Each stage keeps its best weights, its first ones among them. A new network competes with the result.
    """
    chances = _shares_of_spots(old.frame, steps, old.scales)
    old_steps, steps = in_frame(old_steps, old.frame), in_frame(steps, old.frame)
    is_judging = steps.judges_an_adaptation
    inputs, outputs = _scalings(old_steps, layout)
    before, changes = _examples(steps.select(~is_judging), inputs, outputs)
    judged = steps.select(_thinned(is_judging, chances))
    judging, judged_changes = _examples(judged, inputs, outputs)
    batches = draw_rows(chances[~is_judging], min(_BATCH, len(before)), rng)

    def train(parameters: list[Tensor], build: Callable[[], list[Tensor]], n: int, rate: float) -> list[Tensor]:
        def loss() -> Tensor:
            rows = next(batches)
            return _loss(forward(build(), before[rows]), changes[rows])

        descend(parameters, loss, n, rate, lambda: _loss(forward(build(), judging), judged_changes))
        return [each.detach().clone().requires_grad_() for each in build()]

    frozen = [each.detach() for each in trainable(old.weights, HIDDEN, inputs, outputs, rng)]
    mixing = torch.eye(steps.controls.shape[1], requires_grad=True)
    gains = torch.ones(layout.size, requires_grad=True)
    shifts = torch.zeros(layout.size, requires_grad=True)

    def mapped() -> list[Tensor]:
        first = torch.cat([frozen[0][: layout.size], mixing @ frozen[0][layout.size :]])
        return [first, *frozen[1:-2], frozen[-2] * gains, frozen[-1] * gains + shifts]

    best = train([mixing, gains, shifts], mapped, n_updates, 0.05)
    tuned = [each.detach().clone().requires_grad_() for each in best]
    tuned = train(tuned, lambda: tuned, n_updates, _RATE / 8)
    new = trainable(None, HIDDEN, inputs, outputs, rng)
    new = train(new, lambda: new, n_updates, _RATE)

    def error(parameters: list[Tensor]) -> float:
        return (forward(parameters, judging) - judged_changes).abs().mean().item()

    # The more a network has departed from the old one, the less it knows of states that these few steps lack.
    for rival in (tuned, new):
        if error(rival) < error(best) - _LEAST_GAIN:
            best = rival

    both = Steps(*map(np.concatenate, zip(old_steps, steps, strict=True)))
    trained_on = both.select(np.append(np.ones(old_steps.n_steps, dtype=bool), ~is_judging))
    weights = in_own_units(best, inputs, outputs)
    return _finished(weights, outputs.spreads, layout, old.frame, both, trained_on, judged)
