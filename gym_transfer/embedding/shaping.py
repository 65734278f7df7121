"""The core behind every shaping wrapper."""

from collections import deque
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gym_transfer import _checks
from gym_transfer.embedding.graph import TransitionGraph

if TYPE_CHECKING:
    from gym_transfer.embedding.base import Embedding


class Progress:
    """Pays ``scale * (d(s, g) - d(s', g))`` for progress towards a goal g that the agent has found.

    The goal is the last state in which an episode terminated with a positive reward. It is forgotten when the agent
    enters it and is not rewarded, which is how a moved goal shows. Until there is one, ``explore`` pays in the same
    way for progress towards the nearest known state not yet visited in this task.
    """

    info_name = "shaping_reward"

    def __init__(
        self,
        knowledge: "Embedding | TransitionGraph | None",
        scale: float,
        distance: str,
        explore: float,
        directed: bool,
        frozen: bool,
    ) -> None:
        self.scale, self.explore = _checks.number("scale", scale, 0), _checks.number("explore", explore, 0)
        self.directed, self.frozen = directed, frozen
        self.state_key = getattr(knowledge, "state_key", None)
        known = getattr(knowledge, "graph", knowledge)
        if knowledge is not None and not isinstance(known, TransitionGraph):
            raise TypeError(f"knowledge must be an embedding, a TransitionGraph or None, got {knowledge!r}")
        self.graph = TransitionGraph()  # our own, since it grows on a task in which the embedding's may be frozen
        if isinstance(known, TransitionGraph):
            self.graph.merge(known)
        self._embedding: Any = None
        if _checks.choice("distance", distance, ("hops", "embedding")) == "embedding":
            if known is knowledge:
                raise ValueError(f"distance='embedding' needs an embedding as knowledge, got {knowledge!r}")
            self._embedding = knowledge
        self._nodes: dict[int, int | None] = {}
        self.new_task()

    def new_task(self) -> None:
        """Forget the goal and which states were visited; keep the graph."""
        self._visited: set[int] = set()
        self._set_goal(None)

    @property
    def goal(self) -> Hashable | None:
        """The key of the goal, once found."""
        return None if self._goal is None else self.graph.keys[self._goal]

    def _set_goal(self, goal: int | None) -> None:
        self._goal, self._edges_read = goal, self.graph.n_edges
        self._hops: dict[int, int] = {}
        self._embedded: tuple[Any, np.ndarray] = (None, np.zeros(0))
        if goal is not None:
            self._lower(goal, 0)

    def _neighbors(self, node: int, forwards: bool) -> Iterable[int]:
        if self.directed:
            return self.graph.outgoing[node] if forwards else self.graph.incoming[node]
        return self.graph.outgoing[node] | self.graph.incoming[node]

    def _lower(self, node: int, hops: int) -> None:
        """Spread a shorter way to the goal. Edges are only ever added, so no distance has to rise."""
        queue = deque([(node, hops)])
        while queue:
            node, hops = queue.popleft()
            if hops < self._hops.get(node, hops + 1):
                self._hops[node] = hops
                queue.extend((before, hops + 1) for before in self._neighbors(node, forwards=False))

    def _hop_progress(self, previous: int, node: int) -> float:
        for edge in self.graph.edges[self._edges_read :]:
            for origin, end in (edge,) if self.directed else (edge, edge[::-1]):
                if end in self._hops:
                    self._lower(origin, self._hops[end] + 1)
        self._edges_read = self.graph.n_edges
        return self._hops[previous] - self._hops[node] if previous in self._hops and node in self._hops else 0

    def _embedded_progress(self, previous: int, node: int) -> float:
        """Progress in ``Dmax ‖φs − φg‖²`` over the largest such square; in hops where a state has no vector."""
        vectors = self._embedding.vectors
        ends = [
            self._embedding.graph.nodes.get(self.graph.keys[n], len(vectors)) for n in (previous, node, self._goal or 0)
        ]
        if max(ends) >= len(vectors):
            return self._hop_progress(previous, node)
        if self._embedded[0] is not vectors:
            squares = np.square(vectors - vectors[ends[2]]).sum(axis=1)
            self._embedded = (vectors, self._embedding.diameter() * squares / (squares.max() or 1))
        return float(self._embedded[1][ends[0]] - self._embedded[1][ends[1]])

    def _hops_to_unvisited(self, node: int) -> int | None:
        if len(self._visited) == self.graph.n_states:
            return None
        seen, ring, hops = {node}, {node}, 0
        while ring:
            if not ring <= self._visited:
                return hops
            ring = {after for inner in ring for after in self._neighbors(inner, forwards=True)} - seen
            seen |= ring
            hops += 1
        return None

    def begin(self, env: int, key: Hashable) -> None:
        """Start an episode of environment number ``env``."""
        self._nodes[env] = None
        if not self.frozen:
            self._nodes[env] = node = self.graph.arrive(None, key)
            self._visited.add(node)

    def step(self, env: int, key: Hashable, reward: float, terminated: bool) -> tuple[float, dict[str, Any]]:
        """Record a step. Return what to add to the reward, and the entries for ``info``."""
        if self.frozen:
            self._nodes[env] = None
            return 0.0, {self.info_name: 0.0}
        previous = self._nodes.get(env)
        self._nodes[env] = node = self.graph.arrive(previous, key)
        if terminated and reward > 0:
            if node != self._goal:
                self._set_goal(node)
        elif node == self._goal:
            self.new_task()
        paid = 0.0
        if previous is not None and self._goal is not None:
            progress = self._hop_progress if self._embedding is None else self._embedded_progress
            paid = self.scale * progress(previous, node)
        elif previous is not None and self.explore:
            before, after = self._hops_to_unvisited(previous), self._hops_to_unvisited(node)
            paid = 0.0 if before is None or after is None else self.explore * (before - after)
        self._visited.add(node)
        return paid, {self.info_name: paid}
