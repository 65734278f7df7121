"""Observation spaces and state keys as JSON, for files."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.states.binning import BinningKey
from gym_transfer.states.keys import KeyFunction


def space_to_json(space: gym.Space) -> dict[str, Any]:
    """Describe a space in JSON values. Any space that is not numeric is stored as text."""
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


def space_from_json(description: dict[str, Any]) -> gym.Space:
    """Invert `space_to_json`."""
    arguments = dict(description)
    match kind := arguments.pop("type"):
        case "Discrete" | "MultiDiscrete" | "MultiBinary":
            return getattr(spaces, kind)(**arguments)
        case "Box":
            low, high = (np.array(arguments[end], dtype=arguments["dtype"]) for end in ("low", "high"))
            return spaces.Box(low, high, dtype=low.dtype.type)
        case "Tuple":
            return spaces.Tuple([space_from_json(part) for part in arguments["parts"]])
        case "Dict":
            return spaces.Dict([(name, space_from_json(part)) for name, part in arguments["parts"]])
        case "Text":
            return spaces.Text(1024)
    raise ValueError(f"unknown kind of space {kind!r}")


def key_to_json(state_key: KeyFunction | None) -> Any:
    """Describe a ``state_key``. A file holds no code, so of a user's function it only notes that there was one."""
    if type(state_key) is BinningKey:
        return {name: getattr(state_key, name).tolist() for name in ("bins", "low", "high")}
    return None if state_key is None else "custom"


def key_from_json(description: Any, given: KeyFunction | None) -> KeyFunction | None:
    """Invert `key_to_json`, with the user's function where it is needed."""
    if description == "custom" and given is None:
        raise ValueError("it was made with a state_key function, which files do not hold; pass it as state_key=")
    if given is not None or description is None:
        return given
    return BinningKey(spaces.Box(-np.inf, np.inf, (len(description["bins"]),)), **description)
