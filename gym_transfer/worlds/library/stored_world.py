"""A world in a library, and telling from a few observations which of several an agent is in."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from gym_transfer.data.trajectories import Trajectories
from gym_transfer.worlds.base import World
from gym_transfer.worlds.reports import Evidence


class StoredWorld:
    """What a `TaskLibrary` holds under the name of a world that has no table, such as a `LearnedWorld`."""

    def __init__(self, world: World) -> None:
        self._world = deepcopy(world)
        self._world.catch_up()

    def world(self) -> Any:
        """A copy of the world, with the task that it had."""
        return deepcopy(self._world)

    def evidence(self, seen: Any) -> Evidence:
        """Judge `Trajectories` or a list of observations. Those of another space raise a ``ValueError``."""
        return self._world.evidence(seen)

    def __repr__(self) -> str:
        return f"StoredWorld({self._world!r})"


def weigh(worlds: Mapping[str, StoredWorld], seen: Any) -> dict[str, Evidence]:
    """Return the evidence for each world whose spaces fit what was seen, the likeliest first."""
    if not isinstance(seen, Trajectories):
        if not isinstance(seen, list | tuple | np.ndarray) or not len(seen):
            raise TypeError(f"pass a WorldModel, Trajectories or a list of observations, got {seen!r:.200}")
        seen = list(seen)
    found = {}
    refusals = []
    for name, world in worlds.items():
        try:
            found[name] = world.evidence(seen)
        except ValueError as error:
            refusals.append(f"{name!r} says: {error}")
    if refusals and not found:
        raise ValueError(f"none of the library's learned worlds takes these observations. {refusals[0]}")
    return dict(sorted(found.items(), key=lambda item: -item[1].log_likelihood))
