"""State2Emb's exploration bonus, and its episodic half."""

import math
import warnings
from collections.abc import Hashable

from gym_transfer import _checks
from gym_transfer.data.transition import Transition
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.rewards.term import RewardTerm, Worth

# After so many episodes, and each time that they have doubled, the bonus checks that the world is not redrawn.
_FIRST_REVIEW = 32
# It warns if less than this share of the later arrivals were at states of the earlier episodes.
_FAMILIAR_SHARE = 0.1
# Each episode moves the running share of wins this far towards its own result.
_WEIGHT_OF_AN_EPISODE = 0.1
_ENDINGS_BEFORE_A_WARNING = 30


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


class Fading:
    """A factor that falls from 1 to 0 as wins come: the square of the share of the recent episodes that were lost.

    A win ends an episode with a positive reward.
    """

    def __init__(self) -> None:
        self.share_of_wins = 0.0
        self._endings_without_pay = 0
        self._has_costs = False

    @property
    def factor(self) -> float:
        return (1 - self.share_of_wins) ** 2

    def listen(self, transition: Transition) -> None:
        if not (transition.terminated or transition.truncated):
            self._has_costs = transition.reward < 0
            return
        has_won = bool(transition.terminated and transition.reward > 0)
        self.share_of_wins += _WEIGHT_OF_AN_EPISODE * (has_won - self.share_of_wins)
        if transition.terminated and self._has_costs and not self.share_of_wins:
            self._endings_without_pay += 1
            if self._endings_without_pay == _ENDINGS_BEFORE_A_WARNING:
                warnings.warn(
                    f"{_ENDINGS_BEFORE_A_WARNING} episodes have ended, but none with a positive reward, so the bonus "
                    "has not faded. If those were wins, give them a positive reward, or lower beta yourself",
                    stacklevel=2,
                )


class FirstVisits(Bonus):
    """A step is worth 1 if it enters a state that its episode has not been in, and otherwise 0.

    Attributes:
        fading: Scales the payments down as wins come, if it is set.
    """

    fading: Fading | None = None

    def listen(self, transition: Transition) -> float:
        if self.fading is not None:
            self.fading.listen(transition)
        visited = self.episodes[transition.env]
        # Each state is noted when it is left, which also covers the start, and the state in which it was thawed.
        visited[transition.state] = None
        return float(transition.next_state not in visited)

    def _faded(self, payment: Worth) -> Worth:
        if self.fading is None:
            return payment
        return self.fading.factor * payment

    def payment(self, worth: Worth) -> Worth:
        return self._faded(self._beta * worth)


class FirstVisitsAndEvents(FirstVisits):
    """`FirstVisits` that also pays ``event_beta`` for each fact that holds for the first time in its episode.

    Its states are pairs of a state and the set of the facts that hold in it. It serves one environment.
    """

    def __init__(self, beta: float, event_beta: float) -> None:
        super().__init__(beta)
        self.event_beta = event_beta
        self._n_events = 0

    def listen(self, transition: Transition) -> float:
        state, facts = transition.state
        next_state, next_facts = transition.next_state
        # The class is no state's key, so under it the facts can lie among the visited states, and go when they do.
        known = self.episodes[transition.env].setdefault(FirstVisitsAndEvents, set())
        known |= facts
        self._n_events = len(next_facts - known)
        return super().listen(transition._replace(state=state, next_state=next_state))

    def payment(self, worth: Worth) -> Worth:
        return self._faded(self._beta * worth + self.event_beta * self._n_events)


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
        self._starts = 0
        self._next_review = float(_FIRST_REVIEW)
        self._states_at_review = 0
        self._arrivals_at_review = 0

    def begin(self, env: int, state: Hashable) -> None:
        self._starts += 1
        # Many environments that start side by side have not had several episodes each, and so tell nothing yet.
        if self._starts >= self._next_review and self._starts > 4 * len(self.episodes):
            self._warn_if_redrawn()
        self.graph.arrive(None, state)

    def _warn_if_redrawn(self) -> None:
        """Each time the episodes have doubled, see whether the later ones came back to states of the earlier ones."""
        visits = self.graph.visits
        is_first_review = self._states_at_review == 0
        later_arrivals = sum(visits) - self._arrivals_at_review
        familiar_arrivals = sum(visits[: self._states_at_review]) - self._arrivals_at_review
        self._next_review = 2 * self._starts
        self._states_at_review = len(visits)
        self._arrivals_at_review = sum(visits)
        if not is_first_review and familiar_arrivals < _FAMILIAR_SHARE * later_arrivals:
            self._next_review = math.inf
            warnings.warn(
                f"after {self._starts} episodes, each still runs through new states ({len(visits):,} so far), so the "
                "bonus does not decay and its table keeps growing. If the world is redrawn at every reset, use "
                "FirstVisitBonus; otherwise pass a coarser state_key",
                stacklevel=2,
            )

    def listen(self, transition: Transition) -> float:
        graph = self.graph
        successors = self.episodes[transition.env]
        previous = graph.nodes.get(transition.state)  # this is None if the state was entered while frozen
        node = graph.arrive(previous, transition.next_state)
        if node != previous:
            successors.setdefault(previous, set()).add(node)
        degree = 1 + len(successors.get(node, ()))
        return self.rho(graph.visits[node], degree)

    def peek(self, env: int, key: Hashable) -> float:
        """The ρ that arriving at ``key`` now would earn, without counting it."""
        successors = self.episodes[env].get(self.graph.nodes.get(key), ())
        return self.rho(self.graph.count(key) + 1, 1 + len(successors))

    @staticmethod
    def rho(visits: int, degree: int) -> float:
        """Eq. 14."""
        return 1.0 / math.sqrt(visits * degree)

    def payment(self, worth: Worth) -> Worth:
        if self.centered:
            return self._beta * (worth - 1.0)
        return self._beta * worth
