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
        given = (bins, space.low if low is None else low, space.high if high is None else high)
        try:
            self.bins, self.low, self.high = (np.broadcast_to(x, space.shape).astype(float).ravel() for x in given)
        except ValueError:
            raise ValueError(f"bins, low and high must be numbers or have shape {space.shape}, got {given}") from None
        if not np.all((self.bins >= 1) & (self.bins % 1 == 0)):
            raise ValueError(f"bins must be positive integers, got {bins!r}")
        if not np.all((self.low < self.high) & (self.high - self.low < 1e30)):
            raise ValueError(f"cannot bin from {self.low} to {self.high}; pass finite low= below high=")

    def __call__(self, observation: ArrayLike) -> tuple[int, ...]:
        # On so few numbers, and at every step, plain Python is faster than NumPy.
        parts = (np.ravel(observation).tolist(), self.low.tolist(), self.high.tolist(), self.bins.tolist())
        axes = zip(*parts, strict=True)
        try:
            return tuple([int(min(max((x - low) / (high - low) * n, 0), n - 1)) for x, low, high, n in axes])
        except ValueError:
            raise ValueError(f"expected {len(self.bins)} numbers to bin, and no NaN; got {observation!r}") from None
