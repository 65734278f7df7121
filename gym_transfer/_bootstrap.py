"""The one percentile bootstrap, under both the metrics and the plots."""

import numpy as np

_RESAMPLES = 4000


def resamples(n: int, seed: int) -> np.ndarray:
    """Return which of ``n`` runs each resample holds, shape (resamples, n)."""
    return np.random.default_rng(seed).integers(n, size=(_RESAMPLES, n))


def interval(resampled: np.ndarray | np.floating) -> np.ndarray:
    """Return the lower and the upper end of the 95% interval over the first axis. Infinite values are allowed.

    An undefined resample could lie anywhere, so it widens both ends.
    """
    undefined = np.isnan(resampled)
    low = np.quantile(np.where(undefined, -np.inf, resampled), 0.025, axis=0, method="nearest")
    high = np.quantile(np.where(undefined, np.inf, resampled), 0.975, axis=0, method="nearest")
    return np.array([low, high])
