"""Learning what an action changes. Each rule has a whole effect, so that its parts cannot go wrong apart."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.rules.learning.conditions import Cases, ConditionFinder, Conditions
from gym_transfer.worlds.rules.learning.steps import Steps
from gym_transfer.worlds.rules.rule import NO_SLOT, Condition, Effect, Rule, Write, all_hold, touched_slots, with_effect
from gym_transfer.worlds.rules.scenes import hashed

# A game that needs more than these has things that move by themselves, which no rule will explain.
_MOST_EFFECTS = 60
_MOST_RULES = 40


class _Distinct(NamedTuple):
    """The different steps of one group of actions, with how often each was seen."""

    before: np.ndarray
    after: np.ndarray
    endings: np.ndarray
    counts: np.ndarray


def learn_effects(steps: Steps, finder: ConditionFinder) -> tuple[Rule, ...]:
    """Return the rules of one group of actions, from its steps.

    The last step of an episode may show anything, such as a dead avatar. So it can bear a rule out, but it neither
    suggests one nor speaks against one.
    """
    seen = _distinct(steps.select(steps.is_shown))
    is_changed = (seen.before != seen.after).any(axis=1)
    window = finder.window
    parts = window.changed_parts(seen.before != seen.after)
    suggesting = is_changed & ~seen.endings
    explains = {}
    shows = {}
    for effect in _candidate_effects(seen.before[suggesting], seen.after[suggesting], finder):
        explains[effect] = (with_effect(effect, seen.before, window) == seen.after).all(axis=1)
        # Pushing nothing looks like a walk. So only a step that changes all parts which the effect writes is a case.
        is_written = np.isin(np.arange(window.size), [write.slot for write in effect])
        shows[effect] = explains[effect] & is_changed & (parts == window.changed_parts(is_written[None])).all(axis=1)

    rules: list[Rule] = []
    is_open = is_changed.copy()
    while explains and len(rules) < _MOST_RULES:
        effect = max(explains, key=lambda each: np.count_nonzero(shows[each] & is_open))
        cases = Cases(seen.before, seen.counts, shows[effect] & is_open, ~explains[effect] & ~seen.endings, is_changed)
        places = [slot // window.cells.shape[1] for slot in touched_slots(effect, window)]
        conditions = finder.find(cases, places)
        if conditions is None:
            del explains[effect]
            continue
        is_supporting = shows[effect] & all_hold(conditions, seen.before)
        conditions += _preconditions(effect, conditions, seen.before[is_supporting], finder)
        example = tuple(seen.before[is_supporting][0].tolist())
        rules.append(
            Rule(tuple(sorted(conditions)), effect, support=int(seen.counts[is_supporting].sum()), example=example)
        )
        is_open &= ~is_supporting
    return tuple(rules)


def _distinct(steps: Steps) -> _Distinct:
    hashes = hashed(np.column_stack([steps.before, steps.after, steps.endings]))
    _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    order = np.argsort(firsts)
    rows = firsts[order]
    return _Distinct(steps.before[rows], steps.after[rows], steps.endings[rows], counts[order])


def _candidate_effects(before: np.ndarray, after: np.ndarray, finder: ConditionFinder) -> list[Effect]:
    """Return effects of which some one explains each of these changes."""
    is_changed = before != after
    patterns = hashed(is_changed)
    parts = hashed(finder.window.changed_parts(is_changed))
    effects: list[Effect] = []
    for pattern, _ in Counter(patterns.tolist()).most_common():
        is_left = patterns == pattern
        slots = np.flatnonzero(is_changed[is_left.argmax()])
        # Where a copy happens to change nothing, the same effect shows as a part of the pattern.
        is_within = is_changed[:, slots].sum(axis=1) == is_changed.sum(axis=1)
        is_within &= parts == parts[is_left.argmax()]
        while is_left.any() and len(effects) < _MOST_EFFECTS:
            row = is_left.argmax()
            effect = _widest_effect(before[row], after[row], before[is_within], after[is_within], finder)
            effects.append(effect)
            is_left[is_left] = (with_effect(effect, before[is_left], finder.window) != after[is_left]).any(axis=1)
            is_left[row] = False
    return effects


def _widest_effect(
    start: np.ndarray, end: np.ndarray, before: np.ndarray, after: np.ndarray, finder: ConditionFinder
) -> Effect:
    """Return an effect that turns ``start`` into ``end``, and explains as many of the other changes as it can."""
    writes = []
    for slot in np.flatnonzero(start != end).tolist():
        options = _ways_to_write(slot, start, end, finder)
        agreements = [write.values(before, finder.window) == after[:, slot] for write in options]
        best = int(np.argmax(np.sum(agreements, axis=1)))
        writes.append(options[best])
        before = before[agreements[best]]
        after = after[agreements[best]]
    return tuple(writes)


def _ways_to_write(slot: int, start: np.ndarray, end: np.ndarray, finder: ConditionFinder) -> list[Write]:
    """Return the writes that give a slot its new value, the likeliest first: things move, and counters count."""
    window = finder.window
    value = int(end[slot])
    constant = Write(slot, NO_SLOT, value)
    if slot >= window.heading:
        return [constant]
    labels, blanks, is_counter = finder.kinds
    places = {window.place_of(each) for each in np.flatnonzero(start != end).tolist()}
    near = finder.near_slots(place for place in places if place is not None)
    copies = [Write(slot, each, 0) for each in near if start[each] == value and labels[each] == labels[slot]]
    likely = [write for write in copies if value != blanks[slot] and start[write.source] != end[write.source]]
    if is_counter[slot] and window.high[slot] - window.low[slot] > 1:
        counted = Write(slot, slot, value - int(start[slot]))
        likely = [counted] if abs(counted.amount) == 1 else likely
        copies.append(counted)
    return [*likely, constant, *copies]


def _preconditions(effect: Effect, conditions: Conditions, windows: np.ndarray, finder: ConditionFinder) -> Conditions:
    """Return what an effect has always overwritten. It is not trusted to destroy anything else."""
    tested = {slot for condition in conditions for slot in (condition.slot, condition.other)}
    sources = {write.source for write in effect}
    found = []
    for write in effect:
        if write.slot in tested or write.slot >= finder.window.heading:
            continue
        least = int(windows[:, write.slot].min())
        if write.source == write.slot and write.amount < 0:
            found.append(
                Condition(
                    write.slot,
                    min(least, int(finder.window.low[write.slot]) - write.amount),
                    int(finder.window.high[write.slot]),
                )
            )
        elif write.slot not in sources and (windows[:, write.slot] == least).all():
            found.append(Condition(write.slot, least, least))
    return tuple(found)
