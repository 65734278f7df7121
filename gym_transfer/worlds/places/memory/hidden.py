"""Noticing that one place behaves like two: what happens next depends on how the agent came there."""

import numpy as np

from gym_transfer.control.places import means_by_place, spread_out
from gym_transfer.worlds.places.distractors.influence import least_squares
from gym_transfer.worlds.places.perception.series import Series
from gym_transfer.worlds.places.place_map import PlaceMap

_SAMPLED_ROWS = 20_000
_FEWEST_ROWS = 200
_BLOCK = 100
_PARTS_OF_THE_ACTIONS = 6
_TESTED_EVERY = 4


def hidden_state(place_map: PlaceMap, series: Series, places: np.ndarray) -> float:
    """Return the share of the coming change that the earlier steps foretell, and the present and the action do not."""
    if place_map.step_sizes.are_distinct_states(place_map.actions):
        share = _told_by_the_last_place(place_map, series, places)
    else:
        share = _told_by_the_last_change(place_map, series)
    return max(share, 0.0)


def _is_tested(rows: np.ndarray) -> np.ndarray:
    return rows // _BLOCK % _TESTED_EVERY == 0


def _can_be_split(rows: np.ndarray) -> bool:
    return len(rows) >= _FEWEST_ROWS and 0 < _is_tested(rows).mean() < 1


def _gain(errors: np.ndarray, smaller_errors: np.ndarray, changes: np.ndarray) -> float:
    return float((np.square(errors).sum() - np.square(smaller_errors).sum()) / max(np.square(changes).sum(), 1e-12))


def _less_group_means(values: np.ndarray, codes: np.ndarray, is_tested: np.ndarray) -> np.ndarray:
    """Return the values minus the mean of those with the same code that are not tested."""
    distinct, groups = np.unique(codes, return_inverse=True)
    return values - means_by_place(values[~is_tested], groups[~is_tested], len(distinct))[groups]


def _told_by_the_last_place(place_map: PlaceMap, series: Series, places: np.ndarray) -> float:
    numbers = np.arange(len(places))
    has_arrived = (places != np.roll(places, 1)) | (series.ages == 0)
    arrivals = np.maximum.accumulate(np.where(has_arrived, numbers, 0))
    rows = np.flatnonzero((series.room > 0) & (series.ages[arrivals] > 0))
    if not _can_be_split(rows):
        return 0.0
    is_tested = _is_tested(rows)
    changes = place_map.centers[places[rows + 1]] - place_map.centers[places[rows]]
    pairs = places[rows] * place_map.actions.width + series.actions[rows]
    errors = _less_group_means(changes, pairs, is_tested)
    smaller_errors = _less_group_means(errors, pairs * place_map.n_places + places[arrivals[rows] - 1], is_tested)
    return _gain(errors[is_tested], smaller_errors[is_tested], changes[is_tested])


def _told_by_the_last_change(place_map: PlaceMap, series: Series) -> float:
    """The coming change starts one step on, since an earlier observation also helps to tell the present's noise."""
    lag = max(place_map.choices.time_scale // 2, 1)
    rows = spread_out(np.flatnonzero((series.room > lag) & (series.ages >= lag)), _SAMPLED_ROWS)
    if not _can_be_split(rows):
        return 0.0
    is_tested = _is_tested(rows)
    values = series.features[:, : place_map.features.n_values]
    changes = values[rows + 1 + lag] - values[rows + 1]
    # Where actions are held, the last change tells the first of the coming ones, so their order must be known too.
    parts = np.array_split(np.arange(lag + 1), min(lag + 1, _PARTS_OF_THE_ACTIONS))
    pushes = np.hstack([series.numbers[rows[:, None] + steps].mean(axis=1) for steps in parts])
    inputs = series.inputs[rows]
    present = np.hstack([np.ones_like(changes[:, :1]), pushes, inputs, place_map.networks.hidden_layer(inputs)])

    def errors(known: np.ndarray) -> np.ndarray:
        return changes[is_tested] - known[is_tested] @ least_squares(known[~is_tested], changes[~is_tested])

    last_changes = values[rows] - values[rows - lag]
    last_changes /= max(last_changes.std(), 1e-12)
    return _gain(errors(present), errors(np.hstack([present, last_changes])), changes[is_tested])
