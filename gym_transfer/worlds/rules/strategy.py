"""How an `Explorer` learns a game: it tries each action in each new situation, and learns again at each surprise."""

import math
from collections import Counter, deque
from dataclasses import replace
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.data.transition import Transition
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.worlds.rules.explaining import are_explained
from gym_transfer.worlds.rules.game import Game
from gym_transfer.worlds.rules.learning.avatar import TooFewSteps
from gym_transfer.worlds.rules.learning.records import Block
from gym_transfer.worlds.rules.planning import kernel
from gym_transfer.worlds.rules.planning.planner import NoRoute, Planner
from gym_transfer.worlds.rules.planning.search import Route, Search
from gym_transfer.worlds.rules.rule import Condition, Rule
from gym_transfer.worlds.rules.scenes import Scenes
from gym_transfer.worlds.rules.situations import LAST_RESORT, situations
from gym_transfer.worlds.rules.windows import LAST_GONE
from gym_transfer.worlds.strategy import Setup, Strategy

# It looks for an untried situation among the nearest states first, and then among more.
_STATES_TO_LOOK_AT = (32, 256, 3000)
_STATES_OF_A_SEARCH = 300_000
_TRIES_UNDER_NOISE = 3
_RANDOM_STEPS = 10
# Under noise, each action is taken this often, even one that no plan needs, so that its chances come out right.
_TAKEN_PER_ROOT_OF_STEPS = 1.0
# Where learning again has not explained a surprise, the steps must grow by this share before the next try.
_GROWTH = 0.2
_FEWEST_STEPS_BETWEEN_FITS = 10
_QUIET_EPISODES = 16
_TRIES_TO_USE_UP = 3


class Curiosity(Strategy):
    """Walks to the nearest untried situation, and with none left, follows the plan.

    Trying things can ruin a level, or use its time up. So an episode that it did not win is followed by one in which
    it follows the plan from the start. If it knows no win then, it tries to use up some kind of thing, as many games
    are won by that.
    """

    holds_level = False

    def __init__(self, world: Any, setup: Setup) -> None:
        super().__init__(world, setup)
        self._is_earnest = False
        self._n_quiet_episodes = 0
        self._failures_to_use_up: Counter[int] = Counter()
        self._times_taken = np.zeros(world.action_space.n, dtype=int)
        self._game: Game | None = None
        self._planner: Planner | None = None
        self._tried: Counter[int] = Counter()
        self._made_from: object = None
        self._fitted_at = 0
        self._next_fit = 0
        self._is_quiet = False
        self._begin_anew()

    def _begin_anew(self) -> None:
        """Drop what it has decided for this episode."""
        self._route: deque[tuple[int, int]] = deque()
        self._random_steps = 0
        self._has_looked = False
        self._is_hopeless = False

    @property
    def explored(self) -> bool:
        return self._n_quiet_episodes >= _QUIET_EPISODES

    def review(self) -> None:
        try:
            game = self.world.model
        except TooFewSteps:
            return
        self._reviewed_plan = self.policy() if game.has_something_to_gain else None

    # Learning

    def start(self) -> None:
        if self._made_from != self._knowledge():
            self._learn()

    def _learn(self) -> None:
        self._made_from = self._knowledge()
        self._fitted_at = self.world.n_steps
        try:
            self._game = self.world.model
        except TooFewSteps:
            self._next_fit = self.world.n_steps + _FEWEST_STEPS_BETWEEN_FITS
            return
        self._planner = Planner(self._game, None, self.gamma, min(_STATES_OF_A_SEARCH, self.world.max_states))
        self._tried = Counter(self._game.tried.tolist())
        self._begin_anew()
        self.review()

    def begin(self, state: Any) -> None:
        super().begin(state)
        self.start()
        self._begin_anew()
        self._is_quiet = True

    def take_in(self, transition: Transition, episode_length: int) -> None:
        super().take_in(transition, episode_length)
        self._made_from = self._knowledge()
        n_steps = self.world.n_steps
        step = self._as_block(transition)
        is_surprise = not self._is_explained(step)
        is_stale = self._game is not None and self._game.is_noisy and n_steps > (1 + _GROWTH) * self._fitted_at
        if (is_surprise and n_steps >= self._next_fit) or is_stale:
            self._learn()
            if self._game is not None and not self._is_explained(step):
                self._next_fit = n_steps + max(_FEWEST_STEPS_BETWEEN_FITS, round(_GROWTH * n_steps))
        self._is_quiet &= not is_surprise
        if transition.terminated or transition.truncated:
            is_won = transition.terminated and transition.reward > (self._game.usual_reward if self._game else 0)
            self._is_earnest = not (is_won or self._is_earnest)
            self._n_quiet_episodes = self._n_quiet_episodes + 1 if self._is_quiet else 0

    def _is_explained(self, step: Block) -> bool:
        return self._game is not None and bool(are_explained(step, self._game)[0])

    def _as_block(self, transition: Transition) -> Block:
        space = self.world.space_of(transition.state)
        return Block(
            observations=batches.stack([transition.state, transition.next_state], space),
            rows=np.array([0]),
            actions=np.array([self.world.codec.column(transition.action)]),
            rewards=np.array([transition.reward]),
            endings=np.array([bool(transition.terminated)]),
            is_seen=np.array([True]),
            is_present=np.array([True]),
        )

    # Acting

    def choose(self, state: Any, episode_length: int) -> Any:
        action = int(self.rng.integers(self.world.action_space.n))
        game = self._game
        if game is not None:
            like = batches.stack([state], self.world.space_of(state))
            scene = game.avatar.parse(like)
            if scene.is_valid[0]:
                action = self._action(game, scene, like, action)
                actions = np.array([action])
                self._tried.update(situations(game, game.windows(scene, actions), actions)[0].tolist())
        self._times_taken[action] += 1
        return self.world.codec.action(action)

    def _action(self, game: Game, scene: Scenes, like: Batch, random_action: int) -> int:
        if self._route and self._route[0][0] != scene.keys()[0]:
            self._route.clear()
        if game.is_noisy and self._times_taken.min() < _TAKEN_PER_ROOT_OF_STEPS * math.sqrt(self._times_taken.sum()):
            self._route.clear()
            return int(self._times_taken.argmin())
        if self._random_steps:
            self._random_steps -= 1
            return random_action
        if not self._route and self._is_earnest and not game.winning_rules and not self._is_hopeless:
            self._follow(self._to_use_something_up(game, scene))
            self._is_hopeless = not self._route
        if not self._route and not self._has_looked and (self._is_hopeless or not self._is_earnest):
            self._follow(self._to_something_untried(game, scene))
            self._has_looked = not self._route
            self._is_quiet &= self._has_looked
        if self._route:
            return self._route.popleft()[1]
        if self._planner is not None and game.has_something_to_gain and not self._is_hopeless:
            try:
                return self._planner.action(scene, like)
            except NoRoute:
                self._is_hopeless = True
                return self._action(game, scene, like, random_action)
        self._random_steps = _RANDOM_STEPS
        self._has_looked = False
        return random_action

    def _follow(self, route: Route | None) -> None:
        if route is not None:
            self._route.extend(zip(route.keys, route.actions, strict=True))

    def _to_something_untried(self, game: Game, scene: Scenes) -> Route | None:
        """Return the route to an untried situation of the most telling kind. Only a last resort may end the episode."""
        enough = _TRIES_UNDER_NOISE if game.is_noisy else 1
        search = Search(game, scene, _STATES_TO_LOOK_AT[-1], kernel.COARSE_FACTS, records=True)
        last_resort = None
        for last_state in _STATES_TO_LOOK_AT:
            states = np.arange(search.n_expanded, last_state)
            search.expand(last_state)
            states = states[states < search.n_expanded]
            states = states[~search.has_ended(states)]
            if not len(states):
                continue
            is_untried = self._are_untried(self._situations(game, search, states), enough)
            for row, action in np.argwhere(is_untried[..., LAST_RESORT])[:1].tolist():
                last_resort = last_resort or search.route(int(states[row]), action)
            successors = search.tree.successors[states]
            is_untried[(successors != kernel.LEFT_OUT) & search.has_ended(successors.clip(0))] = False
            for _, row, action in np.argwhere(is_untried[..., :LAST_RESORT].transpose(2, 0, 1)).tolist():
                return search.route(int(states[row]), action)
        return None if game.winning_rules else last_resort

    def _are_untried(self, found: np.ndarray, enough: int) -> np.ndarray:
        distinct, numbers = np.unique(found, return_inverse=True)
        return np.array([self._tried[each] < enough for each in distinct.tolist()])[numbers].reshape(found.shape)

    @staticmethod
    def _situations(game: Game, search: Search, states: np.ndarray) -> np.ndarray:
        """Return the situations of each state and action."""
        parts = []
        for chunk in search.chunks(states):
            scenes = search.scenes(chunk)
            windows = {}
            found = []
            for action, direction in enumerate(game.controls.directions.tolist()):
                actions = np.full(len(chunk), action)
                if direction not in windows:
                    windows[direction] = game.windows(scenes, actions)
                found.append(situations(game, windows[direction], actions))
            parts.append(np.stack(found, axis=1))
        return np.concatenate(parts)

    def _to_use_something_up(self, game: Game, scene: Scenes) -> Route | None:
        """Return a route on which the last of some plentiful thing goes. The scarcest is tried first."""
        (counts,) = scene.counts
        for number in np.argsort(counts, kind="stable").tolist():
            content = hash(tuple(game.window.watched[number].tolist()))
            if not (game.plentiful[number] and counts[number]) or self._failures_to_use_up[content] >= _TRIES_TO_USE_UP:
                continue
            is_gone = Condition(int(game.window.census[number]), LAST_GONE, LAST_GONE)
            dangers = game.for_named_task(keeps_dangers=True)
            outcomes = tuple(
                (*(rule for rule in rules if rule.ends), Rule((is_gone,), reward=1.0, ends=True))
                for rules in dangers.outcomes
            )
            try:
                return Planner(replace(dangers, outcomes=outcomes), None, self.gamma, _STATES_OF_A_SEARCH).nearest(
                    scene
                )
            except NoRoute:
                self._failures_to_use_up[content] += 1
        return None

    # Storing

    def to_parts(self) -> storage.Parts:
        header, arrays = super().to_parts()
        header["curiosity"] = [self._is_earnest, self._n_quiet_episodes, list(self._failures_to_use_up.items())]
        return storage.Parts(header, arrays | {"times_taken": self._times_taken})

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        super().restore(header, arrays)
        self._is_earnest, self._n_quiet_episodes, failures = header["curiosity"]
        self._failures_to_use_up = Counter(dict(failures))
        self._times_taken = arrays["times_taken"].copy()
