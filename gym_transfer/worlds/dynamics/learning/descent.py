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


def trainable(
    weights: Weights | None, hidden: Sequence[int], inputs: Scaling, outputs: Scaling, rng: np.random.Generator
) -> list[Tensor]:
    """Return the same network for scaled values or, without ``weights``, a new one whose outputs are near 0."""
    if weights is None:
        sizes = pairwise((len(inputs.means), *hidden, len(outputs.means)))
        arrays = [each for size in sizes for each in (rng.normal(0, 0.6 / math.sqrt(size[0]), size), np.zeros(size[1]))]
        arrays[-2] *= 0.1
    else:
        arrays = list(weights)
        arrays[1] = arrays[1] + inputs.means @ arrays[0]
        arrays[0] = arrays[0] * np.nan_to_num(inputs.spreads, posinf=0)[:, None]
        arrays[-2] = arrays[-2] / outputs.spreads
        arrays[-1] = (arrays[-1] - outputs.means) / outputs.spreads
    return [tensor(array).requires_grad_() for array in arrays]


def in_own_units(parameters: Sequence[Tensor], inputs: Scaling, outputs: Scaling) -> Weights:
    """Invert `trainable`."""
    arrays = [parameter.detach().double().numpy() for parameter in parameters]
    arrays[0] = arrays[0] / inputs.spreads[:, None]
    arrays[1] = arrays[1] - inputs.means @ arrays[0]
    arrays[-2] = arrays[-2] * outputs.spreads
    arrays[-1] = arrays[-1] * outputs.spreads + outputs.means
    return tuple(array.astype(np.float32) for array in arrays)


def hidden_layer(parameters: Sequence[Tensor], values: Tensor) -> Tensor:
    """The twin of `networks.features`."""
    for layer in range(0, len(parameters) - 2, 2):
        doubled = torch.addmm(parameters[layer + 1], values, parameters[layer], beta=2, alpha=2)
        values = torch.nn.functional.silu(doubled)
    return values


def forward(parameters: Sequence[Tensor], values: Tensor) -> Tensor:
    """The twin of `networks.run`."""
    return torch.addmm(parameters[-1], hidden_layer(parameters, values), parameters[-2])


def draw_rows(is_favoured: np.ndarray, count: int, share: float, rng: np.random.Generator) -> Iterator[Tensor]:
    """Yield batches of row numbers without end. This share of each comes from the favoured rows, if there are any."""
    favoured = np.flatnonzero(is_favoured)
    n_favoured = round(share * count) if len(favoured) else 0
    while True:
        rows = rng.integers(len(is_favoured), size=count)
        rows[:n_favoured] = favoured[rng.integers(max(1, len(favoured)), size=n_favoured)]
        yield torch.from_numpy(rows)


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
    optimiser = torch.optim.Adam(parameters, rate, betas=(0.9, 0.99), fused=True)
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
