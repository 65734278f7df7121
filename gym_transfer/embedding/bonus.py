"""The counting core behind every bonus wrapper."""

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from gym_transfer import _checks
from gym_transfer.embedding.graph import TransitionGraph


class NeighborCounts:
    """State2Emb's bonus, Eq. 14 and 15, for any number of environments that share one lifelong table.

    ``ρ(s') = 1 / sqrt(N(s') d(s'))``. N counts arrivals over all episodes, resets included, and is raised before ρ is
    taken. d is 1 plus the distinct successors of s', other than itself, seen in this environment's episode.

    >>> counts = NeighborCounts(beta=1.0)
    >>> counts.begin(0, "a")
    >>> counts.step(0, "b", reward=0.0, terminated=False)[0]
    1.0
    >>> counts.step(0, "a", reward=0.0, terminated=False)[0]  # N = 2 and d = 2
    0.5
    """

    info_name = "intrinsic_reward"

    def __init__(
        self, beta: float, centered: bool = False, graph: TransitionGraph | None = None, frozen: bool = False
    ) -> None:
        if graph is not None and not isinstance(graph, TransitionGraph):
            raise TypeError(f"graph must be a TransitionGraph, got {graph!r}")
        self.graph = TransitionGraph() if graph is None else graph
        self.beta, self.centered, self.frozen = beta, bool(centered), frozen
        self._nodes: dict[int, int | None] = {}
        self._episodes: dict[int, dict[int | None, set[int]]] = defaultdict(dict)

    @property
    def beta(self) -> float:
        """The weight of the bonus."""
        return self._beta

    @beta.setter
    def beta(self, value: float) -> None:
        self._beta = _checks.number("beta", value, 0)

    def begin(self, env: int, key: Hashable) -> None:
        """Start an episode of environment number ``env``."""
        self._episodes[env] = {}
        self._nodes[env] = None if self.frozen else self.graph.arrive(None, key)

    def step(self, env: int, key: Hashable, reward: float, terminated: bool) -> tuple[float, dict[str, Any]]:
        """Count an arrival. Return what to add to the reward, and the entries for ``info``."""
        if self.frozen:
            self._nodes[env] = None  # thawing in mid-episode must not join two states that were not adjacent
            return 0.0, {self.info_name: 0.0}
        previous, episode = self._nodes.get(env), self._episodes[env]
        self._nodes[env] = node = self.graph.arrive(previous, key)
        if node != previous:
            episode.setdefault(previous, set()).add(node)
        rho = self.rho(self.graph.visits[node], 1 + len(episode.get(node, ())))
        return self.payment(rho), {self.info_name: rho}

    def peek(self, env: int, key: Hashable) -> float:
        """The ρ that arriving at ``key`` now would earn, without counting it."""
        node = self.graph.nodes.get(key)
        return (
            self.rho(1, 1)
            if node is None
            else self.rho(self.graph.visits[node] + 1, 1 + len(self._episodes[env].get(node, ())))
        )

    @staticmethod
    def rho(visits: int, degree: int) -> float:
        """Eq. 14."""
        return 1 / math.sqrt(visits * degree)

    def payment(self, rho: Any) -> Any:
        """What a bonus of ``rho`` adds to the reward."""
        return self._beta * (rho - self.centered)
