"""Experimenting on a user's environment without leaving a trace in it."""

import math
import random
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import _checks
from gym_transfer.envs.grid import GridEnv
from gym_transfer.states import KeyFunction, env_key, minigrid

Snapshot = list[dict[str, Any]]

_ONLOOKERS = {  # wrappers that only check, record or cut episodes short, none of which belongs to the MDP
    "gymnasium": {
        *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "Autoreset"),
        *("RecordVideo", "HumanRendering", "RenderCollection"),
    },
    "stable_baselines3": {"Monitor"},
}


class ExportError(ValueError):
    """An environment cannot be exported in the way that was asked for."""


def has_clock(env: gym.Env) -> bool:
    """Whether the goal's reward may fall with the steps taken, as MiniGrid's and ours does."""
    return isinstance(env.unwrapped, GridEnv) or minigrid.is_minigrid(env)


def without_clock(env: gym.Env, reward: float) -> float:
    """The constant form of the reward just paid, if that is the environment's own timed reward."""
    base: Any = env.unwrapped
    return getattr(base, "goal_reward", 1.0) if has_clock(env) and reward == base._reward() else reward


class _Extreme(np.random.Generator):
    """A generator whose uniform draws all fall at one end, which exposes a rare branch at once."""

    end = 0.0

    def random(self, size: Any = None, *args: Any, **kwargs: Any) -> Any:
        return self.end if size is None else np.full(size, self.end)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * self.random(size)


class Sandbox:
    """While entered, the environment runs on copies of its attributes, with no clock, time limit or rendering.

    The objects stay the user's own. So a wrapper's function that closes over the environment sees the experiment, and
    an ``EzPickle`` environment, whose copy would lose its state, needs no copy.
    """

    def __init__(self, env: gym.Env, state_key: KeyFunction | None, seed: int) -> None:
        self.base: Any = env.unwrapped
        actions = _checks.discrete_actions(env.action_space)
        self.seed, self.n_actions, self.first_action = seed, int(actions.n), int(actions.start)
        self.key, self.one_world = env_key(env, state_key), minigrid.redraws_world(env)
        self.episode_limit = 200
        self._stand_ins: dict[int, Any] = {}
        self.layers: list[Any] = []
        stack: list[Any] = [env]
        while stack[-1] is not self.base:
            stack.append(stack[-1].env)
        for layer in reversed(stack):
            if type(layer).__name__ in _ONLOOKERS.get(type(layer).__module__.partition(".")[0], ()):
                self.episode_limit = max(self.episode_limit, getattr(layer, "_max_episode_steps", 0))
            else:
                self.layers.insert(0, layer)
            self._stand_ins[id(layer)] = self.layers[0]
        self.env = self.layers[0]
        self._generators: list[Any] = []

    def __enter__(self) -> "Sandbox":
        self._original = [layer.__dict__ for layer in self.layers]
        self._shared = dict(self._stand_ins)
        for values in self._original:
            self._shared |= {id(x): None for x in values.values() if _is_window(x)}
        self.restore(self._original)
        self._shared = dict(self._stand_ins)
        self.base.__dict__["render_mode"] = None
        if has_clock(self.base):
            self.episode_limit = max(self.episode_limit, self.base.max_steps)
        return self

    def __exit__(self, *error: object) -> None:
        for layer, values in zip(self.layers, self._original, strict=True):
            layer.__dict__ = values

    def reset(self, episode: int = 0, reseed: bool = True) -> Any:
        """Start the numbered episode, in the one world of ``seed`` where resets redraw it. Returns the state's key."""
        observation, _ = self.env.reset(seed=self.seed if self.one_world else self.seed + episode if reseed else None)
        if self.one_world:
            self.base.np_random = np.random.default_rng([self.seed, episode])
        if has_clock(self.base):
            self.base.max_steps = math.inf  # makes the timed reward constant
        return self.key(observation)

    def step(self, action: int) -> tuple[Any, float, bool, bool]:
        """Take the numbered action. Returns the state's key, the reward, terminated and truncated."""
        observation, reward, terminated, truncated, _ = self.env.step(action + self.first_action)
        return self.key(observation), _checks.reward(reward), bool(terminated), bool(truncated)

    def share_constants(self) -> None:
        """Stop copying what no step changes: spaces, tables and walls."""
        constants = [getattr(self.base, name, None) for name in ("P", "layout", "task", "mdp", "_moves")]
        for layer in self.layers:
            constants += [x for x in vars(layer).values() if isinstance(x, gym.envs.registration.EnvSpec)]
            constants += [layer.observation_space]
        self._shared |= {id(constant): constant for constant in constants + minigrid.walls(self.base)}

    def snapshot(self) -> Snapshot:
        """The present state. It stays valid as long as only restored copies are stepped or reset."""
        return [layer.__dict__ for layer in self.layers]

    def restore(self, snapshot: Snapshot, noise: int | None = None) -> None:
        """Go on from a copy of ``snapshot``; with ``noise``, every random generator in it is replaced as well."""
        copies, memo = self._copy(snapshot, {})
        kinds = np.random.Generator | np.random.RandomState | random.Random
        found = {place: value for place, value in memo.items() if isinstance(value, kinds)}
        if noise is not None:  # a copied generator would repeat its draws, and so look deterministic
            found = {place: _reseeded(value, [self.seed, noise, n]) for n, (place, value) in enumerate(found.items())}
            copies, _ = self._copy(snapshot, found)
        self._generators = list(found.values())
        for layer, values in zip(self.layers, copies, strict=True):
            layer.__dict__ = values

    def _copy(self, snapshot: Snapshot, replaced: dict[int, Any]) -> tuple[Snapshot, dict[int, Any]]:
        memo = self._shared | replaced
        try:
            return deepcopy(snapshot, memo), memo
        except (TypeError, RuntimeError, NotImplementedError) as error:
            raise ExportError(
                f"the environment cannot be copied ({error}); run an agent through MDPExport and use method='observed'"
            ) from error

    def noise(self) -> list[Any]:
        """The states of the restored copy's random generators; they change if a step draws a number."""
        return [_generator_state(generator) for generator in self._generators]


def _is_window(value: Any) -> bool:
    module = type(value[0] if isinstance(value, list) and value else value).__module__
    return module.startswith("pygame") or module == "gym_transfer.envs.drawing"


def _generator_state(generator: Any) -> str:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    return repr(generator.getstate() if isinstance(generator, random.Random) else generator.get_state()[2:])


def _reseeded(generator: Any, entropy: list[int]) -> Any:
    seed, noise = int(np.random.SeedSequence(entropy).generate_state(1)[0]), entropy[1]
    if not isinstance(generator, np.random.Generator):
        return type(generator)(seed)
    if noise >= 2:
        return np.random.default_rng(seed)
    extreme = _Extreme(np.random.PCG64(seed))
    extreme.end = (1e-6, 1 - 1e-6)[noise]
    return extreme
