"""The picture of a plan, whichever kind of world it comes from."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import gymnasium as gym
from matplotlib.axes import Axes


@singledispatch
def plot_world(world: Any, ax: Axes, plan: Any, env: gym.Env | None = None, goals: Sequence[Any] = ()) -> Axes:
    """A plan in its world, as `plot_plan` or `plot_places` draws it. This is the command line's picture.

    To give a world of your own one, decorate a function of these arguments with ``@plot_world.register(YourWorld)``.
    """
    raise ValueError(f"a {type(world).__name__} has no picture; give it one with plot_world.register")
