"""Choosing the time scale and the look-ahead from held-out steps."""

import numpy as np

from gym_transfer.learned.actions import Actions
from gym_transfer.learned.networks import Networks
from gym_transfer.learned.places import squared_distances
from gym_transfer.learned.series import Series, spread_out

_PAIRS = 1000
_REFERENCE_POINTS = 4000
_PAIRS_FOR_SKILL = 10_000

_ENOUGH_PASSES = 50
# More steps than this make the time scale no finer. They would only shorten the local policy's reach.
_STEPS_THAT_COUNT = 100_000
_NEARLY_ALL = 0.8
_BRISK_QUANTILE = 0.9
_SHARE_OF_BEST_SKILL = 0.1


def choose_time_scale(series: Series, points: np.ndarray) -> int:
    """Return the shortest lag at which the data passes through each neighbourhood often enough.

    A lag's neighbourhood holds the points that are nearer to a held-out point than the one that follows it after that
    lag. If a share f of N steps lies in it, and a pass takes k steps, it was passed about N f / k times. At a shorter
    lag the embedding would tell apart what the data has seen too rarely, such as each speed at each position.

    Args:
        series: The experience.
        points: Its points in a rough embedding.
    """
    references = points[spread_out(np.arange(len(points)), _REFERENCE_POINTS)]
    lags = series.measurable_lags()
    passes = []
    for lag in lags:
        rows = spread_out(series.held_out_rows(lag), _PAIRS)
        radii = np.square(points[rows + lag] - points[rows]).sum(axis=1, keepdims=True)
        # The margin lets a point that has not moved count its own copies.
        shares = (squared_distances(points[rows], references) <= radii + 1e-3).mean(axis=1)
        passes.append(min(len(points), _STEPS_THAT_COUNT) * np.median(shares) / lag)
    enough = min(_ENOUGH_PASSES, _NEARLY_ALL * max(passes))
    return next(lag for lag, count in zip(lags, passes, strict=True) if count >= enough)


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
        features = series.features[rows]
        informed = actions.losses(networks.action_scores(features, points[rows + lag]), series.actions[rows])
        blind = actions.losses(networks.action_scores(features, None), series.actions[rows])
        # The constant keeps two errors that are both next to nothing from making a large ratio.
        skills[lag] = float((blind.mean() - informed.mean()) / (blind.mean() + 0.01))
    return skills


def choose_look_ahead(skills: dict[int, float]) -> int:
    """Return the longest lag at which the local policy still has a tenth of its best skill."""
    best = max(skills.values())
    return max(lag for lag, skill in skills.items() if skill >= min(best, _SHARE_OF_BEST_SKILL * best))
