"""State2Emb's exploration bonus, and its episodic half."""

import math
import warnings
from collections.abc import Hashable

from gym_transfer import _checks
from gym_transfer.data.transition import Transition
from gym_transfer.rewards.term import RewardTerm, Worth
from gym_transfer.world.graph import TransitionGraph

_FIRST_REVIEW, _FAMILIAR = 32, 0.1


class Bonus(RewardTerm):
    """A term that pays ``beta`` times a step's worth."""

    def __init__(self, beta: float) -> None:
        super().__init__()
        self.beta = beta

    @property
    def beta(self) -> float:
        """The weight of the bonus."""
        return self._beta

    @beta.setter
    def beta(self, value: float) -> None:
        self._beta = _checks.number("beta", value, 0)

    def payment(self, worth: Worth) -> Worth:
        return self._beta * worth


class FirstVisits(Bonus):
    """A step is worth 1 if it enters a state that its episode has not been in, and otherwise 0."""

    def listen(self, transition: Transition) -> float:
        visited = self.episodes[transition.env]
        visited[transition.state] = None  # the start, or where it was thawed
        return float(transition.next_state not in visited)


class NeighborCounts(Bonus):
    """Eq. 14 and 15, for any number of environments that share one lifelong table.

    ``ρ(s') = 1 / sqrt(N(s') d(s'))``. N counts arrivals over all episodes, resets included, and is raised before ρ is
    taken. d is 1 plus the distinct successors of s', other than itself, seen in this environment's episode.
    """

    def __init__(self, beta: float, centered: bool = False, graph: TransitionGraph | None = None) -> None:
        if graph is not None and not isinstance(graph, TransitionGraph):
            raise TypeError(f"graph must be a TransitionGraph, got {graph!r}")
        super().__init__(beta)
        self.graph = TransitionGraph() if graph is None else graph
        self.centered = bool(centered)
        self._starts, self._next_review, self._reviewed = 0, float(_FIRST_REVIEW), (0, 0)

    def begin(self, env: int, state: Hashable) -> None:
        self._starts += 1
        if self._starts >= self._next_review and self._starts > 4 * len(self.episodes):  # parallel starts tell nothing
            self._warn_if_redrawn()
        self.graph.arrive(None, state)

    def _warn_if_redrawn(self) -> None:
        """Each time the episodes have doubled, see whether the later ones came back to states of the earlier ones."""
        (states, arrivals), visits = self._reviewed, self.graph.visits
        self._next_review, self._reviewed = 2 * self._starts, (len(visits), total := sum(visits))
        if states and sum(visits[:states]) - arrivals < _FAMILIAR * (total - arrivals):
            self._next_review = math.inf
            warnings.warn(
                f"after {self._starts} episodes, each still runs through new states ({len(visits):,} so far), so the "
                "bonus does not decay and its table keeps growing. If the world is redrawn at every reset, use "
                "FirstVisitBonus; otherwise pass a coarser state_key",
                stacklevel=2,
            )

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
