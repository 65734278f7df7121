"""Noticing rows that hold the action which led to their observation, in place of the one that was taken from it."""

import warnings

import numpy as np

from gym_transfer.data.readers.borders import FEWEST_BORDERS, as_matrix, evenly
from gym_transfer.data.readers.episodes import StepRows
from gym_transfer.states import batches

_FEWEST_ROWS = 200
_MOST_COLUMNS = 64
_MOST_CHOICES = 32
# Shares of the variance of the change, and of the action.
_CLEAR_EFFECT = 0.1
_FREE_SHARE = 0.2


def _as_numbers(actions: np.ndarray) -> np.ndarray:
    choices = np.unique(actions)
    if actions.ndim == 1 and len(choices) <= _MOST_CHOICES:
        return (actions[:, None] == choices).astype(float)
    return actions.reshape(len(actions), -1).astype(float)


def _unexplained(values: np.ndarray, *causes: np.ndarray) -> float:
    """Return the mean share of each column's variance that a linear regression leaves."""
    values = values[:, values.std(axis=0) > 0]
    if not values.size:
        return 0.0
    inputs = np.hstack([np.ones((len(values), 1)), *causes])
    weights, *_ = np.linalg.lstsq(inputs, values, rcond=None)
    return float(np.mean((values - inputs @ weights).var(axis=0) / values.var(axis=0)))


def _is_shifted(steps: StepRows) -> bool:
    """Whether the next row's action explains each change, while the row's own, though freely chosen, explains none."""
    rows = evenly(np.flatnonzero(~steps.is_last))
    if len(rows) < _FEWEST_ROWS or not isinstance(steps.actions, np.ndarray) or steps.actions.dtype.kind == "U":
        return False
    before = as_matrix(steps.observations, rows[:1])
    if not 0 < before.shape[1] <= _MOST_COLUMNS:
        return False
    before = as_matrix(steps.observations, rows)
    changes = as_matrix(steps.observations, rows + 1) - before
    own, later = np.split(_as_numbers(steps.actions[np.append(rows, rows + 1)]), 2)
    with_both = _unexplained(changes, before, own, later)
    of_later = _unexplained(changes, before, own) - with_both
    of_own = _unexplained(changes, before, later) - with_both
    return of_later > _CLEAR_EFFECT and of_own < of_later / 20 and _unexplained(own, before, later) > _FREE_SHARE


def put_shifted_actions_right(steps: StepRows) -> None:
    """Move the actions up one row if they are shifted and each episode begins with the same filler. Else refuse."""
    if not _is_shifted(steps):
        return
    first_rows = np.flatnonzero(np.append(True, steps.is_last[:-1]))
    found = "each row seems to hold the action that led to its observation, and not the one that was taken from it"
    has_fillers = [
        column is None or (column[first_rows] == column[0]).all() for column in (steps.actions, steps.rewards)
    ]
    if len(first_rows) < 2 * FEWEST_BORDERS or not all(has_fillers):
        raise ValueError(f"{found}. Move the actions up by one row, or pass next_observations if the rows are right")

    # An episode's last row then holds only its last observation.
    rows = np.flatnonzero(~steps.is_last)
    steps.next_observations = batches.select(steps.observations, rows + 1)
    steps.observations = batches.select(steps.observations, rows)
    steps.actions = steps.actions[rows + 1]
    steps.rewards = None if steps.rewards is None else steps.rewards[rows + 1]
    steps.terminated = steps.terminated[rows + 1]
    steps.is_last = steps.is_last[rows + 1]
    steps.has_successor = steps.has_successor[rows]
    steps.is_cut_in = steps.is_cut_in[rows]
    warnings.warn(
        f"{found}, after a filler. So the actions, the rewards and the endings are moved up by one row", stacklevel=4
    )
