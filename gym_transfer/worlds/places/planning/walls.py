"""Letting later steps overrule the outcome of a Discrete action that has ceased to occur, as at a new wall."""

import numpy as np

from gym_transfer.worlds.places.place_map import PlaceMap
from gym_transfer.worlds.places.planning.changes import LOG_CHANCE_OF_A_CHANGE, log_chance_of_coming_first
from gym_transfer.worlds.places.steps import PlaceSteps

# A change is far likelier at the start of a task than at any other step.
_LOG_CHANCE_IN_A_LATER_TASK = np.log(1e-3)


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
