"""Telling which of several known worlds an agent is in."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

from gym_transfer import storage
from gym_transfer.worlds.counted.counting import CountingWorld
from gym_transfer.worlds.library.priors import Dynamics

# The chance given to a step that a world rules out, and to a step from a pair that it knows nothing of.
_UNEXPECTED_CHANCE = 0.002
_UNKNOWN_CHANCE = 0.1


class Recognizer:
    """Sums, for each candidate world, the log-likelihood of the steps in a model's present task.

    Attributes:
        candidates: The dynamics of each world, by name.
        scores: Those sums, by name.
    """

    def __init__(self, candidates: Mapping[Any, Dynamics], world: CountingWorld) -> None:
        self.candidates = candidates
        self.scores = dict.fromkeys(candidates, 0.0)
        self._told: set[tuple[Hashable, int, Hashable]] = set()

        keys = world.graph.keys
        for pair, outcomes in world.counts.task.items():
            node, action = divmod(pair, world.counts.n_actions)
            for next_node, _ in outcomes:
                self.tell(keys[node], action, keys[next_node])

    def tell(self, key: Hashable, action: int, next_key: Hashable) -> bool:
        """Take in a further step, and return whether it was new. One that repeats says no more about the walls."""
        if (key, action, next_key) in self._told:
            return False
        self._told.add((key, action, next_key))
        for name, dynamics in self.candidates.items():
            successors = dynamics.get((key, action))
            if successors is None:
                chance = _UNKNOWN_CHANCE
            else:
                chance = successors.get(next_key, 0) / sum(successors.values()) + _UNEXPECTED_CHANCE
            self.scores[name] += math.log(chance)
        return True


class PriorChooser:
    """Keeps, as a counted world's prior, the candidate that explains its present task's steps best.

    What the model carries by itself is a candidate too, under the name None, and it wins ties.

    Args:
        world: The model.
        stored: The dynamics of a library's worlds, by name.
        margin: The lead in log-likelihood by which another candidate replaces the present one.

    Attributes:
        chosen: The name of the present prior.
    """

    def __init__(self, world: CountingWorld, stored: Mapping[str, Dynamics], margin: float) -> None:
        self.stored = stored
        self.margin = margin
        self.chosen: str | None = None
        self._start(world, world.dynamics(carried_only=True))

    def _start(self, world: CountingWorld, own: Dynamics) -> None:
        self._own = own
        candidates: dict[str | None, Dynamics] = {None: own} if own else {}
        candidates.update(self.stored.items())
        self._recognizer = Recognizer(candidates, world)

    def review(self, world: CountingWorld, node: int, action: int, next_node: int) -> bool:
        """Take in a step that the world has just recorded, and return whether its prior was replaced."""
        keys = world.graph.keys
        scores = self._recognizer.scores
        if not scores or not self._recognizer.tell(keys[node], action, keys[next_node]):
            return False
        best = max(scores, key=scores.__getitem__)
        if scores[best] <= scores.get(self.chosen, -math.inf) + self.margin:
            return False
        world.set_prior(self._recognizer.candidates[best])
        self.chosen = best
        return True

    def to_json(self) -> dict[str, Any]:
        """Return what an agent's file holds. The library's worlds are left out, since ``load`` is given the library."""
        own = [(pair, tuple(successors.items())) for pair, successors in self._own.items()]
        scores = list(self._recognizer.scores.items())
        return {"chosen": self.chosen, "scores": scores, "own": storage.keys_to_json(own)}

    def restore(self, world: CountingWorld, state: dict[str, Any]) -> None:
        """Invert `to_json`. A world that the library has gained since is scored on the steps so far."""
        own: Any = storage.keys_from_json(state["own"])
        self._start(world, {pair: dict(successors) for pair, successors in own})
        self.chosen = state["chosen"]
        for name, score in state["scores"]:
            if name in self._recognizer.scores:
                self._recognizer.scores[name] = score
