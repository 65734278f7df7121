"""A Q-table that knows what it is a table of, and its file."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gym_transfer import _checks, storage
from gym_transfer.policy import Prediction
from gym_transfer.states import Codec, KeyFunction


class Origin(NamedTuple):
    """What a table keeps of the exact MDP that it was made for."""

    fingerprint: str
    extra_end: bool | None


class QTable(np.ndarray):
    """A NumPy array of shape (states, actions), with its discount and its `Codec`. ``-inf`` marks an unknown action.

    It is a policy: ``evaluate_policy`` and `success_rate` take it. Copies, casts, pickles and files keep all that it
    knows. Slices, transposes and results of arithmetic are plain arrays. Arguments left out are taken from ``values``,
    if that is a table.

    Args:
        values: The values, which are copied.
        gamma: Their discount.
        states: The key of each row. By default row i is observation i. A last row may have none: an MDP's extra end.
        observation_space: What `predict` is given. The default is ``Discrete``, if there are no ``states``.
        state_key: Maps such an observation to its key.
        first_action: The action of column 0.
        examples: An observation for each key from which none can be read back, for ``warm_start``.
        codec: All of the five arguments above at once, such as another table's or an MDP's ``codec``.

    Attributes:
        covered: For a counted world's plan, whether it knows what to do in each row's state. None for other tables.

    >>> QTable([[0.0, 1.0], [2.0, 1.0]], gamma=0.9).predict(np.array([0, 1])).actions
    array([1, 0])
    """

    gamma: float | None = None
    codec: Codec = Codec()
    origin: Origin | None = None
    covered: np.ndarray | None = None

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
        codec: Codec | None = None,
    ) -> "QTable":
        table = checked_values(values).view(cls)
        if isinstance(values, QTable):
            vars(table).update(vars(values))
        if gamma is not None:
            table.gamma = _checks.number("gamma", gamma, 0, 1)
        if codec is not None:
            table.codec = codec
        if states is not None:
            table.states = tuple(states)
            table.origin = None
        if observation_space is not None:
            table.observation_space = observation_space
        if state_key is not None:
            table.state_key = state_key
        if first_action is not None:
            table.first_action = first_action
        if examples is not None:
            table.examples = examples

        if table.states is not None and len(table) - len(table.states) not in (0, 1):
            raise ValueError(f"states must name each of the {len(table)} rows, got {len(table.states)}")
        return table

    # Tables share their codec with each other and with their MDP, so the setters replace it and never change it.

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        """The key of each row, or None if row i is observation i."""
        return self.codec.states

    @states.setter
    def states(self, states: tuple[Hashable, ...] | None) -> None:
        self.codec = self.codec.replace(states=states)

    @property
    def observation_space(self) -> gym.Space | None:
        """The space of what `predict` takes. It is None if that is unknown, or if no observation tells the state."""
        return None if self.codec.hidden else self.codec.observation_space

    @observation_space.setter
    def observation_space(self, space: gym.Space | None) -> None:
        self.codec = self.codec.replace(observation_space=space, hidden=False)

    @property
    def state_key(self) -> KeyFunction | None:
        """The function from an observation to its state, if there is one."""
        return self.codec.state_key

    @state_key.setter
    def state_key(self, state_key: KeyFunction | None) -> None:
        self.codec = self.codec.replace(state_key=state_key)

    @property
    def first_action(self) -> int:
        """The action of column 0."""
        return self.codec.first_action

    @first_action.setter
    def first_action(self, action: int) -> None:
        self.codec = self.codec.replace(action_space=spaces.Discrete(self.shape[1], start=action))

    @property
    def examples(self) -> Mapping[Hashable, object] | None:
        """An observation for each key from which none can be read back, if any were kept."""
        return self.codec.examples or None

    @examples.setter
    def examples(self, examples: Mapping[Hashable, object] | None) -> None:
        self.codec = self.codec.replace(examples=examples)

    def rows(self, keys: Iterable[Hashable]) -> np.ndarray:
        """Return the row of each key, or -1 where there is none."""
        return self.codec.rows(keys, len(self))

    def locate(self, observation: Any) -> np.ndarray:
        """Return the row of one observation, shape (), or of each in a batch, shape (n,); -1 for an unknown state."""
        return self.codec.locate(observation, len(self))

    def covers(self, observation: Any) -> np.ndarray:
        """Return whether `predict`'s action is grounded, for one observation or for each in a batch.

        A plan for a goal covers the states from which it knows a route. Any other table covers those that it knows.
        """
        rows = self.locate(observation)
        if self.covered is None:
            return (rows >= 0)[()]
        return ((rows >= 0) & self.covered[rows])[()]

    def predict(
        self, observation: Any, state: None = None, episode_start: object = None, deterministic: bool = True
    ) -> Prediction:
        """Return the greedy action for one observation, or for each in a batch, as an SB3 model does.

        Ties go to the first action, which is also the one for a state that the table does not know. With
        ``deterministic=False`` they are drawn, by a seeded generator of the table's own. The policy has no memory.

        Raises:
            ValueError: If it is given something that is no observation of its space.
        """
        rows = self.locate(observation)
        if not deterministic:
            return Prediction(self.codec.action(drawn_best(self[rows], rows >= 0, self._ties_rng)))
        columns = np.where(rows < 0, 0, self[rows].argmax(axis=-1))
        return Prediction(self.codec.action(columns))

    @cached_property
    def _ties_rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def save(self, path: storage.PathLike) -> None:
        """Write the table, with all that it knows of itself."""
        save_q(path, self)

    @classmethod
    def load(cls, path: storage.PathLike, *, state_key: KeyFunction | None = None) -> "QTable":
        """Read what `save` wrote. To `predict`, it needs a ``state_key`` of your own again."""
        return load_q(path, state_key=state_key)

    # NumPy's hooks

    def __array_finalize__(self, source: Any) -> None:
        # NumPy calls this for each copy, cast and view. One of another shape has other rows.
        if isinstance(source, QTable) and source.shape == self.shape:
            vars(self).update(vars(source))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:  # an operation in place
            return array
        return np.asarray(array)[()]

    def __getitem__(self, place: Any) -> Any:
        return np.asarray(self)[place]

    def copy(self, order: Any = "C") -> "QTable":
        return super().copy(order)

    # A square table's transpose has the table's shape, so the hook above cannot tell it from a copy.

    @property
    def T(self) -> Any:
        return np.asarray(self).T

    def transpose(self, *axes: Any) -> Any:
        return np.asarray(self).transpose(*axes)

    def swapaxes(self, axis1: Any, axis2: Any) -> Any:
        return np.asarray(self).swapaxes(axis1, axis2)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray.view, (np.asarray(self), QTable), vars(self)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.__reduce__()

    def __setstate__(self, attributes: Any) -> None:
        # A pickle of 0.2.0 holds the codec's parts one by one, and the setters gather them.
        for name, value in attributes.items():
            if not name.startswith("_"):
                setattr(self, name, value)


def drawn_best(values: np.ndarray, is_known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random one of the best columns in each row of values. In a row that is not known, all are best."""
    is_best = (values == values.max(axis=-1, keepdims=True)) | ~is_known[..., None]
    return np.where(is_best, rng.random(values.shape), -1).argmax(axis=-1)


def checked_values(q: ArrayLike) -> np.ndarray:
    """Return a table's values, as a plain float copy."""
    table = np.array(q, dtype=float, order="C")
    if table.ndim != 2 or not table.size:
        raise ValueError(f"q must have shape (states, actions), got {table.shape}")
    bad = np.isnan(table) | np.isposinf(table)
    if bad.any():
        place = np.argwhere(bad)[0].tolist()
        raise ValueError(f"q{place} is {table[bad][0]}; values must be finite, or -inf if unavailable")
    return table


def save_q(path: storage.PathLike, q: ArrayLike) -> None:
    """Write a Q-table, with all that a `QTable` knows of itself."""
    table = QTable(q)
    header, arrays = table.codec.to_parts(table.states or ())
    header["states"] = None if table.states is None else storage.keys_to_json(table.states)
    header["gamma"] = table.gamma
    header["origin"] = table.origin
    arrays["q"] = np.asarray(table)
    if table.covered is not None:
        arrays["covered"] = table.covered
    storage.save(path, "q-table", header, arrays)


def load_q(path: storage.PathLike, *, state_key: KeyFunction | None = None) -> QTable:
    """Read what `save_q` or ``numpy.save`` wrote. To ``predict``, it needs a ``state_key`` of your own again."""
    plain = storage.load_npy(path)
    if plain is not None:
        return QTable(plain)

    def build(header: dict[str, Any], arrays: storage.Arrays) -> QTable:
        states = None if header.get("states") is None else storage.keys_from_json(header["states"])
        codec = Codec.from_parts(header, arrays, states or (), state_key)
        # Files of 0.2.0 name the first action, but not the number of actions.
        table = QTable(arrays["q"], header.get("gamma"), states, codec=codec, first_action=header.get("first_action"))
        if header.get("origin"):
            table.origin = Origin(*header["origin"])
        if "covered" in arrays:
            table.covered = arrays["covered"].astype(bool).reshape(len(table))
        return table

    return storage.load(path, "q-table", build)
