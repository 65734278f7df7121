"""Telling which of several known worlds an agent is in."""

import math
from collections.abc import Hashable, Mapping

from gym_transfer.world.model import Dynamics, WorldModel

_UNEXPECTED, _UNKNOWN = 0.002, 0.1  # the chance given to a step that a world rules out, and to one it knows nothing of


class Recognizer:
    """Sums, for each candidate world, the log-likelihood of the steps that it is told of.

    Attributes:
        scores: Those sums. Of equal ones the first counts as the best.
    """

    def __init__(self, candidates: Mapping[str | None, Dynamics]) -> None:
        self.candidates, self.scores = candidates, dict.fromkeys(candidates, 0.0)
        self._told: set[tuple[Hashable, int, Hashable]] = set()

    def tell(self, key: Hashable, action: int, next_key: Hashable) -> bool:
        """Take in a step, and return whether it was new. One that repeats says no more about the walls."""
        if (key, action, next_key) in self._told:
            return False
        self._told.add((key, action, next_key))
        for name, dynamics in self.candidates.items():
            ends = dynamics.get((key, action))
            chance = _UNKNOWN if ends is None else ends.get(next_key, 0) / sum(ends.values()) + _UNEXPECTED
            self.scores[name] += math.log(chance)
        return True

    def catch_up(self, world: WorldModel) -> "Recognizer":
        """Take in the steps of a model's present task."""
        keys, counts = world.graph.keys, world.counts
        for pair, endings in counts.task.items():
            for end, _ in endings:
                self.tell(keys[pair // counts.n_actions], pair % counts.n_actions, keys[end])
        return self

    @property
    def best(self) -> str | None:
        """The candidate that explains the steps best."""
        return max(self.scores, key=self.scores.__getitem__)
