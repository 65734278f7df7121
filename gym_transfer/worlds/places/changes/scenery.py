"""Noticing that the background of the pictures has changed, as where a new wall is drawn.

Every picture is then unfamiliar, and a new fit would learn the old and the new ones as two worlds. So the change is
taken off the new pictures for the present map, and is painted into the old ones for a later fit.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gym_transfer.control.places import nearest, spread_out
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.worlds.experience.segments import Segment
from gym_transfer.worlds.places.place_map import PlaceMap

_FEWEST_STEPS = 50
_MOST_PICTURES = 300
_MOST_SEGMENTS = 30
_LEAST_FAMILIAR = 0.8
_EXTREME_SHARE = 0.1
# A pixel has changed if its median has moved by this share of the whole background's contrast.
_LEAST_CHANGE = 0.1


class Repainting(NamedTuple):
    """From segment ``first_serial`` on, one background has taken the place of another. Each is a batch of one row."""

    first_serial: int
    before: Batch
    after: Batch

    def applied_to(self, observations: Batch) -> Batch:
        """Return earlier observations as they would look now."""
        return batches.map_arrays(_repainted, observations, self.before, self.after)


def _repainted(pictures: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    is_changed = before[0] != after[0]
    if not is_changed.any():
        return pictures
    values = pictures[:, is_changed] + (after.astype(float) - before)[:, is_changed]
    if pictures.dtype.kind in "iu":
        values = values.clip(np.iinfo(pictures.dtype).min, np.iinfo(pictures.dtype).max)
    repainted = pictures.copy()
    repainted[:, is_changed] = values
    return repainted


def _background(pictures: np.ndarray) -> np.ndarray:
    """Return each pixel's mean without its extremes, which the agent may cause. A median would miss clipped noise."""
    ordered = np.sort(spread_out(pictures, _MOST_PICTURES), axis=0)
    n_extreme = int(_EXTREME_SHARE * len(ordered))
    return ordered[n_extreme : len(ordered) - n_extreme].mean(axis=0)


def _changed_pixels(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return where the new pictures mostly differ both from the old background and from the likest old pictures.

    The first alone would take an agent that lingers for a part of the background. The second alone would erase an
    agent on new ground.
    """
    new = spread_out(new, _MOST_PICTURES).astype(np.float32)
    background = np.median(spread_out(old, _MOST_PICTURES), axis=0)
    likest = old[nearest(new.reshape(len(new), -1), old.reshape(len(old), -1).astype(np.float32))]
    changes = np.abs(np.median(new, axis=0) - background)
    is_unexplained = np.abs(np.median(new - likest, axis=0)) > changes / 2
    return is_unexplained & (changes > _LEAST_CHANGE * np.ptp(background))


def latest_repainting(
    place_map: PlaceMap, segments: Sequence[Segment], serials: Sequence[int], is_familiar: np.ndarray
) -> Repainting | None:
    """Return the change of background that makes the last of these segments familiar again, if any."""
    parts = [part for part in place_map.features.parts if part.is_picture and part.filter is None]
    if not parts or not segments:
        return None
    firsts = np.cumsum([0] + [segment.n_steps for segment in segments[:-1]])
    leads = np.cumsum(np.where(is_familiar, -1, 1)[::-1])[::-1][firsts]
    first = int(leads.argmax())
    if leads[first] < _FEWEST_STEPS:
        return None

    seen = batches.concatenate([segment.observations for segment in segments[first:][:_MOST_SEGMENTS]])
    before, after = (batches.select(place_map.examples, [0]) for _ in range(2))
    for part in parts:
        old, new = part.pick(place_map.examples), part.pick(seen)
        part.pick(before)[0] = _background(old)
        part.pick(after)[0] = np.where(_changed_pixels(old, new), _background(new), part.pick(before)[0])
    repainting = Repainting(serials[first], before, after)
    located = repainted_map(place_map, repainting).locate(seen)
    return repainting if located.is_familiar.mean() >= _LEAST_FAMILIAR else None


def repainted_map(place_map: PlaceMap, repainting: Repainting) -> PlaceMap:
    """Return the same places, for pictures with the new background."""
    features = place_map.features
    projections = []
    for part, projection in zip(features.parts, features.projections, strict=True):
        shift = (part.read(repainting.after) - part.read(repainting.before))[0]
        means = projection.mean + shift[projection.columns]
        noise_means = projection.noise_mean + shift[projection.noise_columns]
        projections.append(projection._replace(mean=means, noise_mean=noise_means))
    features = replace(features, projections=projections)
    return replace(place_map, features=features, examples=repainting.applied_to(place_map.examples))
