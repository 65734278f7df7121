"""A Gymnasium environment that plays by learned rules."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.worlds.rules.game import Game
from gym_transfer.worlds.rules.scenes import NO_AVATAR, Scenes


class RuleEnv(gym.Env):
    """What `RuleWorld.as_env` returns. Each episode begins in one of the ``starts``."""

    def __init__(self, game: Game, starts: Batch, action_space: spaces.Discrete, max_steps: int) -> None:
        self.game = game
        self.observation_space = game.avatar.board.space_of(starts)
        self.action_space = spaces.Discrete(action_space.n, start=action_space.start)
        self.max_steps = _checks.integer("max_steps", max_steps, 1)
        self._starts = starts
        if not game.avatar.parse(starts).is_valid.all():
            raise ValueError(NO_AVATAR)
        self._start: Batch = None
        self._scene: Scenes | None = None
        self._n_steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options:
            raise ValueError(f"this environment has no reset options, got {options!r}")
        super().reset(seed=seed)
        self._start = batches.select(self._starts, [self.np_random.integers(batches.length(self._starts))])
        self._scene = self.game.avatar.parse(self._start)
        self._n_steps = 0
        return self._observation(self._scene), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._scene is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        game = self.game
        chances = game.slip[_checks.action(action, game.n_actions, game.first_action) - game.first_action]
        carried_out = self.np_random.choice(len(chances), size=1, p=chances)
        self._scene, rewards, endings = game.step(self._scene, carried_out)
        self._n_steps += 1
        terminated = bool(endings[0])
        truncated = self._n_steps >= self.max_steps and not terminated
        return self._observation(self._scene), float(rewards[0]), terminated, truncated, {}

    def _observation(self, scene: Scenes) -> Any:
        return batches.value_at(self.game.avatar.draw(scene, self._start), 0)
