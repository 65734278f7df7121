"""Pictures of a map, and the noise and the sensor through which an agent may see its world."""

import math

import numpy as np

from gym_transfer.envs.layout import Layout

GOAL_COLOR = (0, 255, 0)
AGENT_COLOR = (255, 0, 0)
_WALL_COLOR = (100, 100, 100)
_HOLE_COLOR = (255, 128, 0)
# Stable-Baselines3's stock CNN needs at least so many pixels on each side.
_SMALLEST_IMAGE = 36


def background(layout: Layout) -> np.ndarray:
    """Return the walls and the holes as a picture with one pixel for each cell."""
    picture = np.zeros((*layout.walls.shape, 3), dtype=np.uint8)
    picture[layout.walls] = _WALL_COLOR
    picture[tuple(layout.cells[layout.holes].T)] = _HOLE_COLOR
    return picture


def pixels_per_cell(layout: Layout) -> int:
    """Return the side of a cell in an observed picture."""
    return math.ceil(_SMALLEST_IMAGE / min(layout.walls.shape))


def enlarge(picture: np.ndarray, factor: int) -> np.ndarray:
    """Repeat each pixel ``factor`` times in both directions."""
    return picture.repeat(factor, axis=0).repeat(factor, axis=1)


def add_pixel_noise(picture: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
    """Return a ``uint8`` picture with Gaussian noise on each value, whose deviation is ``noise`` times 255."""
    noisy = rng.standard_normal(picture.shape, dtype=np.float32)
    noisy *= 255 * noise
    noisy += picture
    return noisy.clip(0, 255).round().astype(np.uint8)


class MixingSensor:
    """Turns a state into many readings, each a saturating function of a random mix of all its numbers.

    Args:
        low: The least usual value of each of the state's numbers.
        high: The greatest.
        n_readings: The number of readings.
        seed: Seed of the mixes.
    """

    def __init__(self, low: np.ndarray, high: np.ndarray, n_readings: int = 64, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        self.middle = (low + high) / 2
        self.half_range = (high - low) / 2
        self.mixes = rng.standard_normal((len(low), n_readings))
        self.offsets = rng.uniform(-1, 1, n_readings)

    def read(self, state: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
        """Return the readings, which lie between -1 and 1 before Gaussian noise of deviation ``noise`` is added."""
        scaled = (state - self.middle) / self.half_range
        readings = np.tanh(scaled @ self.mixes + self.offsets)
        readings += noise * rng.standard_normal(len(readings))
        return readings.astype(np.float32)
