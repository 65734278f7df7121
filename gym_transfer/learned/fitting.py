"""One fit, from experience to a map of places and its check."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from tqdm import tqdm

from gym_transfer import _checks
from gym_transfer.learned import check, places, scales
from gym_transfer.learned.actions import Actions
from gym_transfer.learned.check import WorldCheck
from gym_transfer.learned.familiarity import Familiarity
from gym_transfer.learned.features import Features
from gym_transfer.learned.place_map import EXAMPLES_PER_PLACE, Choices, Located, PlaceMap
from gym_transfer.learned.series import Series
from gym_transfer.learned.settings import Settings
from gym_transfer.learned.steps import PlaceSteps
from gym_transfer.learned.stretches import Stretch, count_steps
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch

FEWEST_STEPS = 200

_PILOT_TIME_SCALE = 2
_PILOT_UPDATES = 400
_FEWEST_UPDATES = 500
_USUAL_UPDATES = 3000
_STEPS_PER_UPDATE = 10
_STEPS_OF_A_USUAL_FIT = 100_000
_HORIZON_IN_TIME_SCALES = 3
_SHORTEST_HORIZON = 4


class Fit(NamedTuple):
    """The result of a fit."""

    place_map: PlaceMap
    steps: PlaceSteps
    check: WorldCheck


def default_updates(n_steps: int) -> int:
    """Return fewer updates for little data, which they would learn by heart, and slowly more for a great deal."""
    if n_steps > _STEPS_OF_A_USUAL_FIT:
        return round(_USUAL_UPDATES * math.sqrt(n_steps / _STEPS_OF_A_USUAL_FIT))
    return min(max(n_steps // _STEPS_PER_UPDATE, _FEWEST_UPDATES), _USUAL_UPDATES)


def fit(
    stretches: Sequence[Stretch],
    observation_space: gym.Space,
    action_space: gym.Space,
    settings: Settings,
    device: str,
    progress: bool,
) -> Fit:
    """Learn a map from scratch. Equal stretches and settings give an equal map."""
    n_steps = count_steps(stretches)
    if n_steps < FEWEST_STEPS:
        raise ValueError(
            f"a learned world needs at least {FEWEST_STEPS} steps to be fitted at all, and tens of thousands to be of "
            f"use, but it has {n_steps}; call fit() with data, or let an agent run"
        )
    from gym_transfer.learned.training import Trainer  # this loads PyTorch, which a fitted world does not need

    rng = np.random.default_rng(settings.seed)
    updates = settings.updates or default_updates(n_steps)
    pilot_updates = min(_PILOT_UPDATES, updates)
    with tqdm(
        total=pilot_updates + updates, unit=" updates", delay=2, disable=not progress or None, leave=False
    ) as bar:
        bar.set_description("reading observations", refresh=False)
        features = Features.fit(observation_space, [stretch.observations for stretch in stretches], rng)
        _checks.fits_in_memory("this fit", 4 * n_steps * features.width, "fit on fewer steps")
        actions = Actions.fit(action_space, np.concatenate([stretch.actions for stretch in stretches]))
        series = Series.of(stretches, features, actions)
        if not (len(series.training_rows()) and len(series.held_out_rows())):
            raise ValueError("too few of these steps have a successor to learn from")
        trainer = Trainer(series, actions, settings.dim, device, rng)

        bar.set_description("choosing the time scale", refresh=False)
        rough_points = trainer.train(_PILOT_TIME_SCALE, None, pilot_updates, bar.update).points(series.features)
        sizes = scales.region_sizes(rough_points)
        time_scale = settings.time_scale or scales.choose_time_scale(series, rough_points, sizes, actions, rng)
        trainer.weigh_rows(1 / np.sqrt(sizes))  # a frontier that was rarely reached would otherwise hardly be learned
        horizon = max(_HORIZON_IN_TIME_SCALES * time_scale, _SHORTEST_HORIZON, settings.look_ahead or 0)
        bar.set_description("learning the world", refresh=False)
        networks = trainer.train(time_scale, horizon, updates, bar.update)

    points = networks.points(series.features)
    speed = scales.brisk_speed(series, points, time_scale)
    if settings.n_places is None:
        centers = places.choose_centers(series, points, actions, time_scale, speed * time_scale)
    else:
        centers = places.Cutter(points).centers(settings.n_places)
    used, place_of_row = np.unique(places.nearest(points, centers), return_inverse=True)
    centers = centers[used]

    skills = scales.action_skills(series, points, networks, actions, horizon)
    place_map = PlaceMap(
        observation_space=observation_space,
        actions=actions,
        features=features,
        networks=networks,
        centers=centers,
        examples=_examples(stretches, np.linalg.norm(points - centers[place_of_row], axis=1), place_of_row),
        familiarity=Familiarity.fit(stretches, features, series.features, place_of_row),
        speed=speed,
        horizon=horizon,
        choices=Choices(time_scale, settings.look_ahead or scales.choose_look_ahead(skills), len(centers), updates),
    )
    located = Located(points, place_of_row, np.ones(len(points), dtype=bool))
    steps = PlaceSteps.of(stretches, located, actions)
    training = series.training_rows()
    known_moves = (place_of_row[training], place_of_row[training + 1])
    return Fit(place_map, steps, _check(place_map, steps, known_moves, series, located))


def _examples(stretches: Sequence[Stretch], offsets: np.ndarray, place_of_row: np.ndarray) -> Batch:
    """Return observations of each place, from the nearest to its centre outwards at even ranks."""
    order = np.lexsort((offsets, place_of_row))
    counts = np.bincount(place_of_row)
    ranks = counts[:, None] * np.arange(EXAMPLES_PER_PLACE) // EXAMPLES_PER_PLACE
    rows = order[(np.cumsum(counts) - counts)[:, None] + ranks].ravel()
    first_rows = np.cumsum([0] + [stretch.n_steps + 1 for stretch in stretches])
    examples = []
    for row, number in zip(rows, np.searchsorted(first_rows, rows, side="right") - 1, strict=True):
        examples.append(batches.select(stretches[number].observations, [row - first_rows[number]]))
    return batches.concatenate(examples)


def _check(
    place_map: PlaceMap, steps: PlaceSteps, known_moves: tuple[np.ndarray, np.ndarray], series: Series, located: Located
) -> WorldCheck:
    rows = series.held_out_rows()
    skills = scales.action_skills(series, located.points, place_map.networks, place_map.actions, place_map.horizon)
    return WorldCheck(
        n_steps=len(rows),
        action_skill=max(skills.values()),
        known_edges=check.share_on_known_edges(known_moves, (located.places[rows], located.places[rows + 1])),
        connected=check.share_connected(steps.origins, steps.ends, place_map.n_places, located.places[rows]),
        familiar=float(located.is_familiar[rows].mean()),
    )


def check_on(stretches: Sequence[Stretch], place_map: PlaceMap, steps: PlaceSteps) -> WorldCheck:
    """Check a map and its steps on stretches that it has not seen."""
    series = Series.of(stretches, place_map.features, place_map.actions, hold_out_all=True)
    if not len(series.held_out_rows()):
        raise ValueError("none of these steps has a successor, so there is nothing to check")
    located = place_map.locate(stretch.observations for stretch in stretches)
    return _check(place_map, steps, (steps.origins, steps.ends), series, located)
