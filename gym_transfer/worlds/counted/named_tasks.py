"""Tasks that are given in words, as goals or as a reward function, and were never run."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_transfer import _graphs
from gym_transfer.graphs.counts import Counts
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.mdp import FiniteMDP, QTable
from gym_transfer.mdp.assemble import Steps
from gym_transfer.mdp.backups import expected
from gym_transfer.mdp.planning import value_iteration
from gym_transfer.mdp.reach import NEVER, steps_to
from gym_transfer.states import Codec, batches, minigrid, observations
from gym_transfer.worlds import task_steps
from gym_transfer.worlds.counted.experience import observation_at
from gym_transfer.worlds.counted.reverse import steps_out_of_goals
from gym_transfer.worlds.task_steps import TaskSteps
from gym_transfer.worlds.tasks import Outcomes, Task, short

# Below this, a value has lost the digits that tell one route from another.
_SMALLEST_VALUE = 1e-300


class BareWorld:
    """What a counted world believes, less the recorded task's rewards and wins. Its other endings, such as holes, stay.

    Making it takes a pass over all counts, so a model keeps it for as long as it `is_current`.
    """

    def __init__(self, counts: Counts, graph: TransitionGraph, codec: Codec, reversible: bool) -> None:
        self.counts = counts
        self.graph = graph
        self.codec = codec
        self._made_at = self._moment()
        recorded = counts.estimate()
        task_steps.check_has_steps(recorded)
        n_outcomes = len(recorded.pairs)
        is_unseen = np.arange(n_outcomes) >= n_outcomes - len(counts.unseen_ends)
        wins = task_steps.wins(recorded.terminated, recorded.rewards, counts.usual_reward()) & ~is_unseen
        steps = recorded._replace(terminated=recorded.terminated & ~wins, rewards=np.zeros(n_outcomes))
        if reversible:
            guessed = steps_out_of_goals(recorded, wins, graph.n_states, counts.n_actions)
            steps = Steps(*map(np.append, steps, guessed))
            is_unseen = np.pad(is_unseen, (0, len(guessed.pairs)))

        self.steps = steps
        self._latest: tuple[Task, Outcomes] | None = None
        self.may_be_cut_off = bool(wins.any() and counts.starts)
        self._is_unseen = is_unseen
        self._is_entered = self._mark(steps.next_states[~is_unseen])
        self._may_end = self._mark(steps.next_states[steps.terminated & ~is_unseen])

    def _moment(self) -> tuple[int, ...]:
        return self.counts.steps, self.counts.starts.total(), self.graph.n_states

    def is_current(self, counts: Counts) -> bool:
        """Whether it was made from these counts, and they have not changed since."""
        return counts is self.counts and self._made_at == self._moment()

    def _mark(self, nodes: Any) -> np.ndarray:
        marked = np.zeros(self.graph.n_states, dtype=bool)
        marked[nodes] = True
        return marked

    def _task(self, steps: Steps, is_end: np.ndarray, usual_reward: float = 0.0) -> TaskSteps:
        """Return the task whose episodes end on entering the nodes that ``is_end`` marks, and never begin there."""
        enters_end = is_end[steps.next_states] & ~self._is_unseen
        steps = steps._replace(terminated=steps.terminated | enters_end)
        starts = {node: count for node, count in self.counts.starts.items() if not is_end[node]}
        left_for_unseen_ends = steps.next_states[self._is_unseen]
        live = left_for_unseen_ends[~is_end[left_for_unseen_ends]].tolist()
        return TaskSteps(steps, starts, live, usual_reward, is_lost=self._is_unseen)

    def targets(self, task: Task) -> list[int]:
        """Return the nodes that a task is about: its goals, or those that its best-paying steps enter."""
        if task.goals is not None:
            return self.goal_nodes(task)
        rewards = self._outcomes(task).rewards
        return np.unique(self.steps.next_states[~self._is_unseen][rewards == rewards.max()]).tolist()

    @cached_property
    def _backward_edges(self) -> Any:
        steps = self.steps
        goes_on = ~steps.terminated
        origins = steps.pairs[goes_on] // self.counts.n_actions
        return _graphs.edge_matrix(steps.next_states[goes_on], origins, self.graph.n_states)

    def n_starts_that_reach(self, nodes: Sequence[int]) -> int:
        """Return from how many of the recorded starts a known route leads to one of the nodes."""
        last_but_one = self.steps.pairs[self._mark(nodes)[self.steps.next_states]] // self.counts.n_actions
        hops = _graphs.hop_distances(self._backward_edges, np.union1d(nodes, last_but_one))
        return int(np.isfinite(hops[list(self.counts.starts)]).sum())

    # Goals

    def goal_nodes(self, task: Task) -> list[int]:
        """Return the nodes of the goals, or refuse those that no known step enters."""
        nodes = []
        problems = []
        # The headings in one of MiniGrid's cells are a single goal, of which any will do.
        by_place: dict[Hashable, tuple[Any, list[int]]] = {}
        for number, (goal, found) in enumerate(zip(task.goals or [], self._nodes_of_goals(task), strict=True)):
            place = goal.cell if isinstance(goal, minigrid.KeyAtCell) else number
            by_place.setdefault(place, (goal, []))[1].extend(found)
        for goal, matches in by_place.values():
            entered = [node for node in matches if self._is_entered[node]]
            if not matches:
                problems.append(f"the goal {short(goal)} was never seen")
            elif not entered:
                problems.append(f"the goal {short(goal)} has no known route, since no recorded step enters it")
            nodes += entered
        if len(problems) > 3:
            problems[3:] = [f"and likewise {len(problems) - 3:,} more"]
        if problems:
            raise ValueError(f"{'; '.join(problems)}. Record more steps, or name only goals that the data has reached")
        return nodes

    def _nodes_of_goals(self, task: Task) -> list[list[int]]:
        """Return the nodes that each goal stands for."""
        if task.on is None:
            nodes = [self.graph.nodes.get(_goal_key(goal, self.codec)) for goal in task.goals or []]
            return [[] if node is None else [node] for node in nodes]
        seen = self._observations(range(self.graph.n_states))
        if self.codec.state_key is None:
            distances = task.distances(batches.stack(seen, task.observation_space))
            return [np.flatnonzero(column == 0).tolist() for column in distances.T]

        # A state holds many observations. It has the goal's values if they can be put into one without leaving it.
        found = []
        for values in task.goal_values():
            keys = [self.codec.key(task.on.replaced(observation, values)) for observation in seen]
            found.append([node for node, key in enumerate(keys) if key == self.graph.keys[node]])
            if len(found[-1]) == len(seen) > 1:
                raise ValueError(f"the world's state_key does not tell states apart by the entries {task.on.labels}")
        return found

    def goal_task(self, nodes: Sequence[int]) -> TaskSteps:
        """Return the task in which entering one of the nodes pays 1 and ends the episode."""
        is_goal = self._mark(nodes)
        pays = is_goal[self.steps.next_states] & ~self._is_unseen
        return self._task(self.steps._replace(rewards=pays.astype(float)), is_goal)

    @cached_property
    def _mdp(self) -> FiniteMDP:
        """The MDP in which nothing pays."""
        return task_steps.to_mdp(self._task(self.steps, self._mark([])), self.graph.keys, self.codec)

    def plan_for_goals(self, nodes: Sequence[int], gamma: float) -> QTable:
        """Return the optimal table of `goal_task`. It covers the goals, and the states with a known route to one."""
        mdp = self._mdp
        # Without noise, one search gives the values. An ending in a goal would be hidden in the MDP's extra end.
        if mdp.deterministic and not self._may_end[nodes].any():
            is_goal = self._mark_rows(mdp, nodes)
            steps = steps_to(mdp, is_goal[mdp.transitions.indices])
            has_route = mdp.live & (steps != NEVER)
            values = _values_of_routes(mdp, np.where(has_route, steps, np.inf), is_goal, gamma)
        else:
            mdp = task_steps.to_mdp(self.goal_task(nodes), self.graph.keys, self.codec)
            has_route = mdp.live & (steps_to(mdp, mdp.outcome_rewards > 0) != NEVER)
            values = np.asarray(value_iteration(mdp, gamma))
            is_goal = self._mark_rows(mdp, nodes)

        covered = has_route | is_goal
        if self.counts.starts and not covered[self._start_rows].any():
            raise ValueError(
                "no known route leads to the goal from any state in which an episode began. Record more steps or, to "
                f"plan for the {np.count_nonzero(covered):,} other states that have one, call new_task() first"
            )
        _refuse_vanished_values(values, has_route & ~is_goal, gamma)
        return task_steps.as_plan(mdp, values, gamma, covered)

    def _mark_rows(self, mdp: FiniteMDP, nodes: Sequence[int]) -> np.ndarray:
        marked = np.zeros(mdp.n_states, dtype=bool)
        marked[self._rows(nodes)] = True
        return marked

    def _rows(self, nodes: Sequence[int]) -> np.ndarray:
        """Return the states of the MDP that these nodes are."""
        if not self.codec.numbered:
            return np.array(nodes, dtype=np.intp)
        return np.array([self.graph.keys[node] for node in nodes], dtype=np.intp) - self.codec.first_state

    @cached_property
    def _start_rows(self) -> np.ndarray:
        return self._rows(list(self.counts.starts))

    # Functions

    def function_task(self, task: Task) -> TaskSteps:
        """Return the task whose rewards, and perhaps endings, are given by functions."""
        is_seen = ~self._is_unseen
        outcomes = self._outcomes(task)
        steps = self.steps._replace(rewards=np.zeros(len(is_seen)))
        steps.rewards[is_seen] = outcomes.rewards
        is_end = self._mark([])
        if outcomes.endings is not None:
            steps = steps._replace(terminated=self._is_unseen.copy())
            steps.terminated[is_seen] = outcomes.endings
            is_end = self._is_entered & ~self._mark(steps.next_states[~steps.terminated])
            if not outcomes.endings.any():
                warnings.warn("terminal is false in every state that was seen, so no episode ends", stacklevel=5)
        goes_on = ~steps.terminated
        usual_reward = float(np.quantile(steps.rewards[goes_on], 0.5, method="lower")) if goes_on.any() else 0.0
        steps.rewards[self._is_unseen] = min(usual_reward, 0)
        if not steps.rewards.any():
            raise ValueError("reward is 0 in every state that was seen, so there is nothing to plan for")
        return self._task(steps, is_end, usual_reward)

    def _outcomes(self, task: Task) -> Outcomes:
        """Return those of the steps whose ends were seen. The user's functions are called once for each task."""
        if self._latest is None or self._latest[0] is not task:
            self._latest = (task, self._ask(task, Steps(*[column[~self._is_unseen] for column in self.steps])))
        return self._latest[1]

    def _ask(self, task: Task, steps: Steps) -> Outcomes:
        if task.objective is None:  # its functions take one observation, so each is asked about only once
            entered, positions = np.unique(steps.next_states, return_inverse=True)
            rewards, endings = task.on_entering(self._observations(entered.tolist()))
            return Outcomes(rewards[positions], None if endings is None else endings[positions])
        seen = batches.stack(self._observations(range(self.graph.n_states)), task.observation_space)
        origins, columns = np.divmod(steps.pairs, self.counts.n_actions)
        actions = self.codec.action(columns)
        return task.outcomes(batches.select(seen, origins), actions, batches.select(seen, steps.next_states))

    def _observations(self, nodes: Iterable[int]) -> list[Any]:
        found = [observation_at(self.codec, self.graph.keys[node]) for node in nodes]
        if any(observation is None for observation in found):
            raise ValueError(
                "reward=, objective= and on= take observations, and this world holds none for some of its states, as "
                "when they were read from a MiniGrid environment; name the states with goals= instead"
            )
        return found


def _goal_key(goal: Any, codec: Codec) -> Hashable:
    """Return the key of a goal, which must be one observation or a key."""
    if isinstance(goal, bytes):
        return goal
    if codec.hidden:
        raise ValueError(
            "this world's states were read from a MiniGrid environment, so no observation names one. Give the world "
            "state_key=MiniGridKey(), and pass goals=MiniGridKey().at(env, (x, y)). Under FullyObsWrapper, a state_key "
            "that returns observation['image'] lets observations be goals"
        )
    space: Any = codec.observation_space
    if isinstance(space, spaces.Discrete) and np.ndim(goal) > 0:
        raise ValueError(
            f"a goal must be one observation of {space}, got {goal!r:.200}; pass several as goals, and a cell as the "
            "observation that the environment gives there"
        )
    observations.check_form(goal, space)
    observations.check_values(goal, space)
    return codec.key(goal)


def _values_of_routes(mdp: FiniteMDP, steps: np.ndarray, is_goal: np.ndarray, gamma: float) -> np.ndarray:
    """Return the Q-values of a deterministic MDP, in which each state is so many ``steps`` from a goal."""
    value_of_entering = gamma**steps
    value_of_entering[is_goal] = 1
    values = expected(mdp, value_of_entering)
    values[~mdp.action_mask] = -np.inf
    values[is_goal | ~mdp.live] = 0
    return values


def _refuse_vanished_values(values: np.ndarray, has_route: np.ndarray, gamma: float) -> None:
    has_value = np.zeros(len(values), dtype=bool)
    for column in values.T:  # this is several times faster than a maximum along such short rows
        has_value |= column > _SMALLEST_VALUE
    n_vanished = np.count_nonzero(has_route & ~has_value)
    if n_vanished:
        raise ValueError(
            f"at gamma={gamma}, {n_vanished:,} states lie so far from the goal that their values round to 0, and their "
            "actions would be arbitrary; use a gamma closer to 1"
        )
