"""Telling a *jump*, such as a teleporter makes, from an ordinary step.

The embedding must not draw the two ends of a jump together, and a plan must not take it for an edge that it can choose.
"""

from typing import NamedTuple

import numpy as np

from gym_transfer.control.places import spread_out
from gym_transfer.states.actions import Actions

_SAMPLED_STEPS = 20_000
_ROWS_AT_ONCE = 4096
_USUAL_QUANTILE = 0.95
_TRIMMINGS = 3
_RIDGE = 1e-4
# A jump exceeds the median step by so many times as much as a long ordinary step does, and as its neighbours do.
_EXCESS_OF_A_JUMP = 5.0
_LEAST_RATIO_OF_A_LONG_STEP = 1.1
_SHARE_OF_SPREAD = 0.5
# A bounce comes to 0.1 to 0.4 on this scale, and a teleport to 0.7 or more.
_LEAST_SLOWNESS = 0.5


class StepSizes(NamedTuple):
    """How much the features change in ordinary steps.

    Attributes:
        usual: The length that nearly all moves stay within.
        is_stepwise: Whether one step changes the features about as much as many do.
        whitening: Times this matrix, a change is measured by what is ordinary in its own direction. Otherwise a
            velocity, which changes quickly, would hide the jump of a position.
        quantiles: The median length of a whitened move, and that which nearly all stay within.
        slowness: For each column of ``whitening``, how many ordinary steps the data spreads along it. This is scaled
            so that the way between two random observations has a mean of 1.
    """

    usual: np.ndarray
    is_stepwise: np.ndarray
    whitening: np.ndarray
    quantiles: np.ndarray
    slowness: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, room: np.ndarray) -> "StepSizes":
        """Fit to the rows of a series, each of which has ``room`` further steps."""
        rows = spread_out(np.flatnonzero(room > 0), _SAMPLED_STEPS)
        changes = values[rows + 1] - values[rows]
        changes = changes[changes.any(axis=1)]
        if not len(changes):
            width = values.shape[1]
            return cls(np.array(1.0), np.array(False), np.eye(width, dtype=np.float32), np.ones(2), np.ones(width))
        usual = np.quantile(np.linalg.norm(changes, axis=1), _USUAL_QUANTILE)
        spread = np.sqrt(2 * values[rows].var(axis=0).sum())

        ordinary = changes
        for _ in range(_TRIMMINGS):  # the jumps themselves must not count towards what is ordinary
            variances, axes = np.linalg.eigh(ordinary.T @ ordinary / len(ordinary))
            whitening = axes / np.sqrt(variances + _RIDGE * variances[-1])
            lengths = np.linalg.norm(changes @ whitening, axis=1)
            median, long = np.quantile(lengths, [0.5, _USUAL_QUANTILE])
            ordinary = changes[lengths <= long]
        quantiles = np.array([median, max(long, _LEAST_RATIO_OF_A_LONG_STEP * median)])

        whitened = (values[rows] - values[rows].mean(axis=0)) @ whitening
        variances, axes = np.linalg.eigh(whitened.T @ whitened / len(whitened))
        variances = variances.clip(min=1e-12)
        slowness = np.sqrt(variances) / np.average(np.sqrt(variances), weights=variances)
        is_stepwise = np.asarray(usual >= _SHARE_OF_SPREAD * spread)
        return cls(np.asarray(usual), is_stepwise, whitening @ axes, quantiles, slowness)

    def are_distinct_states(self, actions: Actions) -> bool:
        """Whether the world is like a grid, so that its steps can simply be counted."""
        return actions.are_discrete and bool(self.is_stepwise)

    def _lengths(self, values: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        lengths = np.empty(len(rows), dtype=np.float32)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            chunk = slice(start, start + _ROWS_AT_ONCE)
            lengths[chunk] = np.linalg.norm((values[rows[chunk]] - values[others[chunk]]) @ self.whitening, axis=1)
        return lengths

    def jumps(self, values: np.ndarray, ages: np.ndarray, room: np.ndarray) -> np.ndarray:
        """Return whether the step from each row is a jump.

        It must last, so one wild reading makes none. And it must change what otherwise changes slowly, as a position
        does, so a velocity that turns at a wall makes none either.
        """
        rows = np.arange(len(values))
        median, long = self.quantiles
        lengths = self._lengths(values, rows, rows + np.minimum(room, 1))
        neighbors = np.maximum(np.roll(lengths, 1), np.roll(lengths, -1))  # a segment's last row has a length of 0
        limits = median + _EXCESS_OF_A_JUMP * (np.maximum(neighbors, long) - median)
        is_jump = lengths > limits
        rows = rows[is_jump]
        lasting = self._lengths(values, rows - np.minimum(ages[rows], 1), rows + np.minimum(room[rows], 2))
        squares = np.square((values[rows + 1] - values[rows]) @ self.whitening)
        is_slow = squares @ self.slowness > _LEAST_SLOWNESS * squares.sum(axis=1)
        is_jump[rows] = (lasting > limits[rows]) & is_slow
        return is_jump
