"""Finding the edges of a waypoint graph that an agent cannot take, such as one that leads through a wall."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from gym_transfer.graphs.cells import CellGraph

PATIENCE = 50
"""Steps without getting a hop closer, after which an agent has stalled."""

# An edge is dropped once so many stalls in a row would be less likely than this on an ordinary edge.
_UNLIKELY = 1e-3
_FEWEST_STALLS = 2

Edge = frozenset[int]


@dataclass
class Approach:
    """How close an agent has come to the end of one route."""

    route: object
    fewest_hops: float = math.inf
    steps_stalled: int = 0
    stretch: Sequence[int] = ()
    """The nodes from where it came closest to the waypoint that it was shown there."""


class StallCounter:
    """Counts where agents stall on their routes, and drops the edges at which they keep stalling.

    A policy that has not learned yet stalls everywhere. So an edge's stalls are held against how often agents stall
    at all. If a true edge is dropped, it comes back the next time that an agent takes it.
    """

    def __init__(self, graph: CellGraph) -> None:
        self.graph = graph
        self._crossings: Counter[Edge] = Counter()
        self._stalls_since_crossing: Counter[Edge] = Counter()
        self._hops_gained = 0
        self._stalls = 0

    def crossed(self, node: int, next_node: int) -> None:
        """An agent has stepped from one cell into another."""
        edge = frozenset((node, next_node))
        self._crossings[edge] += 1
        self._stalls_since_crossing.pop(edge, None)

    def follow(self, approach: Approach, hops: int, stretch: Sequence[int]) -> None:
        """Take in a step that ended ``hops`` from the route's end, where ``stretch`` leads to the next waypoint."""
        if hops < approach.fewest_hops:
            self._hops_gained += 1
            approach.fewest_hops = hops
            approach.steps_stalled = 0
            approach.stretch = stretch
            return
        approach.steps_stalled += 1
        if approach.steps_stalled >= PATIENCE:
            self._stalled(approach.stretch)
            approach.fewest_hops = hops
            approach.steps_stalled = 0
            approach.stretch = stretch

    def _stalled(self, stretch: Sequence[int]) -> None:
        edges = [frozenset(nodes) for nodes in pairwise(stretch)]
        if not edges:
            return
        self._stalls += 1
        self._stalls_since_crossing.update(edges)
        stall_rate = self._stalls / (self._stalls + self._hops_gained)
        # Any edge before the waypoint may be the false one. The one taken least often is the likeliest.
        suspect = min(edges, key=lambda edge: (self._crossings[edge], -self._length(edge)))
        stalls = self._stalls_since_crossing[suspect]
        if stalls >= _FEWEST_STALLS and stall_rate**stalls < _UNLIKELY:
            first, second = suspect
            self.graph.unlink(first, second)
            self.graph.unlink(second, first)
            del self._stalls_since_crossing[suspect]

    def _length(self, edge: Edge) -> float:
        first, second = edge
        return math.dist(self.graph.means[first], self.graph.means[second])
