"""Finding where the task has changed among steps between places, although nobody has said so.

A place is only a part of the world, so one that holds a goal may pay on some visits and not on others. If nothing had
changed, its paying visits would lie anywhere among all of them. That they all come first then has a known chance.
"""

import numpy as np
from scipy.special import gammaln

from gym_transfer.worlds.places.steps import PlaceSteps

# This is far below the counted world's, because there are many places, and an agent's habits change as it learns.
LOG_CHANCE_OF_A_CHANGE = np.log(1e-6)
_FEWEST_EVENTS = 3


def first_step_of_latest_task(steps: PlaceSteps, n_places: int) -> int:
    """Return the row after the last one that later endings or rewards contradict, or 0 if there is none."""
    if not steps.n_steps:
        return 0
    sought = steps.worth_seeking() & steps.has_reward
    return max(_after_the_last_stop(steps.ends, events, n_places) for events in (steps.terminated, sought))


def _after_the_last_stop(places: np.ndarray, events: np.ndarray, n_places: int) -> int:
    rows = np.arange(len(places))
    last_event = np.full(n_places, -1)
    np.maximum.at(last_event, places[events], rows[events])
    n_events = np.bincount(places[events], minlength=n_places)
    n_visits = np.bincount(places, minlength=n_places)
    n_until_last = np.bincount(places[rows <= last_event[places]], minlength=n_places)
    log_chances = log_chance_of_coming_first(n_events, n_until_last, n_visits)
    has_stopped = (n_events >= _FEWEST_EVENTS) & (log_chances < LOG_CHANCE_OF_A_CHANGE)
    if not has_stopped.any():
        return 0

    # An agent may merely have learned to keep to the other part of a place. That does not explain a place in which
    # every visit had the event, nor that all later events lie in places which had none before.
    was_certain = has_stopped & (n_events == n_until_last)
    if was_certain.any():
        return int(last_event[was_certain].max()) + 1
    first_row = int(last_event[has_stopped].max()) + 1
    is_later = rows >= first_row
    has_had_events = np.bincount(places[events & ~is_later], minlength=n_places) > 0
    later_events = places[events & is_later]
    has_moved = len(later_events) >= _FEWEST_EVENTS and not has_had_events[later_events].any()
    return first_row if has_moved else 0


def log_chance_of_coming_first(n_events: np.ndarray, n_first: np.ndarray, n_all: np.ndarray) -> np.ndarray:
    """Return the log of the chance that events which may lie anywhere among all tries lie among the first ones."""
    return _log_ways(n_first, n_events) - _log_ways(n_all, n_events)


def _log_ways(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))
