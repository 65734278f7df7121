"""Leaving out of an observation what the agent cannot control."""

from collections.abc import Sequence

import numpy as np

from gym_transfer.learned import entries, eraser
from gym_transfer.learned.actions import Actions
from gym_transfer.learned.features import WIDEST_PLAIN_PART
from gym_transfer.learned.influence import Sample
from gym_transfer.learned.inputs import Part
from gym_transfer.learned.stretches import Stretch, draw_stretches

_SAMPLED_PICTURES = 8000
_SAMPLED_VECTORS = 30_000


def with_filters(parts: list[Part], stretches: Sequence[Stretch], actions: Actions, seed: int) -> list[Part]:
    """Return the parts, with a filter on each in which the stretches show a distractor."""
    rng = np.random.default_rng([seed, 3])
    parts = _with_entry_filters(parts, draw_stretches(stretches, _SAMPLED_VECTORS, rng), actions, rng)
    drawn = draw_stretches(stretches, _SAMPLED_PICTURES, rng)
    for number, part in enumerate(parts):
        if part.is_picture:
            pictures = np.concatenate([part.pictures(stretch.observations) for stretch in drawn])
            parts[number] = part._replace(filter=eraser.find_eraser(pictures, Sample.of(drawn, actions), rng))
    return parts


def _with_entry_filters(
    parts: list[Part], stretches: Sequence[Stretch], actions: Actions, rng: np.random.Generator
) -> list[Part]:
    """All short vectors are examined together, since the entries of one may act on those of another."""
    parts = list(parts)
    vectors = {}
    for number, part in enumerate(parts):
        if part.is_measurement and np.prod(part.space.shape) <= WIDEST_PLAIN_PART:
            vectors[number] = np.vstack([part.read(stretch.observations) for stretch in stretches])
    if not vectors:
        return parts
    sample = Sample.of(stretches, actions)
    is_uncontrolled = entries.find_uncontrolled(np.hstack(list(vectors.values())), sample, rng)
    for number, values in vectors.items():
        own, is_uncontrolled = np.split(is_uncontrolled, [values.shape[1]])
        if own.any():
            parts[number] = parts[number]._replace(filter=entries.entry_filter(values, own, sample))
    return parts


def describe(parts: list[Part]) -> list[str]:
    """Return a phrase for what is left out of each part."""
    phrases = []
    for part in parts:
        if part.filter is not None:
            name = "observation" + "".join(f"[{key!r}]" for key in part.path)
            phrases.append(f"{part.filter.describe()} in {name}")
    return phrases
