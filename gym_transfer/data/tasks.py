"""The one notice of a new task. Every recorder, and the Explorer, decide through it that a goal has moved."""

import math
import warnings
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

from gym_transfer.states import as_key

GOAL_ATTRIBUTE = "task_goal"
"""An environment that has this attribute tells its present goal through it. Our grids do."""

_ODDS_OF_A_CHANGE = 1000


def is_change(n_before: int, n_after: int) -> bool:
    """Whether a step that went one way so often, and then another way so often in a row, proves a change.

    If nothing had changed, each order of those would be as likely, so this one has the chance ``1 / C(n + k, k)``.
    """
    return n_after >= 2 and math.comb(n_before + n_after, min(n_before, n_after, 20)) > _ODDS_OF_A_CHANGE


@runtime_checkable
class TaskListener(Protocol):
    """A listener that holds something of one task, and must forget it when the goal moves.

    Attributes:
        known_goal: The goal of the task that it holds, or None if it has not been told one.
    """

    known_goal: Hashable

    def goal_moved(self) -> None:
        """Forget the task. ``known_goal`` still names the old one."""


def goal_of(env: Any) -> Hashable:
    """Return the goal that a single environment tells, or None."""
    return getattr(env.unwrapped, GOAL_ATTRIBUTE, None)


class GoalWatch:
    """Follows the goal of each environment, and tells a listener when the steps belong to a new task.

    An environment that tells its goal is believed, however the goal was moved. Of any other, only the ``goal`` option
    of a reset is known. Seeing and telling are separate, so a goal that moves while a recorder is frozen is told when
    it records again, and one that has moved back by then is not.

    Args:
        listener: What is told.
        goals: The goal that each environment tells at present, or None.

    Attributes:
        left_out: The environments whose goal is not the listener's. It must not hear their steps. A listener whose
            ``keeps_each_goal`` is true hears all, and is told the goal before each episode.
    """

    left_out: Collection[int] = ()

    def __init__(self, listener: TaskListener, goals: Iterable[Any]) -> None:
        self.listener = listener
        self.goals = [as_key(goal) for goal in goals]
        self.readable = None not in self.goals
        self._last_told = self.goals[0]
        self._warned = False

    def see_goal(self, env: int, goal: Any) -> None:
        """Environment number ``env`` has just been reset, and tells this goal."""
        if goal is not self.goals[env] and goal is not None:
            self.goals[env] = as_key(goal)

    def see_options(self, options: Mapping[str, Any] | None, envs: Iterable[int]) -> None:
        """These environments have just been reset with these options."""
        if self.readable or not options or "goal" not in options:
            return
        try:
            goal = as_key(options["goal"])
        except TypeError:  # an object of the user's own
            goal = repr(options["goal"])
        for env in envs:
            self.goals[env] = goal

    def tell(self) -> None:
        """Begin a new task in the listener, if no environment has the goal that it holds any more."""
        if getattr(self.listener, "keeps_each_goal", False):
            return
        known = self.listener.known_goal
        if known is None:
            known = self._last_told
        goal = known if known in self.goals else self.goals[0]
        self.left_out = {env for env, own in enumerate(self.goals) if own != goal}
        if self.left_out:
            self._warn_of_several_goals(goal)
        if goal is None:
            return
        if goal != known:
            self.listener.goal_moved()
        self.listener.known_goal = goal
        self._last_told = goal

    def admit(self, env: int) -> bool:
        """Return whether the listener should hear of the episode that this environment begins."""
        if getattr(self.listener, "keeps_each_goal", False):
            self.listener.known_goal = self.goals[env]
        return env not in self.left_out

    def _warn_of_several_goals(self, goal: Hashable) -> None:
        if self._warned:
            return
        self._warned = True
        warnings.warn(
            f"the environments have different goals, {list(dict.fromkeys(self.goals))}. Only the steps towards {goal} "
            "count while that lasts, so that no tasks are mixed; give them all the same goal",
            stacklevel=2,
        )
