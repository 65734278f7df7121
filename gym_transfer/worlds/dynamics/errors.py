"""How far predictions are off, and whether that shows that the world has changed."""

from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.dynamics.networks import Outcomes, Physics, outcome_inputs
from gym_transfer.worlds.dynamics.steps import LONGEST_RUN, Steps
from gym_transfer.worlds.dynamics.vectors import Controls, States

_MOST_RUNS = 200
_FEWEST_FAMILIAR_STEPS = 10
# The physics have changed if familiar steps have so many times the usual squared error.
_SURPRISE_OF_A_CHANGE = 3.0
SURPRISE_OF_AN_ALARM = 10.0
# Held-out steps share their episodes with the others, so their error is too low where the network is nearly exact.
_NEGLIGIBLE_ERROR = 0.02**2
_CLEARLY_BETTER = 0.75
_NOTABLE_GAIN = 0.2


class Runs(NamedTuple):
    """Recorded states, and those that the model predicts from the first of them and the recorded actions.

    Both have the shape (runs, steps + 1, entries). Beyond the end of a recording they are NaN.
    """

    real: np.ndarray
    predicted: np.ndarray


def predicted_runs(physics: Physics, steps: Steps, is_judged: np.ndarray) -> Runs:
    """Return runs of up to `LONGEST_RUN` steps that begin evenly among the judged steps, and stay within them."""
    is_judged = is_judged & steps.is_seen
    firsts = np.flatnonzero(is_judged)
    firsts = firsts[:: 1 + len(firsts) // _MOST_RUNS]
    real = np.full((len(firsts), LONGEST_RUN + 1, steps.states.shape[1]), np.nan, np.float32)
    predicted = real.copy()
    real[:, 0] = predicted[:, 0] = steps.states[firsts]
    goes_on = ~steps.is_last & np.append(is_judged[1:], False)
    runs = np.arange(len(firsts))
    for depth in range(LONGEST_RUN):
        rows = firsts[runs] + depth
        real[runs, depth + 1] = steps.next_states[rows]
        predicted[runs, depth + 1] = physics.step(predicted[runs, depth], steps.controls[rows])
        runs = runs[goes_on[rows]]
    return Runs(real, predicted)


def errors_by_depth(runs: Runs, steps: Steps) -> np.ndarray:
    """Return the median error after 1, 2, ... steps, as a share of the spread of the entries that change at all."""
    spreads = np.vstack([steps.states, steps.next_states]).std(axis=0)
    changes = (steps.states != steps.next_states).any(axis=0)
    if not changes.any():
        return np.zeros(1)
    errors = np.sqrt(np.square((runs.predicted - runs.real)[:, 1:, changes] / spreads[changes]).mean(axis=2))
    return np.array([np.nanmedian(column) for column in errors.T if not np.isnan(column).all()])


def _is_elsewhere(physics: Physics, steps: Steps) -> np.ndarray:
    """With a frame, a spot counts once. A body that is stuck at a wall, or on its back, shows no change of physics."""
    if physics.frame is None:
        return np.ones(steps.n_steps, dtype=bool)
    _, firsts = np.unique(physics.frame.spots(steps, physics.scales), return_index=True)
    return np.isin(np.arange(steps.n_steps), firsts)


def surprises(physics: Physics, steps: Steps) -> np.ndarray:
    """Return each step's squared error, divided by that of held-out steps which were as familiar.

    It is NaN for an unfamiliar step, whose error shows only that the model has never been there.
    """
    limits, usual = physics.usual_errors
    levels = np.searchsorted(limits, physics.novelty(steps.states, steps.controls))
    ratios = np.square(physics.misses(steps)).mean(axis=1) / np.append(usual + _NEGLIGIBLE_ERROR, np.nan)[levels]
    return np.where(steps.is_seen & _is_elsewhere(physics, steps), ratios, np.nan)


def surprise(physics: Physics, steps: Steps) -> float:
    """Return the usual one of the `surprises`, or NaN if too few steps are familiar."""
    ratios = surprises(physics, steps)
    if np.count_nonzero(~np.isnan(ratios)) < _FEWEST_FAMILIAR_STEPS:
        return np.nan
    return float(np.nanquantile(ratios, physics.usual_quantile))


def physics_differ(physics: Physics, steps: Steps, is_alarm: bool = False) -> bool:
    """Whether these steps come from other physics. An alarm picks steps for their errors, so its bar is higher."""
    return surprise(physics, steps) > (SURPRISE_OF_AN_ALARM if is_alarm else _SURPRISE_OF_A_CHANGE)


def predicts_clearly_better(physics: Physics, other: Physics, steps: Steps) -> bool:
    """Whether the first network's usual error on these steps is well below the other's."""
    steps = steps.select(_is_elsewhere(physics, steps))
    error = np.median(np.abs(physics.misses(steps)).mean(axis=1))
    other_error = np.median(np.abs(other.misses(steps) * other.scales / physics.scales).mean(axis=1))
    return bool(error < _CLEARLY_BETTER * other_error)


def reward_surprises(outcomes: Outcomes, steps: Steps, layout: States) -> np.ndarray:
    """Return each step's squared error of the reward, divided by what may be put down to the network itself."""
    rewards, _ = outcomes.of(outcome_inputs(layout, steps.states, steps.controls, steps.next_states))
    least, most = outcomes.bounds[:, 0]
    allowed = 4 * outcomes.usual_error + (0.05 * (most - least)) ** 2 + (1e-3 * most) ** 2 + 1e-12
    return np.square(rewards - steps.rewards) / allowed


def outcomes_differ(outcomes: Outcomes, steps: Steps, layout: States) -> bool:
    """Whether these steps pay otherwise than predicted, or end where they should not, or the reverse."""
    _, chances = outcomes.of(outcome_inputs(layout, steps.states, steps.controls, steps.next_states))
    n_unforeseen = np.count_nonzero(steps.endings & (chances < 1e-4))
    n_missing = np.count_nonzero(~steps.endings & (chances > 0.99))
    has_other_endings = 2 * n_unforeseen > steps.endings.sum() or n_missing > 3 + steps.endings.sum()
    going_on = steps.select(~steps.endings | steps.endings.all())
    return bool(has_other_endings or reward_surprises(outcomes, going_on, layout).mean() > 1)


def describe_change(old: Physics, steps: Steps, layout: States, controls: Controls) -> str:
    """Say in which entries some steps differ most from the old physics, and how strongly each action now acts."""
    steps = steps.select(steps.is_seen)
    misses = old.misses(steps)
    sizes = np.sqrt(np.square(misses).mean(axis=0))
    worst = [entry for entry in np.argsort(-sizes)[:3] if sizes[entry] > sizes.max() / 3]
    sentence = f"The change of {', '.join(layout.names[entry] for entry in worst)} differs most from before"
    if controls.choices:
        return sentence

    # An action's part in a step is what the old model would miss without it.
    parts = []
    for column in range(controls.width):
        without = steps.controls.copy()
        without[:, column] = 0
        parts.append((misses - old.misses(steps._replace(controls=without))).ravel())
    extra, *_ = np.linalg.lstsq(np.column_stack(parts), -misses.ravel(), rcond=None)
    if np.square(np.column_stack(parts) @ extra + misses.ravel()).sum() > np.square(misses).sum() / 2:
        return f"{sentence}, and the strength of the actions does not explain it"
    notable = [
        f"action {number} acts {1 + more:.1f} times" for number, more in enumerate(extra) if abs(more) > _NOTABLE_GAIN
    ]
    return f"{sentence}, and {', '.join(notable)} as strongly" if notable else sentence
