"""Deciding when a world learns again, and when its latest steps go on trial."""

from dataclasses import replace

import numpy as np

from gym_transfer.worlds.dynamics import errors
from gym_transfer.worlds.dynamics.model import Era, Model
from gym_transfer.worlds.dynamics.steps import Steps
from gym_transfer.worlds.dynamics.vectors import States

STEPS_BETWEEN_REVIEWS = 50

# It learns again once the steps since the last change have grown by this share, or by so many.
_GROWTH = 1 / 3
MOST_STEPS_BETWEEN_FITS = 1000
# Unannounced, a change must show in the median of so many latest steps.
_STEPS_OF_AN_ALARM = 50
# A network of fewer steps has too few held out to know its usual errors by.
_STEPS_OF_A_MATURE_NETWORK = 1000


def is_due(model: Model, n_steps: int) -> bool:
    """Whether enough steps have come for another round of learning."""
    n_recent = model.n_fitted - max(model.physics_era.trial, model.outcomes_era.trial)
    n_due = max(_GROWTH * n_recent, 1)
    if model.aim != "waypoints":  # a plan for rewards keeps getting better, and so keeps meeting new states
        n_due = min(n_due, MOST_STEPS_BETWEEN_FITS)
    return n_steps - model.n_fitted >= n_due


def _on_trial(network: object, era: Era, first: int) -> Era:
    return era if network is None else Era(era.first_valid, first, network)


def with_new_task(model: Model, task: int, first: int) -> Model:
    """Return the model with all steps of a new task on trial. The old networks serve until those contradict them."""
    physics_era = _on_trial(model.physics, model.physics_era, first)
    outcomes_era = _on_trial(model.outcomes, model.outcomes_era, first)
    return replace(model, physics_era=physics_era, outcomes_era=outcomes_era, task=task)


def _first_of_a_change(surprises: np.ndarray) -> int | None:
    """Return the row from which on the steps are best explained by a change, if the latest ones raise an alarm."""
    rows = np.flatnonzero(~np.isnan(surprises))
    if (
        len(rows) < _STEPS_OF_AN_ALARM / 2
        or np.median(surprises[rows[-_STEPS_OF_AN_ALARM:]]) < errors.SURPRISE_OF_AN_ALARM
    ):
        return None
    votes = np.where(surprises[rows] > errors.SURPRISE_OF_AN_ALARM, 1, -1)
    return int(rows[np.argmax(np.cumsum(votes[::-1])[::-1])])


def _can_be_alarmed(model: Model, era: Era) -> bool:
    return era.old is None and model.n_fitted - era.first >= _STEPS_OF_A_MATURE_NETWORK


def with_alarms(model: Model, steps: Steps, layout: States) -> Model:
    """Return the model with a trial for each network that these steps, which it has not learned from, contradict."""
    first = None
    if model.physics.frame is None:  # with one, a long way along a wall would look like other physics
        first = _first_of_a_change(errors.surprises(model.physics, steps))
    if first is not None and _can_be_alarmed(model, model.physics_era):
        model = replace(model, physics_era=_on_trial(model.physics, model.physics_era, int(steps.numbers[first])))
    if model.outcomes is not None and _can_be_alarmed(model, model.outcomes_era):
        first = _first_of_a_change(errors.SURPRISE_OF_AN_ALARM * errors.reward_surprises(model.outcomes, steps, layout))
        if first is not None:
            model = replace(
                model, outcomes_era=_on_trial(model.outcomes, model.outcomes_era, int(steps.numbers[first]))
            )
    return model
