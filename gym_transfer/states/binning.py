"""States for continuous observations."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike


class BinningKey:
    """A ``state_key`` that cuts a continuous Box into a grid of equal bins.

    Args:
        space: The observation space.
        bins: Bins along each dimension: one number, or one for each.
        low: Lower edges, in place of the space's. Needed where it is unbounded.
        high: Upper edges, likewise. Values outside fall into the outermost bins.

    >>> BinningKey(spaces.Box(0.0, 1.0, (2,)), bins=10)(np.array([0.25, 1.0]))
    (2, 9)
    """

    def __init__(
        self, space: gym.Space, bins: ArrayLike = 10, *, low: ArrayLike | None = None, high: ArrayLike | None = None
    ) -> None:
        if not isinstance(space, spaces.Box):
            raise TypeError(f"space must be a Box, got {space}")
        if low is None:
            low = space.low
        if high is None:
            high = space.high

        def for_each_axis(values: ArrayLike) -> np.ndarray:
            return np.broadcast_to(values, space.shape).astype(float).ravel()

        try:
            self.bins = for_each_axis(bins)
            self.low = for_each_axis(low)
            self.high = for_each_axis(high)
        except ValueError:
            given = (bins, low, high)
            raise ValueError(f"bins, low and high must be numbers or have shape {space.shape}, got {given}") from None
        if not np.all((self.bins >= 1) & (self.bins % 1 == 0)):
            raise ValueError(f"bins must be positive integers, got {bins!r}")
        # Some environments mark an unbounded axis with the largest float32, not with infinity.
        if not np.all((self.low < self.high) & (self.high - self.low < 1e30)):
            raise ValueError(f"cannot bin from {self.low} to {self.high}; pass finite low= below high=")

    def __call__(self, observation: ArrayLike) -> tuple[int, ...]:
        # On so few numbers, and at every step, plain Python is faster than NumPy.
        values = np.ravel(observation).tolist()
        axes = zip(values, self.low.tolist(), self.high.tolist(), self.bins.tolist(), strict=True)
        key = []
        try:
            for value, low, high, n_bins in axes:
                position = (value - low) / (high - low) * n_bins
                key.append(int(min(max(position, 0), n_bins - 1)))
        except ValueError:
            raise ValueError(f"expected {len(self.bins)} numbers to bin, and no NaN; got {observation!r}") from None
        return tuple(key)
