"""What the training of all networks shares."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import trange

from gym_transfer.worlds.dynamics.networks import Weights

_UPDATES_BETWEEN_JUDGEMENTS = 20
_UPDATES_TO_WARM_UP = 20
_WEIGHT_DECAY = 0.03
_AGE_OF_HALF_THE_WEIGHT = 20
_SHARE_OF_NEW_STEPS = 0.25


class Scaling(NamedTuple):
    """Training sees ``(values - means) / spreads``. An infinite spread hides an input."""

    means: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, if_constant: float = 1.0) -> "Scaling":
        """Return the scaling that makes each column standard."""
        means = values.mean(axis=0, dtype=float)
        spreads = values.std(axis=0, dtype=float)
        is_constant = spreads <= 1e-6 * np.abs(means)
        return cls(means, np.where(is_constant, if_constant, spreads))

    def __call__(self, values: np.ndarray) -> Tensor:
        return tensor((values - self.means) / self.spreads)


def tensor(values: np.ndarray) -> Tensor:
    """Return a copy as float32."""
    return torch.tensor(values, dtype=torch.float32)


def _with_hidden_layers_times(factor: float, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The activation of `networks.features` is SiLU of twice its argument."""
    return [factor * array for array in arrays[:-2]] + list(arrays[-2:])


def frozen(weights: Weights) -> list[Tensor]:
    """Return the same network for `forward`, in its own units."""
    return [tensor(array) for array in _with_hidden_layers_times(2, weights)]


def trainable(
    weights: Weights | None, hidden: Sequence[int], inputs: Scaling, outputs: Scaling, rng: np.random.Generator
) -> list[Tensor]:
    """Return the same network for scaled values or, without ``weights``, a new one whose outputs are near 0."""
    if weights is None:
        sizes = pairwise((len(inputs.means), *hidden, len(outputs.means)))
        arrays = [each for size in sizes for each in (rng.normal(0, 1.2 / math.sqrt(size[0]), size), np.zeros(size[1]))]
        arrays[-2] *= 0.05
    else:
        arrays = _with_hidden_layers_times(2, weights)
        arrays[1] = arrays[1] + inputs.means @ arrays[0]
        arrays[0] = arrays[0] * np.nan_to_num(inputs.spreads, posinf=0)[:, None]
        arrays[-2] = arrays[-2] / outputs.spreads
        arrays[-1] = (arrays[-1] - outputs.means) / outputs.spreads
    return [tensor(array).requires_grad_() for array in arrays]


def in_own_units(parameters: Sequence[Tensor], inputs: Scaling, outputs: Scaling) -> Weights:
    """Invert `trainable`."""
    arrays = _with_hidden_layers_times(0.5, [parameter.detach().double().numpy() for parameter in parameters])
    arrays[0] = arrays[0] / inputs.spreads[:, None]
    arrays[1] = arrays[1] - inputs.means @ arrays[0]
    arrays[-2] = arrays[-2] * outputs.spreads
    arrays[-1] = arrays[-1] * outputs.spreads + outputs.means
    return tuple(array.astype(np.float32) for array in arrays)


def forward(parameters: Sequence[Tensor], values: Tensor) -> Tensor:
    """The twin of `networks.run`."""
    for layer in range(0, len(parameters) - 2, 2):
        values = torch.nn.functional.silu(torch.addmm(parameters[layer + 1], values, parameters[layer]))
    return torch.addmm(parameters[-1], values, parameters[-2])


def favouring(weights: np.ndarray, is_favoured: np.ndarray, share: float) -> np.ndarray:
    """Return chances that follow the weights, except that a share goes evenly to the favoured rows, if any."""
    return (1 - share) * weights / weights.sum() + share * is_favoured / max(1, is_favoured.sum())


def step_chances(ages: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """Return how often to learn from each step. The first steps of an episode decide the rest, so they count more.

    Otherwise a runner that falls early in each episode learns little but how to crawl.
    """
    return favouring(1 / (ages + _AGE_OF_HALF_THE_WEIGHT), is_new, _SHARE_OF_NEW_STEPS)


def draw_rows(weights: np.ndarray, count: int, rng: np.random.Generator) -> Iterator[Tensor]:
    """Yield batches of row numbers without end, in proportion to the weights."""
    limits = np.cumsum(weights)[:-1] / weights.sum()
    while True:
        yield torch.from_numpy(np.searchsorted(limits, rng.random(count)))


@contextmanager
def _one_thread() -> Iterator[None]:
    """Such small networks are no quicker on more, and the result would depend on their number."""
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(n_threads)


def descend(
    parameters: list[Tensor],
    loss: Callable[[], Tensor],
    n_updates: int,
    rate: float,
    judge: Callable[[], Tensor] | None = None,
    largest_gradient: float | None = None,
) -> None:
    """Run Adam, with a rate that rises briefly and then falls to 0. A ``judge`` picks the weights to keep."""
    optimiser = torch.optim.AdamW(parameters, rate, betas=(0.9, 0.99), weight_decay=_WEIGHT_DECAY, fused=True)
    least = math.inf
    best = parameters
    with _one_thread():
        for update in trange(n_updates + 1, desc="learning", unit=" updates", delay=2, disable=None, leave=False):
            if judge is not None and (update % _UPDATES_BETWEEN_JUDGEMENTS == 0 or update == n_updates):
                with torch.no_grad():
                    verdict = float(judge())
                if verdict < least:
                    least = verdict
                    best = [parameter.detach().clone() for parameter in parameters]
            if update == n_updates:
                break
            share = min((update + 1) / _UPDATES_TO_WARM_UP, (1 + math.cos(math.pi * update / n_updates)) / 2)
            optimiser.param_groups[0]["lr"] = rate * share
            optimiser.zero_grad()
            loss().backward()
            if largest_gradient is not None:
                torch.nn.utils.clip_grad_norm_(parameters, largest_gradient, foreach=True)
            optimiser.step()
    for parameter, kept in zip(parameters, best, strict=True):
        parameter.data = kept.data
