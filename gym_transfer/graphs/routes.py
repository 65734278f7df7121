"""Shortest routes in a graph that is still changing."""

import heapq
from collections import deque
from collections.abc import Iterable

from gym_transfer.graphs.graph import Edge, TransitionGraph

# A state that was visited so often, and never left for one that leads to it, is taken to have no way back there.
_SURE_VISITS = 50


def has_one_way_edge(graph: TransitionGraph) -> bool:
    """Whether some move is known not to be undone by another. A state that was never left tells nothing."""
    for node, visits in enumerate(graph.visits):
        was_left = graph.outgoing[node] or node in graph.loops
        if visits >= _SURE_VISITS and was_left and not graph.incoming[node] <= graph.outgoing[node]:
            return True
    return False


class Routes:
    """Hops from each node of ``graph`` to the nearest of some goals. Unless ``directed``, an edge leads both ways.

    When edges come or go, only the distances that depend on them are worked out again.
    """

    def __init__(self, graph: TransitionGraph, directed: bool, goals: Iterable[int] = ()) -> None:
        self.graph = graph
        self.directed = directed
        self._goals = list(goals)
        self._start_over()

    def _start_over(self) -> None:
        self._changes_read = self.graph.n_changes
        self._hops: dict[int, int] = {}
        self._spread([(0, goal) for goal in self._goals])

    def _successors(self, node: int) -> set[int]:
        if self.directed:
            return self.graph.outgoing[node]
        return self.graph.outgoing[node] | self.graph.incoming[node]

    def _predecessors(self, node: int) -> set[int]:
        if self.directed:
            return self.graph.incoming[node]
        return self.graph.outgoing[node] | self.graph.incoming[node]

    def _spread(self, ways: list[tuple[int, int]]) -> None:
        """Take in ways to a goal, each a pair of hops and a node. The shortest spread first, so no work is undone."""
        hops = self._hops
        heapq.heapify(ways)
        while ways:
            distance, node = heapq.heappop(ways)
            if node in hops and hops[node] <= distance:
                continue
            hops[node] = distance
            for predecessor in self._predecessors(node):
                if predecessor not in hops or hops[predecessor] > distance + 1:
                    heapq.heappush(ways, (distance + 1, predecessor))

    def _drop_unsupported(self, nodes: Iterable[int]) -> list[int]:
        """Forget the distance of each node that has lost its shortest way, and of those that relied on it."""
        hops = self._hops
        dropped = []
        queue = deque(nodes)
        while queue:
            node = queue.popleft()
            distance = hops.get(node)
            if not distance:  # a goal, or a node without a route
                continue
            if any(hops.get(successor, distance) < distance for successor in self._successors(node)):
                continue
            del hops[node]
            dropped.append(node)
            queue.extend(self._predecessors(node))
        return dropped

    def _update(self, changed: list[Edge]) -> None:
        touched = {node for edge in changed for node in edge}
        touched.update(self._drop_unsupported(touched))
        # No distance that is left is too low. Only a way through a touched node can be missing.
        ways = []
        for node in touched:
            ahead = [self._hops[successor] for successor in self._successors(node) if successor in self._hops]
            if ahead:
                ways.append((min(ahead) + 1, node))
        self._spread(ways)

    def hops(self) -> dict[int, int]:
        """Return the distance of each node that has a route, over all the edges seen by now."""
        if self._changes_read != self.graph.n_changes:
            changed = self.graph.changes_since(self._changes_read)
            if changed is None:
                self._start_over()
            else:
                self._update(changed)
                self._changes_read = self.graph.n_changes
        return self._hops

    def closer(self, node: int) -> list[int]:
        """Return the nodes one hop further along a shortest route from ``node``, which must have one."""
        hops = self.hops()
        return sorted(successor for successor in self._successors(node) if hops.get(successor) == hops[node] - 1)

    def hops_out_of(self, region: set[int], node: int) -> int | None:
        """Return the distance from ``node`` to the nearest node outside ``region``, if one can be reached."""
        seen = {node}
        ring = {node}
        hops = 0
        while ring and ring <= region and len(region) < self.graph.n_states:
            ring = {successor for inner in ring for successor in self._successors(inner)} - seen
            seen |= ring
            hops += 1
        if ring <= region:
            return None
        return hops
