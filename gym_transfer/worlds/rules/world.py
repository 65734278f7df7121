"""The world that learns the rules of a grid game."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.mdp import FiniteMDP
from gym_transfer.policy import Prediction
from gym_transfer.states import batches
from gym_transfer.worlds.experience import segments
from gym_transfer.worlds.fitted import FittedWorld
from gym_transfer.worlds.rules.board import Board, BoardCodec
from gym_transfer.worlds.rules.check import RuleCheck, check_rules
from gym_transfer.worlds.rules.env import RuleEnv
from gym_transfer.worlds.rules.experience import LevelExperience
from gym_transfer.worlds.rules.game import Game
from gym_transfer.worlds.rules.learning.avatar import TooFewSteps
from gym_transfer.worlds.rules.learning.learn import learn_game
from gym_transfer.worlds.rules.learning.records import Block, blocks_of
from gym_transfer.worlds.rules.planning import kernel
from gym_transfer.worlds.rules.planning.plan import RulePlan
from gym_transfer.worlds.rules.planning.planner import Planner
from gym_transfer.worlds.rules.planning.search import Search
from gym_transfer.worlds.rules.planning.tables import level_mdp
from gym_transfer.worlds.rules.sentences import Names, Rules
from gym_transfer.worlds.rules.strategy import Curiosity
from gym_transfer.worlds.strategy import Setup, Strategy
from gym_transfer.worlds.tasks import MISSING_REWARDS, Task

_MOST_ACTIONS = 64
_MOST_STATES = 10**8


class RuleWorld(FittedWorld[Game]):
    """The rules of a grid game, learned on small levels. They hold in levels of any layout and size.

    It takes an integer array of rows, columns and channels, alone or in a ``Dict`` with a few small whole numbers, such
    as a carried thing. It finds the avatar in the data, and learns what each action does to the cells within three
    moves of it, what that pays, and whether it slips. Its plans search each new level from one look at it.

    Args:
        observation_space: The space of the observations. Levels of other sizes are taken too.
        action_space: A ``Discrete`` space.
        seed: Seed of the sample that is kept once ``memory`` is full. Learning and planning are not random.
        names: The words for `rules`. Under ``"actions"``, a name for each. Under each key of the observations, or under
            ``"grid"`` for a bare array, a dict from the name of each channel or number to the names of its values.
            By default they are the ``names`` attribute of the space, which `FullView` and our Sokoban set.
        max_states: The limit of a search. A state takes about 60 bytes.
        memory: The most bytes of steps that are kept.

    >>> from gym_transfer import Explorer
    >>> env = gym.make("GymTransfer/Sokoban-v0")
    >>> world = RuleWorld(env.observation_space, env.action_space)
    >>> _ = Explorer(env, world).learn(500)
    >>> larger = gym.make("GymTransfer/Sokoban-v0", levels=["############", "#@ $      .#", "############"])
    >>> world.plan().route(larger.reset()[0]).actions.tolist()
    [1, 1, 1, 1, 1, 1, 1, 1]
    """

    kind = "rule-world"

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: gym.Space,
        seed: int = 0,
        *,
        names: Mapping[str, Any] | None = None,
        max_states: int = 5_000_000,
        memory: int = 2**30,
    ) -> None:
        super().__init__(observation_space, action_space, seed, memory=memory)
        self.board = Board(observation_space)
        if _checks.discrete_actions(action_space).n > _MOST_ACTIONS:
            raise ValueError(f"a RuleWorld takes at most {_MOST_ACTIONS} actions, got {action_space}")
        self.codec = BoardCodec(observation_space, action_space)
        self.max_states = _checks.integer("max_states", max_states, 1, _MOST_STATES)
        if names is None:
            names = dict(getattr(observation_space, "names", {}))
            if len(names.get("actions", ())) != self.action_space.n:  # a wrapper has changed the actions since
                names.pop("actions", None)
        self._names = Names(names, self.board, self.action_space)
        self.names = self._names.given
        self._experience = LevelExperience(self.board, action_space, self.memory, self.seed)

    def space_of(self, observations: Any) -> gym.Space:
        """Return the observation space of a level with the size of one observation, or of a batch."""
        return self.board.space_of(observations)

    # Learning

    def learn(self) -> Game:
        """Return the game that all kept steps show."""
        return learn_game(self._blocks(self._experience.all()), self.board, self.action_space)

    def _blocks(self, kept: list[segments.Segment]) -> list[Block]:
        return list(blocks_of(kept, self.board, self.codec.first_action, self.task_number))

    def strategy(self, setup: Setup) -> Strategy:
        """Try each action in each new situation, in a new level each episode, and learn again at each surprise."""
        return Curiosity(self, setup)

    # Reading

    @property
    def rules(self) -> Rules:
        """The rules, as a list of sentences. Print it."""
        return Rules(self.model, self._names)

    def check(self, data: Trajectories | None = None) -> RuleCheck:
        """Name the steps that no rule explains, among these or else among its own."""
        if data is None:
            return check_rules(self._blocks(self._experience.all()), self.model, self._names)
        given = list(segments.cut(self._checked(data), self.task_number))
        return check_rules(self._blocks(given), self.model, self._names)

    # Planning

    def plan_for(self, task: Task, gamma: float) -> RulePlan:
        """Return a policy that searches each level when it meets it."""
        game = self.model
        if not task.is_recorded:
            named = game.for_named_task(keeps_dangers=task.goals is not None or not task.names_endings)
            return RulePlan(Planner(named, task, gamma, self.max_states), self.codec)
        self._check_has_rewards()
        if not game.has_something_to_gain:
            raise ValueError(
                "no rule of this task wins or pays more than the others, so there is nothing to plan for. If no step "
                "has won yet, let an Explorer run; if some have, check() names those that no rule explains. You can "
                "also name a task with goal= or objective="
            )
        return self.best_effort(gamma)

    def best_effort(self, gamma: float) -> Any:
        """Return `plan`, even for a task that has not paid yet."""
        try:
            return RulePlan(Planner(self.model, None, gamma, self.max_states), self.codec)
        except TooFewSteps:
            return _FirstAction(self.board, self.action_space)

    def _check_has_rewards(self) -> None:
        if not self.model.has_rewards:
            raise ValueError(MISSING_REWARDS)

    def to_mdp(self, start: Any, max_states: int = 200_000) -> FiniteMDP:
        """Return the MDP of a level, from one look at it. Its tables take the level's observations.

        Args:
            start: The observation in which its episodes begin.
            max_states: A level with more states is refused.
        """
        self._check_has_rewards()
        like, scene = self.model.avatar.one_scene(start)
        limit = _checks.integer("max_states", max_states, 1, _MOST_STATES)
        search = Search(self.model, scene, limit, kernel.ALL_STATES, records=True).run()
        if not search.is_complete:
            raise ValueError(f"this level has more than max_states={limit:,} states; raise that, or use as_env")
        return level_mdp(search, like, self.action_space)

    def as_env(self, start: Any, max_steps: int = 1000) -> gym.Env:
        """Return a Gymnasium environment that plays by the present rules, slip included.

        Args:
            start: The observation in which its episodes begin, or a list or a batch from which one is drawn.
            max_steps: Its time limit.
        """
        self._check_has_rewards()
        if isinstance(start, list) and start and isinstance(start[0], Mapping):
            start = batches.concatenate([self.board.as_batch(each)[0] for each in start])
        return RuleEnv(self.model, self.board.as_batch(start)[0], self.action_space, max_steps)


class _FirstAction:
    """The policy of an agent that has not found its avatar yet."""

    def __init__(self, board: Board, action_space: spaces.Discrete) -> None:
        self.board = board
        self.action = action_space.start

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Prediction:
        observations, is_single = self.board.as_batch(observation)
        return Prediction(np.full(() if is_single else batches.length(observations), self.action)[()])
