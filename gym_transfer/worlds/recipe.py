"""The file of a plan that has no format of its own: its world and its task, from which it is made again."""

import json
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.worlds import registry
from gym_transfer.worlds.base import World


def save_recipe(path: storage.PathLike, world: World, gamma: float, goals: Any, on: Any) -> None:
    """Write what `World.plan` needs."""
    header = {"gamma": gamma, "goals": json.loads(json.dumps(goals, default=np.ndarray.tolist)), "on": on}
    storage.save(path, "plan-recipe", header, {"world": storage.nest(world.to_bytes())})


def load_recipe(path: storage.PathLike) -> Any:
    """Return the plan of what `save_recipe` wrote."""

    def build(header: dict[str, Any], arrays: storage.Arrays) -> Any:
        world = registry.load_world(arrays["world"].tobytes())
        return world.plan(header["gamma"], goals=header["goals"], on=header["on"])

    return storage.load(path, "plan-recipe", build)
