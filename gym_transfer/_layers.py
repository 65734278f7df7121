"""Walking through a stack of wrappers, whichever library built it."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym


def layers(env: Any) -> Iterator[Any]:
    """An environment and all that it wraps, outermost first. It stops at a vector environment's parts."""
    while env is not None:
        yield env
        if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
            env = env.env
        else:
            env = vars(env).get("venv")  # SB3's vector wrappers


def local_layers(venv: Any) -> list[Any]:
    """Every layer of one of SB3's vector environments that lives in this process, outermost first."""
    parts = vars(venv.unwrapped).get("envs", [])
    return [layer for env in [venv, *parts] for layer in layers(env)]
