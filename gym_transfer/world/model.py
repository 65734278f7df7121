"""A model of a world that outlives its tasks."""

import math
import os
import warnings
from collections.abc import Hashable, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import _checks, storage
from gym_transfer.data.transition import Transition
from gym_transfer.mdp import FiniteMDP, QTable
from gym_transfer.mdp.assemble import Steps, assemble, own_numbering
from gym_transfer.mdp.qfiles import examples_from_arrays, examples_to_arrays
from gym_transfer.states import KeyFunction, describe
from gym_transfer.states.keys import observation_key
from gym_transfer.states.observations import check_observation, observation_of
from gym_transfer.world.counts import Counts
from gym_transfer.world.graph import TransitionGraph
from gym_transfer.world.records import check_records, from_records, merged, to_records
from gym_transfer.world.revision import revise

Dynamics = dict[tuple[Hashable, int], dict[Hashable, int]]

_SURE = 5  # times that a step must have ended one way, for the other way to be worth a warning


class WorldModel:
    """Counts of (state, action, next state), which carry over to a new task, and this task's rewards and endings.

    It learns beside any agent through `RecordWorld`, `VectorRecordWorld` or `WorldModelCallback`, inside an `Explorer`,
    or from `observe`. Memory grows with the distinct transitions, not with the steps.

    Args:
        observation_space: The space of the states.
        action_space: A Discrete space.
        state_key: Maps an observation to its state; needed for continuous observations.

    Attributes:
        graph: The `TransitionGraph` of all tasks, less the edges that a later one has contradicted. Give it to
            shaping, or merge it into an embedding's.
        counts: The counts themselves, between the graph's nodes.

    >>> world = WorldModel(gym.spaces.Discrete(3), gym.spaces.Discrete(2))
    >>> world.observe(0, 1, 0.0, 1, False)
    >>> world.observe(1, 1, 1.0, 2, True)
    >>> world.plan(gamma=0.5).tolist()
    [[-inf, 0.5], [-inf, 1.0], [0.0, 0.0]]
    """

    def __init__(
        self, observation_space: gym.Space, action_space: gym.Space, state_key: KeyFunction | None = None
    ) -> None:
        self.action_space = _checks.discrete_actions(action_space)
        self._key = observation_key(observation_space, state_key)
        self.observation_space, self.state_key = observation_space, state_key
        self.graph, self.counts = TransitionGraph(), Counts(int(self.action_space.n))
        self.process = os.getpid()  # tells a worker's copy from the original
        self._examples: dict[Hashable, object] = {}
        self._hidden = self._warned = False

    @property
    def n_states(self) -> int:
        """How many states were seen, in all tasks."""
        return self.graph.n_states

    def key(self, state: object) -> Hashable:
        """The key under which `graph` knows an observation."""
        key = self._key(state)
        if key not in self.graph.nodes or self.state_key is not None:
            check_observation(state, key, self.observation_space, self.state_key is not None, "world model")
        return key

    def _node(self, state: object, key: Hashable) -> int:
        if (node := self.graph.nodes.get(key)) is None:
            node, space = self.graph.node(key), self.observation_space
            self._hidden |= isinstance(state, bytes)
            if not self._hidden and space.is_np_flattenable and (self.state_key or observation_of(key, space) is None):
                self._examples[key] = deepcopy(state)
        return node

    def begin(self, env: int, state: object) -> None:
        """Record an episode's first state. ``env`` is the number of its environment, and makes no difference."""
        self._node(state, key := self.key(state))
        self.counts.start(self.graph.arrive(None, key))

    def listen(self, transition: Transition) -> None:
        """`observe`, for a recorder."""
        self.observe(*transition[1:6])

    def observe(self, state: object, action: int, reward: float, next_state: object, terminated: bool) -> None:
        """Record one step. A time limit is no termination."""
        key, next_key, first = self.key(state), self.key(next_state), int(self.action_space.start)
        column = _checks.action(action, self.counts.n_actions, first) - first
        if not math.isfinite(reward := _checks.reward(reward)):
            raise ValueError(f"reward must be finite, got {reward}")
        node, end, terminated = self._node(state, key), self._node(next_state, next_key), bool(terminated)
        self.graph.arrive(node, next_key)
        endings = self.counts.task.get(pair := node * self.counts.n_actions + column, {})
        if (end, terminated) not in endings and (other := endings.get((end, not terminated))) and other.count >= _SURE:
            self._warn_of_a_new_task(next_key)
        self.counts.add(pair, end, terminated, reward)
        if self.counts.revised:
            revise(self.graph, self.counts)

    def _warn_of_a_new_task(self, key: Hashable) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"entering state {key!r} has always ended the episode, or never, and now differs. If the task has "
                "changed, call new_task() first, or the model will average the two",
                stacklevel=3,
            )

    def new_task(self) -> None:
        """Forget the rewards, the endings and the starts. The dynamics become a prior, which experience overrules."""
        self.counts, self._warned = self.counts.next_task(), False

    def dynamics(self, carried_only: bool = False) -> Dynamics:
        """What is believed of each state's key and each action's number: how often each next key followed."""
        keys, counts = self.graph.keys, self.counts
        return {
            (keys[pair // counts.n_actions], pair % counts.n_actions): {keys[end]: n for end, n in ends.items()}
            for pair, ends in (counts if carried_only else counts.next_task()).carried.items()
        }

    def set_prior(self, dynamics: Dynamics) -> None:
        """Replace all that was carried by another world's `dynamics`. This task's own steps stay, and overrule it."""
        node, width = self.graph.node, self.counts.n_actions
        rows = [(node(key) * width + a, node(end), n) for (key, a), ends in dynamics.items() for end, n in ends.items()]
        records = to_records(self.counts) | {"carried": np.array(rows, np.int64).reshape(-1, 3)}
        self.counts = from_records(records, width, self.counts.varied_rewards)
        self.graph.clear_edges()
        for pair in self.counts.pairs():
            for end in self.counts.dynamics(pair):
                self.graph.link(pair // width, end)
        revise(self.graph, self.counts)

    def _assemble(self, steps: Steps, **facts: Any) -> FiniteMDP:
        if not len(steps.pairs):
            raise ValueError("the world model has seen no step yet; let an agent run, or call observe()")
        counts, numbering = self.counts, own_numbering(self.observation_space, self.state_key)
        return assemble(
            steps,
            self.graph.keys,
            numbering,
            counts.n_actions,
            counts.starts,
            counts.live,
            exact=False,
            method="observed",
            **facts,
        )

    def to_mdp(self, notes: Sequence[str] = (), seed: int | None = None) -> FiniteMDP:
        """The estimate of the present task. Untried actions are unavailable; ``notes`` and ``seed`` are passed on."""
        carried = sum(sum(ends.values()) for ends in self.counts.carried.values())
        origin = f"estimated from {self.counts.steps:,} steps" + f" and {carried:,} of earlier tasks" * bool(carried)
        return self._assemble(self.counts.estimate(), notes=[origin, *notes], seed=seed)

    def plan(self, gamma: float = 0.99) -> QTable:
        """The optimal table of the estimate, without optimism.

        An untried action is worth ``-inf``. A state with no known way out has a row of zeros, and entering it is valued
        like staying there for ever at the usual cost of a step, or at none.

        Returns:
            A row for each observation if they are ``Discrete``, and otherwise for each state that was seen.
        """
        return self.solve(self.counts.estimate(), gamma)

    def solve(self, steps: Steps, gamma: float) -> QTable:
        """`plan` on other outcomes between the same nodes, such as ``counts.estimate()`` with some hope added."""
        from gym_transfer.mdp.planning import value_iteration

        gamma = _checks.number("gamma", gamma, 0, 1, "()")
        stranded = ~steps.terminated & ~np.isin(steps.next_states, steps.pairs // self.counts.n_actions)
        steps.rewards[stranded] += gamma * min(self.counts.usual_reward(), 0) / (1 - gamma)
        mdp = self._assemble(steps)
        return QTable(
            value_iteration(mdp, gamma)[: len(mdp.keys) if mdp.keys else getattr(self.observation_space, "n", 0)],
            gamma,
            mdp.keys,
            observation_space=None if self._hidden else self.observation_space,
            state_key=self.state_key,
            first_action=int(self.action_space.start),
            examples=dict(self._examples) or None,
        )

    def check_fits(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Refuse spaces that are not this world's."""
        ours, theirs = (self.observation_space, self.action_space), (observation_space, action_space)
        if list(map(describe.space_to_json, ours)) != list(map(describe.space_to_json, theirs)):
            raise ValueError(f"the world model was made for observations and actions {ours}, got {theirs}")

    def merge(self, other: "WorldModel") -> None:
        """Add what ``other`` has seen of the same world and task. If its task differs, call its `new_task` first."""
        self.check_fits(check_world(other).observation_space, other.action_space)
        if describe.key_to_json(self.state_key) != describe.key_to_json(other.state_key):
            raise ValueError(f"both models need the same state_key, got {self.state_key!r} and {other.state_key!r}")
        self.graph.merge(other.graph)
        nodes = np.array([self.graph.nodes[key] for key in other.graph.keys], dtype=np.int64)
        self.counts = merged(self.counts, other.counts, nodes)
        self._examples, self._hidden = other._examples | self._examples, self._hidden or other._hidden

    def to_bytes(self) -> bytes:
        """The contents of the file that `save` writes."""
        header, arrays = self.graph.to_parts()
        header |= {"spaces": list(map(describe.space_to_json, (self.observation_space, self.action_space)))}
        header |= {"state_key": describe.key_to_json(self.state_key), "hidden": self._hidden}
        header |= {"varied_rewards": self.counts.varied_rewards}
        arrays |= to_records(self.counts) | examples_to_arrays(self._examples, self.graph.keys, self.observation_space)
        return storage.pack("world", header, arrays)

    def save(self, path: storage.PathLike) -> None:
        """Write the model, with its present task."""
        storage.write_atomically(path, self.to_bytes())

    @classmethod
    def load(cls, path: storage.PathLike | bytes, *, state_key: KeyFunction | None = None) -> "WorldModel":
        """Read what `save` wrote. Pass the ``state_key`` again, unless it was none or a `BinningKey`."""

        def build(header: dict[str, Any], arrays: storage.Arrays) -> "WorldModel":
            observations, actions = map(describe.space_from_json, header["spaces"])
            world = cls(observations, actions, describe.key_from_json(header["state_key"], state_key))
            world.graph, world._hidden = TransitionGraph.from_parts(header, arrays), header["hidden"]
            check_records(arrays, world.n_states, world.counts.n_actions)
            world.counts = from_records(arrays, world.counts.n_actions, header["varied_rewards"])
            world._examples = examples_from_arrays(arrays, world.graph.keys, observations)
            return world

        return storage.load(path, "world", build)

    def __getstate__(self) -> tuple[bytes, KeyFunction | None, int]:
        return self.to_bytes(), self.state_key, self.process

    def __setstate__(self, state: tuple[bytes, KeyFunction | None, int]) -> None:
        vars(self).update(vars(self.load(state[0], state_key=state[1])), process=state[2])

    def __repr__(self) -> str:
        return f"WorldModel({self.n_states} states, {len(self.counts.pairs())} pairs, {self.counts.steps} steps here)"


def check_world(world: object) -> WorldModel:
    """Return ``world`` if it is a model."""
    if not isinstance(world, WorldModel):
        raise TypeError(f"world must be a WorldModel(env.observation_space, env.action_space), got {world!r}")
    return world
