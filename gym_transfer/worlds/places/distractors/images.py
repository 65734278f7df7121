"""Finding the things that move by themselves in a picture, and painting them over.

The embedding would learn where such a *distractor* is as readily as where the agent is, and then each position of it
would make another world. A network can hardly tell the two apart from tens of thousands of steps, because it has to
learn that anew at each position. So the evidence of all positions is pooled here, for each *kind* of small patch.
"""

from typing import NamedTuple

import numpy as np

from gym_transfer.control.places import Cutter, nearest
from gym_transfer.worlds.places.distractors import influence
from gym_transfer.worlds.places.distractors.influence import Sample

_N_KINDS = 96
_PATCH_RADIUS = 1
_WINDOW_RADIUS = 3
_MOST_SPOTS = 60_000
_FEWEST_SPOTS_OF_A_KIND = 100
_FRAMES_FOR_BACKGROUND = 500

# A pixel stands out if its squared difference from the background is so many times the median, which noise hardly is.
_TIMES_NOISE = 15
_SHARE_OF_STRONGEST = 0.02
# A distractor's kinds obey the actions less than this share as much as the agent's do.
_SHARE_OF_OBEDIENCE = 0.2
_SHARE_OF_AN_AGENT = 0.5
_LEAST_OBEDIENCE = 0.01
# This share of a distractor's spots are more than specks, and the next share have been left some steps later.
_LEAST_LASTING = 0.7
_LEAST_MOVING = 0.5
_PIXELS_OF_A_SPECK = 2
# With fewer of the spots than this, the odd kinds are more likely the fringe of something else.
_LEAST_SHARE_OF_SPOTS = 0.05


class Spots(NamedTuple):
    """Some pixels of some pictures."""

    frames: np.ndarray
    rows: np.ndarray
    columns: np.ndarray

    def later(self, lag: int) -> "Spots":
        return self._replace(frames=self.frames + lag)

    def select(self, chosen: np.ndarray) -> "Spots":
        return Spots(*[column[chosen] for column in self])

    def around(self, pictures: np.ndarray, radius: int) -> tuple[np.ndarray, ...]:
        """Return the index of the square of pixels around each. At the border, the outermost pixels repeat."""
        offsets = np.arange(-radius, radius + 1)
        rows = (self.rows[:, None] + offsets).clip(0, pictures.shape[1] - 1)
        columns = (self.columns[:, None] + offsets).clip(0, pictures.shape[2] - 1)
        return self.frames[:, None, None], rows[:, :, None], columns[:, None, :]

    def patches(self, pictures: np.ndarray, radius: int) -> np.ndarray:
        """Return the square around each as one row."""
        squares = pictures[self.around(pictures, radius)]
        return squares.reshape(len(squares), np.prod(squares.shape[1:]))


def _strengths(differences: np.ndarray) -> np.ndarray:
    return np.einsum("...c,...c->...", differences, differences)


def _blobs(stands_out: np.ndarray) -> np.ndarray:
    """Number the connected patches of the pixels that stand out, within each frame."""
    from scipy import ndimage

    neighbors = np.zeros((3, 3, 3), dtype=bool)
    neighbors[1] = True
    numbers, _ = ndimage.label(stands_out, neighbors)
    return numbers


class Eraser(NamedTuple):
    """Paints the background over the distractors in pictures of shape (frames, rows, columns, channels).

    Attributes:
        background: The usual value of each pixel.
        threshold: A pixel stands out if its squared difference from that is larger.
        kinds: The typical patches around such pixels, as differences from the background.
        is_distractor: Which kinds belong to a distractor.
        is_agent: Which kinds obey the actions so well that they are spared even where they touch one.
    """

    background: np.ndarray
    threshold: np.ndarray
    kinds: np.ndarray
    is_distractor: np.ndarray
    is_agent: np.ndarray

    def apply(self, pictures: np.ndarray) -> None:
        """Paint, in place, over each blob that consists mostly of a distractor's kinds, and over its faint fringe."""
        differences = pictures - self.background
        stands_out = _strengths(differences) > self.threshold
        spots = Spots(*np.nonzero(stands_out))
        kinds = nearest(spots.patches(differences, _PATCH_RADIUS), self.kinds)
        blobs = _blobs(stands_out)[spots]
        is_mostly_distractor = 2 * np.bincount(blobs, self.is_distractor[kinds]) > np.bincount(
            blobs, ~self.is_agent[kinds]
        )

        is_erased = np.zeros_like(stands_out)
        is_erased[spots.select(is_mostly_distractor[blobs]).around(pictures, 1)] = True
        is_erased[spots.select(self.is_agent[kinds])] = False
        frames, rows, columns = np.nonzero(is_erased)
        pictures[frames, rows, columns] = self.background[rows, columns]

    def describe(self) -> str:
        return "things that move by themselves"


def _obedience(differences: np.ndarray, spots: Spots, sample: Sample) -> float:
    """Return the largest share of the change around these spots that the actions explain, at any lag."""
    shares = [0.0]
    for lag in influence.LAGS:
        lasting = spots.select(sample.room[spots.frames] >= lag)
        if len(lasting.frames) < _FEWEST_SPOTS_OF_A_KIND:
            break
        changes = lasting.later(lag).patches(differences, _WINDOW_RADIUS) - lasting.patches(differences, _WINDOW_RADIUS)
        pushes = sample.pushes(lasting.frames, lag)
        explained, total = influence.explained_variances(changes, pushes, lasting.frames < np.median(lasting.frames))
        if total.any():
            shares.append(float(explained.sum() / total.sum()))
    return max(shares)


def _moves_and_lasts(stands_out: np.ndarray, spots: Spots, sample: Sample) -> bool:
    """Whether these spots are neither specks of noise, nor things that stay where they are, such as a key or a door."""
    is_large = spots.patches(stands_out, _PATCH_RADIUS).sum(axis=1) > _PIXELS_OF_A_SPECK
    stays_near = spots.later(1).patches(stands_out, _WINDOW_RADIUS).any(axis=1)
    lags = np.minimum(sample.room[spots.frames], influence.LAGS[-1])
    has_left = ~stands_out[spots.frames + lags, spots.rows, spots.columns]
    return bool(np.mean(is_large | stays_near) >= _LEAST_LASTING and has_left.mean() >= _LEAST_MOVING)


def _draw_spots(stands_out: np.ndarray, sample: Sample, rng: np.random.Generator) -> Spots:
    """Return all spots of some random frames that have a successor."""
    frames = rng.permutation(np.flatnonzero(sample.room > 0))
    spots_before = np.cumsum(stands_out.sum(axis=(1, 2))[frames])
    frames = np.sort(frames[: 1 + np.searchsorted(spots_before, _MOST_SPOTS)])
    numbers, rows, columns = np.nonzero(stands_out[frames])
    return Spots(frames[numbers], rows, columns)


def find_eraser(pictures: np.ndarray, sample: Sample, rng: np.random.Generator) -> Eraser | None:
    """Return an eraser for the sample's pictures, which are overwritten, or None if they show no distractor."""
    step = max(len(pictures) // _FRAMES_FOR_BACKGROUND, 1)
    background = np.median(pictures[::step], axis=0)
    differences = np.subtract(pictures, background, out=pictures)
    strengths = _strengths(differences)
    threshold = max(_TIMES_NOISE * np.median(strengths[::step]), _SHARE_OF_STRONGEST * strengths.max())
    stands_out = strengths > threshold
    spots = _draw_spots(stands_out, sample, rng)
    if len(spots.frames) < _FEWEST_SPOTS_OF_A_KIND:
        return None
    patches = spots.patches(differences, _PATCH_RADIUS)
    kinds = Cutter(patches).centers(_N_KINDS)
    kind_of_spot = nearest(patches, kinds)
    counts = np.bincount(kind_of_spot, minlength=len(kinds))

    obedience = np.full(len(kinds), np.nan)
    is_restless = np.zeros(len(kinds), dtype=bool)
    for kind in np.flatnonzero(counts >= _FEWEST_SPOTS_OF_A_KIND):
        of_kind = spots.select(kind_of_spot == kind)
        obedience[kind] = _obedience(differences, of_kind, sample)
        is_restless[kind] = _moves_and_lasts(stands_out, of_kind, sample)
    best = np.nanmax(obedience, initial=0)
    is_agent = obedience >= _SHARE_OF_AN_AGENT * best

    # The inside of a large agent shows no effect of the actions either, but it is joined to an edge that does.
    blobs = _blobs(stands_out)[spots]
    touches_agent = np.bincount(blobs, is_agent[kind_of_spot])[blobs] > 0
    stands_apart = 2 * np.bincount(kind_of_spot, touches_agent, len(kinds)) < counts
    is_distractor = is_restless & stands_apart & (obedience < _SHARE_OF_OBEDIENCE * best)
    if best < _LEAST_OBEDIENCE or is_distractor[kind_of_spot].mean() < _LEAST_SHARE_OF_SPOTS:
        return None
    return Eraser(background, np.asarray(threshold), kinds, is_distractor, is_agent)
