"""The one percentile bootstrap, under both the metrics and the plots."""

import numpy as np


def resamples(n: int, seed: int) -> np.ndarray:
    """Which of ``n`` runs each resample holds, shape (4000, n)."""
    return np.random.default_rng(seed).integers(n, size=(4000, n))


def interval(resampled: np.ndarray | np.floating) -> np.ndarray:
    """The lower and upper end of the 95% interval over the first axis. Infinite values are allowed.

    An undefined resample could lie anywhere, so it widens both ends.
    """
    ends = ((0.025, -np.inf), (0.975, np.inf))
    return np.array(
        [np.quantile(np.where(np.isnan(resampled), x, resampled), q, axis=0, method="nearest") for q, x in ends]
    )
