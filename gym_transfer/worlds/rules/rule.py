"""A rule: conditions on a window, and either a change of that window or the outcome of the step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.rules.scenes import OUTSIDE
from gym_transfer.worlds.rules.windows import PLACES, Window

NO_SLOT = -1


class Condition(NamedTuple):
    """A slot lies from ``low`` to ``high``, or else it equals the ``other`` slot."""

    slot: int
    low: int = 0
    high: int = 0
    other: int = NO_SLOT

    def holds(self, windows: np.ndarray) -> np.ndarray:
        """Return whether it holds in each window."""
        values = windows[:, self.slot]
        if self.other != NO_SLOT:
            return values == windows[:, self.other]
        return (self.low <= values) & (values <= self.high)


class Write(NamedTuple):
    """A slot gets the value of its ``source``, if it has one, plus the ``amount``. So it is set, copied or counted."""

    slot: int
    source: int
    amount: int

    def values(self, windows: np.ndarray, window: Window) -> np.ndarray:
        """Return what the slot gets in each window. A counter stops at the bounds of its space."""
        if self.source == NO_SLOT:
            return np.full(len(windows), self.amount)
        return (windows[:, self.source].astype(int) + self.amount).clip(window.low[self.slot], window.high[self.slot])


Effect = tuple[Write, ...]


class Rule(NamedTuple):
    """A rule of an effect has ``writes``. One of an outcome has a ``reward``, and may end the episode.

    Attributes:
        support: The number of recorded steps that bear it out.
        example: The window before one of those.
    """

    conditions: tuple[Condition, ...]
    writes: Effect = ()
    reward: float = 0.0
    ends: bool = False
    support: int = 0
    example: tuple[int, ...] = ()


def all_hold(conditions: Sequence[Condition], windows: np.ndarray) -> np.ndarray:
    """Return whether all conditions hold in each window."""
    holds = np.ones(len(windows), dtype=bool)
    for condition in conditions:
        holds &= condition.holds(windows)
    return holds


def first_rules(rules: Sequence[Rule], windows: np.ndarray) -> np.ndarray:
    """Return the number of the first rule that holds in each window, or ``len(rules)`` where none does."""
    numbers = np.full(len(windows), len(rules))
    for number in reversed(range(len(rules))):
        numbers[all_hold(rules[number].conditions, windows)] = number
    return numbers


def touched_slots(effect: Effect, window: Window) -> list[int]:
    """Return a slot of each cell that an effect reads, changes or moves to. All of them must lie on the grid."""
    amounts = {write.slot: write.amount for write in effect}
    ahead, right = (amounts.get(slot, 0) for slot in window.move.tolist())
    places = {window.place_of(slot) for write in effect for slot in (write.slot, write.source) if slot != NO_SLOT}
    places.add(PLACES.index((ahead, right)))
    return sorted(int(window.cells[place, 0]) for place in places if place is not None)


def with_effect(effect: Effect, windows: np.ndarray, window: Window) -> np.ndarray:
    """Return the windows after an effect. Where it would reach beyond the grid, nothing happens."""
    after = windows.copy()
    for write in effect:
        after[:, write.slot] = write.values(windows, window)
    is_beyond = (windows[:, touched_slots(effect, window)] == OUTSIDE).any(axis=1)
    after[is_beyond] = windows[is_beyond]
    return after


def apply_rules(rules: Sequence[Rule], windows: np.ndarray, window: Window) -> np.ndarray:
    """Return the windows after the effect of the first rule that holds in each. Without one, nothing happens."""
    numbers = first_rules(rules, windows)
    after = windows.copy()
    for number in np.unique(numbers[numbers < len(rules)]):
        rows = numbers == number
        after[rows] = with_effect(rules[number].writes, windows[rows], window)
    return after
