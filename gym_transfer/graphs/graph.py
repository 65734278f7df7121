"""Which states were seen, how often, and which followed which."""

import warnings
from array import array
from collections import deque
from collections.abc import Hashable
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gym_transfer import _graphs, storage
from gym_transfer.states import StateIndex, as_key

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Self = TypeVar("Self", bound="TransitionGraph")

Edge = tuple[int, int]

# Whether states recur is checked at the first of these numbers of states, and at each multiple of the second.
_FIRST_RECURRENCE_CHECK = 1_000
_RECURRENCE_CHECK_EVERY = 10_000
# A reader that has missed more changes than this reads the whole graph again.
_CHANGES_KEPT = 1024


class TransitionGraph:
    """The binary transition graph of State2Emb (Eq. 10), with lifelong visit counts.

    States are *nodes*, numbered in order of first appearance. Staying in place is no edge. Memory grows with the
    states and the distinct edges, not with the steps.

    Attributes:
        keys: The key of each node.
        nodes: The node of each key.
        visits: Arrivals at each node.
        loops: The nodes in which a step was seen to stay put.
        outgoing: The successors of each node.
        incoming: The predecessors of each node.
        withdrawals: How often an edge was taken back.
        n_changes: How often an edge was added or taken back.

    >>> graph = TransitionGraph()
    >>> graph.observe("hall", "kitchen")
    >>> graph.successors("hall"), graph.count("kitchen")
    ({'kitchen'}, 1)
    """

    _KIND = "graph"
    _COARSER = "if the observations are noisy or continuous, pass a coarser state_key, such as gym_transfer.BinningKey"

    def __init__(self) -> None:
        self.nodes = StateIndex()
        self.keys = self.nodes.states
        self.visits = array("q")
        self._edges: dict[Edge, None] = {}  # a dict keeps the order, and drops an edge without a search
        self._latest_changes: deque[Edge] = deque(maxlen=_CHANGES_KEPT)
        self.n_changes = 0
        self.loops: set[int] = set()
        self.outgoing: list[set[int]] = []
        self.incoming: list[set[int]] = []
        self.withdrawals = 0

    @property
    def n_states(self) -> int:
        """How many states were seen."""
        return len(self.keys)

    @property
    def n_edges(self) -> int:
        """How many distinct directed edges were seen."""
        return len(self._edges)

    @property
    def edges(self) -> list[Edge]:
        """Every ``(node, next node)``, in order of first appearance, as a new list."""
        return list(self._edges)

    def changes_since(self, n_changes: int) -> list[Edge] | None:
        """Return the edges added or taken back since there were ``n_changes``, or None if they are too many."""
        missed = self.n_changes - n_changes
        if missed > len(self._latest_changes):
            return None
        return list(islice(reversed(self._latest_changes), missed))

    def _note_change(self, edge: Edge) -> None:
        self._latest_changes.append(edge)
        self.n_changes += 1

    def node(self, key: Hashable) -> int:
        """Return the node of a key, adding it if it is new."""
        node = self.nodes.get(key)
        if node is None:
            node = self.nodes.add(key)
            self.visits.append(0)
            self.outgoing.append(set())
            self.incoming.append(set())
            if node % _FIRST_RECURRENCE_CHECK == 0:
                self._warn_if_states_never_recur(key)
        return node

    def _warn_if_states_never_recur(self, latest_key: Hashable) -> None:
        n_states = self.n_states - 1
        # A long walk through numbered states is nothing unusual, so those get the benefit of the doubt at first.
        is_first_check = n_states == _FIRST_RECURRENCE_CHECK and not isinstance(latest_key, int)
        is_later_check = n_states > 0 and n_states % _RECURRENCE_CHECK_EVERY == 0
        if not (is_first_check or is_later_check):
            return
        if 0.9 * n_states < sum(self.visits) < 1.1 * n_states:
            warnings.warn(
                "nearly every observation is a new state, so counts say nothing and memory grows with every "
                f"step; {self._COARSER}",
                stacklevel=3,
            )

    def link(self, node: int, next_node: int) -> None:
        """Record an edge."""
        if next_node == node:
            self.loops.add(node)
        elif next_node not in self.outgoing[node]:
            self.outgoing[node].add(next_node)
            self.incoming[next_node].add(node)
            edge = (node, next_node)
            self._edges[edge] = None
            self._note_change(edge)

    def unlink(self, node: int, next_node: int) -> None:
        """Take an edge back, if it is there."""
        if next_node == node:
            self.loops.discard(node)
        elif next_node in self.outgoing[node]:
            self.outgoing[node].remove(next_node)
            self.incoming[next_node].remove(node)
            del self._edges[node, next_node]
            self._note_change((node, next_node))
            self.withdrawals += 1

    def clear_edges(self) -> None:
        """Take all edges back."""
        self._edges.clear()
        self._latest_changes.clear()
        self.n_changes += 1
        for part in (self.loops, *self.outgoing, *self.incoming):
            part.clear()
        self.withdrawals += 1

    def arrive(self, previous: int | None, key: Hashable, count: int = 1) -> int:
        """Count arrivals at ``key`` from the node ``previous`` (``None`` at a reset), and return its node."""
        node = self.nodes.get(key)
        if node is None:
            node = self.node(key)
        self.visits[node] += count
        if previous is not None and node not in self.outgoing[previous]:
            self.link(previous, node)
        return node

    def observe(self, state: object, next_state: object) -> None:
        """Record one transition."""
        key = as_key(state)
        next_key = as_key(next_state)
        self.arrive(self.node(key), next_key)

    def successors(self, state: object) -> set[Hashable]:
        """The keys of the other states seen right after ``state``."""
        node = self.nodes.get(as_key(state))
        if node is None:
            return set()
        return {self.keys[successor] for successor in self.outgoing[node]}

    def count(self, state: object) -> int:
        """Arrivals at ``state``."""
        node = self.nodes.get(as_key(state))
        if node is None:
            return 0
        return self.visits[node]

    def adjacency(self) -> "csr_array":
        """The undirected graph, as a sparse matrix of zeros and ones, shape (nodes, nodes)."""
        origins, ends = np.array(self.edges, dtype=np.int32).reshape(-1, 2).T
        directed = _graphs.edge_matrix(origins, ends, self.n_states)
        return directed.maximum(directed.T)

    def merge(self, other: "TransitionGraph") -> None:
        """Add the states, edges and counts of ``other`` to this graph."""
        nodes = [self.node(key) for key in other.keys]
        for node, visits in zip(nodes, other.visits, strict=True):
            self.visits[node] += visits
        for origin, end in other.steps():
            self.link(nodes[origin], nodes[end])

    def steps(self) -> list[tuple[int, int]]:
        """The edges, and then the loops."""
        return self.edges + [(node, node) for node in sorted(self.loops)]

    def to_parts(self) -> storage.Parts:
        """The header and the arrays that a file holds."""
        edges = np.array(self.steps(), dtype=np.int64).reshape(-1, 2)
        return storage.Parts(
            {"keys": storage.keys_to_json(self.keys)}, {"visits": np.array(self.visits), "edges": edges}
        )

    @classmethod
    def from_parts(cls: type[Self], header: dict[str, Any], arrays: storage.Arrays) -> Self:
        """Invert `to_parts`."""
        graph = cls(**header.get("arguments", {}))
        for key in storage.keys_from_json(header["keys"]):
            graph.node(key)
        visits = arrays["visits"]
        edges = arrays["edges"]
        if visits.shape != (graph.n_states,) or (visits < 0).any() or (edges < 0).any():
            raise ValueError("the counts and edges do not fit the states")
        graph.visits = array("q", visits.tolist())
        for origin, end in edges.tolist():
            graph.link(origin, end)
        return graph

    def save(self, path: storage.PathLike) -> None:
        """Write the graph and its counts."""
        storage.save(path, self._KIND, *self.to_parts())

    @classmethod
    def load(cls: type[Self], path: storage.PathLike | bytes) -> Self:
        """Read what `save` wrote."""
        return storage.load(path, cls._KIND, cls.from_parts)

    def __getstate__(self) -> bytes:
        # Pickles, and so SB3's model files, hold the versioned format rather than our attributes.
        return storage.pack(self._KIND, *self.to_parts())

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(self.load(state).__dict__)
