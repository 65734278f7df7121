"""Waypoints: where the agent should head next, and the pay for getting closer."""

import math
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_transfer import _checks
from gym_transfer.data.transition import Transition
from gym_transfer.graphs.cells import CellGraph, Point, cell_sides
from gym_transfer.graphs.routes import Routes
from gym_transfer.rewards.stalls import PATIENCE, Approach, StallCounter
from gym_transfer.rewards.term import RewardTerm

# While no route to the goal is known, this share of the trips heads for it all the same. The others explore.
_TOWARDS_GOAL = 0.2
# Each try at a gap multiplies the odds of trying it again by this, because it is then probably a wall.
_FADE = 1 / 8
# After so many steps, the size of the cells is checked against the steps.
_REVIEW_AT = 5_000


@dataclass
class _Trip:
    """The way to ``point``, which lies in or near the node that ``routes`` lead to."""

    routes: Routes
    point: Point
    best: float = math.inf
    stalled: int = 0

    def is_over(self, node: int, position: Point, cell: Point) -> bool:
        """Note a step that ended in ``node``, and tell whether the agent has arrived or should give up."""
        hops = self.routes.hops().get(node)
        if hops is None or math.dist(position, self.point) < min(cell) / 2:
            return True
        if hops < self.best:
            self.best = hops
            self.stalled = 0
        else:
            self.stalled += 1
        return self.stalled >= PATIENCE


class WaypointPlanner(RewardTerm):
    """Learns a `CellGraph`, picks each environment's waypoint, and pays for progress towards the one last shown.

    A transition's states are pairs of a position and a goal. `Waypoints` has the arguments.
    """

    info_name = "waypoint_reward"

    def __init__(self, axes: int, cell: ArrayLike, scale: float, lookahead: int, graph: Any, seed: int) -> None:
        super().__init__()
        self.graph = CellGraph(cell_sides(cell, axes))
        self.use_graph(self.graph if graph is None else graph)
        self.scale = _checks.number("scale", scale, 0)
        self.lookahead = _checks.integer("lookahead", lookahead, 1)
        self._seed = _checks.integer("seed", seed)
        self._steps = 0
        self._trips: Counter[tuple[int, tuple[int, ...]]] = Counter()
        self.reseed(0)

    def use_graph(self, graph: CellGraph) -> None:
        """Go on with another graph of the same cells, from the next reset on."""
        if not isinstance(graph, CellGraph):
            raise TypeError(f"graph must be a CellGraph, such as another waypoint wrapper's graph; got {graph!r}")
        if graph.cell != self.graph.cell:
            raise ValueError(f"graph was learned with cell={graph.cell}, but here cell={self.graph.cell}")
        self.graph = graph
        self._stall_counter = StallCounter(graph)

    def reseed(self, seed: int) -> None:
        """Restart the generator, from its own seed and the environment's."""
        self._rng = np.random.default_rng([self._seed, seed])

    def begin(self, env: int, state: Any) -> None:
        self.graph.visit(None, state[0])

    def listen(self, transition: Transition) -> float:
        graph = self.graph
        before, _ = transition.state
        after, _ = transition.next_state
        previous = graph.nodes.get(graph.key(before))
        node = graph.visit(previous, after)
        if previous is not None and previous != node:
            self._stall_counter.crossed(previous, node)
        self._steps += 1
        if self._steps == _REVIEW_AT:
            self._warn_if_cells_misfit()
        waypoint = self.episodes[transition.env]["waypoint"]
        return self.scale * (math.dist(before, waypoint) - math.dist(after, waypoint))

    def aim(self, env: int, position: Point, goal: Point, frozen: bool) -> Point:
        """Choose the waypoint of environment number ``env``. Call this once after each reset and step."""
        graph = self.graph
        episode = self.episodes[env]
        if not graph.n_states:
            if "waypoint" in episode:  # after the reset alone, it may yet be thawed or be given a graph
                raise ValueError(
                    "these waypoints are frozen and have no graph, so they know no way; pass the training wrapper's as "
                    "graph=, or get_graph(model) for a loaded model"
                )
            episode["waypoint"] = goal
            return goal

        node = graph.locate(position)
        trip = self._trip_to_goal(episode, node, goal) or self._exploring_trip(episode, node, position, goal, frozen)
        # One node more than the waypoint's tells whether the route ends there.
        ahead = list(islice(graph.follow(trip.routes, node, position), self.lookahead + 1))
        if len(ahead) > self.lookahead:
            episode["waypoint"] = graph.means[ahead[self.lookahead - 1]]
        else:
            episode["waypoint"] = trip.point
        if not frozen:
            self._watch_for_stalls(episode, trip.routes, [node, *ahead[: self.lookahead]])
        return episode["waypoint"]

    def _trip_to_goal(self, episode: dict[str, Any], node: int, goal: Point) -> _Trip | None:
        """The trip along a known route to the goal, if there is one."""
        goal_node = self.graph.nodes.get(self.graph.key(goal))
        if goal_node is None:
            return None
        if episode.get("goal node") != goal_node:
            episode["goal node"] = goal_node
            episode["routes"] = Routes(self.graph, False, [goal_node])
        if node not in episode["routes"].hops():
            return None
        return _Trip(episode["routes"], goal)

    def _exploring_trip(self, episode: dict[str, Any], node: int, position: Point, goal: Point, frozen: bool) -> _Trip:
        """The episode's present trip, or a new one if that is over or was planned for another goal."""
        goal_cell = self.graph.key(goal)
        if episode.get("goal cell") != goal_cell or episode["trip"].is_over(node, position, self.graph.cell):
            episode["goal cell"] = goal_cell
            episode["trip"] = self._plan_trip(node, goal, frozen)
        return episode["trip"]

    def _watch_for_stalls(self, episode: dict[str, Any], routes: Routes, stretch: list[int]) -> None:
        if "approach" not in episode or episode["approach"].route is not routes:
            episode["approach"] = Approach(routes)
        self._stall_counter.follow(episode["approach"], routes.hops()[stretch[0]], stretch)

    def _plan_trip(self, node: int, goal: Point, frozen: bool) -> _Trip:
        """With no route to the goal, try a gap: a side of a reachable cell that no edge crosses yet.

        Or else get as close to the goal as is known, which also serves a goal whose own cell is never entered because
        the episode ends just short of it.
        """
        graph = self.graph
        hops = Routes(graph, False, [node]).hops()
        reachable = sorted(hops)
        if frozen or self._rng.random() < _TOWARDS_GOAL:
            return _Trip(Routes(graph, False, [graph.locate(goal, reachable)]), goal)

        gaps = [(inside, outside) for inside in reachable for outside in graph.unjoined(inside)]
        tries = np.array([self._trips[gap] for gap in gaps])
        distances = np.array([hops[inside] for inside, _ in gaps])
        odds = _FADE ** (tries - tries.min()) / (3 + distances)
        gap = gaps[self._rng.choice(len(gaps), p=odds / odds.sum())]
        self._trips[gap] += 1

        # The agent aims at a random point two cells on, so that it pushes through the gap.
        inside, outside = gap
        beyond = 2 * np.array(outside) - graph.keys[inside]
        point = (beyond + self._rng.random(len(outside))) * graph.cell
        return _Trip(Routes(graph, False, [inside]), tuple(point.tolist()))

    def _warn_if_cells_misfit(self) -> None:
        graph = self.graph
        origins, ends = np.array(graph.keys, dtype=float)[np.array(graph.edges, dtype=int).reshape(-1, 2).T]
        if not graph.n_edges:
            problem = "the agent has never left a cell, so there is no route to follow; choose a smaller one"
        elif np.median(np.abs(origins - ends).max(axis=1)) > 2:
            problem = "most steps jump over several cells, so routes seldom meet; choose a larger one"
        else:
            return
        warnings.warn(f"in {_REVIEW_AT:,} steps with cell={graph.cell}, {problem}", stacklevel=2)
