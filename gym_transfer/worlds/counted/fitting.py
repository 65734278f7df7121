"""Teaching a counted world a whole data set, with the same result as recording its steps one by one."""

from collections import Counter

import numpy as np

from gym_transfer.data.labels import label_rows
from gym_transfer.data.numbering import UNSEEN, NumberedSteps, number_steps
from gym_transfer.data.tasks import GoalWatch
from gym_transfer.data.trajectories import Trajectories, check_trajectories
from gym_transfer.states import minigrid
from gym_transfer.worlds.counted.changes import endings_are_random, may_hold_a_change
from gym_transfer.worlds.counted.counting import CountingWorld


def fit(world: CountingWorld, data: Trajectories) -> None:
    """Do the work of `WorldModel.fit`."""
    data = check_trajectories(data).in_spaces(world.observation_space, world.action_space)
    # Every state is keyed before anything is recorded, so refused data leaves no trace.
    parts = [(part, number_steps(part, world.codec)) for part in data.split_by_goal()]
    for part, numbered in parts:
        _refuse_aliased_views(world, part, numbered)
    for part, numbered in parts:
        GoalWatch(world, part.goals[:1]).tell()
        if part.rewards is None:
            world.counts.missing_rewards = True
        else:
            world.expect_rewards()
        _Steps(world, part, numbered).record()


class _Steps:
    """The steps of one task, on their way into a world."""

    def __init__(self, world: CountingWorld, data: Trajectories, numbered: NumberedSteps) -> None:
        self.world = world
        self.data = data
        self.numbered = numbered
        self.columns = world.codec.columns(data.actions)
        self.rewards = np.zeros(len(data)) if data.rewards is None else data.rewards
        self.first_steps = data.last_steps - data.lengths + 1
        self._nodes: list[int | None] = [None] * len(numbered.keys)

    def _node(self, number: int) -> int:
        node = self._nodes[number]
        if node is None:
            node = self.world.node(self.numbered.states[number], self.numbered.keys[number])
            self._nodes[number] = node
        return node

    def _add(
        self, origin: int, column: int, reward: float, end: int, terminated: bool, count: int | None = None
    ) -> None:
        """Record one step in its turn, or ``count`` of them at once."""
        node = self._node(origin)
        if end == UNSEEN:
            counts = self.world.counts
            counts.add_unseen_end(node * counts.n_actions + column, reward, count or 1)
        elif count is None:
            self.world.count_in_turn(node, column, reward, self._node(end), terminated)
        else:
            self.world.count(node, column, reward, self._node(end), terminated, count)

    def _start(self, number: int, count: int = 1) -> None:
        node = self._node(number)
        self.world.graph.arrive(None, self.numbered.keys[number], count)
        self.world.counts.start(node, count)

    def _record_in_order(self) -> None:
        arrays = (self.numbered.origins, self.columns, self.rewards, self.numbered.ends, self.data.terminated)
        episodes = zip(self.first_steps.tolist(), self.data.lengths.tolist(), self.data.begins_at_reset, strict=True)
        for first, length, begins_at_reset in episodes:
            if begins_at_reset:
                self._start(int(self.numbered.origins[first]))
            for step in zip(*[array[first : first + length].tolist() for array in arrays], strict=True):
                self._add(*step)

    def record(self) -> None:
        """Record each distinct outcome once, with its count and its mean reward, unless the order of the steps matters.

        It does where they may refute what was carried, or show that the task has changed.
        """
        if self.world.counts.carried:
            self._record_in_order()
            return
        origins = self.numbered.origins
        ends = self.numbered.ends
        terminated = self.data.terminated
        codes = origins * self.world.counts.n_actions
        codes += self.columns
        codes *= len(self.numbered.keys) + 1  # an end is a state or UNSEEN
        codes += ends
        codes *= 2
        codes += terminated
        outcome_of_step, firsts = label_rows(codes)
        counts = np.bincount(outcome_of_step)

        # Averaging the differences leaves a reward exactly as it was where all of an outcome's agree.
        rewards = self.rewards[firsts]
        differences = self.rewards - rewards[outcome_of_step]
        is_varied = bool(differences.any())
        has_both_endings = len(np.unique(codes[firsts] // 2)) < len(firsts)
        if (
            self._contradicts_the_world(firsts)
            or (has_both_endings and may_hold_a_change(codes // 2, terminated))
            or (is_varied and may_hold_a_change(codes, self.rewards))
        ):
            self._record_in_order()
            return
        if is_varied:
            self.world.counts.varied_rewards = True
            rewards = rewards + np.bincount(outcome_of_step, differences) / counts

        arrays = (origins[firsts], self.columns[firsts], rewards, ends[firsts], terminated[firsts], counts)
        for outcome in zip(*[array.tolist() for array in arrays], strict=True):
            self._add(*outcome)
        starts = origins[self.first_steps[self.data.begins_at_reset]]
        for number, count in Counter(starts.tolist()).items():
            self._start(number, count)

    def _contradicts_the_world(self, rows: np.ndarray) -> bool:
        """Whether one of these steps has ended or paid otherwise in the task so far, and always in the same way."""
        counts = self.world.counts
        if self.world.changes.suspicions:
            return True
        if not counts.task:
            return False
        nodes = [*[self.world.graph.nodes.get(key, -1) for key in self.numbered.keys], -1]
        endings_are_fixed = not endings_are_random(counts)
        arrays = (self.numbered.origins, self.columns, self.numbered.ends, self.data.terminated, self.rewards)
        for origin, column, end, terminated, reward in zip(*[array[rows].tolist() for array in arrays], strict=True):
            outcomes = counts.task.get(nodes[origin] * counts.n_actions + column, {})
            same = outcomes.get((nodes[end], terminated))
            if endings_are_fixed and (nodes[end], not terminated) in outcomes:
                return True
            if not counts.varied_rewards and same is not None and same.reward != reward:
                return True
        return False


def _refuse_aliased_views(world: CountingWorld, data: Trajectories, numbered: NumberedSteps) -> None:
    """MiniGrid has no noise, so an action with several outcomes shows that two states were taken for one."""
    reads_views = world.state_key is None and not isinstance(numbered.states[0], bytes)
    if not reads_views or not minigrid.is_stock_space(world.observation_space):
        return
    is_seen = numbered.ends != UNSEEN
    steps = np.unique(np.column_stack([numbered.origins, data.actions, numbered.ends])[is_seen], axis=0)
    if len(np.unique(steps[:, :2], axis=0)) < len(steps):
        raise ValueError(
            "these MiniGrid observations do not tell the states apart: one action has led from the same observation to "
            "different ones, so plans would be wrong. Record FullyObsWrapper's observations of a single level, or use "
            "Trajectories.collect, which keeps the hidden states"
        )
