"""Teaching a world model a whole data set, with the same result as recording its steps one by one."""

import warnings
from collections import Counter

import numpy as np

from gym_transfer.data.labels import label_rows
from gym_transfer.data.numbering import UNSEEN, NumberedSteps, number_steps
from gym_transfer.data.tasks import GoalWatch
from gym_transfer.data.trajectories import Trajectories, check_trajectories
from gym_transfer.states import minigrid
from gym_transfer.worlds.counted.counting import CountingWorld


def fit(world: CountingWorld, data: Trajectories) -> None:
    """Do the work of `WorldModel.fit`."""
    data = check_trajectories(data).in_spaces(world.observation_space, world.action_space)
    # Every state is keyed before anything is recorded, so refused data leaves no trace.
    parts = [(part, number_steps(part, world.codec)) for part in data.split_by_goal()]
    for part, numbered in parts:
        GoalWatch(world, part.goals[:1]).tell()
        steps = _Steps(world, part, numbered)
        if world.counts.carried:
            steps.record_in_order()
        else:
            steps.record_in_bulk()
        if part.rewards is None:
            world.counts.missing_rewards = True
    _warn_of_aliased_views(world)


class _Steps:
    """The steps of one task, on their way into a world."""

    def __init__(self, world: CountingWorld, data: Trajectories, numbered: NumberedSteps) -> None:
        self.world = world
        self.data = data
        self.numbered = numbered
        self.columns = data.actions - world.codec.first_action
        self.rewards = np.zeros(len(data)) if data.rewards is None else data.rewards
        self.first_steps = data.last_steps - data.lengths + 1
        self._nodes: list[int | None] = [None] * len(numbered.keys)

    def _node(self, number: int) -> int:
        node = self._nodes[number]
        if node is None:
            node = self.world.node(self.numbered.states[number], self.numbered.keys[number])
            self._nodes[number] = node
        return node

    def _add(self, origin: int, column: int, reward: float, end: int, terminated: bool, count: int = 1) -> None:
        node = self._node(origin)
        if end == UNSEEN:
            counts = self.world.counts
            counts.add_unseen_end(node * counts.n_actions + column, reward, count)
        else:
            self.world.count(node, column, reward, self._node(end), terminated, count)

    def _start(self, number: int, count: int = 1) -> None:
        node = self._node(number)
        self.world.graph.arrive(None, self.numbered.keys[number], count)
        self.world.counts.start(node, count)

    def record_in_order(self) -> None:
        """Record step by step. Which carried steps are refuted depends on the order in which the evidence comes."""
        arrays = (self.numbered.origins, self.columns, self.rewards, self.numbered.ends, self.data.terminated)
        episodes = zip(self.first_steps.tolist(), self.data.lengths.tolist(), self.data.begins_at_reset, strict=True)
        for first, length, begins_at_reset in episodes:
            if begins_at_reset:
                self._start(int(self.numbered.origins[first]))
            for step in zip(*[array[first : first + length].tolist() for array in arrays], strict=True):
                self._add(*step)

    def record_in_bulk(self) -> None:
        """Record each distinct outcome once, with its count and its mean reward, in order of first appearance."""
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
        if differences.any():
            self.world.counts.varied_rewards = True
            rewards = rewards + np.bincount(outcome_of_step, differences) / counts

        arrays = (origins[firsts], self.columns[firsts], rewards, ends[firsts], terminated[firsts], counts)
        for outcome in zip(*[array.tolist() for array in arrays], strict=True):
            self._add(*outcome)
        starts = origins[self.first_steps[self.data.begins_at_reset]]
        for number, count in Counter(starts.tolist()).items():
            self._start(number, count)


def _warn_of_aliased_views(world: CountingWorld) -> None:
    """MiniGrid has no noise, so an action with several outcomes shows that two states were taken for one."""
    reads_views = world.state_key is None and not world.codec.hidden
    if reads_views and minigrid.is_stock_space(world.observation_space) and world.counts.noisy:
        warnings.warn(
            "these MiniGrid observations do not tell the states apart: one action has led from the same observation to "
            "different ones, so plans will be wrong. Record FullyObsWrapper's observations of a single level, or use "
            "Trajectories.collect, which keeps the hidden states",
            stacklevel=4,
        )
