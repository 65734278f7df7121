"""A rule world's policy, which searches each level when it meets it."""

import math
import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_transfer.policy import Prediction
from gym_transfer.states import Codec, batches
from gym_transfer.states.batches import Batch
from gym_transfer.teacher import Teacher
from gym_transfer.worlds.rules.planning.planner import NoRoute, Planner
from gym_transfer.worlds.rules.scenes import NO_AVATAR, REACH, Scenes, are_same, reach_of_change
from gym_transfer.worlds.rules.windows import AHEAD, BEYOND, HERE, PLACES

_LONGEST_ROUTE = 100_000
# A step is avoided once slip would have spoiled it that often only by this chance.
_BAD_LUCK = 1e-6
# After a failed search, another would most likely fail too.
_STEPS_WITHOUT_A_SEARCH = 1000
# It avoids all steps that are like a surprising one straight ahead. If that leaves no route, it avoids only those that
# are alike in the whole window.
_LIKE_STEPS = ((HERE, AHEAD, BEYOND), range(len(PLACES)))


class LevelRoute(NamedTuple):
    """The actions of a route, and the observations along it, of which there is one more, as a batch."""

    actions: np.ndarray
    observations: Batch


@dataclass
class _Episode:
    """What a plan remembers of one environment's episode. It asks the first of the planners that finds a route."""

    planners: list[Planner]
    avoided: list[tuple[Scenes, int]] = field(default_factory=list)
    scene: Scenes | None = None
    action: int = 0
    surprises: Counter[tuple[int, int]] = field(default_factory=Counter)
    steps_to_wait: int = 0


class RulePlan:
    """The policy that `RuleWorld.plan` returns. It takes levels of any size, and its rules never change.

    It searches when it meets a state for which it has no action yet. If a step twice fails to do what the rules say,
    it avoids that step for the rest of the episode. It remembers this itself, so ``predict`` needs no state.

    Attributes:
        codec: The spaces.
    """

    def __init__(self, planner: Planner, codec: Codec, remembers: bool = True) -> None:
        self.planner = planner
        self.codec = codec
        self._remembers = remembers
        self._episodes: list[_Episode] = []
        self._has_warned = False

    @property
    def n_searched(self) -> int:
        """The states that its searches have found so far."""
        return self.planner.n_searched

    def route(self, start: Any) -> LevelRoute:
        """Return what the plan expects to do from one observation, if nothing slips.

        The route stops where the episode ends, where a named goal is met, or where it would begin to repeat itself.

        Raises:
            ValueError: If the rules allow no route, or the search meets its limit.
        """
        game = self.planner.game
        like, scenes = game.avatar.one_scene(start)
        visited = {int(scenes.keys()[0]): scenes}
        actions: list[int] = []
        for _ in range(_LONGEST_ROUTE):
            action = np.array([self.planner.action(scenes, like)])
            predicted = game.step(scenes, action)
            key = int(predicted.scenes.keys()[0])
            is_over = predicted.endings[0] or self._is_named_ending(scenes, action, predicted.scenes, like)
            if key in visited and not is_over:
                break
            scenes = visited[-1 if is_over else key] = predicted.scenes
            actions.append(game.first_action + action[0])
            if is_over:
                break
        observations = [game.avatar.draw(each, like) for each in visited.values()]
        return LevelRoute(np.array(actions, dtype=int), batches.concatenate(observations))

    def _is_named_ending(self, before: Scenes, action: np.ndarray, after: Scenes, like: Batch) -> bool:
        task = self.planner.task
        if task is None or not task.names_endings:
            return False
        game = self.planner.game
        outcomes = task.outcomes(
            game.avatar.draw(before, like), game.first_action + action, game.avatar.draw(after, like)
        )
        return bool(np.any(outcomes.endings))

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Prediction:
        """Return the action for one observation, or for each in a batch. With no route, it warns and waits."""
        game = self.planner.game
        observations, is_single = game.avatar.board.as_batch(observation)
        scenes = game.avatar.parse(observations)
        n_rows = len(scenes.cells)
        if len(self._episodes) != n_rows or not self._remembers:
            self._episodes = [_Episode([self.planner]) for _ in range(n_rows)]
        starts = np.broadcast_to(False if episode_start is None else np.ravel(episode_start), n_rows)
        actions = np.zeros(n_rows, dtype=np.int64)
        for row in range(n_rows):
            scene = scenes.select([row])
            if starts[row] or not _may_follow(self._episodes[row].scene, scene):
                self._episodes[row] = _Episode([self.planner])
            actions[row] = self._act(self._episodes[row], scene, batches.select(observations, [row]))
        actions += game.first_action
        return Prediction(actions[0] if is_single else actions)

    def _act(self, episode: _Episode, scene: Scenes, like: Batch) -> int:
        if not scene.is_valid[0]:
            self._warn(f"{NO_AVATAR}, so the plan takes its first action")
            episode.scene = None
            return 0
        if episode.scene is not None and not episode.steps_to_wait:
            self._notice_surprise(episode, scene)
        if episode.scene is not None and episode.steps_to_wait and are_same(episode.scene, scene)[0]:
            episode.steps_to_wait -= 1
            return episode.action
        episode.scene = scene
        episode.action = self._choose(episode, scene, like)
        return episode.action

    def _notice_surprise(self, episode: _Episode, scene: Scenes) -> None:
        assert episode.scene is not None
        game = episode.planners[0].game
        predicted = game.step(episode.scene, np.array([episode.action]))
        is_as_predicted = are_same(predicted.scenes, scene)[0]
        if predicted.endings[0]:  # any other scene is the next episode's first
            is_surprise = is_as_predicted or are_same(episode.scene, scene)[0]
        else:
            is_surprise = not is_as_predicted
        if not is_surprise:
            return
        step = (int(episode.scene.keys()[0]), int(scene.keys()[0]))
        episode.surprises[step] += 1
        slip = game.chance_of_slip
        if episode.surprises[step] >= max(2, math.log(_BAD_LUCK, slip) if 0 < slip < 1 else 0):
            episode.avoided.append((episode.scene, episode.action))
            episode.planners = [*(self.planner.avoiding(episode.avoided, each) for each in _LIKE_STEPS), self.planner]
            episode.surprises.clear()

    def _choose(self, episode: _Episode, scene: Scenes, like: Batch) -> int:
        while not episode.steps_to_wait:
            try:
                return episode.planners[0].action(scene, like)
            except NoRoute as reason:
                if len(episode.planners) > 1:
                    del episode.planners[0]
                else:
                    self._warn(f"{reason}. For now, the plan waits")
                    episode.steps_to_wait = _STEPS_WITHOUT_A_SEARCH
        episode.steps_to_wait -= 1
        return self.planner.known_action(scene, otherwise=self._harmless_action(scene))

    def _harmless_action(self, scene: Scenes) -> int:
        """Return an action that does not end the episode and, if it can, changes nothing."""
        game = self.planner.game
        copies = scene.select([0] * game.n_actions)
        predicted = game.step(copies, np.arange(game.n_actions))
        return int(np.argmax(are_same(predicted.scenes, copies) - 2 * predicted.endings))

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(message, stacklevel=5)

    def as_teacher(self, observation_space: gym.Space, action_space: gym.Space) -> Teacher:
        """Return a teacher that remembers no episode, since its student's own actions would surprise it."""
        return Teacher(RulePlan(self.planner, self.codec, remembers=False), observation_space, action_space)

    def __repr__(self) -> str:
        return f"RulePlan({self.n_searched:,} states searched)"


def _may_follow(earlier: Scenes | None, later: Scenes) -> bool:
    """Whether one step can have led from one scene to the other."""
    if earlier is None or earlier.cells.shape != later.cells.shape:
        return False
    return reach_of_change(earlier, later) <= REACH
