"""Training the encoder and the local policy. This is the one module of the learned world that needs PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from gym_transfer.control.places import spread_out
from gym_transfer.embedding.devices import usable_device
from gym_transfer.states.actions import Actions
from gym_transfer.worlds.places.perception.networks import HIDDEN_UNITS, NORM_EPSILON, Networks, Weights, first_weights
from gym_transfer.worlds.places.perception.series import Series

BATCH = 256
_LEARNING_RATE = 3e-3
_WARM_UP_SHARE = 0.1
# So many rows of each batch have no target. They teach what the data does anyway, wherever it is heading.
_WITHOUT_TARGET = BATCH // 8
# An action that is uniform in [-1, 1] has a variance of a third, so this brings its squared error to about 1.
_WEIGHT_OF_SQUARED_ERROR = 3.0

# Without added noise the encoder learns each observation's own noise by heart, and then spreads one state widely.
_NOISE_FACTOR = 2.0
_QUIETEST_SHARE = 0.1
_LAGS_IN_A_TIME_SCALE = 3
_NOISE_ROWS = 16 * BATCH


def feature_noise(series: Series, time_scale: int) -> np.ndarray:
    """Return the deviation of each feature over a short while, measured where least has changed.

    That is the sensor's noise. In a slow world without any, it is the detail that the time scale makes irrelevant.
    """
    lag = min(max(time_scale // _LAGS_IN_A_TIME_SCALE, 1), int(series.room[~series.is_held_out].max()))
    rows = spread_out(series.training_rows(lag), 20_000)
    changes = np.square(series.features[rows + lag] - series.features[rows])
    sizes = changes.sum(axis=1)
    quietest = changes[sizes <= np.quantile(sizes, _QUIETEST_SHARE)]
    return np.sqrt(quietest.mean(axis=0) / 2)


def _hidden_layers(weights: list[torch.Tensor], values: torch.Tensor) -> torch.Tensor:
    for layer in (0, 2):
        values = torch.addmm(weights[layer + 1], values, weights[layer])
        values = functional.layer_norm(values, (HIDDEN_UNITS,), eps=NORM_EPSILON).relu()
    return values


def _last_layer(weights: list[torch.Tensor], hidden: torch.Tensor) -> torch.Tensor:
    return torch.addmm(weights[5], hidden, weights[4])


class Trainer:
    """Trains on the rows of a series that are not held out. All randomness comes from ``rng``."""

    def __init__(self, series: Series, actions: Actions, dim: int, device: str, rng: np.random.Generator) -> None:
        self.series = series
        self.actions = actions
        self.dim = dim
        self.device = usable_device(device)
        self.rng = rng
        self._rows = series.training_rows()
        self.weigh_rows(np.ones(len(series.features)))
        # Drawing fresh noise at each update is slow, so each batch gets a random window of these rows.
        self._unit_noise = rng.standard_normal((_NOISE_ROWS, series.inputs.shape[1]), dtype=np.float32)

    def weigh_rows(self, weights: np.ndarray) -> None:
        """From now on, draw each of the series' rows in proportion to its weight."""
        self._summed_weights = np.cumsum(weights[self._rows])

    def _draw_rows(self) -> np.ndarray:
        lots = self.rng.uniform(0, self._summed_weights[-1], BATCH)
        return self._rows[np.searchsorted(self._summed_weights, lots)]

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, device=self.device)

    def _parameters(self, weights: Weights) -> list[torch.Tensor]:
        return [self._tensor(values).requires_grad_() for values in weights]

    def _later(self, rows: np.ndarray, longest_lag: int) -> np.ndarray:
        """Return a row up to so many steps after each."""
        lags = self.rng.integers(1, longest_lag + 1, len(rows))
        return rows + np.minimum(lags, self.series.room[rows])

    def _noise(self, time_scale: int) -> np.ndarray:
        """Return rows of noise for the inputs. A context gets only that of single steps, which spares a velocity."""
        series = self.series
        history = series.history
        deviations = np.zeros((history.length, history.n_values + history.n_actions), dtype=np.float32)
        deviations[:, : history.n_values] = feature_noise(series, 1)[: history.n_values] / history.scales[:, None]
        return self._unit_noise * _NOISE_FACTOR * np.append(feature_noise(series, time_scale), deviations)

    def _pairs(self, rows: np.ndarray, partners: np.ndarray, noise: np.ndarray) -> torch.Tensor:
        """Return the noisy inputs of the rows, and then those of their partners.

        Two histories that overlap would match by the steps that they share, wherever the agent is. So a partner gets
        the steps that *follow* it as its context, through inputs of their own that are dropped after training. Then
        the two have nothing in common but the hidden state.
        """
        series = self.series
        history = series.history
        inputs = series.inputs[np.concatenate([rows, partners])]
        start = self.rng.integers(_NOISE_ROWS - len(inputs))

        if history.length:
            values = series.features[:, : history.n_values]
            inputs[BATCH:, -history.width :] = history.after(values, partners, series.room[partners])
        inputs += noise[start : start + len(inputs)]
        if history.length:
            inputs = np.hstack([inputs, inputs[:, -history.width :]])
            inputs[:BATCH, -history.width :] = 0
            inputs[BATCH:, -2 * history.width : -history.width] = 0
        return self._tensor(inputs)

    def embedding_loss(self, features: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
        """InfoNCE in both directions, between the first half of the rows and their later partners in the second.

        The logit of a pair is its negative squared distance, so partners are drawn together and all others apart.
        """
        earlier, later = points.chunk(2)
        logits = 2 * earlier @ later.T - earlier.square().sum(dim=1, keepdim=True) - later.square().sum(dim=1)
        partners = torch.arange(len(logits), device=self.device)
        return (functional.cross_entropy(logits, partners) + functional.cross_entropy(logits.T, partners)) / 2

    def _policy_loss(
        self, policy: list[torch.Tensor], hidden: torch.Tensor, offsets: torch.Tensor, rows: np.ndarray
    ) -> torch.Tensor:
        """How badly the action is told from a row, and from the offset to where the agent was a little later."""
        heading = functional.pad(offsets, (0, 1), value=1.0)
        heading[:_WITHOUT_TARGET] = 0
        scores = _last_layer(policy, _hidden_layers(policy, torch.cat([hidden, heading], dim=1)))
        taken = self._tensor(self.series.actions[rows])
        if self.actions.are_discrete:
            return functional.cross_entropy(scores, taken)
        return _WEIGHT_OF_SQUARED_ERROR * functional.mse_loss(scores, taken)

    @torch.inference_mode(False)  # an agent may step its environment under that, or under no_grad
    @torch.enable_grad()
    def train(self, time_scale: int, horizon: int | None, updates: int, advance: Callable[[], object]) -> Networks:
        """Return networks that were trained from scratch.

        Args:
            time_scale: The longest lag between partners in the embedding.
            horizon: The longest lag to the local policy's target. With None, only the encoder is trained.
            updates: The number of gradient steps.
            advance: Is called after each.
        """
        series = self.series
        n_inputs = series.inputs.shape[1]
        encoder = self._parameters(first_weights(n_inputs + series.history.width, self.dim, self.rng))
        policy = self._parameters(first_weights(HIDDEN_UNITS + self.dim + 1, self.actions.width, self.rng))
        optimizer = torch.optim.AdamW(encoder + policy, _LEARNING_RATE, fused=True)
        noise = self._noise(time_scale)
        for rate in _learning_rates(updates):
            rows = self._draw_rows()
            features = self._pairs(rows, self._later(rows, time_scale), noise)
            hidden = _hidden_layers(encoder, features)
            points = _last_layer(encoder, hidden)
            loss = self.embedding_loss(features, points)
            if horizon is not None:
                with torch.no_grad():
                    ahead = self._tensor(series.inputs[self._later(rows, horizon)])
                    offsets = _last_layer(encoder, _hidden_layers(_cut(encoder, n_inputs), ahead)) - points[:BATCH]
                loss = loss + self._policy_loss(policy, hidden[:BATCH], offsets, rows)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            advance()
        return Networks(_arrays(_cut(encoder, n_inputs)), _arrays(policy))


def _cut(encoder: list[torch.Tensor], n_inputs: int) -> list[torch.Tensor]:
    """Return the encoder without its inputs for the steps that follow."""
    return [encoder[0][:n_inputs], *encoder[1:]]


def _learning_rates(updates: int) -> list[float]:
    """Return one cycle: a short linear rise, and a cosine fall."""
    progress = (np.arange(updates) + 0.5) / updates
    rise = np.minimum(progress / _WARM_UP_SHARE, 1)
    fall = (1 + np.cos(np.pi * progress)) / 2
    return (_LEARNING_RATE * rise * fall).tolist()


def _arrays(parameters: list[torch.Tensor]) -> Weights:
    weights = [parameter.detach().cpu().numpy() for parameter in parameters]
    if not all(np.isfinite(values).all() for values in weights):
        raise FloatingPointError("training diverged; look for observations of an extreme size")
    return weights
