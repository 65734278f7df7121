"""How the Explorer chooses an action: when it seeks an unknown, when it plans again, and when it follows the plan."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.mdp import QTable
from gym_transfer.worlds.counted.exploring.frontier import Frontier
from gym_transfer.worlds.counted.exploring.optimism import optimistic_plan, plan_by_node
from gym_transfer.worlds.counted.model import WorldModel
from gym_transfer.worlds.strategy import ExplorerSettings


class Strategy:
    """Chooses the column of each action, from what a world model knows.

    Args:
        world: The model, which the agent keeps up to date.
        available: Which actions each state has, if not all.
        rng: The agent's generator.
        settings: The agent's settings.

    Attributes:
        frontier: Finds the unknowns, and holds the plan that is being followed.
        quiet_episodes: The episodes since anything was sought.
    """

    def __init__(
        self, world: WorldModel, available: np.ndarray | None, rng: np.random.Generator, settings: ExplorerSettings
    ) -> None:
        self.world = world
        self.available = available
        self.rng = rng
        self.settings = settings
        self._longest_cut_off = 0  # the longest episode that a time limit has ended
        self._is_resting = False  # whether seeking has stopped until the episode's end
        self._steps_at_last_plan = -1
        self._surprises_at_last_plan = -1
        self.start_over()

    def start_over(self) -> None:
        """Seek afresh, because the world has a new task or was taught by something else."""
        self.forget_search()
        self.quiet_episodes = 0
        self._steps_seeking = 0

    def forget_search(self) -> None:
        """Drop the route and the plan, because the world has other counts now."""
        self.frontier = Frontier(self.world.counts, self._actions, self.rng, self.settings)

    @property
    def is_up_to_date(self) -> bool:
        """Whether the world still has the counts that the search was made on."""
        return self.frontier.counts is self.world.counts

    def new_episode(self) -> None:
        """Forget what held only for the last episode."""
        self.frontier.new_episode()
        self._is_resting = False

    def note_cut_off(self, length: int) -> None:
        """A time limit has ended an episode of this length, so routes should be no longer."""
        self._longest_cut_off = max(self._longest_cut_off, length)

    def _actions(self, node: int) -> list[int]:
        """The columns of the actions that are available in a node."""
        if self.available is None:
            return list(range(self.world.counts.n_actions))
        state: Any = self.world.graph.keys[node]
        return np.flatnonzero(self.available[state]).tolist()

    def _is_plan_due(self) -> bool:
        counts = self.world.counts
        if not (counts.task or counts.carried):
            return False
        if self.frontier.plan is None:
            return True
        if not counts.uncertain and counts.surprises == self._surprises_at_last_plan:
            return False
        wait_for_states = self.world.n_states * self.settings.replan_per_state
        wait_for_steps = self._steps_at_last_plan * self.settings.replan_per_step
        # The products are rounded, or 0.05 * 60 would be a little more than 3 steps.
        return counts.steps - self._steps_at_last_plan >= round(max(wait_for_states, wait_for_steps), 6)

    def _refresh_plan(self, get_table: Callable[[], QTable]) -> None:
        if not self._is_plan_due():
            return
        counts = self.world.counts
        self._steps_at_last_plan = counts.steps
        self._surprises_at_last_plan = counts.surprises
        table: Any = get_table()
        plan = plan_by_node(self.world, table)
        self.frontier.follow(plan, table.gamma)
        if counts.uncertain and counts.task:
            pairs = [node * counts.n_actions + action for node in counts.live for action in self._actions(node)]
            self.frontier.plan, self.frontier.enough_tries = optimistic_plan(
                self.world, plan, pairs, table.gamma, self.settings.noisy_tries, self.frontier.has_routes
            )

    def _has_spent_seek_budget(self) -> bool:
        counts = self.world.counts
        if not (counts.uncertain and counts.eventful):
            return False
        return self._steps_seeking > self.settings.seek_budget * len(counts.task)

    def choose(self, node: int, episode_length: int, get_table: Callable[[], QTable]) -> int:
        """Return the column of the next action. ``get_table`` plans on all that the world knows."""
        counts = self.world.counts
        if counts.carried and counts.eventful:
            self._refresh_plan(get_table)  # the plan tells which carried steps need checking first
        if not self._is_resting:
            self._is_resting = self._has_spent_seek_budget()

        if not self._is_resting:
            steps_left = (self._longest_cut_off or math.inf) - episode_length
            column = self.frontier.seek(node, steps_left)
            if column is not None:
                self.quiet_episodes = 0
                self._steps_seeking += 1
                return column
        if self.frontier.too_far and episode_length:  # an unknown is left, and another episode may reach it
            self.quiet_episodes = 0

        self._refresh_plan(get_table)
        column = self.frontier.planned(node)
        if column is None:
            return int(self.rng.choice(self._actions(node)))
        return column

    # Storing

    _STORED = (
        "quiet_episodes",
        "_steps_seeking",
        "_longest_cut_off",
        "_is_resting",
        "_steps_at_last_plan",
        "_surprises_at_last_plan",
    )

    def to_parts(self) -> storage.Parts:
        """Return what an agent's file holds. A search that belongs to an earlier task is left out."""
        header = {"strategy": {name: getattr(self, name) for name in self._STORED}}
        header["generator"] = dict(self.rng.bit_generator.state)
        if not self.is_up_to_date:
            return storage.Parts(header, {})
        search = self.frontier.to_parts()
        return storage.Parts(header | search.header, search.arrays)

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        """Invert `to_parts`."""
        self.rng.bit_generator.state = header["generator"]
        for name in self._STORED:
            setattr(self, name, header["strategy"][name])
        if "frontier" in header:
            self.frontier.restore(header, arrays)
        else:
            self.start_over()

    def __getstate__(self) -> tuple[dict[str, Any], bool]:
        return vars(self), self.is_up_to_date

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        # A world is pickled as its file, so it comes back with counts of its own. The frontier must then use those.
        attributes, was_up_to_date = state
        vars(self).update(attributes)
        if was_up_to_date:
            self.frontier.counts = self.world.counts
