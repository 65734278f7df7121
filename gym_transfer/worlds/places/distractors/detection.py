"""Leaving out of an observation what the agent cannot control."""

from collections.abc import Sequence

import numpy as np

from gym_transfer.states.actions import Actions
from gym_transfer.worlds.experience.segments import Segment, draw_segments
from gym_transfer.worlds.places.distractors import images, vectors
from gym_transfer.worlds.places.distractors.influence import Sample
from gym_transfer.worlds.places.perception.features import WIDEST_PLAIN_PART
from gym_transfer.worlds.places.perception.inputs import Part

_SAMPLED_PICTURES = 8000
_SAMPLED_VECTORS = 30_000


def with_filters(parts: list[Part], segments: Sequence[Segment], actions: Actions, seed: int) -> list[Part]:
    """Return the parts, with a filter on each in which the segments show a distractor."""
    rng = np.random.default_rng([seed, 3])
    parts = _with_entry_filters(parts, draw_segments(segments, _SAMPLED_VECTORS, rng), actions, rng)
    drawn = draw_segments(segments, _SAMPLED_PICTURES, rng)
    for number, part in enumerate(parts):
        if part.is_picture:
            pictures = np.concatenate([part.pictures(segment.observations) for segment in drawn])
            parts[number] = part._replace(filter=images.find_eraser(pictures, Sample.of(drawn, actions), rng))
    return parts


def _with_entry_filters(
    parts: list[Part], segments: Sequence[Segment], actions: Actions, rng: np.random.Generator
) -> list[Part]:
    """All short vectors are examined together, since the entries of one may act on those of another."""
    parts = list(parts)
    columns = {}
    for number, part in enumerate(parts):
        if part.is_measurement and np.prod(part.space.shape) <= WIDEST_PLAIN_PART:
            columns[number] = np.vstack([part.read(segment.observations) for segment in segments])
    if not columns:
        return parts
    sample = Sample.of(segments, actions)
    is_uncontrolled = vectors.find_uncontrolled(np.hstack(list(columns.values())), sample, rng)
    for number, values in columns.items():
        own, is_uncontrolled = np.split(is_uncontrolled, [values.shape[1]])
        if own.any():
            parts[number] = parts[number]._replace(filter=vectors.entry_filter(values, own, sample))
    return parts


def describe(parts: list[Part]) -> list[str]:
    """Return a phrase for what is left out of each part."""
    phrases = []
    for part in parts:
        if part.filter is not None:
            name = "observation" + "".join(f"[{key!r}]" for key in part.path)
            phrases.append(f"{part.filter.describe()} in {name}")
    return phrases
