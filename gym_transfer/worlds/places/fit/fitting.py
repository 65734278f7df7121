"""One fit, from experience to a map of places and its check."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from tqdm import tqdm

from gym_transfer import _checks
from gym_transfer.control.places import Cutter, nearest
from gym_transfer.states import batches
from gym_transfer.states.actions import Actions
from gym_transfer.states.batches import Batch
from gym_transfer.worlds.experience.segments import Segment, count_steps
from gym_transfer.worlds.places import check
from gym_transfer.worlds.places.check import WorldCheck
from gym_transfer.worlds.places.distractors import detection
from gym_transfer.worlds.places.fit import places, scales
from gym_transfer.worlds.places.memory.aliased_states import Clones
from gym_transfer.worlds.places.memory.hidden import hidden_state
from gym_transfer.worlds.places.memory.history import History
from gym_transfer.worlds.places.perception import inputs
from gym_transfer.worlds.places.perception.familiarity import Familiarity
from gym_transfer.worlds.places.perception.features import Features
from gym_transfer.worlds.places.perception.jumps import StepSizes
from gym_transfer.worlds.places.perception.series import Rows, Series
from gym_transfer.worlds.places.place_map import Choices, Located, PlaceMap
from gym_transfer.worlds.places.settings import Settings
from gym_transfer.worlds.places.steps import PlaceSteps

FEWEST_STEPS = 200

_PILOT_TIME_SCALE = 2
_PILOT_UPDATES = 400
_FEWEST_UPDATES = 500
_USUAL_UPDATES = 3000
_STEPS_PER_UPDATE = 10
_STEPS_OF_A_USUAL_FIT = 100_000
_HORIZON_IN_TIME_SCALES = 3
_SHORTEST_HORIZON = 4
# More examples of each place show more exactly where a reward is highest. Small observations can afford them.
_FEWEST_EXAMPLES = 4
_MOST_EXAMPLES = 32
_BYTES_OF_EXAMPLES = 2**20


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
    segments: Sequence[Segment],
    observation_space: gym.Space,
    action_space: gym.Space,
    settings: Settings,
    device: str,
    progress: bool,
) -> Fit:
    """Learn a map from scratch. Equal segments and settings give an equal map."""
    n_steps = count_steps(segments)
    if n_steps < FEWEST_STEPS:
        raise ValueError(
            f"a learned world needs at least {FEWEST_STEPS} steps to be fitted at all, and tens of thousands to be of "
            f"use, but it has {n_steps}; call fit() with data, or let an agent run"
        )
    from gym_transfer.worlds.places.fit.training import (
        Trainer,  # this loads PyTorch, which a fitted world does not need
    )

    rng = np.random.default_rng(settings.seed)
    updates = settings.updates or default_updates(n_steps)
    pilot_updates = min(_PILOT_UPDATES, updates)
    with tqdm(
        total=pilot_updates + updates, unit=" updates", delay=2, disable=not progress or None, leave=False
    ) as bar:
        bar.set_description("reading observations", refresh=False)
        actions = Actions.fit(action_space, np.concatenate([segment.actions for segment in segments]))
        parts = inputs.parts_of(observation_space)
        if settings.ignore_distractors:
            parts = detection.with_filters(parts, segments, actions, settings.seed)
        features = Features.fit(parts, segments, rng)
        series, step_sizes = _series(segments, features, actions, settings.history)
        trainer = Trainer(series, actions, settings.dim, device, rng)

        bar.set_description("choosing the time scale", refresh=False)
        rough_points = trainer.train(_PILOT_TIME_SCALE, None, pilot_updates, bar.update).points(series.inputs)
        sizes = scales.region_sizes(rough_points)
        time_scale = settings.time_scale or scales.choose_time_scale(series, rough_points, sizes, actions, rng)
        trainer.weigh_rows(1 / np.sqrt(sizes))  # a frontier that was rarely reached would otherwise hardly be learned
        horizon = max(_HORIZON_IN_TIME_SCALES * time_scale, _SHORTEST_HORIZON, settings.look_ahead or 0)
        bar.set_description("learning the world", refresh=False)
        networks = trainer.train(time_scale, horizon, updates, bar.update)

    points = networks.points(series.inputs)
    speed = scales.brisk_speed(series, points, time_scale)
    if settings.n_places is None:
        centers = places.choose_centers(series, points, actions, time_scale, speed * time_scale)
    else:
        centers = Cutter(points).centers(settings.n_places)
    used, place_of_row = np.unique(nearest(points, centers), return_inverse=True)
    centers = centers[used]
    clones = None
    if settings.history and step_sizes.are_distinct_states(actions):
        clones, place_of_row = _cloned(series, place_of_row, rng)
        centers = centers[clones.looks]

    skills = scales.action_skills(series, points, networks, actions, horizon)
    place_map = PlaceMap(
        observation_space=observation_space,
        actions=actions,
        features=features,
        history=series.history,
        clones=clones,
        step_sizes=step_sizes,
        networks=networks,
        centers=centers,
        examples=_examples(segments, np.linalg.norm(points - centers[place_of_row], axis=1), place_of_row),
        familiarity=Familiarity.fit(segments, features, series.features, place_of_row),
        speed=speed,
        horizon=horizon,
        choices=Choices(time_scale, settings.look_ahead or scales.choose_look_ahead(skills), len(centers), updates),
    )
    located = Located(points, place_of_row, np.ones(len(points), dtype=bool))
    steps = PlaceSteps.of(segments, located, series.is_jump, actions)
    training = series.training_rows()
    known_moves = (place_of_row[training], place_of_row[training + 1])
    return Fit(place_map, steps, _check(place_map, steps, known_moves, series, located, skills))


def _series(
    segments: Sequence[Segment], features: Features, actions: Actions, history_length: int
) -> tuple[Series, StepSizes]:
    """Return the series to learn from, and the sizes of its steps."""
    width = features.width + history_length * (features.n_values + actions.width)
    _checks.fits_in_memory("this fit", 4 * count_steps(segments) * width, "fit on fewer steps")
    rows = Rows.of(segments, features, actions)
    values = rows.features[:, : features.n_values]
    step_sizes = StepSizes.fit(values, rows.room)
    if step_sizes.are_distinct_states(actions):
        history_length = 0  # clones will do its work
    history = History.fit(history_length, rows.features, rows.ages, features.n_values, actions.width)
    series = Series.of(rows, actions, history, step_sizes)
    if not (len(series.training_rows()) and len(series.held_out_rows())):
        raise ValueError("too few of these steps have a successor to learn from")
    return series, step_sizes


def _cloned(series: Series, looks: np.ndarray, rng: np.random.Generator) -> tuple[Clones, np.ndarray]:
    """Return the clones of the places, and that of each row. Each clone has a row, and so an example."""
    from gym_transfer.worlds.places.memory.aliased_fit import (
        fit_clones,  # this loads Numba, which a fitted world does not need
    )

    is_step = ~series.is_held_out & (series.room > 0)
    clones = fit_clones(looks, series.actions, is_step, series.history.n_actions, places.MOST_PLACES, rng)
    place_of_row = clones.follow(looks, series.actions, series.ages)
    is_used = np.bincount(place_of_row, minlength=len(clones.visits)) > 0
    return clones.only(is_used), (np.cumsum(is_used) - 1)[place_of_row]


def _examples(segments: Sequence[Segment], offsets: np.ndarray, place_of_row: np.ndarray) -> Batch:
    """Return observations of each place, from the nearest to its centre outwards at even ranks."""
    order = np.lexsort((offsets, place_of_row))
    counts = np.bincount(place_of_row)
    n_bytes = sum(array[0].nbytes for array in batches.arrays_of(segments[0].observations))
    n_examples = np.clip(_BYTES_OF_EXAMPLES // (len(counts) * n_bytes), _FEWEST_EXAMPLES, _MOST_EXAMPLES)
    ranks = counts[:, None] * np.arange(n_examples) // n_examples
    rows = order[(np.cumsum(counts) - counts)[:, None] + ranks].ravel()
    first_rows = np.cumsum([0] + [segment.n_steps + 1 for segment in segments])
    examples = []
    for row, number in zip(rows, np.searchsorted(first_rows, rows, side="right") - 1, strict=True):
        examples.append(batches.select(segments[number].observations, [row - first_rows[number]]))
    return batches.concatenate(examples)


def _check(
    place_map: PlaceMap,
    steps: PlaceSteps,
    known_moves: tuple[np.ndarray, np.ndarray],
    series: Series,
    located: Located,
    skills: dict[int, float],
) -> WorldCheck:
    rows = series.held_out_rows()
    return WorldCheck(
        n_steps=len(rows),
        action_skill=max(skills.values()),
        known_edges=check.share_on_known_edges(known_moves, (located.places[rows], located.places[rows + 1])),
        connected=check.share_connected(steps.origins, steps.ends, place_map.n_places, located.places[rows]),
        familiar=float(located.is_familiar[rows].mean()),
        hidden_state=hidden_state(place_map, series, located.places),
        growth=check.growth(steps.origins, steps.ends, place_map.n_places),
        has_distinct_states=place_map.step_sizes.are_distinct_states(place_map.actions),
        left_out="; ".join(detection.describe(place_map.features.parts)),
        **check.support(steps, place_map.n_places),
    )


def check_on(segments: Sequence[Segment], place_map: PlaceMap, steps: PlaceSteps) -> WorldCheck:
    """Check a map and its steps on segments that it has not seen."""
    series = place_map.series(segments)
    if not len(series.held_out_rows()):
        raise ValueError("none of these steps has a successor, so there is nothing to check")
    located = place_map.locate_series(segments, series)
    skills = scales.action_skills(series, located.points, place_map.networks, place_map.actions, place_map.horizon)
    return _check(place_map, steps, (steps.origins, steps.ends), series, located, skills)
