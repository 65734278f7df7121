"""Private attributes of Gymnasium."""

import math
from typing import Any

import numpy as np

SPACE_GENERATOR = "_np_random"
"""The attribute in which a space keeps the generator that ``sample`` makes on first use."""


def set_generator(env: Any, generator: np.random.Generator, seed: int | None) -> None:
    """Give an environment a generator, and tell it the seed. The public setter always marks the seed as unknown."""
    env.unwrapped.np_random = generator
    if seed is not None:
        env.unwrapped._np_random_seed = seed


def time_limit(wrapper: Any) -> float:
    """Return the limit of a ``TimeLimit`` wrapper, which has no public getter; infinity for any other."""
    return getattr(wrapper, "_max_episode_steps", math.inf)
