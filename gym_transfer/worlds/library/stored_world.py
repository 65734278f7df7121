"""A learned world in a library, and telling from a few observations which of several an agent is in."""

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from gym_transfer.data.trajectories import Trajectories
from gym_transfer.states import batches
from gym_transfer.worlds.experience import segments
from gym_transfer.worlds.places.check import is_known_move
from gym_transfer.worlds.places.perception import inputs
from gym_transfer.worlds.places.world import LearnedWorld

# The chances given to an observation that is like none that a world has seen, and to a move that it has never made.
_UNFAMILIAR_CHANCE = 0.002
_UNKNOWN_MOVE_CHANCE = 0.1
_LEAST_FAMILIAR = 0.8


class Evidence(NamedTuple):
    """How some observations, and the moves between them, suit one world."""

    n_observations: int
    n_unfamiliar: int
    n_unknown_moves: int

    @property
    def log_likelihood(self) -> float:
        return self.n_unfamiliar * math.log(_UNFAMILIAR_CHANCE) + self.n_unknown_moves * math.log(_UNKNOWN_MOVE_CHANCE)

    @property
    def is_plausible(self) -> bool:
        return 1 - self.n_unfamiliar / self.n_observations >= _LEAST_FAMILIAR


class StoredWorld:
    """What a `TaskLibrary` holds under the name of a `LearnedWorld`."""

    def __init__(self, world: LearnedWorld) -> None:
        self._world = deepcopy(world)
        self._world.planner()  # this fits it, if that is due

    def world(self) -> LearnedWorld:
        """A copy of the world, with the task that it had."""
        return deepcopy(self._world)

    def evidence(self, seen: Any) -> Evidence:
        """Judge `Trajectories` or a list of observations. Those of another space raise a ``ValueError``."""
        world = self._world
        planner = world.planner()
        place_map = planner.place_map
        if not isinstance(seen, Trajectories):
            for observation in seen:
                inputs.check_observation(observation, world.observation_space)
            is_familiar = place_map.locate(batches.stack(seen, world.observation_space)).is_familiar
            return Evidence(len(is_familiar), int(np.count_nonzero(~is_familiar)), 0)

        parts = list(segments.cut(seen.in_spaces(world.observation_space, world.action_space), 0))
        series = place_map.series(parts)
        located = place_map.locate_series(parts, series)
        rows = np.flatnonzero(series.room > 0)
        origins = located.places[rows]
        ends = located.places[rows + 1]
        is_known = (origins == ends) | is_known_move((planner.moves.origins, planner.moves.ends), (origins, ends))
        return Evidence(
            len(located.places), int(np.count_nonzero(~located.is_familiar)), int(np.count_nonzero(~is_known))
        )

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
