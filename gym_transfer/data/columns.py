"""Reading arrays as people hold them, and checking them against a space. Each error names the array and the row."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.states import batches, describe
from gym_transfer.states.batches import Batch
from gym_transfer.states.observations import is_numeric

RowName = Callable[[str, int], str]
"""From an array's name and a row to the words by which an error points at it."""

# A continuous value may lie outside its bounds by this share of them, which admits float32 rounding.
_BOUND_TOLERANCE = 1e-5
# An action may have been clipped from so many times its range beyond its bounds.
_FARTHEST_CLIP = 5


def plain_row_name(name: str, row: int) -> str:
    """Point at a row by its number."""
    return f"row {row} of {name}"


def read_batch(name: str, values: Any, space: gym.Space | None = None) -> Batch:
    """Return a column of values as a batch. It takes arrays, lists, pandas columns, and dicts of those or in those."""
    if isinstance(values, Mapping):
        if not values:
            raise ValueError(f"{name} is an empty dict")
        return {label: read_batch(f"{name}[{label!r}]", part, _part(space, label)) for label, part in values.items()}
    if _holds_parts(values, space):
        return tuple(read_batch(f"{name}[{place}]", part, _part(space, place)) for place, part in enumerate(values))

    if hasattr(values, "__array__"):
        values = np.asarray(values)
    if isinstance(values, str | bytes) or not np.iterable(values):
        raise TypeError(f"{name} must have a row for each step, got {values!r:.200}")
    if not isinstance(values, np.ndarray) or values.dtype == object:
        return _read_rows(name, list(values), space)
    return _checked_array(name, values)


def _part(space: gym.Space | None, label: Any) -> gym.Space | None:
    if isinstance(space, spaces.Dict):
        return space.spaces.get(label)
    if isinstance(space, spaces.Tuple) and label in range(len(space)):
        return space[label]
    return None


def _holds_parts(values: Any, space: gym.Space | None) -> bool:
    """Whether a tuple holds a column for each part of a ``Tuple`` space. Any other tuple holds rows."""
    if not isinstance(space, spaces.Tuple) or not isinstance(values, tuple) or len(values) != len(space):
        return False
    pairs = zip(values, space, strict=True)
    return all(not isinstance(part, tuple) or _holds_parts(part, subspace) for part, subspace in pairs) and any(
        not _is_number(leaf) for leaf in _leaves(values)
    )


def _leaves(values: Any) -> list[Any]:
    return [leaf for part in values for leaf in _leaves(part)] if isinstance(values, tuple) else [values]


def _read_rows(name: str, rows: list[Any], space: gym.Space | None) -> Batch:
    if rows and isinstance(rows[0], Mapping):
        _refuse_odd_row(name, rows, lambda row: set(row) if isinstance(row, Mapping) else None, "keys")
        return read_batch(name, {label: [row[label] for row in rows] for label in rows[0]}, space)
    if rows and isinstance(rows[0], tuple) and not all(map(_is_number, rows[0])):
        _refuse_odd_row(name, rows, lambda row: len(row) if isinstance(row, tuple) else None, "length")
        parts = [list(part) for part in zip(*rows, strict=True)]
        return tuple(read_batch(f"{name}[{place}]", part, _part(space, place)) for place, part in enumerate(parts))

    try:
        array = np.array([row.tolist() if _is_object_array(row) else row for row in rows])
    except ValueError:
        _refuse_odd_row(name, rows, np.shape, "shape")
        raise
    if array.dtype.kind not in "biuf" and not all(isinstance(row, str) for row in rows):
        for row, value in enumerate(rows):
            if not all(map(_is_number, np.ravel(np.array(value, dtype=object)))):
                raise ValueError(f"{plain_row_name(name, row)} is {value!r:.200}, which is missing or no number")
    return _checked_array(name, array)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real | np.bool_)


def _is_object_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _refuse_odd_row(name: str, rows: list[Any], measure: Callable[[Any], Any], what: str) -> None:
    """Refuse the first row that differs from row 0 in its keys, its length or its shape."""
    usual = measure(rows[0])
    for row, value in enumerate(rows):
        if measure(value) != usual:
            raise ValueError(f"{plain_row_name(name, row)} has the {what} {measure(value)}, but row 0 has {usual}")


def _checked_array(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biufU":
        raise ValueError(f"{name} must hold real numbers or text, got dtype {array.dtype}")
    if array.dtype.kind == "f" and array.size and np.isnan(array.min()):
        why = "which holds NaN"
        if name in ("actions", "rewards") and np.isnan(array[0]).all():
            why += (
                ". If that fills each episode's first row, then a row holds what led to its observation, and is "
                "shifted by one; drop the fillers, and keep every observation"
            )
        _refuse_rows(np.isnan(array), array, name, why)
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    return array


def _refuse_rows(
    is_bad: np.ndarray, array: np.ndarray, name: str, why: str, row_name: RowName = plain_row_name
) -> None:
    if is_bad.any():
        place = np.unravel_index(is_bad.argmax(), is_bad.shape)
        row = int(place[0])
        if array[row].size <= 8:
            raise ValueError(f"{row_name(name, row)} is {array[row].tolist()}, {why}")
        raise ValueError(f"{row_name(name, row)} has the entry {array[place]}, {why}")


def _read_numbers(name: str, values: Any) -> np.ndarray:
    array = read_batch(name, values)
    if not isinstance(array, np.ndarray) or array.dtype.kind == "U":
        raise ValueError(f"{name} must hold one number in each row, got {batches.value_at(array, 0)!r:.200} in row 0")
    if array.ndim != 1:
        raise ValueError(
            f"{name} must hold one number in each row, got shape {array.shape}. If it has a column for each of several "
            "environments, read each apart and add the results"
        )
    return array


def read_rewards(values: Any) -> np.ndarray:
    """Return a column of rewards as floats."""
    rewards = _read_numbers("rewards", values).astype(float)
    _refuse_rows(np.isinf(rewards), rewards, "rewards", "and a reward must be finite")
    return rewards


def read_flags(name: str, values: Any) -> np.ndarray:
    """Return a column of booleans, or of zeros and ones, as booleans."""
    flags = _read_numbers(name, values)
    if flags.dtype != bool:
        _refuse_rows((flags != 0) & (flags != 1), flags, name, "and a flag must be 0 or 1")
    return flags.astype(bool)


def check_lengths(columns: Mapping[str, Batch], expected: int, reference: str) -> None:
    """Refuse an array that does not have as many rows as the ``reference``."""
    for column_name, batch in columns.items():
        for name, array in batches.named_arrays(batch, column_name).items():
            if len(array) != expected:
                raise ValueError(
                    f"{name} has {len(array):,} rows, but {reference} has {expected:,}, so row "
                    f"{min(len(array), expected)} is missing from one of them"
                )


def conform(
    name: str, batch: Batch, space: gym.Space, *, check_bounds: bool = True, row_name: RowName = plain_row_name
) -> Batch:
    """Return a batch in the nesting, the shapes and the dtypes of ``space``, and refuse values outside it.

    Args:
        name: What an error calls the batch.
        batch: The values.
        space: Their space.
        check_bounds: Whether the values of a ``Box`` must keep its bounds too. An environment's own often do not.
        row_name: How an error points at a row.
    """

    def conform_part(label: Any, part: Batch, subspace: gym.Space) -> Batch:
        return conform(f"{name}[{label!r}]", part, subspace, check_bounds=check_bounds, row_name=row_name)

    if isinstance(space, spaces.Dict):
        if not isinstance(batch, dict) or batch.keys() != space.spaces.keys():
            raise ValueError(f"{name} must be a dict with the keys {list(space.keys())}, got {_summary(batch)}")
        return {label: conform_part(label, batch[label], subspace) for label, subspace in space.items()}
    if isinstance(space, spaces.Tuple):
        if isinstance(batch, np.ndarray) and batch.ndim > 1:
            batch = tuple(batch.swapaxes(0, 1))
        if not isinstance(batch, tuple) or len(batch) != len(space):
            raise ValueError(f"{name} must have {len(space)} parts, as {space} has, got {_summary(batch)}")
        return tuple(conform_part(place, batch[place], subspace) for place, subspace in enumerate(space))

    batches.check_stackable(space)
    if not isinstance(batch, np.ndarray) or (batch.dtype.kind == "U") == is_numeric(space):
        raise ValueError(f"{name} must hold values of {space}, got {_summary(batch)}")
    if not is_numeric(space):
        return batch
    array = _in_shape(name, batch, space)
    _check_values(name, array, space, check_bounds, row_name)
    return array.astype(space.dtype, copy=False)


def conform_actions(batch: Batch, space: gym.Space, row_name: RowName = plain_row_name) -> Batch:
    """`conform` for actions. Continuous ones are clipped, as their environment did, unless they have another scale."""
    if not isinstance(space, spaces.Box) or np.dtype(space.dtype).kind != "f":
        return conform("actions", batch, space, row_name=row_name)
    if isinstance(batch, np.ndarray) and batch.dtype.kind != "U":
        batch = _in_shape("actions", batch, space)
        is_outside = (batch < space.low) | (batch > space.high)
        if is_outside.any() and _were_clipped(batch, is_outside, space):
            batch = batch.clip(space.low, space.high)
    try:
        return conform("actions", batch, space, row_name=row_name)
    except ValueError as error:
        if not isinstance(batch, np.ndarray) or batch.dtype.kind == "U":
            raise
        raise ValueError(
            f"{error}. The actions run from {batch.min():.3g} to {batch.max():.3g}, so they seem to be on another "
            "scale; rescale them, or clip them if the environment did"
        ) from None


def _were_clipped(actions: np.ndarray, is_outside: np.ndarray, space: Any) -> bool:
    """Whether the actions beyond the bounds are a thin tail, as of Gaussian noise. Another scale has an edge."""
    with np.errstate(over="ignore", invalid="ignore"):
        excess = (np.maximum(space.low - actions, actions - space.high) / (space.high - space.low))[is_outside]
    has_tail = len(excess) < 10 or np.median(excess) < 0.35 * excess.max()
    return bool(has_tail and is_outside.mean() <= 0.6 and excess.max() <= _FARTHEST_CLIP)


def read_recorded(name: str, values: Any, space: gym.Space) -> Batch:
    """Read and conform values that came from an environment, which may exceed the bounds of a ``Box``."""
    return conform(name, read_batch(name, values, space), space, check_bounds=False)


def _summary(batch: Batch) -> str:
    if isinstance(batch, dict):
        return f"a dict with the keys {list(batch)}"
    if isinstance(batch, tuple):
        return f"{len(batch)} parts"
    return f"an array of {batch.dtype} and shape {batch.shape}"


def _in_shape(name: str, array: np.ndarray, space: Any) -> np.ndarray:
    """Return the array with rows of the space's shape. Only axes of length 1 may differ."""
    long_axes = [size for size in array.shape[1:] if size != 1]
    if long_axes != [size for size in space.shape if size != 1]:
        raise ValueError(f"each row of {name} has shape {array.shape[1:]}, but {space} needs {space.shape}")
    return array.reshape(len(array), *space.shape)


def _check_values(name: str, array: np.ndarray, space: Any, check_bounds: bool, row_name: RowName) -> None:
    low, high = describe.bounds(space)
    if space.dtype.kind == "f":
        if not check_bounds:
            return
        low = low - _BOUND_TOLERANCE * np.abs(low.astype(float))
        high = high + _BOUND_TOLERANCE * np.abs(high.astype(float))
    elif array.dtype.kind == "f":
        _refuse_rows(array != np.round(array), array, name, f"but {space} holds whole numbers", row_name)
    if not check_bounds and isinstance(space, spaces.Box) and space.dtype is not None and space.dtype.kind in "iu":
        limits = np.iinfo(space.dtype.name)  # a cast must still not wrap them round
        low = limits.min
        high = limits.max
    # Two passes for the extremes settle the common case, without an array of flags as large as the images.
    if array.size and (array.min() < np.max(low) or array.max() > np.min(high)):
        _refuse_rows((array < low) | (array > high), array, name, f"which lies outside {space}", row_name)


def check_same_space(name: str, ours: gym.Space | None, wanted: gym.Space | None) -> None:
    """Refuse data whose space is not the wanted one."""
    if ours is None or wanted is None or describe.same_space(ours, wanted):
        return
    message = f"the data holds {name} of {ours}, but {wanted} is needed"
    if ours.shape != wanted.shape and sorted(ours.shape or ()) == sorted(wanted.shape or ()):
        message += ". If it came from a buffer, pass the environment's observation_space= to from_buffer"
    raise ValueError(message)
