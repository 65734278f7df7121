"""Keeping a graph in step with what its counts still believe."""

from collections.abc import Iterable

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


def rule_out(graph: TransitionGraph, counts: Counts, node: int, neighbors: Iterable[int]) -> None:
    """For edges without actions: drop those to ``neighbors`` that no action takes, once each has had enough tries."""
    enough = 1 if not counts.noisy and counts.steps - len(counts.task) >= _SURE_REPEATS else _NOISY_TRIES
    if all(counts.tries(pair) >= enough for pair in _pairs(counts, node)):
        for end in set(neighbors) - _confirmed(counts, node):
            _withdraw(graph, counts, node, end)
