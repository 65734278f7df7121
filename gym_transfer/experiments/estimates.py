"""Statistics over seeds, with bootstrap intervals."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gym_transfer import _bootstrap, _checks

Average = Literal["mean", "iqm"]


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        spec = spec or ".3g"
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


def bootstrap(*samples: ArrayLike, statistic: Callable[..., np.ndarray] | None = None, seed: int = 0) -> Estimate:
    """A percentile bootstrap over seeds. Unlike SciPy's, it copes with one seed and with infinite values.

    Args:
        *samples: One value for each seed. Several samples are resampled in pairs.
        statistic: Takes an array of shape (resamples, seeds) for each sample and reduces the last axis. The default
            is the mean.
        seed: Seed of the resampling.

    >>> f"{bootstrap([2.0, 2.0, 2.0]):.1f}"
    '2.0 [2.0, 2.0]'
    """
    arrays = [np.asarray(sample, dtype=float) for sample in samples]
    if len({array.shape for array in arrays}) != 1 or arrays[0].ndim != 1 or not arrays[0].size:
        raise ValueError(f"samples must be equally long lists of numbers, got shapes {[a.shape for a in arrays]}")
    reduce = statistic or partial(np.mean, axis=-1)
    picks = _bootstrap.resamples(len(arrays[0]), seed)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = reduce(*arrays)
        resampled = reduce(*(array[picks] for array in arrays))
    return Estimate(float(value), *_bootstrap.interval(resampled).tolist())


def median(values: np.ndarray) -> np.ndarray:
    """The median over the last axis, as a ``statistic``."""
    return np.median(values, axis=-1)


def iqm(values: np.ndarray) -> np.ndarray:
    """The interquartile mean over the last axis, as a ``statistic``: the mean without the lowest and highest quarter.

    >>> float(iqm(np.array([0.0, 2.0, 4.0, 100.0])))
    3.0
    """
    from scipy.stats import trim_mean  # scipy.stats takes most of a second to import

    return trim_mean(values, 0.25, axis=-1)


def averaging(average: Average) -> Callable[[np.ndarray], Any]:
    """The ``statistic`` of that name."""
    if _checks.choice("average", average, ("mean", "iqm")) == "iqm":
        return iqm
    return partial(np.mean, axis=-1)


def lead(average: Average) -> Callable[[np.ndarray, np.ndarray], Any]:
    """The first sample's average less the second's, as a ``statistic``."""
    middle = averaging(average)
    return lambda ours, theirs: middle(ours) - middle(theirs)


def speedup(steps: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """The baseline's median steps over ours, as a ``statistic``; NaN where both are infinite."""
    ours = median(steps)
    theirs = median(baseline)
    return np.where((ours == theirs) & np.isfinite(ours), 1.0, theirs / ours)


def steps_to_threshold(steps: np.ndarray, scores: np.ndarray, threshold: float) -> np.ndarray:
    """For each row of ``scores``, the first of ``steps`` at which it reaches ``threshold``; infinite if none.

    >>> steps_to_threshold(np.array([0, 10, 20]), np.array([[0, 1, 0], [0, 0, 0]]), 0.9).tolist()
    [10.0, inf]
    """
    return np.where(scores >= threshold, steps, np.inf).min(axis=-1)
