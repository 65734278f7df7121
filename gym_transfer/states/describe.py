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


def guessed(space: Any) -> Any:
    """Mark a space as one that was read off some data. It then counts as the same as any that may have made that."""
    space.is_guessed = True
    return space


def is_guessed(space: Any) -> bool:
    """Whether a space has that mark."""
    return getattr(space, "is_guessed", False)


def space_to_json(space: gym.Space | None) -> dict[str, Any] | None:
    """Describe a space in JSON values. Any space that is not numeric is stored as text."""
    description = _described(space)
    return description | {"guessed": True} if description and is_guessed(space) else description


def _described(space: gym.Space | None) -> dict[str, Any] | None:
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
    if arguments.pop("guessed", False):
        return guessed(space_from_json(arguments))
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
    if first is second:
        return True
    if is_guessed(first) or is_guessed(second):
        return _may_have_made(*((first, second) if is_guessed(first) else (second, first)))
    if isinstance(first, spaces.Dict) and isinstance(second, spaces.Dict):
        has_guesses = any(map(is_guessed, [*first.values(), *second.values()]))
        if has_guesses:
            return first.keys() == second.keys() and all(same_space(first[key], second[key]) for key in first.spaces)
    if isinstance(first, spaces.Tuple) and isinstance(second, spaces.Tuple):
        return len(first) == len(second) and all(map(same_space, first, second))
    return space_to_json(first) == space_to_json(second)


def bounds(space: Any) -> tuple[Any, Any]:
    """Return the least and the greatest value of each entry of an array's space."""
    if isinstance(space, spaces.Discrete):
        return space.start, space.start + space.n - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, np.int8), np.ones(space.shape, np.int8)
    return space.low, space.high


def _may_have_made(guess: Any, space: Any) -> bool:
    """Whether values of ``space`` may have led to the guess. Its least values tell nothing, as they count from 0."""
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return False
    if guess.shape != space.shape or (guess.dtype.kind == "f" and space.dtype.kind != "f"):
        return False
    (low, high), (least, greatest) = bounds(guess), bounds(space)
    is_above = (high <= greatest) | np.isinf(high) | (guess.dtype == np.uint8) | is_guessed(space)
    is_below = (low >= least) | np.isinf(low) | (low == 0) | is_guessed(space)
    return bool(np.all(is_above & is_below))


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
