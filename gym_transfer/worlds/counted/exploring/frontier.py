"""What a counted world does not know, and the way to the nearest of it."""

import heapq
from collections.abc import Callable
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.graphs.counts import Counts, likeliest
from gym_transfer.worlds.strategy import ExplorerSettings

# Unknowns are sought in this order of priority.
_URGENT = 0  # actions that no task has tried, and carried steps that the plan relies on
_WALLS = 1  # carried steps that stayed put, once a change has been seen: one of them may be a door now
_LATER = 2  # all other carried steps, and further tries where outcomes vary
_PRIORITIES = (_URGENT, _WALLS, _LATER)

_NO_ROUTE = -1

Move = tuple[int, int, int]
"""A way on from a node: its cost, the next node and the action."""


class Frontier:
    """Searches outwards from the agent, so its work grows with the distance to an unknown, not with the model.

    Args:
        counts: What the counted world knows.
        actions: Gives the actions that are available in a node.
        rng: The agent's generator.
        settings: The agent's settings.

    Attributes:
        plan: The values by which to act in each node when nothing is sought.
        enough_tries: That plan expects the best of an action with fewer tries than this.
        too_far: The priorities whose unknowns cannot be reached in the time that this episode has left.
    """

    def __init__(
        self, counts: Counts, actions: Callable[[int], list[int]], rng: np.random.Generator, settings: ExplorerSettings
    ) -> None:
        self.counts = counts
        self.actions = actions
        self.rng = rng
        self.settings = settings
        self.plan: np.ndarray | None = None
        self.enough_tries = 0
        self.too_far: set[int] = set()
        self._wanted_tries = 1
        self._planned_actions: list[int] = []  # for each node; empty if no node has a route to a reward
        self._target = -1
        self._priority = _URGENT
        self._n_blocked = 0
        self._was_misled = False
        self._forget_searches()

    def _forget_searches(self) -> None:
        self._route: dict[int, int] = {}  # the action to take in each node on the way to the target
        self._moves: dict[int, list[Move]] = {}
        self._exhausted: list[set[int]] = [set() for _ in _PRIORITIES]  # nodes that lead to no such unknown

    # The plan

    def follow(self, plan: np.ndarray, gamma: float) -> None:
        """Take a new plan, whose carried steps now need checking."""
        idle_value = min(self.counts.usual_reward(), 0) / (1 - gamma)
        is_known = (plan != 0).any(axis=1)
        has_route = is_known & (plan.max(axis=1) > idle_value + 1e-6 * abs(idle_value))
        self.plan = plan
        self._planned_actions = []
        if has_route.any():
            self._planned_actions = np.where(has_route, plan.argmax(axis=1), _NO_ROUTE).tolist()
        if self.counts.carried:
            self._exhausted[_URGENT].clear()

    @property
    def has_routes(self) -> bool:
        """Whether the plan leads to anything."""
        return bool(self._planned_actions)

    def _planned_action(self, node: int) -> int:
        if node < len(self._planned_actions):
            return self._planned_actions[node]
        return _NO_ROUTE

    def planned(self, node: int) -> int | None:
        """Return the plan's action, unless it knows nothing of the node. Without a route, ties are broken at random."""
        if self.plan is None or node >= len(self.plan):
            return None
        values = self.plan[node]
        if not values.any() or np.isinf(values).all():
            return None
        best = np.flatnonzero(values == values.max())
        if self._planned_action(node) == _NO_ROUTE:
            return int(self.rng.choice(best))
        return int(best[0])

    # Keeping up with the agent

    def new_episode(self) -> None:
        """Forget what held only for the last episode."""
        self._route = {}
        self.too_far = set()

    def moved(self, node: int, action: int, next_node: int, terminated: bool) -> None:
        """Take in a step that the counts already hold."""
        counts = self.counts
        pair = node * counts.n_actions + action
        if counts.noisy or counts.tries(pair) == 1:
            self._moves.pop(node, None)
        if len(counts.blocked) != self._n_blocked or counts.misled != self._was_misled:
            self._n_blocked = len(counts.blocked)
            self._was_misled = counts.misled
            self._forget_searches()
        for exhausted in self._exhausted:
            if node in exhausted and next_node not in exhausted and not terminated:  # a new way out
                exhausted.clear()
        if counts.uncertain and self._wanted_tries == 1:
            self._wanted_tries = self.settings.noisy_tries
            self._exhausted[_LATER].clear()
        if self.enough_tries and self._all_tries(pair) == self.enough_tries:
            self._end_optimism(node, action)
        if next_node == self._target:
            self._route = {}

    def _all_tries(self, pair: int) -> int:
        """The tries of a pair, over all tasks that still count."""
        return sum(self.counts.dynamics(pair).values())

    def _end_optimism(self, node: int, action: int) -> None:
        """Rule out an action that has had enough tries, until the next plan says what it is worth."""
        if self.plan is not None and node < len(self.plan) and self._planned_action(node) != action:
            self.plan[node, action] = -np.inf

    # Seeking

    def seek(self, node: int, steps_left: float) -> int | None:
        """Return the action that tries something unknown or leads towards it, if anything is within reach."""
        priorities = _PRIORITIES if self.counts.refuted else (_URGENT, _LATER)
        for priority in priorities:
            unknown = self._unknown_actions(node, priority)
            if unknown:
                self._route = {}
                return unknown[int(self.rng.random() * len(unknown))]
            is_on_route = priority == self._priority and node in self._route
            if is_on_route or self._search(node, priority, steps_left):
                return self._route.pop(node)
        return None

    def _unknown_actions(self, node: int, priority: int) -> list[int]:
        """The actions of this priority that are worth trying in a node."""
        counts = self.counts
        first_pair = node * counts.n_actions
        unchecked = [action for action in self.actions(node) if first_pair + action not in counts.task]
        if priority == _WALLS:
            return self._bumps(node, unchecked)
        if priority == _LATER:
            if unchecked:
                return unchecked
            return [
                action for action in self.actions(node) if self._all_tries(first_pair + action) < self._wanted_tries
            ]

        untried = [action for action in unchecked if counts.misled or first_pair + action not in counts.carried]
        if untried or not unchecked or node >= len(self._planned_actions):
            return untried
        planned = self._planned_actions[node]
        if planned != _NO_ROUTE:
            return [planned] if planned in unchecked else []
        # Other nodes have a route to the reward and this one has none, so a door may have opened.
        return self._bumps(node, unchecked) if counts.refuted else unchecked

    def _bumps(self, node: int, actions: list[int]) -> list[int]:
        """Those of ``actions`` that stayed put in earlier tasks."""
        bumps = []
        for action in actions:
            successors = self.counts.carried.get(node * self.counts.n_actions + action)
            if successors and likeliest(successors) == node:
                bumps.append(action)
        return bumps

    def _risk(self, pair: int) -> float:
        """The extra cost of a pair that has sometimes ended the episode or drawn a penalty."""
        outcomes = self.counts.task.get(pair)
        if outcomes is None:
            return 0.0
        penalty_below = min(0, max([outcome.reward for outcome in outcomes.values()]))
        mishaps = 0
        for (_, terminated), outcome in outcomes.items():
            if terminated or outcome.reward < penalty_below:
                mishaps += outcome.count
        return self.settings.risk_cost * mishaps / self.counts.tries(pair)

    def _moves_from(self, node: int) -> list[Move]:
        """The cheapest move to each next node in which an episode may go on. An unlikely one costs more."""
        if node in self._moves:
            return self._moves[node]
        cheapest: dict[int, Move] = {}
        for action in range(self.counts.n_actions):
            pair = node * self.counts.n_actions + action
            successors = self.counts.dynamics(pair)
            outcomes = self.counts.task.get(pair, {})
            total = sum(successors.values())
            risk = self._risk(pair)
            for successor, count in successors.items():
                always_ends = (successor, True) in outcomes and (successor, False) not in outcomes
                if successor == node or always_ends:
                    continue
                move = (round((total / count) ** 2 + risk), successor, action)
                cheapest[successor] = min(cheapest.get(successor, move), move)
        self._moves[node] = list(cheapest.values())
        return self._moves[node]

    def _search(self, start: int, priority: int, steps_left: float) -> bool:
        """Lay a route to the nearest unknown of a priority, or back onto the last route, by Dijkstra's search.

        Returns whether there is one.
        """
        exhausted = self._exhausted[priority]
        if start in exhausted or priority in self.too_far:
            return False
        entered = self.counts.entered
        live = self.counts.live
        last_route = self._route if priority == self._priority else {}
        came_by: dict[int, tuple[int, int]] = {}  # the node and the action before each node
        ran_out_of_time = False

        queue = [(0, 0, 0, start, start, 0)]
        while queue:
            cost, _, hops, node, previous, action = heapq.heappop(queue)
            if node in came_by:
                continue
            came_by[node] = (previous, action)
            if node != start and (node not in entered or node in last_route or self._unknown_actions(node, priority)):
                self._lay_route(start, node, came_by, last_route)
                self._priority = priority
                return True

            for move_cost, successor, action in self._moves_from(node):
                is_entered = successor in entered
                if successor in came_by or successor in exhausted or (is_entered and successor not in live):
                    continue
                if hops + 1 + is_entered > steps_left:  # trying an action there takes one step more
                    ran_out_of_time = True
                    continue
                # Of equally near new states, the most hemmed in comes first, or it would need a trip of its own.
                openness = 0 if is_entered else self._new_neighbors(successor)
                heapq.heappush(queue, (cost + move_cost, openness, hops + 1, successor, node, action))

        if ran_out_of_time:
            self.too_far.add(priority)
        else:
            exhausted.update(came_by)
        return False

    def _new_neighbors(self, node: int) -> int:
        """How many of a node's successors this task has not entered."""
        entered = self.counts.entered
        return len([successor for _, successor, _ in self._moves_from(node) if successor not in entered])

    def _lay_route(self, start: int, end: int, came_by: dict[int, tuple[int, int]], last_route: dict[int, int]) -> None:
        """Make the way from ``start`` to ``end`` the route. If ``end`` is on the last route, the rest of it stays."""
        if end in last_route:
            self._route = last_route
        else:
            self._route = {}
            self._target = end
        node = end
        while node != start:
            node, action = came_by[node]
            self._route[node] = action

    # Storing

    _STORED = ("enough_tries", "_wanted_tries", "_planned_actions", "_target", "_priority", "_n_blocked", "_was_misled")

    def to_parts(self) -> storage.Parts:
        """Return what an agent's file holds of its search. The cached moves can be out of date, so they count too."""
        state = {name: getattr(self, name) for name in self._STORED}
        state["too_far"] = sorted(self.too_far)
        state["route"] = list(self._route.items())
        state["moves"] = list(self._moves.items())
        state["exhausted"] = [sorted(nodes) for nodes in self._exhausted]
        arrays = {} if self.plan is None else {"plan": self.plan}
        return storage.Parts({"frontier": state}, arrays)

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        """Invert `to_parts`."""
        state = header["frontier"]
        for name in self._STORED:
            setattr(self, name, state[name])
        self.too_far = set(state["too_far"])
        self._route = dict(state["route"])
        self._moves = {node: list(map(tuple, moves)) for node, moves in state["moves"]}
        self._exhausted = [set(nodes) for nodes in state["exhausted"]]
        self.plan = arrays.get("plan")
