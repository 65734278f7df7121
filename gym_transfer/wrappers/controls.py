"""The switches that the single, vector and Stable-Baselines3 forms of a reward wrapper share."""

from collections.abc import Hashable
from typing import Any

from gym_transfer.graphs.cells import CellGraph
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.rewards.bonus import Bonus, NeighborCounts
from gym_transfer.rewards.shaping import Progress
from gym_transfer.rewards.waypoints import WaypointPlanner
from gym_transfer.wrappers.stack import Layer
from gym_transfer.wrappers.waypoint_observer import WaypointObserver


class RewardControls(Layer):
    """What the reward wrappers that learn a graph offer, beside ``frozen``."""

    term: NeighborCounts | Progress | WaypointPlanner

    @property
    def graph(self) -> TransitionGraph:
        """The states, edges and lifelong counts seen so far."""
        return self.term.graph


class BetaControl:
    """What every bonus offers."""

    term: Bonus

    @property
    def beta(self) -> float:
        """The weight of the bonus; it can be changed at any time."""
        return self.term.beta

    @beta.setter
    def beta(self, value: float) -> None:
        self.term.beta = value


class BonusControls(BetaControl, RewardControls):
    """What every form of the lifelong bonus offers."""

    term: NeighborCounts


class WaypointControls(RewardControls):
    """What all forms of waypoints offer."""

    term: WaypointPlanner
    dispatcher: Any
    _observer: WaypointObserver

    @property
    def graph(self) -> CellGraph:
        """The cells seen so far, and which followed which."""
        return self.term.graph

    def _show(self, env: int, observation: Any) -> dict[str, Any]:
        """Return what the agent sees in place of an environment's latest observation."""
        position, goal = self.dispatcher.states[env]
        return self._observer.show(observation, position, self.term.aim(env, position, goal, self.frozen))


class ShapingControls(RewardControls):
    """What every form of progress shaping offers."""

    term: Progress

    @property
    def goals(self) -> set[Hashable]:
        """The keys of all goals that were given or found."""
        return set(self.term.goals)

    @property
    def found_goal(self) -> Hashable | None:
        """The key of the goal (of several, the last one reached), or ``None`` until there is one."""
        goals = self.term.goals
        return goals[-1] if goals else None

    def new_task(self, goal: object = None) -> None:
        """Forget the goals that were found, and head for ``goal`` if there is one.

        A reset that moves the environment's goal forgets them too.
        """
        self.term.new_task(goal)
