"""A Q-table that knows what it is a table of."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import ArrayLike

from gym_transfer import _checks
from gym_transfer.states import KeyFunction, StateIndex
from gym_transfer.states.keys import observation_key
from gym_transfer.states.observations import is_batch

_FACTS = ("gamma", "states", "observation_space", "state_key", "first_action", "examples")


class Origin(NamedTuple):
    """What a table keeps of the exact MDP that it was made for."""

    fingerprint: str
    extra_end: bool | None


class Prediction(NamedTuple):
    """What SB3's ``predict`` returns: the actions, and no recurrent state."""

    actions: np.ndarray
    state: None = None


class QTable(np.ndarray):
    """A NumPy array of shape (states, actions), with its states and its discount. ``-inf`` marks an unknown action.

    Slices and results of arithmetic are plain arrays. Arguments left out are taken from ``values``, if that is a table.

    Args:
        values: The values, which are copied.
        gamma: Their discount.
        states: The key of each row. By default row i is observation i. A last row may have none: an MDP's extra end.
        observation_space: What `predict` is given. The default is ``Discrete``, if there are no ``states``.
        state_key: Maps such an observation to its key.
        first_action: The action of column 0.
        examples: An observation for each key from which none can be read back, for ``warm_start``.

    >>> QTable([[0.0, 1.0], [2.0, 1.0]], gamma=0.9).predict(np.array([0, 1])).actions
    array([1, 0])
    """

    gamma: float | None = None
    states: tuple[Hashable, ...] | None = None
    observation_space: gym.Space | None = None
    state_key: KeyFunction | None = None
    first_action: int = 0
    examples: Mapping[Hashable, object] | None = None
    origin: Origin | None = None
    _index: StateIndex | None = None

    def __new__(
        cls,
        values: ArrayLike,
        gamma: float | None = None,
        states: Sequence[Hashable] | None = None,
        *,
        observation_space: gym.Space | None = None,
        state_key: KeyFunction | None = None,
        first_action: int | None = None,
        examples: Mapping[Hashable, object] | None = None,
    ) -> "QTable":
        table = checked_values(values).view(cls)
        gamma = None if gamma is None else _checks.number("gamma", gamma, 0, 1)
        given = (gamma, None if states is None else tuple(states), observation_space, state_key, first_action, examples)
        for name, value in zip(_FACTS, given, strict=True):
            setattr(table, name, getattr(values if isinstance(values, cls) else cls, name) if value is None else value)
        table.origin = values.origin if isinstance(values, cls) and states is None else None
        if table.states is not None and len(table) - len(table.states) not in (0, 1):
            raise ValueError(f"states must name each of the {len(table)} rows, got {len(table.states)}")
        return table

    def rows(self, keys: Iterable[Hashable]) -> np.ndarray:
        """The row of each key, or -1 where there is none."""
        if self._index is None:
            first = int(getattr(self.observation_space, "start", 0)) if self.states is None else 0
            self._index = StateIndex(range(first, first + len(self)) if self.states is None else self.states)
        return np.array([self._index.get(key, -1) for key in keys], dtype=np.intp)

    def locate(self, observation: Any) -> np.ndarray:
        """The row of one observation, shape (), or of each in a batch, shape (n,); -1 for an unknown state."""
        if isinstance(observation, bytes):
            return self.rows([observation]).reshape(())
        space = self.observation_space
        if space is None and self.states is not None:
            raise ValueError(
                "this table does not know how its states are observed; pass QTable(q, observation_space=...), or "
                "for MiniGrid's view, use the table through DiscreteObservation or Explorer.act"
            )
        space = spaces.Discrete(len(self)) if space is None else space
        batched = is_batch(observation, space)
        each = list(iterate(batch_space(space, 1), observation)) if batched else [observation]
        if space.shape is not None and any(np.shape(one) != space.shape for one in each):
            raise ValueError(f"expected observations of {space}, got shape {np.shape(observation)}")
        rows = self.rows(map(observation_key(space, self.state_key), each))
        return rows if batched else rows.reshape(())

    def predict(
        self, observation: Any, state: None = None, episode_start: object = None, deterministic: bool = True
    ) -> Prediction:
        """The greedy action for one observation, or for each in a batch, as an SB3 model gives it.

        Ties go to the first action, which is also the one for an unknown state. The other arguments are ignored.
        """
        rows = self.locate(observation)
        return Prediction((np.where(rows < 0, 0, self[rows].argmax(axis=-1)) + self.first_action)[()])

    def copy(self, order: Any = "C") -> "QTable":
        return self._with_facts(super().copy(order))

    def _with_facts(self, other: "QTable") -> "QTable":
        vars(other).update(vars(self))
        return other

    def __copy__(self) -> "QTable":
        return self.copy()

    def __deepcopy__(self, memo: Any) -> "QTable":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray.view, (np.asarray(self), QTable), vars(self)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.__reduce__()

    def __setstate__(self, facts: Any) -> None:
        vars(self).update(facts)

    def __getitem__(self, place: Any) -> Any:
        return np.asarray(self)[place]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array if array is self else np.asarray(array)[()]


def checked_values(q: ArrayLike) -> np.ndarray:
    """A table's values, as a plain float copy."""
    table = np.array(q, dtype=float, order="C")
    if table.ndim != 2 or not table.size:
        raise ValueError(f"q must have shape (states, actions), got {table.shape}")
    if (bad := np.isnan(table) | np.isposinf(table)).any():
        raise ValueError(
            f"q{np.argwhere(bad)[0].tolist()} is {table[bad][0]}; values must be finite, or -inf if unavailable"
        )
    return table
