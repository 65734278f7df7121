"""The one counter of transitions, under counted worlds, exports and their checks."""

import math
from collections.abc import Hashable
from typing import Any, TypeVar

Pair = TypeVar("Pair", bound=Hashable)
State = TypeVar("State", bound=Hashable)


class OutcomeCount:
    """How often one outcome of an action occurred, and what it paid.

    Attributes:
        count: The number of times. In an exact export it is the probability.
        reward: The mean reward. It is exact for as long as all rewards agree.
        total: The sum of the rewards.
        lowest: The lowest reward.
        highest: The highest reward.
    """

    __slots__ = ("count", "highest", "lowest", "reward", "total")

    def __init__(self) -> None:
        self.count: Any = 0
        self.reward = 0.0
        self.total = 0.0
        self.lowest = math.inf
        self.highest = -math.inf

    def add(self, reward: float, count: float = 1) -> None:
        """Count the outcome ``count`` more times, each with this reward."""
        if reward < self.lowest:
            self.lowest = reward
        if reward > self.highest:
            self.highest = reward
        self.count += count
        self.total += count * reward
        self.reward += (reward - self.reward) * (count / self.count)


class TransitionCounts(dict[Pair, dict[tuple[State, bool], OutcomeCount]]):
    """For each state-action pair, an `OutcomeCount` of each ``(next state, terminated)`` that followed it.

    Pairs and outcomes stay in the order of their first appearance.

    >>> counts = TransitionCounts()
    >>> counts.add(("hall", 0), "kitchen", False, reward=1.0)
    >>> counts.add(("hall", 0), "kitchen", False, reward=3.0)
    >>> counts.tries(("hall", 0)), counts["hall", 0]["kitchen", False].reward
    (2, 2.0)
    """

    def add(self, pair: Pair, next_state: State, terminated: bool, reward: float, count: float = 1) -> None:
        """Count a transition."""
        outcomes = self.setdefault(pair, {})
        outcome = outcomes.get((next_state, terminated))
        if outcome is None:
            outcome = OutcomeCount()
            outcomes[next_state, terminated] = outcome
        outcome.add(reward, count)

    def tries(self, pair: Pair) -> int:
        """Return how often a pair was tried."""
        total = 0
        if pair in self:
            for outcome in self[pair].values():
                total += outcome.count
        return total
