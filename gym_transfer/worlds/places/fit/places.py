"""Choosing the number of places from held-out steps."""

import numpy as np

from gym_transfer.control.places import Cutter, nearest
from gym_transfer.states.actions import Actions
from gym_transfer.worlds.places.perception.series import Series

MOST_PLACES = 4096
_CANDIDATES = tuple(round(2 ** (half / 2)) for half in range(4, 25))  # from 4 to MOST_PLACES
_FALLS_TO_STOP = 3
_FEWEST_POINTS_PER_PLACE = 25


def predictive_information(series: Series, places: np.ndarray, actions: Actions, lag: int) -> float:
    """Return how much a held-out step's place, and its action if that is Discrete, tell of the place after ``lag``.

    The chances are counted on the training rows. Finer places tell more, until their counts become too thin.
    """
    from scipy.sparse import csr_array

    n_places = int(places.max()) + 1
    causes = places
    if actions.are_discrete:
        causes = places * actions.width + series.actions
    training = series.training_rows(lag)
    later = places[training + lag]
    counts = csr_array((np.ones(len(training)), (causes[training], later)), shape=(causes.max() + 1, n_places))
    frequencies = (np.bincount(later, minlength=n_places) + 1) / (len(training) + n_places)

    held_out = series.held_out_rows(lag)
    priors = frequencies[places[held_out + lag]]
    chances = (counts[causes[held_out], places[held_out + lag]] + priors) / (counts.sum(axis=1)[causes[held_out]] + 1)
    return float(np.log(chances / priors).mean())


def choose_centers(series: Series, points: np.ndarray, actions: Actions, time_scale: int, stride: float) -> np.ndarray:
    """Return the centres of that number of places which best predicts the held-out steps.

    No place may be wider than ``stride``, the way that brisk steps go in one time scale, since the policy could not
    steer by it. With Discrete actions the plan runs on the counts of single steps, and two states in one place harm it
    more than one state in two. So those steps are predicted, and the next larger number is taken.
    """
    lag = 1 if actions.are_discrete else series.measurable_lags(time_scale)[-1]
    cutter = Cutter(points)
    tried: list[np.ndarray] = []
    scores = []
    best = 0
    for n_places in _CANDIDATES:
        if cutter.radius(n_places) > stride and n_places < min(MOST_PLACES, len(points) / _FEWEST_POINTS_PER_PLACE):
            continue
        tried.append(cutter.centers(n_places))
        scores.append(predictive_information(series, nearest(points, tried[-1]), actions, lag))
        best = int(np.argmax(scores))
        if len(tried) - 1 - best >= _FALLS_TO_STOP:
            break
    if actions.are_discrete:
        best = min(best + 1, len(tried) - 1)
    return tried[best]
