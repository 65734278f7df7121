"""Observation spaces and state keys as JSON, for files."""

from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.states.binning import BinningKey
from gym_transfer.states.keys import KeyFunction
from gym_transfer.states.minigrid import MiniGridKey

CUSTOM = "custom"
"""What a file says of a ``state_key`` that the user wrote."""


_LEARNED = "learned:"


class LearnedKey:
    """A ``state_key`` that was learned. Its states mean nothing to any other, so a file notes its ``fingerprint``."""

    fingerprint: str


class MissingKey:
    """Stands in for a user's ``state_key`` that was not passed to ``load``. All but reading observations works."""

    MESSAGE = "it was made with a state_key function, which files do not hold; pass it as state_key= when you load it"

    def __call__(self, observation: Any) -> NoReturn:
        raise ValueError(f"this table cannot read an observation: {self.MESSAGE}")


def require_key(state_key: KeyFunction | None) -> None:
    """Refuse a `MissingKey`, for what is of no use without its ``state_key``."""
    if isinstance(state_key, MissingKey):
        raise ValueError(MissingKey.MESSAGE)


def space_to_json(space: gym.Space | None) -> dict[str, Any] | None:
    """Describe a space in JSON values. Any space that is not numeric is stored as text."""
    if space is None:
        return None
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Box):
        return {"type": "Box", "low": space.low.tolist(), "high": space.high.tolist(), "dtype": str(space.dtype)}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [space_to_json(part) for part in space.spaces]}
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[name, space_to_json(part)] for name, part in space.spaces.items()]}
    return {"type": "Text"}


def space_from_json(description: dict[str, Any] | None) -> Any:
    """Invert `space_to_json`."""
    if description is None:
        return None
    arguments = dict(description)
    kind = arguments.pop("type")
    match kind:
        case "Discrete" | "MultiDiscrete" | "MultiBinary":
            return getattr(spaces, kind)(**arguments)
        case "Box":
            low = np.array(arguments["low"], dtype=arguments["dtype"])
            high = np.array(arguments["high"], dtype=arguments["dtype"])
            return spaces.Box(low, high, dtype=low.dtype.type)
        case "Tuple":
            return spaces.Tuple([space_from_json(part) for part in arguments["parts"]])
        case "Dict":
            return spaces.Dict([(name, space_from_json(part)) for name, part in arguments["parts"]])
        case "Text":
            return spaces.Text(1024)
    raise ValueError(f"unknown kind of space {kind!r}")


def same_space(first: gym.Space, second: gym.Space) -> bool:
    """Whether two spaces are the same as far as a file can tell, so that a loaded space equals its original."""
    return first is second or space_to_json(first) == space_to_json(second)


def key_to_json(state_key: KeyFunction | None) -> Any:
    """Describe a ``state_key``. A file holds no code, so of a user's function it only notes that there was one."""
    if state_key is None:
        return None
    if type(state_key) is BinningKey:
        return {name: getattr(state_key, name).tolist() for name in ("bins", "low", "high")}
    if type(state_key) is MiniGridKey:
        return "minigrid"
    if isinstance(state_key, LearnedKey):
        return _LEARNED + state_key.fingerprint
    return CUSTOM


def is_wanted(description: Any, state_key: KeyFunction | None) -> bool:
    """Whether a file that has this description of its key may have been made with ``state_key``, and needs it again."""
    return description == CUSTOM or (isinstance(state_key, LearnedKey) and description == key_to_json(state_key))


def key_from_json(description: Any, given: KeyFunction | None) -> KeyFunction | None:
    """Invert `key_to_json`. A function that the user has ``given`` takes precedence."""
    is_learned = isinstance(description, str) and description.startswith(_LEARNED)
    if is_learned and isinstance(given, LearnedKey) and description != key_to_json(given):
        raise ValueError(
            "it was made with the places of another learned world, or of another fit of this one. Place numbers change "
            "at each fit, so save the world together with what uses its places"
        )
    if given is not None or description is None:
        return given
    if description == CUSTOM or is_learned:
        return MissingKey()
    if description == "minigrid":
        return MiniGridKey()
    n_axes = len(description["bins"])
    return BinningKey(spaces.Box(-np.inf, np.inf, (n_axes,)), **description)
