"""Experimenting on a user's environment without leaving a trace in it."""

import math
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import _checks
from gym_transfer._internals.gymnasium import time_limit
from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp.export import generators as random_generators
from gym_transfer.states import KeyFunction, env_key, minigrid

Snapshot = list[dict[str, Any]]

_TIME = "_steps_in_export"  # an attribute of the copied environment, so that snapshots hold it
_OVERTIME, _EVIDENCE = 3, 100  # steps past the time limit, and steps in all, before a clock is believed
_ONLOOKERS = {  # wrappers that only check, record or cut episodes short, none of which belongs to the MDP
    "gymnasium": {
        *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "Autoreset"),
        *("RecordVideo", "HumanRendering", "RenderCollection"),
    },
    "stable_baselines3": {"Monitor"},
    "gym_transfer": {"Examined"},
}


class ExportError(ValueError):
    """An environment cannot be exported in the way that was asked for."""


def has_clock(env: gym.Env) -> bool:
    """Whether the goal's reward may fall with the steps taken, as MiniGrid's and ours does."""
    return isinstance(env.unwrapped, GridEnv) or minigrid.is_minigrid(env)


class ShowsClock(Exception):
    """The observations hold the time. Export again with ``deadline``, the step at which an episode is cut off."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline


class Sandbox:
    """While entered, the environment runs on copies of its attributes, with no clock, time limit or rendering.

    The objects stay the user's own. So a wrapper's function that closes over the environment sees the experiment, and
    an ``EzPickle`` environment, whose copy would lose its state, needs no copy.

    If no state ever occurs at two different times, even past the time limit, then the observations hold the time, and
    `step` raises `ShowsClock`. With a ``deadline``, that step of an episode terminates it.
    """

    def __init__(self, env: gym.Env, state_key: KeyFunction | None, seed: int, deadline: float = math.inf) -> None:
        self.base: Any = env.unwrapped
        actions = _checks.discrete_actions(env.action_space)
        self.seed, self.n_actions, self.first_action = seed, int(actions.n), int(actions.start)
        self.key, self.one_world = env_key(env, state_key), minigrid.redraws_world(env)
        self.episode_limit, self.deadline, self._limit = 200, deadline, math.inf
        self._times: dict[Any, int] | None = {} if deadline == math.inf else None
        self._timed_steps = 0
        self._stand_ins: dict[int, Any] = {}
        self.layers: list[Any] = []
        stack: list[Any] = [env]
        while stack[-1] is not self.base:
            stack.append(stack[-1].env)
        for layer in reversed(stack):
            if type(layer).__name__ in _ONLOOKERS.get(type(layer).__module__.partition(".")[0], ()):
                self._limit = min(self._limit, time_limit(layer))
            else:
                self.layers.insert(0, layer)
            self._stand_ins[id(layer)] = self.layers[0]
        self.env = self.layers[0]
        self._generators: list[Any] = []
        self._shared = dict(self._stand_ins)

    def __enter__(self) -> "Sandbox":
        self._original = [layer.__dict__ for layer in self.layers]
        windows = {id(x): None for values in self._original for x in values.values() if _is_window(x)}
        for layer, values in zip(self.layers, self._copy(self._original, windows)[0], strict=True):
            layer.__dict__ = values
        self.base.__dict__ |= {"render_mode": None, _TIME: 0}
        if has_clock(self.base):
            self._limit = min(self._limit, self.base.max_steps or math.inf)
        if self._limit < math.inf:
            self.episode_limit = max(self.episode_limit, int(self._limit) + _OVERTIME)
        self._global_generators = random_generators.GlobalGenerators(self.layers, self.seed)
        return self

    def __exit__(self, *error: object) -> None:
        for layer, values in zip(self.layers, self._original, strict=True):
            layer.__dict__ = values
        self._global_generators.put_back()

    def reset(self, episode: int = 0, reseed: bool = True) -> Any:
        """Start the numbered episode, in the one world of ``seed`` where resets redraw it. Returns the state's key."""
        observation, _ = self.env.reset(seed=self.seed if self.one_world else self.seed + episode if reseed else None)
        if self.one_world:
            self.base.np_random = np.random.default_rng([self.seed, episode])
        if has_clock(self.base):
            self.base.max_steps = math.inf  # makes the timed reward constant
        self.base.__dict__[_TIME] = 0
        return self.key(observation)

    def step(self, action: int) -> tuple[Any, float, bool, bool]:
        """Take the numbered action. Returns the state's key, the reward, terminated and truncated."""
        observation, reward, terminated, truncated, _ = self.env.step(action + self.first_action)
        key, values = self.key(observation), self.base.__dict__
        time = values[_TIME] = values[_TIME] + 1
        if self._times is not None:
            self._look_for_clock(self._times, key, time, truncated)
        return key, _checks.reward(reward), bool(terminated) or time >= self.deadline, bool(truncated)

    def _look_for_clock(self, times: dict[Any, int], key: Any, time: int, truncated: bool) -> None:
        self._timed_steps += 1
        self._limit = min(self._limit, time) if truncated else self._limit
        if times.setdefault(key, time) != time:
            self._times = None
        elif time >= self._limit + _OVERTIME and self._timed_steps >= _EVIDENCE:
            raise ShowsClock(self._limit)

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
        found = {place: value for place, value in memo.items() if isinstance(value, random_generators.KINDS)}
        if retry is not None:  # a copied generator would repeat its draws, and so look deterministic
            found = {
                place: random_generators.replacement(x, [self.seed, n], retry)
                for n, (place, x) in enumerate(found.items())
            }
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

    def draws(self) -> list[Any]:
        """The states of the random generators, as of the latest `restore`; they change if a step draws a number."""
        held = [x for layer in self.layers for x in vars(layer).values() if isinstance(x, random_generators.KINDS)]
        generators = {id(one): one for one in self._generators + held + self._global_generators.generators}
        return list(map(random_generators.state_of, generators.values()))


def _is_window(value: Any) -> bool:
    module = type(value[0] if isinstance(value, list) and value else value).__module__
    return module.startswith("pygame") or module == "gym_transfer.envs.drawing"
