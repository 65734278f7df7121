"""Choosing the time scale and the look-ahead from held-out steps."""

import numpy as np

from gym_transfer.control.places import Cutter, nearest, spread_out, squared_distances
from gym_transfer.states.actions import Actions
from gym_transfer.worlds.places.perception.networks import Networks
from gym_transfer.worlds.places.perception.series import Series

_REGIONS = 256
_PAIRS = 2000
_REFERENCE_POINTS = 4000
_PAIRS_FOR_SKILL = 10_000

_ENOUGH_PASSES = 50
# More steps than this make the time scale no finer. They would only shorten the local policy's reach.
_STEPS_THAT_COUNT = 100_000
_NEARLY_ALL = 0.8
_WIDE_SHARE = 0.015
_ABOVE_NOISE = 4
# In a world that a few steps cross, a wider neighbourhood would leave too few places to steer by.
_COARSE_SHARE = 0.08
_BRISK_QUANTILE = 0.9
_SHARE_OF_BEST_SKILL = 0.1


def region_sizes(points: np.ndarray) -> np.ndarray:
    """Cut a rough embedding into equally wide regions, and return for each point how many lie in its own."""
    regions = nearest(points, Cutter(points).centers(_REGIONS))
    return np.bincount(regions)[regions]


def _neighborhood_shares(
    series: Series, points: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> dict[int, float]:
    """Return, for each lag, the median share of the world that is nearer to a held-out point than its later one."""

    def draw(rows: np.ndarray, count: int) -> np.ndarray:
        weights = 1 / sizes[rows]  # each region counts alike, however long the agent has lingered in it
        return rng.choice(rows, count, p=weights / weights.sum())

    references = points[draw(np.arange(len(points)), _REFERENCE_POINTS)]
    shares = {}
    for lag in series.measurable_lags():
        rows = draw(series.held_out_rows(lag), _PAIRS)
        radii = np.square(points[rows + lag] - points[rows]).sum(axis=1, keepdims=True)
        # The margin lets a point that has not moved count its own copies.
        is_nearer = squared_distances(points[rows], references) <= radii + 1e-3
        shares[lag] = float(np.median(is_nearer.mean(axis=1)))
    return shares


def choose_time_scale(
    series: Series, points: np.ndarray, sizes: np.ndarray, actions: Actions, rng: np.random.Generator
) -> int:
    """Return the shortest lag at which the data passes through each neighbourhood often enough.

    If a lag's neighbourhood is a share f of the world, and a pass takes k of the N steps, it is passed about N f / k
    times. At a shorter lag the embedding would tell apart what the data has seen too rarely, such as each speed at
    each position. With little data no lag has enough passes, and the neighbourhood is kept to a small share instead.

    Args:
        series: The experience.
        points: Its points in a rough embedding.
        sizes: Their `region_sizes`.
        actions: The actions.
        rng: The generator.
    """
    shares = _neighborhood_shares(series, points, sizes, rng)
    n_steps = min(len(points), _STEPS_THAT_COUNT)
    passes = {lag: n_steps * share / lag for lag, share in shares.items()}
    # A lag whose neighbourhood is already wide is never worth waiting for, however often that is passed.
    most = max((passes[lag] for lag, share in shares.items() if share < _WIDE_SHARE), default=0)
    enough = min(_ENOUGH_PASSES, _NEARLY_ALL * most)
    # A single continuous step is often smaller than the noise, which would then pass for a neighbourhood. So would the
    # way in which each step shifts a history.
    smallest_share = min(_ABOVE_NOISE * shares[1], _COARSE_SHARE)
    if actions.are_discrete and not series.history.length:
        smallest_share = 0
    for lag, share in shares.items():
        if share >= smallest_share and (passes[lag] >= enough or share >= _WIDE_SHARE):
            return lag
    return max(passes, key=passes.__getitem__)


def brisk_speed(series: Series, points: np.ndarray, time_scale: int) -> float:
    """Return how far a step goes in the embedding when the agent keeps going, as it does under a plan."""
    lag = min(time_scale, int(series.room.max()))
    rows = np.flatnonzero(series.room >= lag)
    distances = np.linalg.norm(points[rows + lag] - points[rows], axis=1)
    return max(float(np.quantile(distances, _BRISK_QUANTILE)) / lag, 1e-6)


def action_skills(
    series: Series, points: np.ndarray, networks: Networks, actions: Actions, horizon: int
) -> dict[int, float]:
    """Return, for each lag, the share of the error in guessing a held-out action that knowing the later point removes.

    It is 0 if actions have no visible effect. It is also 0 if they never varied, since then there is nothing to tell.
    """
    skills = {}
    for lag in series.measurable_lags(horizon):
        rows = spread_out(series.held_out_rows(lag), _PAIRS_FOR_SKILL)
        scores = networks.action_scores(series.inputs[rows], points[rows + lag])
        informed = actions.losses(scores.informed, series.actions[rows])
        blind = actions.losses(scores.blind, series.actions[rows])
        # The constant keeps two errors that are both next to nothing from making a large ratio.
        skills[lag] = float((blind.mean() - informed.mean()) / (blind.mean() + 0.01))
    return skills


def choose_look_ahead(skills: dict[int, float]) -> int:
    """Return the longest lag at which the local policy still has a tenth of its best skill."""
    best = max(skills.values())
    return max(lag for lag, skill in skills.items() if skill >= min(best, _SHARE_OF_BEST_SKILL * best))
