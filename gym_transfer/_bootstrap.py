"""The one percentile bootstrap, under both the metrics and the plots."""

import numpy as np


def resamples(n: int, seed: int) -> np.ndarray:
    """Which of ``n`` runs each resample holds, shape (4000, n)."""
    return np.random.default_rng(seed).integers(n, size=(4000, n))


def interval(resampled: np.ndarray | np.floating) -> np.ndarray:
    """The lower and upper end of the 95% interval over the first axis. Infinite values are allowed."""
    return np.quantile(resampled, [0.025, 0.975], axis=0, method="nearest")
