"""Progress shaping."""

import warnings
from collections.abc import Hashable
from typing import Any, Literal, Protocol, get_args

import gymnasium as gym
import numpy as np

from gym_transfer import _checks
from gym_transfer.data.transition import Transition
from gym_transfer.rewards.goals import FoundGoals, GoalTest, goal_keys
from gym_transfer.rewards.term import RewardTerm
from gym_transfer.states import KeyFunction
from gym_transfer.world.graph import TransitionGraph
from gym_transfer.world.revision import EdgeCheck
from gym_transfer.world.routes import Routes

Distance = Literal["hops", "embedding"]

_PATIENT_ENDINGS, _PATIENT_EPISODES, _PATIENT_STEPS = 50, 200, 200


class HasGraph(Protocol):
    """What carries a graph from an earlier task, as an embedding or a `WorldModel` does."""

    @property
    def graph(self) -> TransitionGraph: ...


Knowledge = HasGraph | TransitionGraph | None


class Progress(RewardTerm):
    """Pays ``scale * (d(s) - d(s'))``, with d the distance to the nearest goal. `ProgressShaping` has the arguments."""

    info_name = "shaping_reward"

    def __init__(
        self,
        knowledge: Knowledge,
        scale: float,
        distance: Distance,
        explore: float,
        directed: bool,
        state_key: KeyFunction | None,
        goal: object,
        is_goal: GoalTest | None,
    ) -> None:
        super().__init__()
        self.scale, self.explore = _checks.number("scale", scale, 0), _checks.number("explore", explore, 0)
        if is_goal is not None and (goal is not None or not callable(is_goal)):
            raise ValueError(f"is_goal must be a function of the observation, given without goal; got {is_goal!r}")
        known = TransitionGraph() if knowledge is None else getattr(knowledge, "graph", knowledge)
        if not isinstance(known, TransitionGraph):
            raise TypeError(
                f"knowledge must be an embedding, a WorldModel, a TransitionGraph or None, got {knowledge!r}"
            )
        self._embedded = _checks.choice("distance", distance, get_args(Distance)) == "embedding"
        if self._embedded and not hasattr(knowledge, "vectors"):
            raise ValueError(f"distance='embedding' needs an embedding as knowledge, got {knowledge!r}")
        self.knowledge: Any = knowledge
        self.state_key = state_key or getattr(knowledge, "state_key", None)
        self.directed, self.given_goal, self.is_goal = directed, goal, is_goal
        self.graph = TransitionGraph()  # our own, since it grows on a task in which the embedding's may be frozen
        self.graph.merge(known)
        self._carried, self._strange_steps = known.n_states, 0

    def attach(self, observation_space: gym.Space | None) -> None:
        self._space, actions = observation_space, self.action_space
        self._edge_check: EdgeCheck | None = None
        if self._carried and isinstance(actions, gym.spaces.Discrete):
            self._edge_check = EdgeCheck(self.graph, actions, getattr(self.knowledge, "counts", None), self.directed)
        self.new_task()

    def new_task(self, goal: object = None) -> None:
        """Forget the goals that were found and which states were visited; keep the graph."""
        goal = self.given_goal if goal is None else goal
        self._given = [] if goal is None else list(map(self.graph.node, goal_keys(goal, self._space, self.state_key)))
        self.given_goal, self._found = goal, FoundGoals(self.is_goal, keyed=self.state_key is not None)
        self._visited: set[int] = set()
        self._episodes = self._endings = 0
        self.known_goal: Hashable = None
        self._aim()

    def goal_moved(self) -> None:
        """A recorder has noticed that the environment has another goal."""
        if self.given_goal is not None and self.known_goal is not None:
            warnings.warn("the goal moved, but shaping was given its own; call new_task(goal=...)", stacklevel=2)
        self.new_task()

    @property
    def goals(self) -> list[Hashable]:
        """The keys of the goals, with the one last reached at the end."""
        return [self.graph.keys[node] for node in self._given or self._found.nodes]

    def _aim(self) -> None:
        self._goals = self._given or list(self._found.nodes)
        self._routes = Routes(self.graph, self.directed, self._goals)
        self._squares: tuple[Any, np.ndarray] = (None, np.zeros(0))

    def _follow_found_goals(self) -> None:
        if self._found.nodes:
            self._aim()
            return
        # The last goal that was found has stopped paying, so the search begins again.
        known_goal = self.known_goal
        self.new_task()
        self.known_goal = known_goal

    def begin(self, env: int, state: Hashable) -> None:
        self._visited.add(self.graph.arrive(None, state))
        self._episodes += 1

    def listen(self, transition: Transition) -> float:
        previous = self.graph.nodes.get(transition.state)  # unknown if it was entered while frozen
        node = self.graph.arrive(previous, transition.next_state)
        if self._edge_check is not None and previous is not None:
            self._edge_check.add(previous, transition.action, node)
        if not self._given and self._found.review(transition, node, self.episodes[transition.env]):
            self._follow_found_goals()
        hops, paid = self._routes.hops(), 0.0
        if len(hops) <= len(self._goals):  # no way to a goal is known
            self._warn_if_aimless(transition.terminated)
            if previous is not None and self.explore:
                before, after = (self._routes.hops_out_of(self._visited, one) for one in (previous, node))
                paid = 0.0 if before is None or after is None else self.explore * (before - after)
        elif previous is not None:
            progress = self._embedded_progress(previous, node) if self._embedded else None
            if progress is None:
                progress = hops[previous] - hops[node] if previous in hops and node in hops else 0
            paid = self.scale * progress
        self._visited.add(node)
        self._warn_if_strange(node)
        return paid

    def _embedded_progress(self, previous: int, node: int) -> float | None:
        """Progress in ``Dmax ‖φs − φg‖²`` over the largest such square, unless one of the states has no vector."""
        vectors, nodes = self.knowledge.vectors, self.knowledge.graph.nodes
        here, there, *goals = (nodes.get(self.graph.keys[n], len(vectors)) for n in (previous, node, *self._goals))
        if max(here, there, *goals) >= len(vectors):
            return None
        if self._squares[0] is not vectors:
            squares = np.min([np.square(vectors - vectors[goal]).sum(axis=1) for goal in goals], axis=0)
            self._squares = (vectors, self.knowledge.diameter() * squares / (squares.max() or 1))
        return float(self._squares[1][here] - self._squares[1][there])

    def _warn_if_aimless(self, terminated: bool) -> None:
        self._endings += terminated
        if self._endings == _PATIENT_ENDINGS or self._episodes > _PATIENT_EPISODES:
            warnings.warn(
                f"shaping has found no goal in {self._episodes} episodes, so it pays for no progress. Either none was "
                "reached, or it ends no episode with a positive reward; then name it with goal= or is_goal=",
                stacklevel=2,
            )
            self._episodes = self._endings = -(2**62)  # once in a task

    def _warn_if_strange(self, node: int) -> None:
        self._carried *= node >= self._carried  # one carried state settles it
        self._strange_steps += 1
        if self._carried and self._strange_steps == _PATIENT_STEPS:
            warnings.warn(
                f"none of the first {_PATIENT_STEPS} states is in the carried graph, so shaping cannot use it; give it "
                "the same kind of observation and the same state_key as in the source task",
                stacklevel=2,
            )
