"""Turning observations into the encoder's input: a few hundred numbers of a handy scale, with most noise left out."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.worlds.experience.segments import Segment, draw_segments
from gym_transfer.worlds.places.distractors.images import Eraser
from gym_transfer.worlds.places.perception.inputs import Part

MAX_COMPONENTS = 512
WIDEST_PLAIN_PART = 128
_ROWS_AT_ONCE = 512
_SAMPLED_ROWS = 40_000
_MOST_NUMBERS = 2**27  # the sample's inputs then take half a gigabyte
_SUBSPACE_ITERATIONS = 3
# The squared length of a projected part, on average. A plain part has 1 for each of its numbers.
_PROJECTED_POWER = 32.0
_FEWEST_COMPONENTS = 16

# Gaussian noise has a kurtosis of 3, and of 5.4 where it is clipped at its mean, as on black pixels.
_KURTOSIS_OF_NOISE = 8.0
_STANDARD_ERRORS_OF_NOISE = 4.0
_PERSISTENCE_OF_A_COMPONENT = 0.1

# The agent counts as covered by a distractor if unusually little is left of the picture's foreground. The limit lies
# between these shares of the usual. A half-covered agent would be put into a wrong place, and join it to its own.
_LEAST_VISIBLE = (0.7, 0.85)
_QUARTILES_BELOW_THE_USUAL = 4

# An MLP learns sharp borders in a few inputs only slowly, so these get random Fourier features too.
_FEW_INPUTS = 16
_N_WAVES = 64
_LOWEST_FREQUENCY = 0.5
_HIGHEST_FREQUENCY = 4.0


class Projection(NamedTuple):
    """A part's features are ``(inputs[:, columns] - mean) * scale``, times ``axes`` if it has any.

    The other inputs were constant or mere noise. Their columns, means and deviations are the last three fields.
    """

    columns: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    noise_columns: np.ndarray
    noise_mean: np.ndarray
    noise_deviation: np.ndarray

    @property
    def width(self) -> int:
        """The number of features that it gives."""
        return self.axes.shape[1] or len(self.columns)

    def noise(self, inputs: np.ndarray) -> np.ndarray:
        """Return the inputs that are left out, in deviations from their means."""
        values = inputs.take(self.noise_columns, axis=1)
        values -= self.noise_mean
        values /= self.noise_deviation
        return values.astype(np.float32, copy=False)

    def apply(self, inputs: np.ndarray) -> np.ndarray:
        values = inputs.take(self.columns, axis=1)
        values -= self.mean
        values *= self.scale
        values = values.astype(np.float32, copy=False)
        if self.axes.size:
            return values @ self.axes
        return values


def regrouped(pieces: Iterable[Batch]) -> Iterator[Batch]:
    """Yield the rows of all batches in chunks that are long enough to be fast, and whose float copies are small."""
    waiting = []
    n_waiting = 0
    for piece in pieces:
        for start in range(0, batches.length(piece), _ROWS_AT_ONCE):
            waiting.append(batches.select(piece, slice(start, start + _ROWS_AT_ONCE)))
            n_waiting += batches.length(waiting[-1])
            if n_waiting >= _ROWS_AT_ONCE:
                yield batches.concatenate(waiting)
                waiting = []
                n_waiting = 0
    if waiting:
        yield batches.concatenate(waiting)


@dataclass(frozen=True)
class Features:
    """A fixed map from observations to features.

    A short vector is standardised. A picture or a long vector loses the inputs that are mere noise, and is projected on
    its principal components.

    Attributes:
        parts: The parts of an observation.
        projections: The projection of each.
        waves: The frequencies of the Fourier features; empty unless there are few inputs.
        least_foreground: Where less is left once a distractor is painted over, it has covered the agent.
    """

    parts: list[Part]
    projections: list[Projection]
    waves: np.ndarray
    least_foreground: float = 0.0

    @classmethod
    def fit(cls, parts: list[Part], segments: Sequence[Segment], rng: np.random.Generator) -> "Features":
        """Fit to a sample of the segments."""
        sample = [segment.observations for segment in draw_segments(segments, _SAMPLED_ROWS, rng)]
        projections = [_fit_projection(part, sample, rng) for part in parts]
        width = sum(projection.width for projection in projections)
        n_waves = _N_WAVES if width <= _FEW_INPUTS else 0
        frequencies = np.exp(rng.uniform(math.log(_LOWEST_FREQUENCY), math.log(_HIGHEST_FREQUENCY), n_waves))
        # Data lies more thinly in more dimensions, where fine waves would let the encoder learn each episode by heart.
        frequencies *= min(2 / width, 1)
        waves = rng.standard_normal((width, n_waves)) * frequencies
        features = cls(parts, projections, waves.astype(np.float32))
        if not features._blanks:
            return features
        foregrounds = [features._foreground(features(chunk)) for chunk in regrouped(sample[:: 1 + len(sample) // 20])]
        lower, usual = np.quantile(np.concatenate(foregrounds), [0.25, 0.5])
        least = np.clip(usual - _QUARTILES_BELOW_THE_USUAL * (usual - lower), *np.multiply(_LEAST_VISIBLE, usual))
        return replace(features, least_foreground=float(least))

    @cached_property
    def _blanks(self) -> list[tuple[slice, np.ndarray]]:
        """For each picture that has a distractor, the columns of its features and those of its bare background."""
        blanks = []
        start = 0
        for part, projection in zip(self.parts, self.projections, strict=True):
            if isinstance(part.filter, Eraser):
                blank = projection.apply(part.filter.background.reshape(1, -1))
                blanks.append((slice(start, start + projection.width), blank))
            start += projection.width
        return blanks

    def _foreground(self, features: np.ndarray) -> np.ndarray:
        squares = np.zeros(len(features))
        for columns, blank in self._blanks:
            squares += np.square(features[:, columns] - blank).sum(axis=1)
        return np.sqrt(squares)

    def is_covered(self, features: np.ndarray) -> np.ndarray:
        """Return in which rows of features a distractor hides the agent."""
        return self._foreground(features) < self.least_foreground

    @property
    def width(self) -> int:
        """The number of features."""
        n_values, n_waves = self.waves.shape
        return n_values + 2 * n_waves

    @property
    def n_values(self) -> int:
        """The number of features that come before the Fourier features."""
        return len(self.waves)

    def of_segments(self, segments: Sequence[Segment]) -> tuple[np.ndarray, np.ndarray]:
        """Return the features of all their observations, one segment after another, and where the agent is covered.

        An agent that is covered is taken to be where it was last seen, or else first. All pictures without it look
        alike, so they would otherwise make a place that borders on every other.
        """
        result = np.empty((sum(segment.n_steps + 1 for segment in segments), self.width), dtype=np.float32)
        start = 0
        for chunk in regrouped(segment.observations for segment in segments):
            values = self(chunk)
            result[start : start + len(values)] = values
            start += len(values)
        is_covered = self.is_covered(result)
        if is_covered.any():
            borders = np.cumsum([segment.n_steps + 1 for segment in segments[:-1]], dtype=int)
            for rows, is_seen in zip(np.split(result, borders), np.split(~is_covered, borders), strict=True):
                rows[:] = rows[np.maximum.accumulate(np.where(is_seen, np.arange(len(rows)), is_seen.argmax()))]
        return result, is_covered

    def noise(self, observations: Batch) -> np.ndarray:
        """Return `Projection.noise` of all parts."""
        pairs = zip(self.parts, self.projections, strict=True)
        return np.hstack([projection.noise(part.read(observations)) for part, projection in pairs])

    def __call__(self, observations: Batch) -> np.ndarray:
        """Return the features of a batch, a row for each observation."""
        pairs = zip(self.parts, self.projections, strict=True)
        values = np.hstack([projection.apply(part.read(observations)) for part, projection in pairs])
        if not self.waves.size:
            return values
        phases = values @ self.waves
        return np.hstack([values, np.sin(phases), np.cos(phases)])


class _Moments(NamedTuple):
    """Of each column of a series. Persistence is the correlation between one row and the next."""

    mean: np.ndarray
    deviation: np.ndarray
    persistence: np.ndarray
    kurtosis: np.ndarray

    def carries_signal(self, least_persistence: float) -> np.ndarray:
        """Return which columns are more than noise: they last from step to step, or are now and then far off."""
        return (np.abs(self.persistence) > least_persistence) | (self.kurtosis > _KURTOSIS_OF_NOISE)


def _moments(pieces: list[Batch], read: Callable[[Batch], np.ndarray]) -> _Moments:
    n_rows = sum(map(batches.length, pieces))
    mean = np.asarray(sum(read(piece).sum(axis=0, dtype=float) for piece in pieces)) / n_rows
    squares = np.zeros_like(mean)
    products = np.zeros_like(mean)
    fourth_powers = np.zeros_like(mean)
    for piece in pieces:
        centered = read(piece) - mean
        products += np.einsum("ij,ij->j", centered[1:], centered[:-1])
        np.square(centered, out=centered)
        squares += centered.sum(axis=0)
        fourth_powers += np.einsum("ij,ij->j", centered, centered)
    divisor = np.where(squares > 0, squares, 1)
    return _Moments(mean, np.sqrt(squares / n_rows), products / divisor, n_rows * fourth_powers / divisor**2)


def _fit_projection(part: Part, pieces: list[Batch], rng: np.random.Generator) -> Projection:
    moments = _moments(pieces, part.read)
    mean = moments.mean.astype(part.read(pieces[0]).dtype)
    scale = np.ones(len(mean), dtype=np.float32)
    if part.is_measurement:  # pixels and categories share one unit already
        varies = moments.deviation > 0
        scale[varies] = 1 / moments.deviation[varies]
    is_plain = len(mean) <= WIDEST_PLAIN_PART and not part.is_picture
    n_rows = sum(map(batches.length, pieces))
    is_kept = moments.carries_signal(_STANDARD_ERRORS_OF_NOISE / math.sqrt(n_rows))
    if is_plain:
        is_kept = moments.deviation > 0
    if not is_kept.any():  # there is nothing to learn from, and the world's check will say so
        is_kept[:] = True
    rounding = 1e-6 * (1 + np.abs(mean))
    screened = Projection(
        columns=np.flatnonzero(is_kept),
        mean=mean[is_kept],
        scale=scale[is_kept],
        axes=np.zeros((0, 0), dtype=np.float32),
        noise_columns=np.flatnonzero(~is_kept),
        noise_mean=mean[~is_kept],
        noise_deviation=(moments.deviation + rounding)[~is_kept].astype(np.float32),
    )
    if is_plain:
        return screened

    inputs = []
    n_numbers = 0
    for chunk in regrouped(pieces):
        inputs.append(screened.apply(part.read(chunk)))
        n_numbers += inputs[-1].size
        if n_numbers >= _MOST_NUMBERS:
            break
    return screened._replace(axes=_principal_axes(inputs, rng))


def _principal_axes(inputs: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Return the leading principal axes of centred inputs that carry a signal, by subspace iteration."""
    width = inputs[0].shape[1]
    basis = rng.standard_normal((width, min(MAX_COMPONENTS, width)), dtype=np.float32)
    for _ in range(_SUBSPACE_ITERATIONS):
        stretched = sum(chunk.T @ (chunk @ basis) for chunk in inputs)
        basis, _ = np.linalg.qr(stretched)
    projected = [chunk @ basis for chunk in inputs]
    _, rotation = np.linalg.eigh(sum(chunk.T @ chunk for chunk in projected))
    rotation = rotation[:, ::-1]

    moments = _moments(projected, lambda chunk: chunk @ rotation)
    kept = moments.carries_signal(_PERSISTENCE_OF_A_COMPONENT)
    kept &= moments.deviation > 1e-3 * moments.deviation[0]  # what is left beneath this is rounding
    kept[:_FEWEST_COMPONENTS] = True
    power = np.square(moments.deviation[kept]).sum() or _PROJECTED_POWER
    return (basis @ rotation[:, kept] * math.sqrt(_PROJECTED_POWER / power)).astype(np.float32)
