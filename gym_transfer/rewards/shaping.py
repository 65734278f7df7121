"""Progress shaping."""

import math
import warnings
from collections.abc import Hashable
from typing import Any, Literal, Protocol, get_args

import gymnasium as gym
import numpy as np

from gym_transfer import _checks
from gym_transfer.data.transition import Transition
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.graphs.revision import EdgeCheck
from gym_transfer.graphs.routes import Routes, has_one_way_edge
from gym_transfer.rewards.goals import FoundGoals, GoalTest, goal_keys
from gym_transfer.rewards.term import RewardTerm
from gym_transfer.states import KeyFunction

Distance = Literal["hops", "embedding"]

# Shaping warns if it knows no way to a goal after so many terminations, or after so many episodes.
_PATIENT_ENDINGS = 50
_PATIENT_EPISODES = 200
# It also warns if none of so many first steps enters a state of the carried graph.
_PATIENT_STEPS = 200
# One-way edges are looked for after so many steps, and each time that the steps have grown by half.
_FIRST_LOOK = 200


class HasGraph(Protocol):
    """What carries a graph from an earlier task, as an embedding or a `WorldModel` does."""

    @property
    def graph(self) -> TransitionGraph: ...


Knowledge = HasGraph | TransitionGraph | None


class Progress(RewardTerm):
    """Pays ``scale * (d(s) - d(s'))``, with d the distance to the nearest goal. `ProgressShaping` has the arguments."""

    info_name = "shaping_reward"
    _n_steps = 0
    _next_look_for_one_way: float = math.inf
    _is_given_goal_stale = False

    def __init__(
        self,
        knowledge: Knowledge,
        scale: float,
        distance: Distance,
        explore: float,
        directed: bool | None,
        state_key: KeyFunction | None,
        goal: object,
        is_goal: GoalTest | None,
    ) -> None:
        super().__init__()
        self.scale = _checks.number("scale", scale, 0)
        self.explore = _checks.number("explore", explore, 0)
        if is_goal is not None and (goal is not None or not callable(is_goal)):
            raise ValueError(f"is_goal must be a function of the observation, given without goal; got {is_goal!r}")
        known = getattr(knowledge, "graph", knowledge)
        if knowledge is None:
            known = TransitionGraph()
        if not isinstance(known, TransitionGraph):
            raise TypeError(
                f"knowledge must be an embedding, a WorldModel, a TransitionGraph or None, got {knowledge!r}. Of a "
                "LearnedWorld, pass world.embedding"
            )
        self._embedded = _checks.choice("distance", distance, get_args(Distance)) == "embedding"
        if self._embedded and not hasattr(knowledge, "vectors"):
            raise ValueError(f"distance='embedding' needs an embedding as knowledge, got {knowledge!r}")
        self.knowledge: Any = knowledge
        self.state_key = state_key or getattr(knowledge, "state_key", None)
        self.directed = bool(directed)
        self._next_look_for_one_way = _FIRST_LOOK if directed is None else math.inf
        self.given_goal = goal
        self.is_goal = is_goal
        # The graph is copied, because it grows on a task in which the embedding's own may be frozen.
        self.graph = TransitionGraph()
        self.graph.merge(known)
        if directed is None and has_one_way_edge(self.graph):
            self.directed = True
        self._n_carried = known.n_states
        self._steps_outside_carried = 0
        self._doubts_carried_graph = known.n_states > 0

    def attach(self, observation_space: gym.Space | None) -> None:
        self._space = observation_space
        actions = self.action_space
        self._edge_check: EdgeCheck | None = None
        if self._n_carried and isinstance(actions, gym.spaces.Discrete):
            self._edge_check = EdgeCheck(self.graph, actions, getattr(self.knowledge, "counts", None), self.directed)
        self.new_task()

    def new_task(self, goal: object = None) -> None:
        """Forget the goals that were found and which states were visited; keep the graph."""
        if goal is None:
            goal = self.given_goal
        keys = [] if goal is None else goal_keys(goal, self._space, self.state_key)
        self._given = [self.graph.node(key) for key in keys]
        self.given_goal = goal
        self._is_given_goal_stale = False
        self.known_goal: Hashable = None
        self._found = FoundGoals(self.is_goal, keyed=self.state_key is not None)
        self._visited: set[int] = set()
        self._episodes = 0
        self._endings = 0
        self._warned_of_no_goal = False
        self._aim()

    def goal_moved(self) -> None:
        """A recorder has noticed that the environment has another goal."""
        is_stale = self.given_goal is not None and self.known_goal is not None
        self.new_task()
        self._is_given_goal_stale = is_stale

    @property
    def goals(self) -> list[Hashable]:
        """The keys of the goals, with the one last reached at the end."""
        return [self.graph.keys[node] for node in self._given or self._found.nodes]

    def _aim(self) -> None:
        self._goals = self._given or list(self._found.nodes)
        self._routes = Routes(self.graph, self.directed, self._goals)
        self._distances = np.zeros(0)  # in the embedding, from each of its nodes to the nearest goal
        self._vectors_of_distances: Any = None

    def _look_for_one_way(self) -> None:
        self._next_look_for_one_way = 1.5 * self._n_steps
        if has_one_way_edge(self.graph):
            self.directed = True
            if self._edge_check is not None:
                self._edge_check.directed = True
            self._aim()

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
        if self._is_given_goal_stale:
            raise ValueError("the goal has moved, but shaping was given its own; call new_task(goal=...)")
        self._n_steps += 1
        if not self.directed and self._n_steps >= self._next_look_for_one_way:
            self._look_for_one_way()
        previous = self.graph.nodes.get(transition.state)  # this is None if the state was entered while frozen
        node = self.graph.arrive(previous, transition.next_state)
        if self._edge_check is not None and previous is not None:
            self._edge_check.add(previous, transition.action, node)
        if not self._given and self._found.review(transition, node, self.episodes[transition.env]):
            self._follow_found_goals()

        hops = self._routes.hops()
        knows_way_to_goal = len(hops) > len(self._goals)
        paid = 0.0
        if not knows_way_to_goal:
            self._warn_if_aimless(transition.terminated)
            if previous is not None and self.explore:
                paid = self.explore * self._progress_towards_unvisited(previous, node)
        elif previous is not None:
            paid = self.scale * self._progress(previous, node, hops)

        self._visited.add(node)
        if self._doubts_carried_graph:
            self._warn_if_nothing_is_carried(node)
        return paid

    def _progress_towards_unvisited(self, previous: int, node: int) -> int:
        before = self._routes.hops_out_of(self._visited, previous)
        after = self._routes.hops_out_of(self._visited, node)
        if before is None or after is None:
            return 0
        return before - after

    def _progress(self, previous: int, node: int, hops: dict[int, int]) -> float:
        if self._embedded:
            progress = self._embedded_progress(previous, node)
            if progress is not None:
                return progress
        if previous in hops and node in hops:
            return hops[previous] - hops[node]
        return 0

    def _embedded_progress(self, previous: int, node: int) -> float | None:
        """Progress in ``Dmax ‖φs − φg‖²`` over the largest such square, unless one of the states has no vector."""
        vectors = self.knowledge.vectors
        their_nodes = self.knowledge.graph.nodes
        rows = [their_nodes.get(self.graph.keys[ours], len(vectors)) for ours in (previous, node, *self._goals)]
        if max(rows) >= len(vectors):
            return None
        here, there, *goals = rows
        if self._vectors_of_distances is not vectors:  # each update of the embedding makes a new array
            squares = np.min([np.square(vectors - vectors[goal]).sum(axis=1) for goal in goals], axis=0)
            self._distances = self.knowledge.diameter() * squares / (squares.max() or 1)
            self._vectors_of_distances = vectors
        return float(self._distances[here] - self._distances[there])

    def _warn_if_aimless(self, terminated: bool) -> None:
        if terminated:
            self._endings += 1
        has_waited = self._endings == _PATIENT_ENDINGS or self._episodes > _PATIENT_EPISODES
        if has_waited and not self._warned_of_no_goal:
            self._warned_of_no_goal = True
            warnings.warn(
                f"shaping has found no goal in {self._episodes} episodes, so it pays for no progress. Either none was "
                "reached, or it ends no episode with a positive reward; then name it with goal= or is_goal=",
                stacklevel=2,
            )

    def _warn_if_nothing_is_carried(self, node: int) -> None:
        if node < self._n_carried:  # the carried states come first, and meeting one of them settles it
            self._doubts_carried_graph = False
            return
        self._steps_outside_carried += 1
        if self._steps_outside_carried == _PATIENT_STEPS:
            warnings.warn(
                f"none of the first {_PATIENT_STEPS} states is in the carried graph, so shaping cannot use it; give it "
                "the same kind of observation and the same state_key as in the source task",
                stacklevel=2,
            )
