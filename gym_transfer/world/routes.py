"""Shortest routes in a graph that is still changing."""

from collections import deque
from collections.abc import Iterable

from gym_transfer.world.graph import TransitionGraph


class Routes:
    """Hops from each node of ``graph`` to the nearest of some goals. Unless ``directed``, an edge leads both ways."""

    def __init__(self, graph: TransitionGraph, directed: bool, goals: Iterable[int] = ()) -> None:
        self.graph, self.directed, self._goals = graph, directed, list(goals)
        self._start_over()

    def _start_over(self) -> None:
        self._edges_read, self._withdrawals = self.graph.n_edges, self.graph.withdrawals
        self._hops: dict[int, int] = {}
        self._lower(self._goals, 0)

    def _neighbors(self, node: int, forwards: bool) -> Iterable[int]:
        if self.directed:
            return self.graph.outgoing[node] if forwards else self.graph.incoming[node]
        return self.graph.outgoing[node] | self.graph.incoming[node]

    def _lower(self, nodes: Iterable[int], hops: int) -> None:
        """Spread a shorter way to a goal."""
        queue = deque((node, hops) for node in nodes)
        while queue:
            node, hops = queue.popleft()
            if hops < self._hops.get(node, hops + 1):
                self._hops[node] = hops
                queue.extend((before, hops + 1) for before in self._neighbors(node, forwards=False))

    def hops(self) -> dict[int, int]:
        """The distance of each node that has a route, over all the edges seen by now."""
        if self._withdrawals != self.graph.withdrawals:  # distances may have risen
            self._start_over()
        for edge in self.graph.edges[self._edges_read :]:
            for origin, end in (edge,) if self.directed else (edge, edge[::-1]):
                if end in self._hops:
                    self._lower([origin], self._hops[end] + 1)
        self._edges_read = self.graph.n_edges
        return self._hops

    def closer(self, node: int) -> list[int]:
        """The nodes one hop further along a shortest route from ``node``, which must have one."""
        hops = self.hops()
        return sorted(after for after in self._neighbors(node, forwards=True) if hops.get(after) == hops[node] - 1)

    def hops_out_of(self, region: set[int], node: int) -> int | None:
        """The distance from ``node`` to the nearest node outside ``region``, if one can be reached."""
        seen, ring, hops = {node}, {node}, 0
        while ring and ring <= region and len(region) < self.graph.n_states:
            ring = {after for inner in ring for after in self._neighbors(inner, forwards=True)} - seen
            seen |= ring
            hops += 1
        return None if ring <= region else hops
