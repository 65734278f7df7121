"""The part of a counted world that takes in steps and tasks. Fitting, exploring and checking all build on it."""

import warnings
from collections.abc import Hashable
from typing import Any

import gymnasium as gym

from gym_transfer import _checks
from gym_transfer.data.transition import Transition
from gym_transfer.graphs.counts import Counts
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.graphs.revision import revise
from gym_transfer.mdp import QTable
from gym_transfer.mdp.assemble import Steps, check_numbered_size
from gym_transfer.states import Codec, KeyFunction
from gym_transfer.states.actions import check_countable
from gym_transfer.worlds import task_steps
from gym_transfer.worlds.base import World
from gym_transfer.worlds.counted import changes, records
from gym_transfer.worlds.counted.changes import ChangeWatch
from gym_transfer.worlds.library.priors import Dynamics
from gym_transfer.worlds.task_steps import TaskSteps


class CountingWorld(World, abstract=True):
    """A graph of states, and the counts of the steps between them. `WorldModel` explains the attributes."""

    reads_keys = True
    notices_changes = True

    def __init__(
        self, observation_space: gym.Space, action_space: gym.Space, state_key: KeyFunction | None = None
    ) -> None:
        check_countable(action_space)
        codec = Codec.for_learning(observation_space, action_space, state_key)
        super().__init__(observation_space, action_space)
        self.codec = codec
        self.graph = TransitionGraph()
        self.counts = Counts(codec.n_actions)
        self.changes = ChangeWatch()

    @property
    def n_states(self) -> int:
        """How many states were seen, in all tasks."""
        return self.graph.n_states

    @property
    def n_steps(self) -> int:
        """The steps of this task, and those of earlier ones that are still believed."""
        return self.counts.steps + self.counts.carried_steps

    def sizes(self) -> dict[str, int]:
        return {"states": self.n_states}

    # Recording

    def key(self, state: object) -> Hashable:
        """Return the key under which `graph` knows an observation."""
        return self.codec.key(state, self.graph.nodes, "counted world")

    def node(self, state: object, key: Hashable) -> int:
        """Return the node in `graph` of an observation that has this key, and add it if it is new."""
        node = self.graph.nodes.get(key)
        if node is None:
            self._note_kind_of_state(was_read_from_env=isinstance(state, bytes))
            self.codec.remember(key, state)
            node = self.graph.node(key)
        return node

    def _note_kind_of_state(self, was_read_from_env: bool) -> None:
        """Mark the codec as hidden once states arrive as keys, and refuse them if they arrive in both ways."""
        is_mixed = self.n_states > 0 and self.state_key is None and was_read_from_env != self.codec.hidden
        if is_mixed and isinstance(self.observation_space, gym.spaces.Dict | gym.spaces.Box):
            raise ValueError(
                "this world would hold both observations and states that were read from a MiniGrid environment. "
                "They never match, so nothing would carry between them; give it a state_key of the observation"
            )
        if was_read_from_env:
            self.codec.hidden = True

    def begin(self, env: int, state: object) -> None:
        """Record an episode's first state. ``env`` is the number of its environment, and makes no difference."""
        key = self.key(state)
        node = self.node(state, key)
        self.expect_rewards()
        self.graph.arrive(None, key)
        self.counts.start(node)

    def listen(self, transition: Transition) -> None:
        """`observe`, for a recorder."""
        self.observe(
            transition.state, transition.action, transition.reward, transition.next_state, transition.terminated
        )

    def observe(
        self, state: Any, action: Any = None, reward: Any = None, next_state: Any = None, terminated: Any = None
    ) -> None:
        """Record one step, given as a `Transition` or by its five parts. A time limit is no termination."""
        if isinstance(state, Transition):
            self.listen(state)
            return
        if terminated is None:
            raise TypeError("observe takes a Transition, or a state, an action, a reward, a next state and terminated")
        # Everything is checked before anything is recorded, so a refused step leaves no trace.
        key = self.key(state)
        next_key = self.key(next_state)
        column = self.codec.column(action)
        reward = _checks.finite_reward(reward)
        node = self.node(state, key)
        self.expect_rewards()
        self.count_in_turn(node, column, reward, self.node(next_state, next_key), bool(terminated))

    def observe_from(self, node: int, column: int, reward: float, next_state: object, terminated: bool) -> int:
        """`observe` for an agent that knows its node in `graph` and its action's column. Returns the next node."""
        reward = _checks.finite_reward(reward)
        next_node = self.node(next_state, self.key(next_state))
        self.count_in_turn(node, column, reward, next_node, bool(terminated))
        return next_node

    def count_in_turn(self, node: int, column: int, reward: float, next_node: int, terminated: bool) -> None:
        """Record a step between two nodes, and begin a new task if the step proves that. Nothing is checked."""
        pair = node * self.counts.n_actions + column
        proved = None
        if self.notices_changes and not self.counts.missing_rewards:
            proved = self.changes.review(self.counts, pair, next_node, terminated, reward)
        self.count(node, column, reward, next_node, terminated)
        if proved is None:
            return
        counts = changes.next_task_from(self.counts, proved)
        self.begin_unannounced_task()
        self.counts = counts
        revise(self.graph, counts)
        warnings.warn(
            f"the task has changed: entering state {self.graph.keys[next_node]!r} now pays or ends otherwise. The "
            "world has begun a new task with the first such step; call new_task() yourself to lose none",
            stacklevel=4,
        )

    def count(self, node: int, column: int, reward: float, next_node: int, terminated: bool, count: int = 1) -> None:
        """Record a step ``count`` times, as part of the present task."""
        self.graph.arrive(node, self.graph.keys[next_node], count)
        counts = self.counts
        counts.add(node * counts.n_actions + column, next_node, terminated, reward, count)
        if counts.revised:
            revise(self.graph, counts)

    # Changing the task

    def new_task(self) -> None:
        """Forget the rewards, the endings and the starts. The dynamics become a prior, which experience overrules."""
        super().new_task()
        self.counts = self.counts.next_task()
        self.changes = ChangeWatch()

    def begin_unannounced_task(self) -> None:
        """`new_task`, where the steps call for it. The goal that a recorder has told stays."""
        goal = self.known_goal
        self.new_task()
        self.known_goal = goal

    def expect_rewards(self) -> None:
        """Steps with rewards follow. Those that came without any then count only as dynamics."""
        if self.counts.missing_rewards:
            self.begin_unannounced_task()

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

    # Solving

    def _checked_gamma(self, gamma: float | None) -> float:
        check_numbered_size(self.codec)
        return super()._checked_gamma(gamma)

    def solve(self, steps: Steps, gamma: float) -> QTable:
        """Return the optimal table for other outcomes than the estimate's. `Explorer` plans with optimism in this way.

        Args:
            steps: Outcomes between the graph's nodes, such as ``counts.estimate()`` with some added.
            gamma: The discount.
        """
        gamma = self._checked_gamma(gamma)
        return task_steps.solve(TaskSteps.recorded(self.counts, steps), self.graph.keys, self.codec, gamma)
