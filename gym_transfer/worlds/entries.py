"""The entries of an observation that a goal gives, which ``on=`` names."""

import math
from collections.abc import Mapping
from copy import deepcopy
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_transfer.states.batches import Batch


class Entries:
    """Some entries of a vector, some keys of a ``Dict``, or some positions of a ``Tuple``.

    Attributes:
        labels: Their numbers or keys.

    >>> entries = Entries(spaces.Box(0, 9, (3,)), on=[2, 0])
    >>> entries.of(np.array([[4.0, 5.0, 6.0]])).tolist()
    [[6.0, 4.0]]
    """

    def __init__(self, space: Any, on: Any) -> None:
        self.space = space
        self._has_parts = isinstance(space, spaces.Dict | spaces.Tuple)
        self.labels = self._checked_labels(on)
        self._shapes = [self.space[label].shape if self._has_parts else () for label in self.labels]
        self._dtypes = [self.space[label].dtype if self._has_parts else space.dtype for label in self.labels]
        for label, shape in zip(self.labels, self._shapes, strict=True):
            if shape is None:
                raise ValueError(f"on names {label!r}, which is {self.space[label]} and no array of numbers")

    def _all_labels(self) -> list[Any]:
        if isinstance(self.space, spaces.Dict):
            return list(self.space.keys())
        if isinstance(self.space, spaces.Tuple):
            return list(range(len(self.space)))
        if len(self.space.shape or ()) != 1:
            raise ValueError(f"on names entries of a vector or keys of a Dict, but the observations are {self.space}")
        return list(range(self.space.shape[0]))

    def _checked_labels(self, on: Any) -> list[Any]:
        known = self._all_labels()
        if isinstance(on, slice):
            on = known[on]
        given = list(on) if np.iterable(on) and not isinstance(on, str) else [on]
        labels = []
        for label in given:
            is_number = isinstance(label, Integral) and not isinstance(label, bool)
            if is_number and not isinstance(self.space, spaces.Dict) and -len(known) <= label < len(known):
                labels.append(known[label])
            elif isinstance(label, str) and label in known:
                labels.append(label)
            else:
                raise ValueError(f"on names {label!r}, but the entries of the observations are {known!r:.200}")
        if not labels or len(set(labels)) < len(labels):
            raise ValueError(f"on must name some entries, each of them once; got {on!r:.200}")
        return labels

    def of(self, observations: Batch) -> np.ndarray:
        """Return these entries of each observation, as a matrix of floats."""
        if not self._has_parts:
            return observations[:, self.labels].astype(float)
        parts = [observations[label] for label in self.labels]
        return np.hstack([part.reshape(len(part), -1) for part in parts]).astype(float)

    def of_goal(self, goal: Any) -> np.ndarray:
        """Return a goal as one row of `of`. It may give just these entries, or be a whole observation."""
        try:
            parts = [np.asarray(part, dtype=float).ravel() for part in self._parts_of(goal)]
        except (KeyError, TypeError, ValueError):
            parts = []
        if [part.size for part in parts] != [math.prod(shape) for shape in self._shapes]:
            raise ValueError(f"with on={self.labels}, a goal must give the numbers of those entries; got {goal!r:.200}")
        for part, dtype in zip(parts, self._dtypes, strict=True):
            if not np.isfinite(part).all():
                raise ValueError(f"a goal must be finite, got {goal!r:.200}")
            if dtype.kind != "f" and (part % 1).any():
                raise ValueError(f"the entries {self.labels} hold whole numbers, but the goal is {goal!r:.200}")
        # An observation holds the goal's numbers only as exactly as its dtype allows.
        rounded = [
            part.astype(dtype) if dtype.kind == "f" else part for part, dtype in zip(parts, self._dtypes, strict=True)
        ]
        return np.concatenate(rounded, dtype=float)

    def _parts_of(self, goal: Any) -> list[Any]:
        """Return what a goal gives for each of the labels."""
        if isinstance(goal, Mapping):
            return [goal[label] for label in self.labels]
        if len(self.labels) == 1 and np.size(goal) == math.prod(self._shapes[0]):
            return [goal]
        if len(goal) == len(self._all_labels()) != len(self.labels):
            return [goal[label] for label in self.labels]
        return list(goal)

    def replaced(self, observation: Any, values: np.ndarray) -> Any:
        """Return a copy of one observation in which these entries have the values of one row of `of`."""
        is_tuple = isinstance(self.space, spaces.Tuple)
        copy = list(observation) if is_tuple else deepcopy(observation)
        borders = np.cumsum([math.prod(shape) for shape in self._shapes])[:-1]
        for number, part in enumerate(np.split(values, borders)):
            copy[self.labels[number]] = part.reshape(self._shapes[number]).astype(self._dtypes[number])[()]
        return tuple(copy) if is_tuple else copy
