"""The one description of how observations and actions map to rows and columns."""

import pickle
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer.states import batches, describe, minigrid, observations
from gym_transfer.states.actions import Actions, check_countable, checked_action
from gym_transfer.states.index import StateIndex
from gym_transfer.states.keys import KeyFunction, as_key, observation_key


class Codec:
    """Says which row an observation has, and which action a column stands for.

    Every MDP, Q-table, counted world, embedding and agent holds one as ``codec``, and keeps it when it is copied, cast,
    pickled or saved. You rarely make one yourself.

    An observation's *key* is the value by which two observations count as the same state. The codec of a table or an
    MDP lists the key of each row in ``states``, unless row i is simply the i-th ``Discrete`` observation. A counted
    world or an embedding numbers its keys in its graph, as it meets them.

    Args:
        observation_space: The space of the observations, if it is known.
        action_space: The space of the actions, if it is known. Only ``Discrete`` ones have columns, and
            ``MultiDiscrete`` ones, which have a column for each combination of choices.
        state_key: Maps an observation to its state. By default the observation is the state.
        states: The key of each row.
        examples: An observation for each key from which none can be read back, such as an image's digest.
        hidden: Whether the state is read from the environment, because no observation shows it. That is so for
            MiniGrid's views. Such a codec takes only keys, and `BoundPolicy` supplies them.

    >>> codec = Codec(spaces.Discrete(3, start=1), spaces.Discrete(2, start=5))
    >>> codec.locate([1, 3], n_rows=3).tolist(), codec.column(6)
    ([0, 2], 1)
    """

    def __init__(
        self,
        observation_space: gym.Space | None = None,
        action_space: Any = None,
        state_key: KeyFunction | None = None,
        *,
        states: Sequence[Hashable] | None = None,
        examples: Mapping[Hashable, object] | None = None,
        hidden: bool = False,
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.state_key = state_key
        self.states = None if states is None else tuple(states)
        self.examples = dict(examples or {})
        self.hidden = hidden or isinstance(state_key, minigrid.MiniGridKey)
        self.first_action = int(action_space.start) if isinstance(action_space, spaces.Discrete) else 0
        self._row_of_key: StateIndex | None = None

    @classmethod
    def for_learning(
        cls, observation_space: gym.Space, action_space: gym.Space | None, state_key: KeyFunction | None
    ) -> "Codec":
        """Return the codec of something that counts states. It refuses spaces in which nothing would recur."""
        if action_space is not None:
            check_countable(action_space)
        observation_key(observation_space, state_key)
        return cls(observation_space, action_space, state_key)

    @classmethod
    def of_env(cls, env: gym.Env, state_key: KeyFunction | None = None) -> "Codec":
        """Return the codec of an environment with Discrete actions."""
        actions = _checks.discrete_actions(env.action_space)
        hidden = state_key is None and minigrid.hides_state(env)
        return cls(env.observation_space, actions, state_key, hidden=hidden)

    def replace(self, **changes: Any) -> "Codec":
        """Return a copy in which the given constructor arguments are changed."""
        return type(self)(**self._arguments() | changes)

    def _arguments(self) -> dict[str, Any]:
        names = ("observation_space", "action_space", "state_key", "states", "examples", "hidden")
        return {name: getattr(self, name) for name in names}

    # Observations and rows

    @property
    def numbered(self) -> bool:
        """Whether the observations are themselves the numbers of the states."""
        return isinstance(self.observation_space, spaces.Discrete) and self.state_key is None

    @property
    def first_state(self) -> int:
        """The observation of row 0, where no ``states`` are listed."""
        if isinstance(self.observation_space, spaces.Discrete):
            return int(self.observation_space.start)
        return 0

    def key(self, observation: Any, known: Container[Hashable] = (), owner: str = "codec") -> Hashable:
        """Return the key of an observation. A ``bytes`` object is taken to be a key already.

        Args:
            observation: One observation.
            known: Keys that need no check, because they have passed one before.
            owner: What an error should call the codec's owner.
        """
        if self.state_key is None or isinstance(observation, bytes):
            key = as_key(observation)
            if key in known:
                return key
        else:
            key = as_key(self.state_key(observation))
        if self.observation_space is not None:
            observations.check_shape(observation, key, self.observation_space, self.state_key is not None, owner)
        return key

    def rows(self, keys: Iterable[Hashable], n_rows: int) -> np.ndarray:
        """Return the row of each key in a table of ``n_rows``, or -1 where there is none."""
        if self.states is None:
            first = self.first_state
            found = [_position(key, first, n_rows) for key in keys]
        else:
            if self._row_of_key is None:
                self._row_of_key = StateIndex(self.states)
            found = [self._row_of_key.get(key, -1) for key in keys]
        return np.array(found, dtype=np.intp)

    def locate(self, observation: Any, n_rows: int) -> np.ndarray:
        """Return the row of one observation, shape (), or of each in a batch, shape (n,); -1 for an unknown state.

        Raises:
            ValueError: If it is no observation of the space, or if observations do not tell the state.
        """
        if isinstance(observation, bytes):
            return self.rows([observation], n_rows).reshape(())
        space = self._readable_space(n_rows)
        batch = observations.split_batch(observation, space)
        each = [observation] if batch is None else batch
        for one in each:
            observations.check_form(one, space)
        rows = self.rows(map(observation_key(space, self.state_key), each), n_rows)
        for one, row in zip(each, rows.tolist(), strict=True):
            # A row proves that the values are valid, unless a state_key has lumped them together.
            if row < 0 or self.state_key is not None:
                observations.check_values(one, space)
        return rows.reshape(()) if batch is None else rows

    def _readable_space(self, n_rows: int) -> gym.Space:
        if self.hidden:
            raise ValueError(
                "this table's states were read from the environment, because a MiniGrid view does not tell them "
                "apart. Pass the table or the agent itself to success_rate, or use BoundPolicy(table, env)"
            )
        if self.observation_space is not None:
            return self.observation_space
        if self.states is not None:
            raise ValueError(
                "this table does not know how its states are observed; pass QTable(q, observation_space=...)"
            )
        return spaces.Discrete(n_rows)

    def remember(self, key: Hashable, observation: Any) -> None:
        """Keep an example of a new state, if its key cannot be turned back into an observation."""
        space = self.observation_space
        if self.hidden or space is None or not batches.is_stackable(space):
            return
        if self.state_key is not None or observations.observation_of(key, space) is None:
            self.examples[key] = deepcopy(observation)

    def observation_of(self, key: Hashable, space: gym.Space) -> Any:
        """Return an observation of ``space`` that has this key, or None if none is known."""
        if key in self.examples:
            return self.examples[key]
        guess = observations.observation_of(key, space)
        if guess is None or self.state_key is None or self.key(guess) == key:
            return guess
        return None

    # Actions and columns

    @property
    def n_actions(self) -> int:
        """The number of columns."""
        return Actions.of_bounded(self.action_space).width

    def column(self, action: Any) -> int:
        """Return the column of an action, which must lie in the action space."""
        if self.action_space is None:
            raise ValueError("this codec does not know its action space")
        if isinstance(self.action_space, spaces.MultiDiscrete):
            return int(self.columns(np.array([checked_action(action, self.action_space)]))[0])
        return _checks.action(action, int(self.action_space.n), self.first_action) - self.first_action

    def columns(self, actions: np.ndarray) -> np.ndarray:
        """Return the column of each action in an array, with no check."""
        return Actions.of_bounded(self.action_space).encode(actions)

    def action(self, column: Any) -> Any:
        """Return the action of a column, or of each in an array."""
        if isinstance(self.action_space, spaces.MultiDiscrete):
            actions = Actions.of_bounded(self.action_space).decode(np.ravel(column))
            return actions.reshape(np.shape(column) + self.action_space.shape)
        return column + self.first_action

    # Comparing

    def identity(self) -> list[Any]:
        """Return what two codecs must share for a key to mean the same state in both, as JSON values.

        Two functions cannot be compared, so any two that users wrote count as the same ``state_key``.
        """
        described = [describe.space_to_json(space) for space in (self.observation_space, self.action_space)]
        return [*described, describe.key_to_json(self.state_key)]

    def fits(self, observation_space: gym.Space, action_space: gym.Space | None = None) -> bool:
        """Whether these are the codec's spaces. A space that either side does not name is not compared."""
        for ours, theirs in ((self.observation_space, observation_space), (self.action_space, action_space)):
            if ours is not None and theirs is not None and not describe.same_space(ours, theirs):
                return False
        return True

    def check_fits(self, observation_space: gym.Space, action_space: gym.Space, owner: str) -> None:
        """Refuse spaces that are not the codec's. ``owner`` is what the error calls the codec's owner."""
        if not self.fits(observation_space, action_space):
            ours = (self.observation_space, self.action_space)
            theirs = (observation_space, action_space)
            raise ValueError(f"the {owner} was made for observations and actions {ours}, got {theirs}")

    # Storing

    def to_parts(self, keys: Sequence[Hashable]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return a file's header entries and arrays. The owner stores its ``keys``, to which the examples refer."""
        header: dict[str, Any] = {
            "space": describe.space_to_json(self.observation_space),
            "state_key": describe.key_to_json(self.state_key),
        }
        if isinstance(self.action_space, spaces.MultiDiscrete):
            header["choices"] = describe.space_to_json(self.action_space)
        elif self.action_space is not None:
            header["first_action"] = self.first_action
            header["n_actions"] = int(self.action_space.n)
        if self.hidden:
            header["hidden"] = True

        places = [place for place, key in enumerate(keys) if key in self.examples]
        space = self.observation_space
        if not places or space is None:
            return header, {}
        examples = [self.examples[keys[place]] for place in places]
        if observations.is_numeric(space):
            flat = [spaces.flatten(space, example) for example in examples]
            return header, {"example_places": np.array(places), "examples": np.array(flat)}
        # Gymnasium cannot flatten any text, such as MiniGrid's mission.
        arrays = {"text_example_places": np.array(places)}
        header["text_examples"] = batches.pack(batches.stack(examples, space), "text_examples", arrays)
        return header, arrays

    @classmethod
    def from_parts(
        cls,
        header: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        keys: Sequence[Hashable] = (),
        state_key: KeyFunction | None = None,
    ) -> "Codec":
        """Invert `to_parts`. ``state_key`` is the user's own function, which no file holds."""
        space: Any = describe.space_from_json(header.get("space"))
        actions = describe.space_from_json(header.get("choices"))
        if "n_actions" in header:
            actions = spaces.Discrete(header["n_actions"], start=header["first_action"])
        examples = {}
        for place, flat in zip(arrays.get("example_places", ()), arrays.get("examples", ()), strict=True):
            examples[keys[place]] = spaces.unflatten(space, flat)
        if "text_examples" in header:
            batch = batches.unpack(header["text_examples"], arrays)
            for row, place in enumerate(arrays["text_example_places"]):
                examples[keys[place]] = batches.value_at(batch, row)
        key = describe.key_from_json(header.get("state_key"), state_key)
        return cls(space, actions, key, examples=examples, hidden=header.get("hidden", False))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Codec":
        return self.replace()

    def __getstate__(self) -> dict[str, Any]:
        # A state_key is often a lambda, and a MiniGrid space holds one. Plain pickle would refuse the whole table.
        state = self._arguments()
        state["state_key"] = _pickle_key(self.state_key)
        if self.observation_space is not None and not observations.is_numeric(self.observation_space):
            state["observation_space"] = describe.space_from_json(describe.space_to_json(self.observation_space))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = state | {"state_key": pickle.loads(state["state_key"])}
        vars(self).update(vars(Codec(**arguments)))

    def __repr__(self) -> str:
        parts = [repr(self.observation_space), repr(self.action_space)]
        if self.state_key is not None:
            parts.append(f"state_key={self.state_key!r}")
        if self.states is not None:
            parts.append(f"{len(self.states)} states")
        if self.hidden:
            parts.append("hidden=True")
        return f"Codec({', '.join(parts)})"


def _position(key: Any, first: int, count: int) -> int:
    """The place of ``key`` among ``count`` whole numbers from ``first`` up, or -1."""
    if isinstance(key, (int, float, np.number)) and first <= key < first + count and key == int(key):
        return int(key) - first
    return -1


def _pickle_key(state_key: KeyFunction | None) -> bytes:
    """Pickle a function by value. One that holds something unpicklable is left behind, and says so when it is used."""
    import cloudpickle

    try:
        return cloudpickle.dumps(state_key)
    except (pickle.PicklingError, TypeError):
        return pickle.dumps(describe.MissingKey())
