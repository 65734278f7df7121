"""A model of a world that outlives its tasks."""

import os
import warnings
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from gym_transfer import _checks, storage
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.data.transition import Transition
from gym_transfer.graphs.counts import Counts
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.graphs.revision import revise
from gym_transfer.mdp import FiniteMDP, QTable
from gym_transfer.mdp.assemble import Steps, check_numbered_size
from gym_transfer.states import Codec, KeyFunction, describe
from gym_transfer.worlds import task_steps
from gym_transfer.worlds.counted import conflicts, records
from gym_transfer.worlds.task_steps import TaskSteps
from gym_transfer.worlds.tasks import MISSING_REWARDS, ObservationFunction, TaskArguments, goal_key

if TYPE_CHECKING:
    from gym_transfer.worlds.counted.named_tasks import BareWorld

Dynamics = dict[tuple[Hashable, int], dict[Hashable, int]]
"""For a state's key and an action's column, how often each next key followed."""


class WorldModel:
    """Counts of (state, action, next state), which carry over to a new task, and this task's rewards and endings.

    It learns beside any agent through `RecordWorld`, `VectorRecordWorld` or `WorldModelCallback`, inside an `Explorer`,
    or from recorded data through `fit`. Memory grows with the distinct transitions, not with the steps.

    Args:
        observation_space: The space of the states.
        action_space: A Discrete space.
        state_key: Maps an observation to its state; needed for continuous observations.

    Attributes:
        codec: The spaces and the ``state_key``. Its plans and MDPs inherit them.
        graph: The `TransitionGraph` of all tasks, less the edges that a later one has contradicted. Give it to
            shaping, or merge it into an embedding's.
        counts: The counts themselves, between the graph's nodes.
        known_goal: The present task's goal, if a recorder could tell it.

    >>> world = WorldModel(gym.spaces.Discrete(3), gym.spaces.Discrete(2))
    >>> world.observe(0, 1, 0.0, 1, False)
    >>> world.observe(1, 1, 1.0, 2, True)
    >>> world.plan(gamma=0.5).tolist()
    [[-inf, 0.5], [-inf, 1.0], [0.0, 0.0]]
    """

    def __init__(
        self, observation_space: gym.Space, action_space: gym.Space, state_key: KeyFunction | None = None
    ) -> None:
        actions = _checks.discrete_actions(action_space)
        self.codec = Codec.for_learning(observation_space, actions, state_key)
        self.graph = TransitionGraph()
        self.counts = Counts(int(actions.n))
        self.known_goal: Hashable = None
        self.process = os.getpid()  # tells a worker's copy from the original
        self._bare: BareWorld | None = None
        self._warned_of_new_task = False
        self._warned_of_mixed_states = False

    @property
    def observation_space(self) -> Any:
        """The space of the states."""
        return self.codec.observation_space

    @property
    def action_space(self) -> Any:
        """The Discrete space of the actions."""
        return self.codec.action_space

    @property
    def state_key(self) -> KeyFunction | None:
        """The function from an observation to its state, if there is one."""
        return self.codec.state_key

    @property
    def n_states(self) -> int:
        """How many states were seen, in all tasks."""
        return self.graph.n_states

    # Recording

    def key(self, state: object) -> Hashable:
        """Return the key under which `graph` knows an observation."""
        return self.codec.key(state, self.graph.nodes, "world model")

    def node(self, state: object, key: Hashable) -> int:
        """Return the node in `graph` of an observation that has this key, and add it if it is new."""
        node = self.graph.nodes.get(key)
        if node is None:
            self._note_kind_of_state(was_read_from_env=isinstance(state, bytes))
            self.codec.remember(key, state)
            node = self.graph.node(key)
        return node

    def _note_kind_of_state(self, was_read_from_env: bool) -> None:
        """Mark the codec as hidden once states arrive as keys, and warn if they arrive in both ways."""
        is_mixed = self.n_states > 0 and self.state_key is None and was_read_from_env != self.codec.hidden
        if is_mixed and isinstance(self.observation_space, gym.spaces.Dict | gym.spaces.Box):
            self._warn_of_mixed_states()
        if was_read_from_env:
            self.codec.hidden = True

    def _warn_of_mixed_states(self) -> None:
        if self._warned_of_mixed_states:
            return
        self._warned_of_mixed_states = True
        warnings.warn(
            "this world model now holds both observations and states that were read from a MiniGrid environment. "
            "They never match, so nothing carries from one kind to the other; give it a state_key of the observation",
            stacklevel=5,
        )

    def begin(self, env: int, state: object) -> None:
        """Record an episode's first state. ``env`` is the number of its environment, and makes no difference."""
        key = self.key(state)
        node = self.node(state, key)
        self.graph.arrive(None, key)
        self.counts.start(node)

    def listen(self, transition: Transition) -> None:
        """`observe`, for a recorder."""
        self.observe(
            transition.state, transition.action, transition.reward, transition.next_state, transition.terminated
        )

    def observe(self, state: object, action: int, reward: float, next_state: object, terminated: bool) -> None:
        """Record one step. A time limit is no termination."""
        # Everything is checked before anything is recorded, so a refused step leaves no trace.
        key = self.key(state)
        next_key = self.key(next_state)
        column = self.codec.column(action)
        reward = _checks.finite_reward(reward)
        node = self.node(state, key)
        self.count(node, column, reward, self.node(next_state, next_key), bool(terminated))

    def fit(self, data: Trajectories) -> "WorldModel":
        """Add recorded steps to the present task, as if they were recorded live, and return the model.

        A new task begins wherever the data knows that its goal has moved. Data that is refused changes nothing.
        """
        from gym_transfer.worlds.counted import fitting  # this loads Numba, which recording does not need

        fitting.fit(self, data)
        return self

    def observe_from(self, node: int, column: int, reward: float, next_state: object, terminated: bool) -> int:
        """`observe` for an agent that knows its node in `graph` and its action's column. Returns the next node."""
        reward = _checks.finite_reward(reward)
        next_node = self.node(next_state, self.key(next_state))
        self.count(node, column, reward, next_node, bool(terminated))
        return next_node

    def count(self, node: int, column: int, reward: float, next_node: int, terminated: bool, count: int = 1) -> None:
        """Record a step between two nodes ``count`` times. Nothing is checked."""
        next_key = self.graph.keys[next_node]
        self.graph.arrive(node, next_key, count)
        counts = self.counts
        pair = node * counts.n_actions + column
        if conflicts.contradicts_known_ending(counts, pair, next_node, terminated):
            self._warn_of_a_new_task(next_key)
        counts.add(pair, next_node, terminated, reward, count)
        if counts.revised:
            revise(self.graph, counts)

    def _warn_of_a_new_task(self, key: Hashable) -> None:
        if self._warned_of_new_task:
            return
        self._warned_of_new_task = True
        warnings.warn(
            f"entering state {key!r} has always ended the episode, or never, and now differs. If the task has "
            "changed, call new_task() first, or the model will average the two",
            stacklevel=4,
        )

    # Changing the task

    def new_task(self) -> None:
        """Forget the rewards, the endings and the starts. The dynamics become a prior, which experience overrules."""
        self.counts = self.counts.next_task()
        self.known_goal = None
        self._warned_of_new_task = False

    def goal_moved(self) -> None:
        """`new_task`, for a recorder that has noticed another goal. It does nothing if the task is still empty."""
        if self.counts.entered:
            self.new_task()

    def dynamics(self, carried_only: bool = False) -> Dynamics:
        """Return what is believed of each state's key and each action's number: how often each next key followed."""
        keys = self.graph.keys
        counts = self.counts if carried_only else self.counts.next_task()
        dynamics: Dynamics = {}
        for pair, successors in counts.carried.items():
            node, column = divmod(pair, counts.n_actions)
            dynamics[keys[node], column] = {keys[successor]: count for successor, count in successors.items()}
        return dynamics

    def set_prior(self, dynamics: Dynamics) -> None:
        """Replace all that was carried by another world's `dynamics`. This task's own steps stay, and overrule it."""
        n_actions = self.counts.n_actions
        carried = []
        for (key, column), successors in dynamics.items():
            for next_key, count in successors.items():
                pair = self.graph.node(key) * n_actions + column
                carried.append((pair, self.graph.node(next_key), count))
        self.counts = records.with_carried(self.counts, carried)

        self.graph.clear_edges()
        for pair in self.counts.pairs():
            for successor in self.counts.dynamics(pair):
                self.graph.link(pair // n_actions, successor)
        revise(self.graph, self.counts)

    # Planning

    def _bare_world(self, arguments: TaskArguments) -> "BareWorld":
        from gym_transfer.worlds.counted.named_tasks import BareWorld

        if self._bare is None or not self._bare.is_current(self.counts, arguments.reversible):
            self._bare = BareWorld(self.counts, self.graph, self.codec, arguments.reversible)
        return self._bare

    def _goal_nodes(self, arguments: TaskArguments) -> list[int]:
        goals = arguments.listed_goals()
        keys = [goal_key(goal, self.codec) for goal in goals]
        return self._bare_world(arguments).goal_nodes(goals, keys)

    def _task(self, arguments: TaskArguments) -> TaskSteps:
        if arguments.reward is not None:
            return self._bare_world(arguments).function_task(arguments.reward, arguments.terminal)
        if not arguments.is_recorded:
            return self._bare_world(arguments).goal_task(self._goal_nodes(arguments))
        if self.counts.missing_rewards:
            warnings.warn(MISSING_REWARDS, stacklevel=3)
        return TaskSteps.recorded(self.counts, self.counts.estimate())

    def to_mdp(
        self,
        notes: Sequence[str] = (),
        seed: int | None = None,
        *,
        goal: Any = None,
        goals: Any = None,
        reward: ObservationFunction | None = None,
        terminal: ObservationFunction | None = None,
        reversible: bool = False,
    ) -> FiniteMDP:
        """Return the estimate of the present task, or of one that is named as in `plan`.

        Untried actions are unavailable. A named task starts where the recorded one did, but never in one of its ends.

        Args:
            notes: Further notes for the MDP.
            seed: The seed that drew the world, for the MDP to keep.
            goal: As in `plan`.
            goals: As in `plan`.
            reward: As in `plan`.
            terminal: As in `plan`.
            reversible: As in `plan`.
        """
        arguments = TaskArguments(goal, goals, reward, terminal, bool(reversible))
        arguments.check()
        check_numbered_size(self.codec)
        origin = f"estimated from {self.counts.steps:,} steps"
        if self.counts.carried_steps:
            origin += f" and {self.counts.carried_steps:,} of earlier tasks"
        if not arguments.is_recorded:
            origin += ", for a task that was given and never run"
        return task_steps.to_mdp(self._task(arguments), self.graph.keys, self.codec, notes=[origin, *notes], seed=seed)

    def plan(
        self,
        gamma: float = 0.99,
        *,
        goal: Any = None,
        goals: Any = None,
        reward: ObservationFunction | None = None,
        terminal: ObservationFunction | None = None,
        reversible: bool = False,
    ) -> QTable:
        """Return the optimal table of the present task, or of a named one. It takes no step, and changes nothing.

        There is no optimism. An untried action is worth ``-inf``. A state with no known way out has a row of zeros, and
        entering it is valued like staying there for ever at the usual cost of a step, or at none.

        In a named task, the recorded one's wins neither pay nor end the episode. Its other endings, such as holes,
        stay, unless ``terminal`` is given.

        Args:
            gamma: The discount.
            goal: An observation. Entering its state pays 1 and ends the episode.
            goals: Several of them, any of which will do.
            reward: Gives what a step pays, from the observation that it enters. Under a ``state_key``, it is shown the
                first observation that was seen of each state.
            terminal: Tells whether entering an observation ends the episode.
            reversible: Assume that each winning step of the recorded task can be undone, by the action that undoes it
                elsewhere. No episode has left the recorded goal, so otherwise no route leads out of it or through it.

        Returns:
            A row for each observation if they are ``Discrete``, and otherwise for each state that was seen. Its
            ``covers`` says from which states it knows a route to a goal or, in other tasks, any action.

        Raises:
            ValueError: If no goal was ever seen, or no known step enters one.
        """
        arguments = TaskArguments(goal, goals, reward, terminal, bool(reversible))
        arguments.check()
        gamma = self._check_planning(gamma)
        if arguments.is_recorded or reward is not None:
            return task_steps.solve(self._task(arguments), self.graph.keys, self.codec, gamma)
        return self._bare_world(arguments).plan_for_goals(self._goal_nodes(arguments), gamma)

    def _check_planning(self, gamma: float) -> float:
        check_numbered_size(self.codec)
        return _checks.number("gamma", gamma, 0, 1, "()")

    def solve(self, steps: Steps, gamma: float) -> QTable:
        """Return the optimal table for other outcomes than the estimate's. `Explorer` plans with optimism in this way.

        Args:
            steps: Outcomes between the graph's nodes, such as ``counts.estimate()`` with some added.
            gamma: The discount.
        """
        gamma = self._check_planning(gamma)
        return task_steps.solve(TaskSteps.recorded(self.counts, steps), self.graph.keys, self.codec, gamma)

    # Combining

    def check_fits(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Refuse spaces that are not this world's."""
        self.codec.check_fits(observation_space, action_space, "world model")

    def merge(self, other: "WorldModel") -> None:
        """Add what ``other`` has seen of the same world and task. If its task differs, call its `new_task` first.

        It warns, before it changes anything, if the two tasks are known to differ.
        """
        check_world(other)
        self.check_fits(other.observation_space, other.action_space)
        if self.codec.identity() != other.codec.identity():
            raise ValueError(f"both models need the same state_key, got {self.state_key!r} and {other.state_key!r}")
        difference = self._task_difference(other)
        if difference is not None:
            warnings.warn(
                f"the two models hold different tasks ({difference}), and merging averages their rewards and endings. "
                "To add only the dynamics, call the other's new_task() first",
                stacklevel=2,
            )
        if other.n_states:
            self._note_kind_of_state(other.codec.hidden)

        self.graph.merge(other.graph)
        nodes = np.array([self.graph.nodes[key] for key in other.graph.keys], dtype=np.int64)
        self.counts = records.merged(self.counts, other.counts, nodes)
        self.codec.examples = other.codec.examples | self.codec.examples
        if self.known_goal is None:
            self.known_goal = other.known_goal

    def _task_difference(self, other: "WorldModel") -> str | None:
        """Describe a way in which the two models' tasks are known to differ, if there is one."""
        if not (self.counts.steps and other.counts.steps):
            return None
        if None not in (self.known_goal, other.known_goal) and self.known_goal != other.known_goal:
            return f"their goals are {self.known_goal} and {other.known_goal}"
        nodes = [self.graph.nodes.get(key, -1) for key in other.graph.keys]
        node = conflicts.find_conflict(self.counts, other.counts, nodes)
        if node is None:
            return None
        return f"entering state {self.graph.keys[node]!r} pays or ends differently"

    # Storing

    def to_bytes(self) -> bytes:
        """Return the contents of the file that `save` writes."""
        header, arrays = self.graph.to_parts()
        for more_header, more_arrays in (self.codec.to_parts(self.graph.keys), records.to_parts(self.counts)):
            header |= more_header
            arrays |= more_arrays
        header["goal"] = storage.keys_to_json([self.known_goal])
        return storage.pack("world", header, arrays)

    def save(self, path: storage.PathLike) -> None:
        """Write the model, with its present task."""
        storage.write_atomically(path, self.to_bytes())

    @classmethod
    def load(cls, path: storage.PathLike | bytes, *, state_key: KeyFunction | None = None) -> "WorldModel":
        """Read what `save` wrote. Pass a ``state_key`` of your own again; ours are stored."""

        def build(header: dict[str, Any], arrays: storage.Arrays) -> "WorldModel":
            if header["version"] == 1:
                header = _upgrade_version_1(header)
            graph = TransitionGraph.from_parts(header, arrays)
            codec: Any = Codec.from_parts(header, arrays, graph.keys, state_key)
            describe.require_key(codec.state_key)
            world = cls(codec.observation_space, codec.action_space, codec.state_key)
            world.codec = codec
            world.graph = graph
            world.counts = records.from_parts(header, arrays, graph.n_states, world.counts.n_actions)
            (world.known_goal,) = storage.keys_from_json(header["goal"])
            return world

        return storage.load(path, "world", build)

    def __getstate__(self) -> tuple[bytes, Codec, int]:
        # Pickles hold the versioned format rather than our attributes. The codec carries the user's state_key.
        return self.to_bytes(), Codec(state_key=self.state_key), self.process

    def __setstate__(self, state: tuple[bytes, Any, int]) -> None:
        data, carrier, process = state
        state_key = carrier.state_key if isinstance(carrier, Codec) else carrier  # 0.2.0 pickled the bare function
        vars(self).update(vars(self.load(data, state_key=state_key)))
        self.process = process

    def __repr__(self) -> str:
        return f"WorldModel({self.n_states} states, {len(self.counts.pairs())} pairs, {self.counts.steps} steps here)"


def _upgrade_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """Version 1 named its spaces in a list, and knew no goal."""
    observations, actions = header["spaces"]
    return header | {"space": observations, "first_action": actions["start"], "n_actions": actions["n"], "goal": [None]}


def check_world(world: object) -> WorldModel:
    """Return ``world`` if it is a model."""
    if not isinstance(world, WorldModel):
        raise TypeError(f"world must be a WorldModel(env.observation_space, env.action_space), got {world!r}")
    return world
