"""A model of a world that outlives its tasks."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gym_transfer import storage
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.mdp import FiniteMDP, QTable
from gym_transfer.mdp.assemble import check_numbered_size
from gym_transfer.states import Codec, KeyFunction, describe
from gym_transfer.worlds import task_steps
from gym_transfer.worlds.counted import conflicts, records
from gym_transfer.worlds.counted.changes import ChangeWatch
from gym_transfer.worlds.counted.check import check_counts
from gym_transfer.worlds.counted.counting import CountingWorld
from gym_transfer.worlds.counted.experience import counted_steps
from gym_transfer.worlds.counted.exploring.strategy import Seeking
from gym_transfer.worlds.counted.recognition import Recognizer
from gym_transfer.worlds.counted.reverse import NoReverse
from gym_transfer.worlds.library.priors import Dynamics
from gym_transfer.worlds.reports import Check
from gym_transfer.worlds.strategy import Setup
from gym_transfer.worlds.task_steps import TaskSteps
from gym_transfer.worlds.tasks import MISSING_REWARDS, Objective, ObservationFunction, Task

if TYPE_CHECKING:
    from gym_transfer.worlds.counted.named_tasks import BareWorld


class WorldModel(CountingWorld):
    """Counts of (state, action, next state), which carry over to a new task, and this task's rewards and endings.

    It learns beside any agent through `RecordWorld`, `VectorRecordWorld` or `WorldModelCallback`, inside an `Explorer`,
    or from recorded data through `fit`. Memory grows with the distinct transitions, not with the steps.

    Args:
        observation_space: The space of the states.
        action_space: ``Discrete``, or ``MultiDiscrete``, in which each combination of choices has a column.
        state_key: Maps an observation to its state; needed for continuous observations.

    Attributes:
        codec: The spaces and the ``state_key``. Its plans and MDPs inherit them.
        graph: The `TransitionGraph` of all tasks, less the edges that a later one has contradicted. Give it to
            shaping, or merge it into an embedding's.
        counts: The counts themselves, between the graph's nodes.
        known_goal: The present task's goal, if a recorder could tell it.

    >>> from gymnasium.spaces import Discrete
    >>> world = WorldModel(Discrete(3), Discrete(2))
    >>> world.observe(0, 1, 0.0, 1, False)
    >>> world.observe(1, 1, 1.0, 2, True)
    >>> world.plan(gamma=0.5).tolist()
    [[-inf, 0.5], [-inf, 1.0], [0.0, 0.0]]
    """

    kind = "world"
    version = 2

    _bare: Mapping[bool, "BareWorld"] = {}

    # Learning

    def fit(self, data: Trajectories) -> "WorldModel":
        """Add recorded steps to the present task, as if they were recorded live, and return the model.

        A new task begins wherever the data knows that its goal has moved. Data that is refused changes nothing.
        """
        from gym_transfer.worlds.counted import fitting  # this loads Numba, which recording does not need

        fitting.fit(self, data)
        return self

    def strategy(self, setup: Setup) -> Seeking:
        return Seeking(self, setup)

    # What it has learned

    @property
    def experience(self) -> Trajectories:
        """The counted steps of all tasks, each as an episode of its own, since their order is not kept.

        Their ``goals`` tell the carried steps from this task's. Carried ones have lost their rewards and endings, so
        with any of them there are no ``rewards``. A state is given as the first observation that was seen of it.
        """
        return counted_steps(self, with_carried=True)

    @property
    def task_experience(self) -> Trajectories:
        """The like of the present task alone. Each step has the mean reward of its outcome."""
        return counted_steps(self, with_carried=False)

    def check(self, data: Trajectories | None = None) -> Check:
        """Report how many of its actions were tried or, given some steps, how many of those it knows."""
        return check_counts(self, data)

    def log_likelihoods(self, candidates: Mapping[str, Dynamics]) -> dict[str, float]:
        """Return how well each of some other worlds' `dynamics` explains the present task's steps."""
        return Recognizer(candidates, self).scores

    # Planning

    def _bare_world(self, reversible: bool) -> "BareWorld":
        from gym_transfer.worlds.counted.named_tasks import BareWorld  # this loads Numba

        known = self._bare.get(reversible)
        if known is None or not known.is_current(self.counts):
            known = BareWorld(self.counts, self.graph, self.codec, reversible)
            self._bare = {**self._bare, reversible: known}
        return known

    def _bare_world_for(self, task: Task, reversible: bool | None) -> "BareWorld":
        """By default, the steps out of the recorded goal are guessed if the task cannot do without them."""
        if reversible is not None:
            return self._bare_world(bool(reversible))
        plain = self._bare_world(False)
        if not plain.may_be_cut_off:
            return plain
        targets = plain.targets(task)
        if plain.n_starts_that_reach(targets) == len(self.counts.starts):
            return plain
        try:
            guessed = self._bare_world(True)
        except NoReverse:
            return plain
        return guessed if guessed.n_starts_that_reach(targets) > plain.n_starts_that_reach(targets) else plain

    def _task_steps(self, task: Task, reversible: bool | None) -> TaskSteps:
        if task.goals is not None:
            bare_world = self._bare_world_for(task, reversible)
            return bare_world.goal_task(bare_world.goal_nodes(task))
        if not task.is_recorded:
            return self._bare_world_for(task, reversible).function_task(task)
        if reversible:
            raise ValueError(
                "reversible goes with goal, goals, reward or objective; the recorded task ends at its goal"
            )
        if self.counts.missing_rewards:
            raise ValueError(MISSING_REWARDS)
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
        reversible: bool | None = None,
        on: Any = None,
        objective: Objective | None = None,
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
            on: As in `plan`.
            objective: As in `plan`.
        """
        space = self.observation_space
        task = Task(space, goal=goal, goals=goals, on=on, reward=reward, terminal=terminal, objective=objective)
        check_numbered_size(self.codec)
        origin = f"estimated from {self.counts.steps:,} steps"
        if self.counts.carried_steps:
            origin += f" and {self.counts.carried_steps:,} of earlier tasks"
        if not task.is_recorded:
            origin += ", for a task that was given and never run"
        steps = self._task_steps(task, reversible)
        return task_steps.to_mdp(steps, self.graph.keys, self.codec, notes=[origin, *notes], seed=seed)

    def plan(
        self,
        gamma: float | None = 0.99,
        *,
        goal: Any = None,
        goals: Any = None,
        reward: ObservationFunction | None = None,
        terminal: ObservationFunction | None = None,
        reversible: bool | None = None,
        on: Any = None,
        objective: Objective | None = None,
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
                By default it is assumed only where a recorded start has no route without it.
            on: The entries that a goal gives, if not all: their numbers in a vector, or their keys in a ``Dict``. Every
                state that has those values is a goal.
            objective: Gives rewards and endings from whole steps. It is asked about each distinct step that is known.

        Returns:
            A row for each observation if they are ``Discrete``, and otherwise for each state that was seen. Its
            ``covers`` says from which states it knows a route to a goal or, in other tasks, any action.

        Raises:
            ValueError: If the task cannot be planned: a goal was never entered, no recorded start has a route to one,
                the rewards are missing or all 0, or ``gamma`` leaves nothing of the values.
        """
        space = self.observation_space
        task = Task(space, goal=goal, goals=goals, on=on, reward=reward, terminal=terminal, objective=objective)
        return self.plan_for(task, self._checked_gamma(gamma), reversible)

    def plan_for(self, task: Task, gamma: float, reversible: bool | None = None) -> QTable:
        if task.goals is None:
            return task_steps.solve(self._task_steps(task, reversible), self.graph.keys, self.codec, gamma)
        bare_world = self._bare_world_for(task, reversible)
        return bare_world.plan_for_goals(bare_world.goal_nodes(task), gamma)

    def coverage(self, plan: Any) -> dict[str, int]:
        start_rows = plan.rows([self.graph.keys[node] for node in self.counts.starts])
        return {
            "n_states": self.n_states,
            "covered_states": int(plan.covered.sum()),
            "starts": len(start_rows),
            "covered_starts": int(plan.covered[start_rows].sum()),
        }

    # Combining

    def merge(self, other: "WorldModel") -> None:
        """Add what ``other`` has seen of the same world. If its task is known to differ, only its dynamics count."""
        if not isinstance(other, WorldModel):
            raise TypeError(f"other must be a WorldModel(env.observation_space, env.action_space), got {other!r}")
        self.check_fits(other.observation_space, other.action_space)
        if self.codec.identity() != other.codec.identity():
            raise ValueError(f"both models need the same state_key, got {self.state_key!r} and {other.state_key!r}")
        difference = self._task_difference(other)
        if other.n_states:
            self._note_kind_of_state(other.codec.hidden)
        theirs = other.counts
        if difference is not None:
            warnings.warn(
                f"the two models hold different tasks ({difference}), so only the other's dynamics are added",
                stacklevel=2,
            )
            theirs = theirs.next_task()

        self.graph.merge(other.graph)
        nodes = np.array([self.graph.nodes[key] for key in other.graph.keys], dtype=np.int64)
        self.counts = records.merged(self.counts, theirs, nodes)
        self.changes = ChangeWatch()
        self.codec.examples = other.codec.examples | self.codec.examples
        if self.known_goal is None and difference is None:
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

    def to_parts(self) -> storage.Parts:
        header, arrays = self.graph.to_parts()
        for more_header, more_arrays in (self.codec.to_parts(self.graph.keys), records.to_parts(self.counts)):
            header |= more_header
            arrays |= more_arrays
        header["goal"] = storage.keys_to_json([self.known_goal])
        if self.changes.suspicions:
            header["suspicions"] = self.changes.to_json()
        return storage.Parts(header, arrays)

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        self.graph = TransitionGraph.from_parts(header, arrays)
        self.counts = records.from_parts(header, arrays, self.n_states, self.counts.n_actions)
        self.changes.restore(header.get("suspicions", {}))
        (self.known_goal,) = storage.keys_from_json(header["goal"])

    def to_bytes(self) -> bytes:
        """Return the contents of the file that `save` writes. Its codec holds the spaces and the arguments."""
        return storage.pack(self.kind, *self.to_parts(), self.version)

    @classmethod
    def load(cls, path: storage.PathLike | bytes, *, state_key: KeyFunction | None = None) -> "WorldModel":  # type: ignore[override]
        """Read what `save` wrote. Pass a ``state_key`` of your own again; ours are stored."""

        def build(header: dict[str, Any], arrays: storage.Arrays) -> "WorldModel":
            if header["version"] == 1:
                header = _upgrade_version_1(header)
            codec: Any = Codec.from_parts(header, arrays, storage.keys_from_json(header["keys"]), state_key)
            describe.require_key(codec.state_key)
            world = cls(codec.observation_space, codec.action_space, codec.state_key)
            world.codec = codec
            world.restore(header, arrays)
            return world

        return storage.load(path, cls.kind, build, cls.version)

    def contents(self) -> list[Any]:
        return [self.to_bytes(), self.state_key]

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
