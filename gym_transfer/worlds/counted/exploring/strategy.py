"""The strategy in a counted world: when to seek an unknown, when to plan again, and when to follow the plan."""

import math
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.data.transition import Transition
from gym_transfer.mdp import QTable
from gym_transfer.mdp.env import available_actions
from gym_transfer.worlds.counted.counting import CountingWorld
from gym_transfer.worlds.counted.exploring.frontier import Frontier
from gym_transfer.worlds.counted.exploring.optimism import optimistic_plan, plan_by_node
from gym_transfer.worlds.counted.recognition import PriorChooser
from gym_transfer.worlds.strategy import Setup, Strategy


class Seeking(Strategy):
    """Walks to the nearest unknown, and follows the plan when there is none. `Explorer`'s docstring has the order.

    Attributes:
        available: Which actions each state has, if not all.
        chooser: Picks the world's prior from the agent's library, if it has one.
        frontier: Finds the unknowns, and holds the plan that is being followed.
        quiet_episodes: The episodes since anything was sought.
    """

    resumes_episodes = True
    takes_settings = True
    world: CountingWorld

    def __init__(self, world: CountingWorld, setup: Setup) -> None:
        super().__init__(world, setup)
        self.available = available_actions(setup.env)
        self.settings = setup.settings
        self.library = setup.library
        self.chooser = self._new_chooser()
        self._node = 0
        self._world_steps = -1  # the world's steps after the last that was taken here
        self._longest_cut_off = 0  # the longest episode that a time limit has ended
        self._is_resting = False  # whether seeking has stopped until the episode's end
        self._steps_at_last_plan = -1
        self._surprises_at_last_plan = -1
        self.start_over()

    def _new_chooser(self) -> PriorChooser | None:
        if self.library is None:
            return None
        return PriorChooser(self.world, self.library.dynamics(self.world), self.settings.match_margin)

    # What it knows

    @property
    def explored(self) -> bool:
        """One quiet episode would not do, since a start may lie in a part of the world that no other leads to."""
        needed = self.settings.quiet_episodes
        if len(self.world.counts.starts) <= 1:
            needed = min(needed, 2)
        return self.quiet_episodes > needed

    @property
    def matched(self) -> str | None:
        if self.chooser is None or not self.world.counts.prior_holds:
            return None
        return self.chooser.chosen

    def _knowledge(self) -> object:
        return self.world.counts, self.world.counts.steps

    def table(self) -> QTable:
        return self.policy()

    def locate(self, observation: Any) -> np.ndarray:
        return self.table().locate(observation)

    @property
    def latest_plan(self) -> QTable | None:
        counts = self.world.counts
        return self.policy() if counts.task or counts.carried else None

    def review(self) -> None:
        """There is nothing to do, since counts take in each step at once."""

    # Following the world

    def start(self) -> None:
        was_taught_meanwhile = self._world_steps != self.world.counts.steps
        if was_taught_meanwhile or not self.is_up_to_date:
            self._follow_the_world()

    def _follow_the_world(self) -> None:
        self.start_over()
        if self._world_steps >= 0:  # before the first step, the constructor's chooser still serves
            self.chooser = self._new_chooser()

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

    # Acting

    def begin(self, state: Any) -> None:
        if not self.is_up_to_date:
            self._follow_the_world()
        self.world.begin(0, state)
        self._node = self.world.graph.nodes[self.world.key(state)]
        self.frontier.new_episode()
        self._is_resting = False

    def take_in(self, transition: Transition, episode_length: int) -> None:
        world = self.world
        column = world.codec.column(transition.action)
        terminated = bool(transition.terminated)
        previous = self._node
        self._node = world.observe_from(previous, column, transition.reward, transition.next_state, terminated)
        self._world_steps = world.counts.steps

        if self.is_up_to_date:
            self.frontier.moved(previous, column, self._node, terminated)
        else:  # this step has shown that the task is another
            self._follow_the_world()
        if self.chooser is not None and self.chooser.review(world, previous, column, self._node):
            self.forget_search()
        if terminated or transition.truncated or episode_length % self.settings.longest_episode == 0:
            self.quiet_episodes += 1
        if transition.truncated and not terminated:  # routes should be no longer than the time limit
            self._longest_cut_off = max(self._longest_cut_off, episode_length)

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

    def _refresh_plan(self) -> None:
        if not self._is_plan_due():
            return
        counts = self.world.counts
        self._steps_at_last_plan = counts.steps
        self._surprises_at_last_plan = counts.surprises
        table: Any = self.policy()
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

    def choose(self, state: Any, episode_length: int) -> int:
        return self.world.codec.action(self._column(self._node, episode_length))

    def _column(self, node: int, episode_length: int) -> int:
        counts = self.world.counts
        if counts.carried and counts.eventful:
            self._refresh_plan()  # the plan tells which carried steps need checking first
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

        self._refresh_plan()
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

    def is_at(self, state: Any) -> bool:
        return self.world.key(state) == self.world.graph.keys[self._node]

    def to_parts(self) -> storage.Parts:
        """Return what an agent's file holds. A search that belongs to an earlier task is left out."""
        header: dict[str, Any] = {"strategy": {name: getattr(self, name) for name in self._STORED}}
        header["generator"] = dict(self.rng.bit_generator.state)
        header |= {"node": self._node, "world_steps": self._world_steps}
        header["chooser"] = None if self.chooser is None else self.chooser.to_json()
        if not self.is_up_to_date:
            return storage.Parts(header, {})
        search = self.frontier.to_parts()
        return storage.Parts(header | search.header, search.arrays)

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        """Invert `to_parts`."""
        self.rng.bit_generator.state = header["generator"]
        for name in self._STORED:
            setattr(self, name, header["strategy"][name])
        self._node = header["node"]
        self._world_steps = header["world_steps"]
        if "frontier" not in header:  # the search and the chooser belonged to an earlier task
            self.start_over()
            return
        self.frontier.restore(header, arrays)
        if self.chooser is not None and header["chooser"] is not None:
            self.chooser.restore(self.world, header["chooser"])

    def __getstate__(self) -> tuple[dict[str, Any], bool]:
        return super().__getstate__(), self.is_up_to_date

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        # A world is pickled as its file, so it comes back with counts of its own. The frontier must then use those.
        attributes, was_up_to_date = state
        vars(self).update(attributes)
        if was_up_to_date:
            self.frontier.counts = self.world.counts
