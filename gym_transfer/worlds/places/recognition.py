"""Telling from a few observations whether an agent is in a learned world."""

import math
from typing import Any

import numpy as np

from gym_transfer.data.trajectories import Trajectories
from gym_transfer.states import batches
from gym_transfer.states.observations import check_observation
from gym_transfer.worlds.experience import segments
from gym_transfer.worlds.places.changes import motors
from gym_transfer.worlds.places.check import is_known_move
from gym_transfer.worlds.places.planning.planner import Planner
from gym_transfer.worlds.reports import Evidence

# The chances given to an observation that is like none that a world has seen, and to a move that it has never made.
_UNFAMILIAR_CHANCE = 0.002
_UNKNOWN_MOVE_CHANCE = 0.1
_LEAST_FAMILIAR = 0.8


def _evidence(is_familiar: np.ndarray, n_unknown_moves: int) -> Evidence:
    n_unfamiliar = int(np.count_nonzero(~is_familiar))
    log_likelihood = n_unfamiliar * math.log(_UNFAMILIAR_CHANCE) + n_unknown_moves * math.log(_UNKNOWN_MOVE_CHANCE)
    return Evidence(log_likelihood, is_plausible=1 - n_unfamiliar / len(is_familiar) >= _LEAST_FAMILIAR)


def evidence_for(planner: Planner, skill: float, seen: Trajectories | list[Any]) -> Evidence:
    """Judge some observations and, if they are steps, the moves between them and their actions."""
    place_map = planner.place_map
    space = place_map.observation_space
    if not isinstance(seen, Trajectories):
        for observation in seen:
            check_observation(observation, space)
        return _evidence(place_map.locate(batches.stack(seen, space)).is_familiar, 0)

    parts = list(segments.cut(seen.in_spaces(space, place_map.actions.space), 0))
    series = place_map.series(parts)
    located = place_map.locate_series(parts, series)
    rows = np.flatnonzero(series.room > 0)
    origins = located.places[rows]
    ends = located.places[rows + 1]
    is_known = (origins == ends) | is_known_move((planner.moves.origins, planner.moves.ends), (origins, ends))
    evidence = _evidence(located.is_familiar, int(np.count_nonzero(~is_known)))
    if motors.matrix_for(place_map, skill, parts) is not None:
        return Evidence(evidence.log_likelihood + len(rows) * math.log(_UNKNOWN_MOVE_CHANCE), is_plausible=False)
    return evidence
