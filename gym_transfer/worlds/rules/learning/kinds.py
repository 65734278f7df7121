"""Which slots hold the same kind of value, such as a colour. Only those are compared or copied."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from gym_transfer.worlds.rules.learning.steps import Steps
from gym_transfer.worlds.rules.windows import HERE, Window

_NEARLY_ALWAYS = 0.9


class Kinds(NamedTuple):
    """For each slot of a cell or an extra.

    Attributes:
        labels: Equal for slots of one kind.
        blanks: The value that stands for nothing.
        is_counter: Whether it is an extra that is of no cell's kind, and so may be a number of things.
    """

    labels: np.ndarray
    blanks: np.ndarray
    is_counter: np.ndarray


def find_kinds(steps: Steps, window: Window) -> Kinds:
    """Two channels or extras are of one kind if their spaces have the same range, or if values pass between them."""
    _, firsts, numbers = np.unique(window.variables, return_index=True, return_inverse=True)
    blanks = np.array([_blank(steps, window, slot) for slot in firsts])
    low = window.low[firsts]
    high = window.high[firsts]
    are_alike = (low[:, None] == low) & (high[:, None] == high) & (high - low > 1)
    are_alike |= _passing(steps.select(steps.is_changed), numbers, blanks)
    _, labels = connected_components(are_alike, directed=False)

    is_of_cells = np.isin(labels, labels[: window.cells.shape[1]])
    return Kinds(labels[numbers], blanks[numbers], ~is_of_cells[numbers])


def _blank(steps: Steps, window: Window, slot: int) -> int:
    """Return a channel's most common value beneath the avatar, or the least that a changing extra has had."""
    values, counts = np.unique(steps.before[:, slot], return_counts=True)
    if window.place_of(slot) == HERE:
        return int(values[counts.argmax()])
    has_changed = (steps.before[:, slot] != steps.after[:, slot]).any()
    return int(values[0] if has_changed else window.low[slot])


def _passing(steps: Steps, numbers: np.ndarray, blanks: np.ndarray) -> np.ndarray:
    """Return for each pair of variables whether the first has got several values, nearly always from the second."""
    before = steps.before[:, : len(numbers)]
    after = steps.after[:, : len(numbers)]
    is_changed = before != after
    rows, slots = np.nonzero(is_changed & (after != blanks[numbers]))
    values = after[rows, slots]
    gave = is_changed[rows] & (before[rows] == values[:, None])
    is_from = gave @ np.eye(len(blanks), dtype=np.float32)[numbers] > 0
    passing = np.zeros((len(blanks), len(blanks)), dtype=bool)
    for variable in np.unique(numbers[slots]):
        got = numbers[slots] == variable
        if len(np.unique(values[got])) > 1:
            passing[variable] = is_from[got].mean(axis=0) >= _NEARLY_ALWAYS
    return passing
