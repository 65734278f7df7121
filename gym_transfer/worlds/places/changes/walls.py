"""Letting later steps overrule a move that has ceased to occur, as at a new wall."""

import numpy as np

from gym_transfer.control.places import squared_distances
from gym_transfer.worlds.places.changes.rewards import LOG_CHANCE_OF_A_CHANGE, log_chance_of_coming_first
from gym_transfer.worlds.places.place_map import PlaceMap
from gym_transfer.worlds.places.planning.moves import Moves
from gym_transfer.worlds.places.steps import PlaceSteps

# A change is far likelier at the start of a task than at any other step.
_LOG_CHANCE_IN_A_LATER_TASK = np.log(1e-3)
_LATEST_TASKS = 8
_STEPS_OF_A_SUSPICION = 20
# A step tries to cross if it pushes the way of the crossings with this share of the full force.
_LEAST_PUSH = 0.3


def overruled(place_map: PlaceMap, steps: PlaceSteps) -> PlaceSteps:
    """Return the steps, in which each usual outcome that has ceased gives way to the commonest one since."""
    if not place_map.actions.are_discrete:
        return steps
    pairs = steps.origins * place_map.actions.width + steps.columns
    order = np.argsort(pairs, kind="stable")
    pairs = pairs[order]
    ends = steps.ends[order]
    tasks = steps.tasks[order]

    # Each outcome is judged at its last occurrence, among the tries of its place and action in the order of time.
    _, from_the_end, n_outcomes = np.unique(
        (pairs * place_map.n_places + ends)[::-1], return_index=True, return_counts=True
    )
    lasts = len(pairs) - 1 - from_the_end
    firsts = np.searchsorted(pairs, pairs[lasts], side="left")
    stops = np.searchsorted(pairs, pairs[lasts], side="right")
    n_until_last = lasts - firsts + 1
    log_chances = log_chance_of_coming_first(n_outcomes, n_until_last, stops - firsts)
    limits = np.where(tasks[stops - 1] > tasks[lasts], _LOG_CHANCE_IN_A_LATER_TASK, LOG_CHANCE_OF_A_CHANGE)
    has_ceased = (log_chances < limits) & (2 * n_outcomes > n_until_last)

    result = steps.ends.copy()
    for first, last, stop in zip(firsts[has_ceased], lasts[has_ceased], stops[has_ceased], strict=True):
        rows = order[first:stop][ends[first:stop] == ends[last]]
        result[rows] = np.bincount(ends[last + 1 : stop]).argmax()
    return steps._replace(ends=result)


def closed_edges(place_map: PlaceMap, steps: PlaceSteps, n_fitted: int, moves: Moves) -> np.ndarray:
    """Return which edges continuous actions have ceased to cross, although they have pushed that way.

    A change is looked for at the start of the latest tasks, and at the end of the fit.
    """
    is_closed = np.zeros(len(moves.ends), dtype=bool)
    if place_map.actions.are_discrete:
        return is_closed
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(steps.tasks)))[-_LATEST_TASKS:] + 1
    for first in {*firsts.tolist(), n_fitted} - {steps.n_steps}:
        is_closed |= _closed_since(place_map, steps, first, moves)
    return is_closed & moves.is_edge


def _closed_since(place_map: PlaceMap, steps: PlaceSteps, first: int, moves: Moves) -> np.ndarray:
    """One edge is crossed too rarely to tell, so each place is judged together with those around it."""
    n_places = place_map.n_places
    n_later = np.bincount(steps.origins[first:], minlength=n_places)
    is_entered = (n_later > 0) | (np.bincount(steps.ends[first:], minlength=n_places) > 0)
    crossings = np.flatnonzero(is_entered[steps.origins[:first]] & ~is_entered[steps.ends[:first]])
    suspects = np.unique(steps.ends[crossings[n_later[steps.origins[crossings]] >= _STEPS_OF_A_SUSPICION]])
    radius = place_map.speed * place_map.choices.time_scale

    def around(places: np.ndarray) -> np.ndarray:
        return ~is_entered & (squared_distances(place_map.centers[places], place_map.centers) <= radius**2)

    is_closed = np.zeros(n_places, dtype=bool)
    for is_around in around(np.flatnonzero(around(suspects).any(axis=0))):
        made = crossings[is_around[steps.ends[crossings]]]
        if not len(made):
            continue
        way = steps.pushes[made].mean(axis=0)
        least_push = _LEAST_PUSH * np.linalg.norm(way)
        rows = np.flatnonzero(np.isin(steps.origins, steps.origins[made], kind="table"))
        tries = rows[steps.pushes[rows] @ way > least_push]
        counts = ((steps.pushes[made] @ way > least_push).sum(), (tries < first).sum(), np.array(len(tries)))
        if log_chance_of_coming_first(*counts) < LOG_CHANCE_OF_A_CHANGE:
            is_closed |= is_around
    # Only one side of a corridor may have been tried, so the way into the places around those is doubted too.
    is_doubted = np.asarray(around(np.flatnonzero(is_closed)).any(axis=0))
    return is_closed[moves.ends] | (is_doubted[moves.ends] & ~is_doubted[moves.origins])
