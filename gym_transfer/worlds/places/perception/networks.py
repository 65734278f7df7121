"""The encoder and the local policy, as NumPy arrays. Running them needs no PyTorch, and is safe in a forked worker."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

HIDDEN_UNITS = 128
NORM_EPSILON = 1e-5
_ROWS_AT_ONCE = 2048

Weights = list[np.ndarray]
"""The matrix and the bias of each layer in turn."""


def first_weights(n_inputs: int, n_outputs: int, rng: np.random.Generator) -> Weights:
    """Return the weights of an MLP with two hidden layers, drawn as PyTorch's ``Linear`` draws them."""
    weights = []
    for fan_in, fan_out in pairwise((n_inputs, HIDDEN_UNITS, HIDDEN_UNITS, n_outputs)):
        bound = 1 / np.sqrt(fan_in)
        weights.append(rng.uniform(-bound, bound, (fan_in, fan_out)).astype(np.float32))
        weights.append(rng.uniform(-bound, bound, fan_out).astype(np.float32))
    return weights


def _hidden_layers(weights: Weights, values: np.ndarray) -> np.ndarray:
    """Each hidden layer is linear, then normalised over its units, and then rectified."""
    for layer in (0, 2):
        values = values @ weights[layer] + weights[layer + 1]
        values -= values.sum(axis=1, keepdims=True) / HIDDEN_UNITS
        values /= np.sqrt(np.square(values).sum(axis=1, keepdims=True) / HIDDEN_UNITS + NORM_EPSILON)
        np.maximum(values, 0, out=values)
    return values


def _last_layer(weights: Weights, hidden: np.ndarray) -> np.ndarray:
    return hidden @ weights[4] + weights[5]


class ActionScores(NamedTuple):
    """The logits or the mean of the action that the data took on its way to a target, and of any that it took."""

    informed: np.ndarray
    blind: np.ndarray


@dataclass(frozen=True)
class Networks:
    """The encoder, which maps an observation's features to a *point* in the embedding, and the local policy.

    The local policy tells which action leads towards a nearby point. It reads the encoder's last hidden layer, which
    may hold what the point leaves out, such as a velocity.
    """

    encoder: Weights
    policy: Weights

    def points(self, features: np.ndarray) -> np.ndarray:
        """Return the point of each row of features."""
        points = np.empty((len(features), len(self.encoder[-1])), dtype=np.float32)
        for start in range(0, len(features), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            points[rows] = _last_layer(self.encoder, _hidden_layers(self.encoder, features[rows]))
        return points

    def hidden_layer(self, features: np.ndarray) -> np.ndarray:
        """Return the encoder's last hidden layer for each row of features."""
        return _hidden_layers(self.encoder, features)

    def action_scores(self, features: np.ndarray, targets: np.ndarray) -> ActionScores:
        """Return the local policy's scores for each row of features."""
        hidden = self.hidden_layer(features)
        n_rows = len(hidden)
        inputs = np.zeros((2 * n_rows, len(self.policy[0])), dtype=np.float32)
        inputs[:n_rows, :HIDDEN_UNITS] = hidden
        inputs[:n_rows, HIDDEN_UNITS:-1] = targets - _last_layer(self.encoder, hidden)
        inputs[:n_rows, -1] = 1
        inputs[n_rows:, :HIDDEN_UNITS] = hidden
        scores = _last_layer(self.policy, _hidden_layers(self.policy, inputs))
        return ActionScores(scores[:n_rows], scores[n_rows:])
