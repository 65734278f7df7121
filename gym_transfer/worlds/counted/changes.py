"""Noticing that the task has changed, from endings and rewards that contradict the old ones.

A step is an action that leads from one state to another. `is_change` judges one that has gone one way for a while, and
then another. Any step that goes back, or a third way, shows instead that the task is random in that respect.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gym_transfer.data.counts import TransitionCounts
from gym_transfer.data.tasks import is_change
from gym_transfer.graphs.counts import Counts

# A win's reward may fall with time, so it contradicts another only by its sign or by this factor.
_FACTOR_AT_AN_ENDING = 2
_ENDINGS = "endings"
_REWARDS = "rewards"


def _pay_alike(first: float, second: float, terminated: bool) -> bool:
    if terminated and first * second > 0:
        return 1 / _FACTOR_AT_AN_ENDING < first / second < _FACTOR_AT_AN_ENDING
    return math.isclose(first, second, rel_tol=1e-6)


def endings_are_random(counts: Counts) -> bool:
    """Whether some step has both ended an episode and not."""
    for outcomes in counts.task.values():
        if any((next_node, not terminated) in outcomes for next_node, terminated in outcomes):
            return True
    return False


@dataclass
class Suspicion:
    """What has happened since a first contradiction.

    Attributes:
        contradicted: For each pair and next state that went another way: the new value, and its two counts.
        steps: All steps since.
    """

    contradicted: dict[tuple[int, int], tuple[Any, int, int]] = field(default_factory=dict)
    steps: TransitionCounts[int, int] = field(default_factory=TransitionCounts)


class ChangeWatch:
    """Holds each step of a task against its counts.

    Attributes:
        suspicions: One for the endings and one for the rewards, while those are contradicted and not known as random.
    """

    def __init__(self) -> None:
        self.suspicions: dict[str, Suspicion] = {}
        self._has_random_endings = False

    def review(self, counts: Counts, pair: int, end: int, terminated: bool, reward: float) -> Suspicion | None:
        """Judge a step before it is counted. Return the suspicion that it proves, if any."""
        outcomes = counts.task.get(pair, {})
        same = outcomes.get((end, terminated))
        opposite = outcomes.get((end, not terminated))
        if opposite is not None and not self._has_random_endings:
            if _ENDINGS not in self.suspicions and endings_are_random(counts):
                self._has_random_endings = True
            else:
                self._note(_ENDINGS, (pair, end), terminated, opposite.count)
                self._has_random_endings = _ENDINGS not in self.suspicions
        if same is not None and (_REWARDS in self.suspicions or not counts.varied_rewards):
            is_contradicted = (pair, end) in getattr(self.suspicions.get(_REWARDS), "contradicted", ())
            if is_contradicted or not _pay_alike(same.reward, reward, terminated):
                self._note(_REWARDS, (pair, end), reward, same.count)

        proved = None
        for suspicion in self.suspicions.values():
            suspicion.steps.add(pair, end, terminated, reward)
            _, n_before, n_after = suspicion.contradicted.get((pair, end), (None, 0, 0))
            if is_change(n_before, n_after):
                proved = suspicion
        return proved

    def _note(self, aspect: str, step: tuple[int, int], value: Any, n_others: int) -> None:
        suspicion = self.suspicions.setdefault(aspect, Suspicion())
        new_value, n_before, n_after = suspicion.contradicted.get(step, (value, n_others, 0))
        if value == new_value:
            suspicion.contradicted[step] = (value, n_before, n_after + 1)
        else:
            del self.suspicions[aspect]

    def to_json(self) -> dict[str, Any]:
        """Return the suspicions, for a file."""
        stored = {}
        for aspect, suspicion in self.suspicions.items():
            contradicted = [[*step, *story] for step, story in suspicion.contradicted.items()]
            stored[aspect] = [contradicted, _rows(suspicion.steps)]
        return stored

    def restore(self, stored: dict[str, Any]) -> None:
        """Invert `to_json`."""
        for aspect, (contradicted, rows) in stored.items():
            suspicion = Suspicion({(pair, end): tuple(story) for pair, end, *story in contradicted})
            for row in rows:
                suspicion.steps.add(*row)
            self.suspicions[aspect] = suspicion


def _rows(steps: TransitionCounts[int, int]) -> list[tuple[int, int, bool, float, int]]:
    return [
        (pair, end, terminated, outcome.reward, outcome.count)
        for pair, outcomes in steps.items()
        for (end, terminated), outcome in outcomes.items()
    ]


def next_task_from(counts: Counts, suspicion: Suspicion) -> Counts:
    """Return the counts of a new task that began with the suspicion's first step. ``counts`` holds those too."""
    carried = counts.next_task().carried
    rows = _rows(suspicion.steps)
    for pair, end, _, _, count in rows:
        successors = carried.get(pair, {})
        successors[end] = successors.get(end, 0) - count
        if successors[end] <= 0:
            del successors[end]
    new = Counts(counts.n_actions, {pair: successors for pair, successors in carried.items() if successors})
    for row in rows:
        new.add(*row)
    return new


def may_hold_a_change(steps: np.ndarray, values: np.ndarray) -> bool:
    """Whether any of these numbered steps has had one value and then another, so often that it `is_change`."""
    order = np.argsort(steps, kind="stable")
    steps = steps[order]
    values = values[order]
    is_new_step = np.append(True, steps[1:] != steps[:-1])
    starts_of_runs = np.flatnonzero(is_new_step | np.append(True, values[1:] != values[:-1]))
    lengths = np.diff(starts_of_runs, append=len(steps))
    is_first_run = is_new_step[starts_of_runs]
    firsts = np.flatnonzero(is_first_run[:-1] & ~is_first_run[1:])
    return any(map(is_change, lengths[firsts].tolist(), lengths[firsts + 1].tolist()))
