"""Many observations or actions at once: an array with a row for each, or a dict or tuple of such arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.states.observations import check_observation, is_numeric, split_batch

Batch = Any
"""An array with a row for each value, or a dict or a tuple of batches. Text is an array of strings."""


def map_arrays(function: Callable[..., Any], batch: Batch, *others: Batch) -> Any:
    """Apply ``function`` to each array of a batch, and to the same array of the ``others``, and keep the nesting."""
    if isinstance(batch, dict):
        return {name: map_arrays(function, part, *[other[name] for other in others]) for name, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map_arrays(function, *parts) for parts in zip(batch, *others, strict=True))
    return function(batch, *others)


def named_arrays(batch: Batch, name: str) -> dict[str, np.ndarray]:
    """Return each array of a batch under the expression that reaches it.

    >>> list(named_arrays({"view": np.zeros(3), "pair": (np.zeros(3), np.zeros(3))}, "obs"))
    ["obs['view']", "obs['pair'][0]", "obs['pair'][1]"]
    """
    if isinstance(batch, np.ndarray):
        return {name: batch}
    arrays: dict[str, np.ndarray] = {}
    for label, part in batch.items() if isinstance(batch, dict) else enumerate(batch):
        arrays |= named_arrays(part, f"{name}[{label!r}]")
    return arrays


def arrays_of(batch: Batch) -> list[np.ndarray]:
    """Return the arrays of a batch."""
    return list(named_arrays(batch, "").values())


def length(batch: Batch) -> int:
    """Return the number of rows."""
    return len(arrays_of(batch)[0])


def select(batch: Batch, rows: Any) -> Batch:
    """Return the batch of some rows: a slice, a mask or their numbers."""
    return map_arrays(lambda array: array[rows], batch)


def value_at(batch: Batch, row: int) -> Any:
    """Return one row as an environment would give it, with plain numbers and strings."""
    return map_arrays(lambda array: array[row].item() if array.ndim == 1 else array[row], batch)


def are_equal(first: Batch, second: Batch) -> bool:
    """Return whether two batches of the same nesting hold the same values."""
    return all(arrays_of(map_arrays(lambda *pair: np.array(np.array_equal(*pair)), first, second)))


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Return the rows of all batches, one after another."""
    return map_arrays(lambda *arrays: np.concatenate(arrays), *batches)


def stack(values: Sequence[Any], space: gym.Space) -> Batch:
    """Return the batch of these values of ``space``, in the space's own dtypes."""
    if isinstance(space, spaces.Dict):
        return {name: stack([value[name] for value in values], part) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(stack([value[place] for value in values], part) for place, part in enumerate(space))
    if is_numeric(space):
        return np.array(values, dtype=space.dtype).reshape(len(values), *(space.shape or ()))
    return np.array(values, dtype=str)


def as_batch(values: Any, space: gym.Space) -> tuple[Batch, bool]:
    """Check one observation or a batch of them. Return them as a batch, and whether there was only the one."""
    each = split_batch(values, space)
    is_single = each is None
    if each is None:
        each = [values]
    for observation in each:
        check_observation(observation, space)
    return stack(each, space), is_single


def is_stackable(space: gym.Space) -> bool:
    """Whether each part of a value of ``space`` has a fixed shape, or is text."""
    if isinstance(space, spaces.Dict):
        return all(map(is_stackable, space.values()))
    if isinstance(space, spaces.Tuple):
        return all(map(is_stackable, space))
    return is_numeric(space) or space.dtype == np.dtype(str)


def check_stackable(space: gym.Space) -> None:
    """Refuse a space whose values no batch can hold."""
    if not isinstance(space, gym.Space):
        raise TypeError(f"expected a Gymnasium space, such as env.observation_space, got {space!r}")
    if not is_stackable(space):
        raise ValueError(f"values of {space} have no fixed shape, so no array can hold them; pad them with a wrapper")


def pack(batch: Batch, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Add a batch's arrays to those of a file, and return its nesting as JSON values."""
    if isinstance(batch, dict):
        parts = {label: pack(part, f"{name}.{place}", arrays) for place, (label, part) in enumerate(batch.items())}
        return {"parts": list(parts.items())}
    if isinstance(batch, tuple):
        return [pack(part, f"{name}.{place}", arrays) for place, part in enumerate(batch)]
    arrays[name] = batch
    return name


def unpack(nesting: Any, arrays: Mapping[str, np.ndarray]) -> Batch:
    """Invert `pack`."""
    if isinstance(nesting, dict):
        return {label: unpack(part, arrays) for label, part in nesting["parts"]}
    if isinstance(nesting, list):
        return tuple(unpack(part, arrays) for part in nesting)
    return arrays[nesting]
