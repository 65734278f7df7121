"""State2Emb's exploration bonus."""

import math
from collections.abc import Hashable

from gym_transfer import _checks
from gym_transfer.rewards.term import RewardTerm, Worth
from gym_transfer.world.experience import Transition
from gym_transfer.world.graph import TransitionGraph


class NeighborCounts(RewardTerm):
    """Eq. 14 and 15, for any number of environments that share one lifelong table.

    ``ρ(s') = 1 / sqrt(N(s') d(s'))``. N counts arrivals over all episodes, resets included, and is raised before ρ is
    taken. d is 1 plus the distinct successors of s', other than itself, seen in this environment's episode.
    """

    def __init__(self, beta: float, centered: bool = False, graph: TransitionGraph | None = None) -> None:
        if graph is not None and not isinstance(graph, TransitionGraph):
            raise TypeError(f"graph must be a TransitionGraph, got {graph!r}")
        super().__init__()
        self.graph = TransitionGraph() if graph is None else graph
        self.beta, self.centered = beta, bool(centered)

    @property
    def beta(self) -> float:
        """The weight of the bonus."""
        return self._beta

    @beta.setter
    def beta(self, value: float) -> None:
        self._beta = _checks.number("beta", value, 0)

    def begin(self, env: int, state: Hashable) -> None:
        self.graph.arrive(None, state)

    def listen(self, transition: Transition) -> float:
        graph, successors = self.graph, self.episodes[transition.env]
        previous = graph.nodes.get(transition.state)  # unknown if it was entered while frozen
        node = graph.arrive(previous, transition.next_state)
        if node != previous:
            successors.setdefault(previous, set()).add(node)
        return self.rho(graph.visits[node], 1 + len(successors[node]) if node in successors else 1)

    def peek(self, env: int, key: Hashable) -> float:
        """The ρ that arriving at ``key`` now would earn, without counting it."""
        return self.rho(self.graph.count(key) + 1, 1 + len(self.episodes[env].get(self.graph.nodes.get(key), ())))

    @staticmethod
    def rho(visits: int, degree: int) -> float:
        """Eq. 14."""
        return 1.0 / math.sqrt(visits * degree)

    def payment(self, worth: Worth) -> Worth:
        return self._beta * (worth - 1.0 if self.centered else worth)
