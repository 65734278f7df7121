"""Keeping a graph in step with what its counts still believe."""

from typing import Any

from gymnasium.spaces import Discrete

from gym_transfer.graphs.counts import Counts
from gym_transfer.graphs.graph import TransitionGraph

# Without carried counts, each action of a state needs so many tries before an edge that none took is withdrawn.
_NOISY_TRIES = 20
# One try is enough once so many repeated steps have shown no noise.
_SURE_REPEATS = 50


def _pairs(counts: Counts, node: int) -> range:
    return range(node * counts.n_actions, (node + 1) * counts.n_actions)


def _confirmed(counts: Counts, node: int) -> set[int]:
    """The successors of a node that this task has seen."""
    return {end for pair in _pairs(counts, node) for end, _ in counts.task.get(pair, ())}


def _withdraw(graph: TransitionGraph, counts: Counts, node: int, end: int) -> None:
    """What blocks a way usually blocks the way back, so that goes too unless this task has taken it."""
    graph.unlink(node, end)
    if node not in _confirmed(counts, end):
        graph.unlink(end, node)


def _is_way_refuted(counts: Counts, node: int, successor: int) -> bool:
    """Whether this task has contradicted a carried step from ``node`` to ``successor``."""
    return any(pair in counts.refuted and successor in counts.carried[pair] for pair in _pairs(counts, node))


def revise(graph: TransitionGraph, counts: Counts) -> None:
    """Drop the carried edges that the latest steps have contradicted, and restore those that they have cleared."""
    nodes = sorted(counts.revised)
    counts.revised = set()
    for node in nodes:
        pairs = _pairs(counts, node)
        believed = {successor for pair in pairs for successor in counts.dynamics(pair)}
        carried = {successor for pair in pairs for successor in counts.carried.get(pair, ())}
        for successor in carried:
            if successor not in believed or node in counts.blocked:
                _withdraw(graph, counts, node, successor)
            elif not _is_way_refuted(counts, successor, node):
                graph.link(node, successor)


class EdgeCheck:
    """Holds a carried ``graph`` against the steps of a task, for those who have no counted world of it.

    With the ``carried`` counts of the model that the graph came from, one surprise can withdraw an edge. Without, no
    one knows which action took it, so it goes once every action has had enough tries and none has.
    """

    def __init__(self, graph: TransitionGraph, actions: Discrete, carried: Counts | None, directed: bool) -> None:
        self.graph = graph
        self.directed = directed
        self._first_action = int(actions.start)
        if isinstance(carried, Counts) and carried.n_actions == actions.n:
            self.counts = carried.next_task()
        else:
            self.counts = Counts(int(actions.n))
        self._settled: set[int] = set()

    def add(self, node: int, action: Any, end: int) -> None:
        """Take in a step."""
        graph = self.graph
        counts = self.counts
        pair = node * counts.n_actions + int(action) - self._first_action
        counts.add(pair, end, terminated=False, reward=0.0)
        if counts.revised:
            revise(graph, counts)
        if node in self._settled or not self._is_tried_enough(node):
            return
        self._settled.add(node)
        neighbors = set(graph.outgoing[node])
        if not self.directed:
            neighbors |= graph.incoming[node]
        for neighbor in sorted(neighbors - _confirmed(counts, node)):
            _withdraw(graph, counts, node, neighbor)

    def _is_tried_enough(self, node: int) -> bool:
        counts = self.counts
        repeated_steps = counts.steps - len(counts.task)
        is_deterministic = not counts.noisy and repeated_steps >= _SURE_REPEATS
        needed = 1 if is_deterministic else _NOISY_TRIES
        return all(counts.tries(pair) >= needed for pair in _pairs(counts, node))
