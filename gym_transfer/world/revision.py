"""Keeping a graph in step with what its counts still believe."""

from typing import Any

from gymnasium.spaces import Discrete

from gym_transfer.world.counts import Counts
from gym_transfer.world.graph import TransitionGraph

_NOISY_TRIES, _SURE_REPEATS = 20, 50


def _pairs(counts: Counts, node: int) -> range:
    return range(node * counts.n_actions, (node + 1) * counts.n_actions)


def _confirmed(counts: Counts, node: int) -> set[int]:
    return {end for pair in _pairs(counts, node) for end, _ in counts.task.get(pair, ())}


def _withdraw(graph: TransitionGraph, counts: Counts, node: int, end: int) -> None:
    """What blocks a way usually blocks the way back, so that goes too unless this task has taken it."""
    graph.unlink(node, end)
    if node not in _confirmed(counts, end):
        graph.unlink(end, node)


def revise(graph: TransitionGraph, counts: Counts) -> None:
    """Drop the carried edges that the latest steps have contradicted, and restore those that they have cleared."""
    nodes, counts.revised = counts.revised, set()
    for node in sorted(nodes):
        believed = {end for pair in _pairs(counts, node) for end in counts.dynamics(pair)}
        for end in {end for pair in _pairs(counts, node) for end in counts.carried.get(pair, ())}:
            if end not in believed or node in counts.blocked:
                _withdraw(graph, counts, node, end)
            elif not any(pair in counts.refuted and node in counts.carried[pair] for pair in _pairs(counts, end)):
                graph.link(node, end)


class EdgeCheck:
    """Holds a carried ``graph`` against the steps of a task, for those who have no world model of it.

    With the ``carried`` counts of the model that the graph came from, one surprise can withdraw an edge. Without, no
    one knows which action took it, so it goes once every action has had enough tries and none has.
    """

    def __init__(self, graph: TransitionGraph, actions: Discrete, carried: Counts | None, directed: bool) -> None:
        self.graph, self.directed, self._first = graph, directed, int(actions.start)
        known = isinstance(carried, Counts) and carried.n_actions == actions.n
        self.counts = carried.next_task() if carried is not None and known else Counts(int(actions.n))
        self._settled: set[int] = set()

    def add(self, node: int, action: Any, end: int) -> None:
        """Take in a step."""
        graph, counts = self.graph, self.counts
        counts.add(node * counts.n_actions + int(action) - self._first, end, False, 0.0)
        if counts.revised:
            revise(graph, counts)
        enough = 1 if not counts.noisy and counts.steps - len(counts.task) >= _SURE_REPEATS else _NOISY_TRIES
        if node not in self._settled and all(counts.tries(pair) >= enough for pair in _pairs(counts, node)):
            self._settled.add(node)
            beside = graph.outgoing[node] | (set() if self.directed else graph.incoming[node])
            for other in sorted(beside - _confirmed(counts, node)):
                _withdraw(graph, counts, node, other)
