"""Learning what a step pays in the present task, and whether it ends the episode."""

from collections import Counter

import numpy as np

from gym_transfer.data.tasks import is_change
from gym_transfer.worlds.rules.game import Controls, RuleLists
from gym_transfer.worlds.rules.learning.conditions import Cases, ConditionFinder
from gym_transfer.worlds.rules.learning.steps import Steps
from gym_transfer.worlds.rules.rule import Rule, all_hold, apply_rules
from gym_transfer.worlds.rules.scenes import hashed

_MOST_LABELS = 12
_MOST_RULES_OF_A_LABEL = 12


def outcome_labels(rewards: np.ndarray, endings: np.ndarray, usual_reward: float) -> np.ndarray:
    """Return a number that is equal for equal outcomes. Of an ending's reward, which may fall with time,
    only its sign counts, and whether it is above the usual one.
    """
    rounded = rewards.astype(np.float32)
    side = np.sign(rounded - np.float32(usual_reward)) + 2 * np.sign(rounded)
    return np.where(endings, side + 1j, rounded)


def learn_outcomes(
    steps: Steps, effects: RuleLists, controls: Controls, finder: ConditionFinder
) -> tuple[RuleLists, float]:
    """Return the rules of each group of actions, and the reward that a step pays if none of them holds."""
    steps = steps.select(steps.is_present)
    steps = steps._replace(rewards=np.nan_to_num(steps.rewards))
    on_the_way = Counter(steps.rewards[~steps.endings].tolist())
    usual_reward = on_the_way.most_common(1)[0][0] if on_the_way else 0.0

    window = finder.window
    groups = controls.groups[steps.actions]
    after = steps.before.copy()
    for group, rules in enumerate(effects):
        after[groups == group] = apply_rules(rules, steps.before[groups == group], window)
    judged = window.for_outcomes(steps.before, window.counts_after(steps.counts, steps.before, after))
    steps = steps._replace(before=judged, after=np.where(np.arange(window.size) < window.direction, after, judged))

    labels = outcome_labels(steps.rewards, steps.endings, usual_reward)
    is_current = np.arange(len(labels)) >= _latest_change(hashed(np.column_stack([judged, steps.actions])), labels)
    lists = [
        _rules(steps.select(is_current & (groups == group)), usual_reward, finder) for group in range(len(effects))
    ]
    return tuple(lists), usual_reward


def _latest_change(situations: np.ndarray, labels: np.ndarray) -> int:
    """Return the step from which on a situation has had another outcome, so often that the task has changed; or 0."""
    order = np.argsort(situations, kind="stable")
    is_first = np.append(True, situations[order][1:] != situations[order][:-1])[: len(order)]
    is_switch = ~is_first & (labels[order] != np.roll(labels[order], 1))
    latest = 0
    for situation in np.unique(situations[order][is_switch]):
        rows = np.flatnonzero(situations == situation)
        switches = 1 + np.flatnonzero(labels[rows][1:] != labels[rows][:-1])
        if len(switches) == 1 and is_change(int(switches[0]), len(rows) - int(switches[0])):
            latest = max(latest, int(rows[switches[0]]))
    return latest


def _rules(steps: Steps, usual_reward: float, finder: ConditionFinder) -> tuple[Rule, ...]:
    """Endings come first, and the better before the worse. A later rule need not exclude what an earlier one covers."""
    labels = outcome_labels(steps.rewards, steps.endings, usual_reward)
    is_unusual = labels != np.float32(usual_reward)
    common = [label for label, _ in Counter(labels[is_unusual & ~steps.endings].tolist()).most_common(_MOST_LABELS)]
    ordered = sorted({*common, *labels[steps.endings].tolist()}, key=lambda label: (-label.imag, -label.real))
    is_changed = (finder.window.contents(steps.before) != finder.window.contents(steps.after)).any(axis=2)

    rules = []
    is_open = np.ones(len(labels), dtype=bool)
    for label in ordered:
        has_label = labels == label
        places = np.flatnonzero(is_changed[has_label].any(axis=0)).tolist()
        for _ in range(_MOST_RULES_OF_A_LABEL):
            cases = Cases(steps.before, np.ones(len(labels)), has_label & is_open, ~has_label & is_open, is_unusual)
            conditions = finder.find(cases, places)
            if conditions is None:
                break
            is_covered = all_hold(conditions, steps.before) & is_open
            supporting = steps.select(is_covered & has_label)
            reward = float(supporting.rewards.mean() if label.imag else supporting.rewards[0])
            example = tuple(supporting.before[0].tolist())
            rules.append(Rule(tuple(sorted(conditions)), (), reward, bool(label.imag), len(supporting.before), example))
            is_open &= ~is_covered
        is_open &= ~has_label
    return tuple(rules)
