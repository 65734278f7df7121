"""Recorded experience, from which worlds and embeddings are fitted."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import storage
from gym_transfer.data import columns
from gym_transfer.data.readers.arrays import read_arrays
from gym_transfer.data.readers.episodes import GivenRows
from gym_transfer.data.readers.files import read_file
from gym_transfer.data.readers.lists import read_episodes
from gym_transfer.data.readers.minari import read_minari
from gym_transfer.data.readers.names import Names
from gym_transfer.policy import ActionFunction, Policy
from gym_transfer.states import batches, describe
from gym_transfer.states.batches import Batch

_PLAIN_ARRAYS = ("terminated", "lengths", "begins_at_reset", "end_is_seen")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Trajectories:
    """Episodes of recorded steps. Get them from `collect`, `load`, or one of the ``from_`` methods.

    ``len(data)`` is the number of steps, and ``data + more`` holds the episodes of both. An episode of n steps has
    n + 1 observations, each stored once and in its own dtype. ``Dict`` and ``Tuple`` values are dicts and tuples of
    arrays.

    Attributes:
        observations: The observations of one episode after another. `rows` says which belong to each step.
        actions: The action of each step.
        rewards: The reward of each step, or None if none were recorded.
        terminated: Whether each step ended its episode for good. A time limit does not.
        lengths: The number of steps in each episode.
        begins_at_reset: Whether each episode is whole at its front. The oldest in a full replay buffer are not.
        end_is_seen: Whether each episode's last observation was recorded. If not, its row repeats the one before.
        goals: The goal of each episode, where the environment told one.
        hidden_states: On MiniGrid, the state behind each observation, ``"with_goal"`` and ``"without_goal"``.
        observation_space: The space of the observations, if it is known.
        action_space: The space of the actions, if it is known.

    >>> data = Trajectories.from_arrays([0, 1, 2], [1, 1], rewards=[0, 1], terminated=[0, 1])
    >>> data + data
    Trajectories(4 steps in 2 episodes)
    """

    observations: Batch
    actions: Batch
    rewards: np.ndarray | None
    terminated: np.ndarray
    lengths: np.ndarray
    begins_at_reset: np.ndarray
    end_is_seen: np.ndarray
    goals: tuple[Hashable, ...]
    hidden_states: dict[str, np.ndarray] = field(default_factory=dict)
    observation_space: gym.Space | None = None
    action_space: gym.Space | None = None
    given_rows: GivenRows | None = None

    def __post_init__(self) -> None:
        n_episodes = len(self.lengths)
        if not n_episodes:
            raise ValueError("the data holds no step with a successor or an ending")
        if self.lengths.min() < 1:
            raise ValueError("each episode must have a step")
        n_steps = int(self.lengths.sum())
        by_step = {"actions": self.actions, "terminated": self.terminated}
        if self.rewards is not None:
            by_step["rewards"] = self.rewards
        by_observation = {"observations": self.observations, "hidden_states": self.hidden_states}
        by_episode = {"begins_at_reset": self.begins_at_reset, "end_is_seen": self.end_is_seen}
        columns.check_lengths(by_step, n_steps, "the sum of the episodes")
        columns.check_lengths(by_observation, n_steps + n_episodes, "the sum of the episodes and their ends")
        columns.check_lengths(by_episode, n_episodes, "lengths")
        if len(self.goals) != n_episodes:
            raise ValueError(f"goals must name each of the {n_episodes} episodes, got {len(self.goals)}")

    # Reading

    @classmethod
    def collect(
        cls,
        env: Any,
        steps: int,
        policy: Policy | ActionFunction | None = None,
        seed: int = 0,
        *,
        epsilon: float = 0.0,
        hold: float = 3.0,
        new_levels: bool = False,
        progress: bool = True,
    ) -> "Trajectories":
        """Run an environment from a reset, and record exactly so many steps.

        It records what `RecordWorld` would: the extrinsic reward and, in a single environment, a timed goal reward in
        its constant form. A single MiniGrid environment is held to the level of ``seed``, and its hidden states are
        kept too. In a vector environment, they are kept if each part has a `RecordStateKey`.

        Args:
            env: One Gymnasium environment, a Gymnasium vector environment or one of SB3's.
            steps: The number of steps, summed over the environments.
            policy: Whatever has SB3's ``predict``, or a function from one observation to its action. By default all
                actions are random. An SB3 model sees through its own normaliser and frame stack, and gets its masks.
            seed: Seed of the first reset and of the random actions.
            epsilon: The chance that a random action takes the policy's place.
            hold: For how many steps a random action is held, on average. Held actions travel farther than fresh ones.
            new_levels: Let a single MiniGrid environment draw a new level at each reset, as other environments do.
            progress: Show a progress bar on a terminal.
        """
        from gym_transfer.collect.run import collect

        return cls(**collect(env, steps, policy, seed, epsilon, hold, new_levels, progress))

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: Any,
        rewards: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        next_observations: Any = None,
        *,
        observation_space: gym.Space | None = None,
        action_space: gym.Space | None = None,
    ) -> "Trajectories":
        """Read arrays, lists or pandas columns that have a row for each step, in the order of time.

        Without ``next_observations``, a step's successor is the next row, and an episode's last step has none. If that
        step terminated, it is kept as an ending in an unknown state. Otherwise it is left out. Alternatively,
        ``observations`` may hold one more row for each episode, after its last step.

        Args:
            observations: What was seen before each step. ``Dict`` values are a dict of columns or a list of dicts.
            actions: What was done.
            rewards: What each step paid.
            terminated: Whether it ended its episode for good: D4RL's ``terminals``.
            truncated: Whether it was the last for another reason: D4RL's ``timeouts``, and OGBench's ``terminals``.
            next_observations: What was seen after it. A new episode also begins wherever the next row differs.
            observation_space: If it is given, the values are checked now, and otherwise at ``fit``.
            action_space: Likewise.

        Raises:
            ValueError: For unequal lengths, NaN, values outside a space, or episodes whose borders cannot be told.
        """
        steps = (observations, actions, rewards, terminated, truncated, next_observations)
        return cls(**read_arrays(*steps, observation_space, action_space))

    @classmethod
    def from_episodes(
        cls,
        episodes: Iterable[Any],
        *,
        names: Names | None = None,
        observation_space: gym.Space | None = None,
        action_space: gym.Space | None = None,
    ) -> "Trajectories":
        """Read a list of episodes. The other arguments are those of `load`.

        Each is a dict of columns under the names of `from_arrays`, or a list with such a dict for each step, or an
        object with such attributes. It may hold its last observation or not, and a flag may be one value for all of it.
        """
        return cls(**read_episodes(episodes, observation_space, action_space, names or {}))

    @classmethod
    def from_buffer(
        cls, buffer: Any, *, observation_space: gym.Space | None = None, time_limit: int | None = None
    ) -> "Trajectories":
        """Read an SB3 replay buffer, oldest step first, with observations and actions as the environment had them.

        Args:
            buffer: A model's ``replay_buffer``, plain, ``Dict`` or HER's.
            observation_space: The environment's. By default images are taken to have had their channels last.
            time_limit: The environment's, for a buffer with ``handle_timeout_termination=False``, which does not mark
                it.
        """
        from gym_transfer.data.readers.buffers import read_buffer  # this loads PyTorch

        return cls(**read_buffer(buffer, observation_space, time_limit))

    @classmethod
    def from_minari(cls, dataset: Any) -> "Trajectories":
        """Read a ``MinariDataset``, or the local one in this folder or of this id. Nothing is downloaded."""
        return cls(**read_minari(dataset))

    # Looking inside

    def __len__(self) -> int:
        return len(self.terminated)

    @property
    def n_episodes(self) -> int:
        """The number of episodes."""
        return len(self.lengths)

    @property
    def last_steps(self) -> np.ndarray:
        """The number of each episode's last step."""
        return np.cumsum(self.lengths) - 1

    @property
    def truncated(self) -> np.ndarray:
        """Whether each step was cut off, by a time limit or by the end of the recording."""
        is_last = np.zeros(len(self), dtype=bool)
        is_last[self.last_steps] = True
        return is_last & ~self.terminated

    @property
    def rows(self) -> np.ndarray:
        """The row in `observations` from which each step was taken. Its successor is the next row."""
        return np.arange(len(self)) + np.repeat(np.arange(self.n_episodes), self.lengths)

    def steps(self) -> tuple[Batch, Batch, Batch]:
        """Return the observations, the actions and the next observations, each with a row for each step."""
        rows = self.rows
        return batches.select(self.observations, rows), self.actions, batches.select(self.observations, rows + 1)

    def in_spaces(self, observation_space: gym.Space | None, action_space: gym.Space | None) -> "Trajectories":
        """Return the same data as values of these spaces, or refuse it. A space that is None is not checked."""
        data = self
        given = self.given_rows
        if self.observation_space is None and observation_space is not None:
            row_name = columns.plain_row_name if given is None else given.name_observation
            observations = columns.conform("observations", self.observations, observation_space, row_name=row_name)
            data = replace(data, observations=observations, observation_space=observation_space)
        if self.action_space is None and action_space is not None:
            row_name = columns.plain_row_name if given is None else given.name_action
            actions = columns.conform_actions(self.actions, action_space, row_name)
            data = replace(data, actions=actions, action_space=action_space)
        columns.check_same_space("observations", data.observation_space, observation_space)
        columns.check_same_space("actions", data.action_space, action_space)
        return data

    def split_by_goal(self) -> Iterator["Trajectories"]:
        """Yield each run of episodes that share a goal. The parts share their arrays with the whole."""
        episode = 0
        step = 0
        for _, run in groupby(self.goals):
            episodes = slice(episode, episode + len(list(run)))
            steps = slice(step, step + int(self.lengths[episodes].sum()))
            rows = slice(steps.start + episodes.start, steps.stop + episodes.stop)
            yield replace(
                self,
                observations=batches.select(self.observations, rows),
                hidden_states=batches.select(self.hidden_states, rows),
                actions=batches.select(self.actions, steps),
                rewards=None if self.rewards is None else self.rewards[steps],
                terminated=self.terminated[steps],
                lengths=self.lengths[episodes],
                begins_at_reset=self.begins_at_reset[episodes],
                end_is_seen=self.end_is_seen[episodes],
                goals=self.goals[episodes],
                given_rows=None,
            )
            episode = episodes.stop
            step = steps.stop

    # Combining

    def __add__(self, other: "Trajectories") -> "Trajectories":
        if not isinstance(other, Trajectories):
            return NotImplemented
        return concatenate([self, other])

    def __radd__(self, other: object) -> "Trajectories":
        if isinstance(other, int) and other == 0:  # sum() starts from this
            return self
        return NotImplemented

    # Storing

    def save(self, path: storage.PathLike) -> None:
        """Write the data, compressed."""
        arrays = {name: getattr(self, name) for name in _PLAIN_ARRAYS}
        if self.rewards is not None:
            arrays["rewards"] = self.rewards
        header = {"goals": storage.keys_to_json(self.goals)}
        for name in ("observations", "actions", "hidden_states"):
            header[name] = batches.pack(getattr(self, name), name, arrays)
        described: dict[str, Any] = {
            "observation_space": describe.space_to_json(self.observation_space),
            "action_space": describe.space_to_json(self.action_space),
        }
        storage.save(path, "trajectories", header | described, arrays)

    @classmethod
    def load(
        cls,
        path: storage.PathLike,
        *,
        names: Names | None = None,
        observation_space: gym.Space | None = None,
        action_space: gym.Space | None = None,
    ) -> "Trajectories":
        """Read a file of ours, a Minari data set, named arrays in an ``.npz`` or HDF5 file, or a CSV log.

        The layouts of D4RL, d3rlpy, OGBench, stable-baselines and imitation are known. Nothing is unpickled. An array
        or a column that is not understood is named in a warning.

        Args:
            path: The file, or the folder or the id of a local Minari data set.
            names: The role of each array or column whose name is not a usual one, such as ``{"over": "terminated"}``.
                None leaves one out.
            observation_space: If it is given, the values are checked now, and otherwise at ``fit``.
            action_space: Likewise.
        """
        fields = read_file(path, names or {}, (observation_space, action_space))
        data = cls._load_ours(path) if fields is None else cls(**fields)
        return data.in_spaces(observation_space, action_space)

    @classmethod
    def _load_ours(cls, path: storage.PathLike) -> "Trajectories":
        def build(header: dict[str, Any], arrays: storage.Arrays) -> "Trajectories":
            fields: dict[str, Any] = {name: arrays[name] for name in _PLAIN_ARRAYS}
            for name in ("observations", "actions", "hidden_states"):
                fields[name] = batches.unpack(header[name], arrays)
            for name in ("observation_space", "action_space"):
                fields[name] = describe.space_from_json(header[name])
            return cls(rewards=arrays.get("rewards"), goals=storage.keys_from_json(header["goals"]), **fields)

        return storage.load(path, "trajectories", build)

    def __getstate__(self) -> dict[str, Any]:
        # MiniGrid's mission space holds a function, which plain pickle refuses.
        described = describe.space_to_json(self.observation_space)
        return vars(self) | {"observation_space": describe.space_from_json(described)}

    def __repr__(self) -> str:
        return f"Trajectories({len(self):,} steps in {self.n_episodes:,} episodes)"


def check_trajectories(data: object) -> Trajectories:
    """Return ``data`` if it is a `Trajectories`."""
    if not isinstance(data, Trajectories):
        raise TypeError(f"data must be Trajectories, from its collect, load or from_arrays; got {data!r:.200}")
    return data


def _in_common_spaces(parts: Sequence[Trajectories]) -> list[Trajectories]:
    """Bring all parts into the spaces that any of them knows."""
    observation_spaces = [part.observation_space for part in parts if part.observation_space is not None]
    action_spaces = [part.action_space for part in parts if part.action_space is not None]
    return [part.in_spaces(next(iter(observation_spaces), None), next(iter(action_spaces), None)) for part in parts]


def _forms(data: Trajectories) -> dict[str, tuple[int, ...]]:
    arrays = batches.named_arrays(data.observations, "observations") | batches.named_arrays(data.actions, "actions")
    return {name: array.shape[1:] for name, array in arrays.items()}


def concatenate(parts: Sequence[Trajectories]) -> Trajectories:
    """Return the episodes of all parts, one after another."""
    parts = _in_common_spaces(parts)
    first = parts[0]
    for part in parts:
        if _forms(part) != _forms(first):
            raise ValueError(f"the data sets have rows of different shapes: {_forms(first)} and {_forms(part)}")
        if (part.rewards is None) != (first.rewards is None):
            raise ValueError("one data set has rewards and the other has none; fit them one after the other")
        if part.hidden_states.keys() != first.hidden_states.keys():
            raise ValueError("the data sets do not hold the same hidden MiniGrid states; fit them one after the other")

    names = ["observations", "actions", "hidden_states", *_PLAIN_ARRAYS]
    if first.rewards is not None:
        names.append("rewards")
    joined = {name: batches.concatenate([getattr(part, name) for part in parts]) for name in names}
    goals = tuple(goal for part in parts for goal in part.goals)
    return replace(first, **joined, goals=goals, given_rows=None)
