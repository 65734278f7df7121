"""Choosing actions in any level, for one task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_transfer.mdp.assemble import Steps, assemble
from gym_transfer.mdp.planning import value_iteration
from gym_transfer.states import Codec
from gym_transfer.states.batches import Batch
from gym_transfer.worlds.rules.game import Game
from gym_transfer.worlds.rules.planning import kernel
from gym_transfer.worlds.rules.planning.search import Route, Search
from gym_transfer.worlds.rules.planning.tables import edges_of, with_slip
from gym_transfer.worlds.rules.scenes import Scenes
from gym_transfer.worlds.tasks import Task

SMALL_LEVEL = 20_000
"""A level with no more states than this is solved exactly."""

_MOST_REMEMBERED = 10**6


class NoRoute(ValueError):
    """The rules allow no route, or the search has met its limit."""


class Planner:
    """Finds the action for a scene, and remembers it for all scenes that the same search has settled.

    Where slip or rewards on the way matter, a small level is solved by value iteration. Otherwise the planner heads for
    the nearest win or, in a task without wins, the nearest gain. It tries searches that leave much out before it tries
    a long one that keeps all.

    Args:
        game: The rules, with the task's own outcomes if it is the recorded one.
        task: The task, or None for the recorded one.
        gamma: The discount.
        max_states: The limit of each search.
    """

    def __init__(self, game: Game, task: Task | None, gamma: float, max_states: int) -> None:
        self.game = game
        self.task = task
        self.gamma = gamma
        self.max_states = max_states
        self.n_searched = 0
        self._actions: dict[int, int] = {}

    def avoiding(self, steps: Sequence[tuple[Scenes, int]], places: Sequence[int]) -> "Planner":
        """Return a planner for the game that is `Game.avoiding` each of these steps."""
        game = self.game
        for scene, action in steps:
            game = game.avoiding(scene, action, places)
        return Planner(game, self.task, self.gamma, self.max_states)

    def action(self, scene: Scenes, like: Batch) -> int:
        """Return the action in one scene. ``like`` is its observation, as a batch.

        Raises:
            NoRoute: With the reason.
        """
        key = int(scene.keys()[0])
        if key not in self._actions:
            if len(self._actions) > _MOST_REMEMBERED:
                self._actions.clear()
            route = self._search(scene, like)
            self._actions.update(zip(route.keys, route.actions, strict=True))
        return self._actions[key]

    def known_action(self, scene: Scenes, otherwise: int) -> int:
        """Return the action for a scene if an earlier search has settled it."""
        return self._actions.get(int(scene.keys()[0]), otherwise)

    def _search(self, scene: Scenes, like: Batch) -> Route:
        if self._needs_values():
            search = Search(self.game, scene, min(SMALL_LEVEL, self.max_states), kernel.ALL_STATES, records=True).run()
            self.n_searched += search.n_states
            if search.is_complete:
                return self._solved(search, like)
        return self.nearest(scene, like)

    def nearest(self, scene: Scenes, like: Batch = None) -> Route:
        """Return a route to the task's nearest target, or raise `NoRoute`. Only a named task needs ``like``."""
        searches = [(kernel.ALL_STATES, min(SMALL_LEVEL, self.max_states))]
        searches += [(each, self.max_states) for each in (kernel.COARSE_FACTS, kernel.FINE_FACTS, kernel.ALL_STATES)]
        for pruning, limit in searches:
            search = Search(self.game, scene, limit, pruning)
            if self.task is not None:
                route = self._to_named_target(search, like)
            else:
                wanted = kernel.WIN_FROM if self.game.winning_rules else kernel.GAIN_FROM
                route = search.run(wanted).route_at(wanted)
            self.n_searched += search.n_states
            if route is not None:
                return route
            if search.is_complete:
                break
        raise self._no_route(search)

    def _needs_values(self) -> bool:
        """Whether the nearest win may not be the best."""
        if self.game.chance_of_slip > 0:
            return True
        if self.task is not None:
            return self.task.goals is None
        usual_reward = self.game.usual_reward
        winning = self.game.winning_rules
        pays_on_the_way = any(not rule.ends and rule.reward != usual_reward for rule in self.game.outcome_rules)
        wins_differ = np.ptp([round(rule.reward, 6) for rule in winning] or [0]) > 0
        return pays_on_the_way or wins_differ or usual_reward > 0

    def _no_route(self, search: Search) -> NoRoute:
        if search.is_complete:
            return NoRoute(
                f"no route: by the rules, none of the {search.n_states:,} states that can be reached from here wins or "
                "pays. If the level has something new, let an Explorer learn it"
            )
        return NoRoute(
            f"no route was found within the limit of {self.max_states:,} states; raise the world's max_states. If the "
            "level has something new, let an Explorer learn it"
        )

    def _named_outcomes(
        self, search: Search, states: np.ndarray, actions: np.ndarray, ends: np.ndarray, like: Batch
    ) -> Any:
        """Return the rewards and the endings that the task gives to some steps. Known dangers stay endings."""
        assert self.task is not None
        avatar = self.game.avatar
        rewards = np.zeros(len(states))
        endings = search.has_ended(ends)
        for rows in search.chunks(np.arange(len(states))):
            before, after = (avatar.draw(search.scenes(each[rows]), like) for each in (states, ends))
            outcomes = self.task.outcomes(before, actions[rows] + self.game.first_action, after)
            rewards[rows] = outcomes.rewards
            if outcomes.endings is not None:
                endings[rows] |= outcomes.endings
        return rewards, endings

    def _to_named_target(self, search: Search, like: Batch) -> Route | None:
        """Search one depth at a time, for the first step that pays, and that ends the episode if the task can."""
        assert self.task is not None
        tree = search.tree
        while not search.is_over:
            first_new = search.n_states
            search.expand(first_new)
            new = np.arange(first_new, search.n_states)
            rewards, endings = self._named_outcomes(search, tree.parents[new], tree.actions[new].astype(int), new, like)
            is_target = (rewards > 0) & (endings | (not self.task.names_endings))
            if is_target.any():
                state = new[is_target][rewards[is_target].argmax()]
                return search.route(int(tree.parents[state]), int(tree.actions[state]))
            search.end_in(new[endings])
        return None

    def _solved(self, search: Search, like: Batch) -> Route:
        """Return the optimal action in each live state of a complete search."""
        n_actions = self.game.n_actions
        edges = edges_of(search)
        steps = with_slip(edges, self.game)
        if self.task is not None:
            rewards, endings = self._named_outcomes(search, *np.divmod(steps.pairs, n_actions), steps.next_states, like)
            steps = steps._replace(rewards=rewards, terminated=endings)
        if self._is_hopeless(search, steps):
            raise self._no_route(search)
        codec = Codec(spaces.Discrete(search.n_states), spaces.Discrete(n_actions))
        mdp = assemble(steps, list(range(search.n_states)), codec, {0: 1.0}, edges.states.tolist(), exact=True)
        actions = np.asarray(value_iteration(mdp, self.gamma))[edges.states].argmax(axis=1)
        return Route(search.keys(edges.states).tolist(), actions.tolist())

    def _is_hopeless(self, search: Search, steps: Steps) -> bool:
        """Whether a goal or a win is wanted, and neither it nor any other gain can be reached."""
        if self.task is not None:
            return self.task.goals is not None and not steps.rewards.any()
        has_route = any(search.route_at(counter) for counter in (kernel.WIN_FROM, kernel.GAIN_FROM))
        return not has_route and self.game.usual_reward <= 0
