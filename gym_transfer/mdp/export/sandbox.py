"""Experimenting on a user's environment without leaving a trace in it."""

import math
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import _checks
from gym_transfer._internals.gymnasium import time_limit
from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp.export import generators
from gym_transfer.states import KeyFunction, env_key, minigrid

Snapshot = list[dict[str, Any]]

# The episode's steps are kept in this attribute of the copied environment, so that snapshots hold them.
_TIME = "_steps_in_export"
# Observations are believed to hold the time only after so many steps past the time limit, and so many in all.
_OVERTIME = 3
_EVIDENCE = 100
# These wrappers, by package, only check, record or cut episodes short. None of that belongs to the MDP.
_PASSIVE_WRAPPERS = {
    "gymnasium": {
        *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "Autoreset"),
        *("RecordVideo", "HumanRendering", "RenderCollection"),
    },
    "stable_baselines3": {"Monitor"},
    "gym_transfer": {"EvaluatedEnv"},
}


class ExportError(ValueError):
    """An environment cannot be exported in the way that was asked for."""


def has_clock(env: gym.Env) -> bool:
    """Whether the goal's reward may fall with the steps taken, as MiniGrid's and ours does."""
    return isinstance(env.unwrapped, GridEnv) or minigrid.is_minigrid(env)


class ObservationsHoldTime(Exception):
    """The observations hold the time. Export again with ``deadline``, the step at which an episode is cut off."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline


class Sandbox:
    """While entered, the environment runs on copies of its attributes, with no clock, time limit or rendering.

    The objects stay the user's own. So a wrapper's function that closes over the environment sees the experiment, and
    an ``EzPickle`` environment, whose copy would lose its state, needs no copy.

    If no state ever occurs at two different times, even past the time limit, then the observations hold the time, and
    `step` raises `ObservationsHoldTime`. With a ``deadline``, that step of an episode terminates it.
    """

    def __init__(self, env: gym.Env, state_key: KeyFunction | None, seed: int, deadline: float = math.inf) -> None:
        actions = _checks.discrete_actions(env.action_space)
        self.base: Any = env.unwrapped
        self.seed = seed
        self.n_actions = int(actions.n)
        self.first_action = int(actions.start)
        self.key = env_key(env, state_key)
        self.one_world = minigrid.redraws_world(env)
        self.episode_limit = 200
        self.deadline = deadline
        self._limit = math.inf
        self._time_of_state: dict[Any, int] = {}
        self._looks_for_clock = deadline == math.inf
        self._timed_steps = 0
        self._generators: list[Any] = []

        # This is the memo of each deep copy. It keeps the layers themselves from being copied, and it replaces each
        # passive wrapper by the layer inside it.
        self._shared: dict[int, Any] = {}
        self.layers: list[Any] = []
        stack: list[Any] = [env]
        while isinstance(stack[-1], gym.Wrapper):
            stack.append(stack[-1].env)
        for layer in reversed(stack):
            if _is_passive(layer):
                self._limit = min(self._limit, time_limit(layer))
            else:
                self.layers.insert(0, layer)
            self._shared[id(layer)] = self.layers[0]
        self.env = self.layers[0]

    def __enter__(self) -> "Sandbox":
        self._original = [layer.__dict__ for layer in self.layers]
        no_windows = {id(value): None for values in self._original for value in values.values() if _is_window(value)}
        copies, _ = self._copy(self._original, no_windows)
        self._set_attributes(copies)
        self.base.__dict__ |= {"render_mode": None, _TIME: 0}
        if has_clock(self.base):
            self._limit = min(self._limit, self.base.max_steps or math.inf)
        if self._limit < math.inf:
            self.episode_limit = max(self.episode_limit, int(self._limit) + _OVERTIME)
        self._global_generators = generators.GlobalGenerators(self.layers, self.seed)
        return self

    def __exit__(self, *error: object) -> None:
        self._set_attributes(self._original)
        self._global_generators.put_back()

    def _set_attributes(self, snapshot: Snapshot) -> None:
        for layer, values in zip(self.layers, snapshot, strict=True):
            layer.__dict__ = values

    def reset(self, episode: int = 0, reseed: bool = True) -> Any:
        """Start the numbered episode, in the one world of ``seed`` where resets redraw it. Returns the state's key."""
        if self.one_world:
            observation, _ = self.env.reset(seed=self.seed)
            self.base.np_random = np.random.default_rng([self.seed, episode])  # the same world, but other noise
        else:
            observation, _ = self.env.reset(seed=self.seed + episode if reseed else None)
        if has_clock(self.base):
            self.base.max_steps = math.inf  # makes the timed reward constant
        self.base.__dict__[_TIME] = 0
        return self.key(observation)

    def step(self, action: int) -> tuple[Any, float, bool, bool]:
        """Take the numbered action. Returns the state's key, the reward, terminated and truncated."""
        observation, reward, terminated, truncated, _ = self.env.step(action + self.first_action)
        key = self.key(observation)
        self.base.__dict__[_TIME] += 1
        time = self.base.__dict__[_TIME]
        if self._looks_for_clock:
            self._look_for_clock(key, time, truncated)
        return key, _checks.reward(reward), bool(terminated) or time >= self.deadline, bool(truncated)

    def _look_for_clock(self, key: Any, time: int, truncated: bool) -> None:
        self._timed_steps += 1
        if truncated:
            self._limit = min(self._limit, time)
        if self._time_of_state.setdefault(key, time) != time:  # one state at two times settles it
            self._looks_for_clock = False
            self._time_of_state.clear()
        elif time >= self._limit + _OVERTIME and self._timed_steps >= _EVIDENCE:
            raise ObservationsHoldTime(self._limit)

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

    def restore(self, snapshot: Snapshot, retry: int | None = None) -> None:
        """Go on from a copy of ``snapshot``; for a ``retry``, every random generator in it is replaced as well."""
        copies, memo = self._copy(snapshot, {})
        found = {original: value for original, value in memo.items() if isinstance(value, generators.KINDS)}
        if retry is not None:  # a copied generator would repeat its draws, and so look deterministic
            for number, (original, generator) in enumerate(found.items()):
                found[original] = generators.replacement(generator, [self.seed, number], retry)
            copies, _ = self._copy(snapshot, found)
        self._generators = list(found.values())
        self._set_attributes(copies)

    def _copy(self, snapshot: Snapshot, replaced: dict[int, Any]) -> tuple[Snapshot, dict[int, Any]]:
        memo = self._shared | replaced
        try:
            return deepcopy(snapshot, memo), memo
        except (TypeError, RuntimeError, NotImplementedError) as error:
            raise ExportError(
                f"the environment cannot be copied ({error}); run an agent through MDPExport and use method='observed'"
            ) from error

    def draws(self) -> list[Any]:
        """The states of the random generators, as of the latest `restore`; they change if a step draws a number."""
        held = [value for layer in self.layers for value in vars(layer).values() if isinstance(value, generators.KINDS)]
        every = generators.distinct(self._generators + held + self._global_generators.generators)
        return [generators.state_of(generator) for generator in every]


def _is_passive(layer: object) -> bool:
    package = type(layer).__module__.partition(".")[0]
    return type(layer).__name__ in _PASSIVE_WRAPPERS.get(package, ())


def _is_window(value: Any) -> bool:
    """Whether an attribute holds a window, a sprite or a list of them, which cannot be copied."""
    if isinstance(value, list) and value:
        value = value[0]
    module = type(value).__module__
    return module.startswith("pygame") or module == "gym_transfer.envs.drawing"
