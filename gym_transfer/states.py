"""What counts as the same state. Export, the bonus, shaping and the embeddings all ask this module.

A *key* is a hashable value made of numbers, strings, bytes, ``None`` and tuples. Two observations are the same
state when their keys are equal. A ``bytes`` object is always taken to be a key already.
"""

import hashlib
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

KeyFunction = Callable[[Any], Hashable]

INFO_KEY = "state_key"
"""The ``info`` entry through which an environment in a worker tells a vector wrapper its state."""

_LONGEST_READABLE_ARRAY = 16


def as_key(value: Any) -> Hashable:
    """Return the key of an observation, or of what a user's ``state_key`` returned.

    Short arrays become tuples, and longer ones a 128-bit digest of their values.

    >>> as_key({"position": np.array([2, 3]), "has_key": np.True_})
    (True, (2, 3))
    """
    if type(value) is int or value is None or isinstance(value, bytes):
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value != value:
        raise ValueError("a state holds NaN, which equals no other state; check the observation or state_key")
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, tuple | list):
        return tuple([as_key(part) for part in value])
    if isinstance(value, Mapping):
        return tuple([as_key(value[name]) for name in sorted(value)])
    if isinstance(value, np.ndarray):
        return _array_key(value)
    raise TypeError(f"a state must be made of numbers, strings, bytes, arrays, tuples and dicts, got {value!r}")


def _array_key(array: np.ndarray) -> Hashable:
    if array.ndim == 0:
        return as_key(array.item())
    if array.dtype.kind not in "biuf" or array.size <= _LONGEST_READABLE_ARRAY:
        values = array.ravel().tolist()
        return tuple(values) if array.dtype.kind in "biu" else as_key(values)
    as_key(array.min())  # refuses NaN
    # The narrowest exact type, so that the key depends on the values and not on their dtype.
    with np.errstate(invalid="ignore"):
        for dtype in (np.uint8, np.int64, np.float64):
            narrow = array.astype(dtype, copy=False)
            if narrow is array or np.array_equal(narrow, array):
                break
    return _digest(narrow.tobytes())


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


class BinningKey:
    """A ``state_key`` that cuts a continuous Box into a grid of equal bins.

    Args:
        space: The observation space.
        bins: Bins along each dimension: one number, or one for each.
        low: Lower edges, in place of the space's. Needed where it is unbounded.
        high: Upper edges, likewise. Values outside fall into the outermost bins.

    >>> BinningKey(spaces.Box(0.0, 1.0, (2,)), bins=10)(np.array([0.25, 1.0]))
    (2, 9)
    """

    def __init__(
        self, space: gym.Space, bins: ArrayLike = 10, *, low: ArrayLike | None = None, high: ArrayLike | None = None
    ) -> None:
        if not isinstance(space, spaces.Box):
            raise TypeError(f"space must be a Box, got {space}")
        given = (bins, space.low if low is None else low, space.high if high is None else high)
        try:
            self.bins, self.low, self.high = (np.broadcast_to(x, space.shape).astype(float).ravel() for x in given)
        except ValueError:
            raise ValueError(f"bins, low and high must be numbers or have shape {space.shape}, got {given}") from None
        if not np.all((self.bins >= 1) & (self.bins % 1 == 0)):
            raise ValueError(f"bins must be positive integers, got {bins!r}")
        if not np.all((self.low < self.high) & (self.high - self.low < 1e30)):
            raise ValueError(f"cannot bin from {self.low} to {self.high}; pass finite low= below high=")

    def __call__(self, observation: ArrayLike) -> tuple[int, ...]:
        position = (np.ravel(observation) - self.low) / (self.high - self.low) * self.bins
        if np.isnan(position).any():
            raise ValueError(f"cannot bin an observation that holds NaN, got {observation!r}")
        return tuple(np.clip(position, 0, self.bins - 1).astype(int).tolist())


def is_countable(space: gym.Space) -> bool:
    """Whether observations of ``space`` can recur exactly."""
    if isinstance(space, spaces.Tuple):
        return all(map(is_countable, space.spaces))
    if isinstance(space, spaces.Dict):
        return all(map(is_countable, space.spaces.values()))
    if isinstance(space, spaces.Box):
        return np.dtype(space.dtype).kind in "biu"
    discrete = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Text
    return isinstance(space, discrete) or space.dtype == np.dtype(str)  # the last is MiniGrid's mission


class ObservationKey:
    """The key of an observation of ``space``: its value, or what the user's ``state_key`` makes of it."""

    def __init__(self, space: gym.Space, state_key: KeyFunction | None = None) -> None:
        if not isinstance(space, gym.Space):
            raise TypeError(f"expected a Gymnasium space, such as env.observation_space, got {space!r}")
        if state_key is not None and not callable(state_key):
            raise TypeError(f"state_key must be a function of the observation, got {state_key!r}")
        if state_key is None and not is_countable(space):
            raise ValueError(
                f"observations of {space} are continuous, so no state would ever recur; pass "
                "state_key=gym_transfer.BinningKey(space, bins=...) or a function of your own"
            )
        self.state_key = state_key

    def __call__(self, observation: Any) -> Hashable:
        if self.state_key is None or isinstance(observation, bytes):
            return as_key(observation)
        return as_key(self.state_key(observation))


def is_minigrid(env: gym.Env) -> bool:
    """Whether ``env`` is a MiniGrid environment, found without importing MiniGrid and pygame."""
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def redraws_world(env: gym.Env) -> bool:
    """Whether a reset may draw new walls and objects, so that one seed stands for one MDP."""
    return is_minigrid(env) and not getattr(env.unwrapped, "fixed_world", False)


def hides_state(env: gym.Env) -> bool:
    """Whether the state must be read from ``env`` itself, because its observation is a MiniGrid view."""
    return is_minigrid(env) and not isinstance(env.observation_space, spaces.Discrete)


class MiniGridKey:
    """MiniGrid's full state: position, heading, the carried object, the mission and every object on the grid.

    In our own twins only the agent can change, so the key leaves the grid out and survives a change of goal.
    """

    def __init__(self, env: gym.Env) -> None:
        self.env: Any = env.unwrapped
        self.with_grid = redraws_world(env)

    def __call__(self, observation: Any) -> bytes:
        env = self.env
        state: list[Any] = [int(env.agent_pos[0]), int(env.agent_pos[1]), int(env.agent_dir)]
        if self.with_grid:
            state += [env.mission, _describe(env.carrying)]
            state += [(place, _describe(thing)) for place, thing in enumerate(env.grid.grid) if thing is not None]
        return _digest(repr(state).encode())


def _describe(thing: Any) -> Any:
    return None if thing is None else (thing.encode(), _describe(thing.contains))


def env_key(env: gym.Env, state_key: KeyFunction | None = None) -> KeyFunction:
    """Return the function that gives the key of ``env``'s latest observation."""
    if state_key is None and hides_state(env):
        return MiniGridKey(env)
    return ObservationKey(env.observation_space, state_key)


class WorkerKey:
    """The key of a state in one of several environments that may live in other processes.

    It comes from the observation, or from ``info["state_key"]`` where `RecordStateKey` has put one there.
    """

    def __init__(self, space: gym.Space, state_key: KeyFunction | None, minigrid: bool) -> None:
        self.space, self.state_key = space, state_key
        self.hidden = state_key is None and minigrid and not isinstance(space, spaces.Discrete)
        self._key: ObservationKey | None = None

    def __call__(self, observation: Any, recorded: tuple[Hashable] | None) -> Hashable:
        if recorded is not None and self.state_key is None:
            return recorded[0]
        if self._key is None:
            if self.hidden:
                raise ValueError(
                    "a MiniGrid view does not tell states apart; wrap each environment in RecordStateKey or "
                    "DiscreteObservation from gym_transfer.wrappers, or pass state_key="
                )
            self._key = ObservationKey(self.space, self.state_key)
        return self._key(observation)
