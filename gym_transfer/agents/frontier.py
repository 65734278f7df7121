"""What a world model does not know, and the way to the nearest of it."""

import heapq
from collections.abc import Callable

import numpy as np

from gym_transfer.world.counts import Counts, likeliest

NOISY_TRIES = 3
"""Tries that each action is sought for, where outcomes vary."""

_RANKS = _URGENT, _WALLS, _LATER = 0, 1, 2
_MISHAP = 200  # the price, in steps, of an ending or a penalty on the way


class Frontier:
    """Searches outwards from the agent, so its work grows with the distance to an unknown, not with the model.

    Attributes:
        plan: The values by which to act in each node when nothing is sought.
        enough: Below this many tries, that plan hopes for the best of an action.
        too_far: The ranks of unknown for which this episode's time has run out.
    """

    def __init__(self, counts: Counts, actions: Callable[[int], list[int]], rng: np.random.Generator) -> None:
        self.counts, self.actions, self.rng = counts, actions, rng
        self.plan: np.ndarray | None = None
        self._tries, self.enough = 1, 0
        self._best: list[int] = []  # each node's planned action, or -1 without a route
        self._ways: dict[int, list[tuple[int, int, int]]] = {}
        self._closed: list[set[int]] = [set() for _ in _RANKS]  # nodes from which no such unknown can be reached
        self.too_far: set[int] = set()
        self._route: dict[int, int] = {}
        self._doubts = (0, False)
        self._target, self._rank = -1, _URGENT

    def follow(self, plan: np.ndarray, gamma: float) -> None:
        """Take a new plan, whose carried steps now need checking."""
        idle = min(self.counts.usual_reward(), 0) / (1 - gamma)
        known = (plan != 0).any(axis=1)
        routed = known & (plan.max(axis=1) > idle + 1e-6 * abs(idle))
        self.plan, self._best = plan, np.where(routed, plan.argmax(axis=1), -1).tolist() if routed.any() else []
        if self.counts.carried:
            self._closed[_URGENT].clear()

    @property
    def has_routes(self) -> bool:
        """Whether the plan leads to anything."""
        return bool(self._best)

    def planned(self, node: int) -> int | None:
        """The plan's action, unless it knows nothing of the node."""
        if self.plan is None or node >= len(self.plan) or not self.plan[node].any() or np.isinf(self.plan[node]).all():
            return None
        best = np.flatnonzero(self.plan[node] == self.plan[node].max())
        return int(best[0] if node < len(self._best) and self._best[node] >= 0 else self.rng.choice(best))

    def new_episode(self) -> None:
        """Forget what held only for the last one."""
        self._route, self.too_far = {}, set()

    def _unknown(self, node: int, rank: int) -> list[int]:
        """The actions that are worth trying in a node."""
        counts, first = self.counts, node * self.counts.n_actions
        unchecked = [action for action in self.actions(node) if first + action not in counts.task]
        if rank == _LATER:
            return unchecked or [
                a for a in self.actions(node) if sum(counts.dynamics(first + a).values()) < self._tries
            ]
        if rank == _WALLS:
            return self._bumps(node, unchecked)
        if untried := [action for action in unchecked if counts.misled or first + action not in counts.carried]:
            return untried
        if node < len(self._best) and unchecked:  # without a route, a door may have opened
            if (best := self._best[node]) >= 0:
                return [best] * (best in unchecked)
            return self._bumps(node, unchecked) if counts.refuted else unchecked
        return []

    def _bumps(self, node: int, actions: list[int]) -> list[int]:
        """Those of ``actions`` that used to stay put. Where one way has closed, one of these may have opened."""
        first = node * self.counts.n_actions
        return [a for a in actions if (ends := self.counts.carried.get(first + a)) and likeliest(ends) == node]

    def _ways_on(self, node: int) -> list[tuple[int, int, int]]:
        """For each next state in which an episode may go on: a price that shuns risk, the state and the action."""
        if (ways := self._ways.get(node)) is None:
            best: dict[int, tuple[int, int, int]] = {}
            for action in range(self.counts.n_actions):
                pair = node * self.counts.n_actions + action
                ends, seen = self.counts.dynamics(pair), self.counts.task.get(pair, {})
                total, paid = sum(ends.values()), max([one.reward for one in seen.values()], default=0.0)
                mishaps = sum([one.count for (_, over), one in seen.items() if over or one.reward < min(paid, 0)])
                risk = _MISHAP * mishaps / (self.counts.tries(pair) or 1)
                for end, count in ends.items():
                    if end != node and ((end, False) in seen or (end, True) not in seen):
                        way = (round((total / count) ** 2 + risk), end, action)
                        best[end] = min(best.get(end, way), way)
            ways = self._ways[node] = list(best.values())
        return ways

    def moved(self, node: int, action: int, end: int, terminated: bool) -> None:
        """Take in a step that the counts already hold."""
        counts = self.counts
        tries = counts.tries(node * counts.n_actions + action)
        if tries == 1 or counts.noisy:
            self._ways.pop(node, None)
        if (doubts := (len(counts.blocked), counts.misled)) != self._doubts:
            self._doubts, self._route, self._ways, self._closed = doubts, {}, {}, [set() for _ in _RANKS]
        for closed in self._closed:
            if node in closed and end not in closed and not terminated:
                closed.clear()
        if counts.uncertain and self._tries == 1:
            self._tries = NOISY_TRIES
            self._closed[_LATER].clear()
        spent = self.enough and sum(counts.dynamics(node * counts.n_actions + action).values()) == self.enough
        if spent and self.plan is not None and node < len(self.plan):
            planned = node < len(self._best) and self._best[node] == action
            self.plan[node, action] -= 0 if planned else np.inf  # the hope for an unknown action is spent
        if end == self._target:
            self._route = {}

    def seek(self, node: int, steps_left: float) -> int | None:
        """The action that tries something unknown or leads towards it, if anything is within reach."""
        for rank in _RANKS if self.counts.refuted else (_URGENT, _LATER):
            if unknown := self._unknown(node, rank):
                self._route = {}
                return unknown[int(self.rng.random() * len(unknown))]
            if (rank == self._rank and node in self._route) or self._search(node, rank, steps_left):
                return self._route.pop(node)
        return None

    def _search(self, start: int, rank: int, steps_left: float) -> bool:
        """Lay a route to the nearest unknown of a rank, or back onto the last route. Returns whether there is one."""
        closed, entered, live = self._closed[rank], self.counts.entered, self.counts.live
        if start in closed or rank in self.too_far:
            return False
        rest = self._route if rank == self._rank else {}
        came: dict[int, tuple[int, int]] = {}
        queue, cut = [(0, 0, 0, start, start, 0)], False
        while queue:
            cost, _, hops, node, before, action = heapq.heappop(queue)
            if node in came:
                continue
            came[node] = (before, action)
            if node != start and (node not in entered or node in rest or self._unknown(node, rank)):
                if node not in rest:
                    rest, self._target = {}, node
                while node != start:
                    node, action = came[node]
                    rest[node] = action
                self._route, self._rank = rest, rank
                return True
            for price, end, action in self._ways_on(node):
                if end in came or end in closed or (end in entered and end not in live):
                    continue
                if hops + 1 + (end in entered) > steps_left:  # trying an action there takes one step more
                    cut = True
                    continue
                # Of equally near new states, the most hemmed in comes first, or it would need a trip of its own.
                free = 0 if end in entered else sum([way[1] not in entered for way in self._ways_on(end)])
                heapq.heappush(queue, (cost + price, free, hops + 1, end, node, action))
        self.too_far.add(rank) if cut else closed.update(came)
        return False
