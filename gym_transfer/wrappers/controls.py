"""The switches that the single, vector and Stable-Baselines3 forms of a reward wrapper share."""

from collections.abc import Hashable
from typing import Any

from gym_transfer.embedding.bonus import NeighborCounts
from gym_transfer.embedding.graph import TransitionGraph
from gym_transfer.embedding.shaping import Progress
from gym_transfer.states import as_key


class RewardControls:
    """What every reward wrapper offers."""

    _core: NeighborCounts | Progress

    @property
    def frozen(self) -> bool:
        """Set this for evaluation: nothing is recorded, and nothing is added to the reward."""
        return self._core.frozen

    @frozen.setter
    def frozen(self, value: bool) -> None:
        self._core.frozen = bool(value)

    @property
    def graph(self) -> TransitionGraph:
        """The states, edges and lifelong counts seen so far."""
        return self._core.graph

    def _note_options(self, options: dict[str, Any] | None) -> None:
        """Look at the options of a reset."""


class BonusControls(RewardControls):
    """What every form of the bonus offers."""

    _core: NeighborCounts

    @property
    def beta(self) -> float:
        """The weight of the bonus; it can be changed at any time."""
        return self._core.beta

    @beta.setter
    def beta(self, value: float) -> None:
        self._core.beta = value


class ShapingControls(RewardControls):
    """What every form of progress shaping offers."""

    _core: Progress

    @property
    def found_goal(self) -> Hashable | None:
        """The key of the goal, or ``None`` until the agent has found it."""
        return self._core.goal

    def new_task(self) -> None:
        """Forget the goal. A reset with a ``goal`` option that differs from the last one does this too."""
        self._core.new_task()

    def _note_options(self, options: dict[str, Any] | None) -> None:
        if options and "goal" in options and (goal := as_key(options["goal"])) != self.__dict__.get("_goal_option"):
            self._goal_option = goal
            self.new_task()
