"""Noticing that the actions have changed their parts, and putting earlier steps into the terms of the present ones.

The map does not depend on the actions. So the local policy can still say which of the *old* actions would have caused
each new step. If another order or direction of the actions agrees far better with that, the motors were rewired.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gym_transfer.states.actions import Actions
from gym_transfer.worlds.experience.segments import Segment
from gym_transfer.worlds.places.place_map import PlaceMap

_LATEST_STEPS = 300
# Beyond this time scale a single action has little effect, so more of the latest steps are needed to tell a change.
_SHORT_TIME_SCALE = 6
# Neighbouring steps are alike, so the evidence is counted in blocks of steps.
_BLOCK = 10
_FEWEST_BLOCKS = 8
_STANDARD_ERRORS = 4.0
# The simpler explanation wins unless the other is so many times better.
_CLEARLY_BETTER = 1.1


class Rewiring(NamedTuple):
    """An action of a segment before number ``first_serial``, times ``matrix``, has the same effect from there on."""

    first_serial: int
    matrix: np.ndarray

    def applied_to(self, encoded: np.ndarray, actions: Actions) -> np.ndarray:
        """Return the encoded actions that do after the change what these did before it."""
        return self.matrix.argmax(axis=1)[encoded] if actions.are_discrete else encoded @ self.matrix


class _Effects(NamedTuple):
    """A row for each familiar step: its action, the old action that its outcome points to, and its segment."""

    taken: np.ndarray
    inferred: np.ndarray
    segments: np.ndarray

    def agreements(self, matrix: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        return (self.taken * (self.inferred @ matrix))[:, columns].sum(axis=1)

    def gains(self, matrix: np.ndarray) -> np.ndarray:
        return self.agreements(matrix - np.eye(len(matrix)))


def _effects(place_map: PlaceMap, segments: Sequence[Segment]) -> _Effects:
    from scipy.special import softmax

    found = []
    first = 0
    for some, series, located in place_map.locate_segments(segments):
        later = np.arange(len(series.room)) + np.minimum(series.room, place_map.choices.time_scale)
        # Several actions may push against one wall, and an agent that keeps at it would repeat one guess many times.
        has_stayed = located.places == located.places[later]
        is_repeated = (
            has_stayed & np.roll(has_stayed, 1) & (series.numbers == np.roll(series.numbers, 1, 0)).all(axis=1)
        )
        rows = np.flatnonzero((series.room > 0) & ~is_repeated & located.is_familiar & located.is_familiar[later])
        informed, blind = place_map.networks.action_scores(series.inputs[rows], located.points[later[rows]])
        if place_map.actions.are_discrete:
            informed = softmax(informed, axis=1)
            blind = softmax(blind, axis=1)
        numbers = first + np.cumsum(series.ages == 0) - 1
        found.append((series.numbers[rows], informed - blind, numbers[rows]))
        first += len(some)
    return _Effects(*map(np.concatenate, zip(*found, strict=True)))


def _best_matrix(effects: _Effects, are_discrete: bool) -> np.ndarray:
    """Return the best order of the actions. Continuous ones may also be reversed, or else turned by any angle."""
    from scipy.optimize import linear_sum_assignment

    products = effects.inferred.T @ effects.taken
    products += 0.01 * np.abs(products).max() * np.eye(len(products))  # an action that shows no effect stays as it is
    olds, news = linear_sum_assignment(products if are_discrete else np.abs(products), maximize=True)
    order = np.zeros(products.shape)
    order[olds, news] = 1 if are_discrete else np.where(products[olds, news] < 0, -1, 1)
    if are_discrete:
        return order
    left, agreements, right = np.linalg.svd(products)
    return left @ right if agreements.sum() > _CLEARLY_BETTER * (order * products).sum() else order


def _is_convincing(effects: _Effects, matrix: np.ndarray, skill: float) -> bool:
    """The gain must be large and no accident, and leave the local policy about as good as it was in its fit."""
    changed = (matrix != np.eye(len(matrix))).any(axis=0)
    gains = effects.gains(matrix)
    blocks = gains[: len(gains) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).sum(axis=1)
    agreement = effects.agreements(matrix, changed).sum()
    most = np.linalg.norm(effects.taken[:, changed]) * np.linalg.norm((effects.inferred @ matrix)[:, changed])
    is_large = gains.sum() > agreement / 2
    is_certain = blocks.mean() > _STANDARD_ERRORS * blocks.std() / math.sqrt(len(blocks))
    return bool(is_large and is_certain and skill > 0 and agreement > most * math.sqrt(skill) / 2)


def matrix_for(place_map: PlaceMap, skill: float, segments: Sequence[Segment]) -> np.ndarray | None:
    """Return the `Rewiring`'s matrix if these steps come from other motors. ``skill`` is the fit's action skill."""
    effects = _effects(place_map, segments)
    if len(effects.taken) < _FEWEST_BLOCKS * _BLOCK:
        return None
    matrix = _best_matrix(effects, place_map.actions.are_discrete)
    return matrix if _is_convincing(effects, matrix, skill) else None


def latest_rewiring(
    place_map: PlaceMap, skill: float, segments: Sequence[Segment], serials: Sequence[int]
) -> Rewiring | None:
    """Return the change that the last of these segments show, if any. The map's fit must have seen none of them."""
    if not segments:
        return None
    tasks = np.array([segment.task for segment in segments])
    n_later = np.cumsum([segment.n_steps for segment in segments[::-1]])[::-1]
    n_needed = _LATEST_STEPS * max(place_map.choices.time_scale / _SHORT_TIME_SCALE, 1) ** 2
    first = max(int(np.count_nonzero(n_later >= n_needed)) - 1, int(np.argmax(tasks == tasks[-1])))
    matrix = matrix_for(place_map, skill, segments[first:])
    if matrix is None:
        return None

    effects = _effects(place_map, segments)
    gains = np.bincount(effects.segments, effects.gains(matrix), len(segments))
    begins_a_task = np.diff(tasks, prepend=-1) != 0
    first = int(np.argmax(np.cumsum(gains[::-1])[::-1] * np.where(begins_a_task, _CLEARLY_BETTER, 1)))
    since = _Effects(*(column[effects.segments >= first] for column in effects))
    return Rewiring(serials[first], _best_matrix(since, place_map.actions.are_discrete))


def rewired_map(place_map: PlaceMap, matrix: np.ndarray) -> PlaceMap:
    """Return the same places, with a local policy for the motors after a change."""
    *hidden, weights, bias = place_map.networks.policy
    policy = [*hidden, (weights @ matrix).astype(np.float32), (bias @ matrix).astype(np.float32)]
    return replace(place_map, networks=replace(place_map.networks, policy=policy))


def describe(matrix: np.ndarray) -> str:
    """Say what each changed action now does. Actions are counted from 0."""
    if np.count_nonzero(matrix) > len(matrix):
        return f"they are turned by about {np.degrees(np.angle(np.linalg.eigvals(matrix)).max()):.0f} degrees"
    parts = []
    for new, old in enumerate(np.abs(matrix).argmax(axis=0)):
        is_reversed = matrix[old, new] < 0
        if old != new:
            parts.append(f"action {new} does {'the reverse of ' * int(is_reversed)}what action {old} did")
        elif is_reversed:
            parts.append(f"action {new} is reversed")
    return ", ".join(parts)
