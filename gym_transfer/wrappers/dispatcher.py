"""What the three recorders share: each environment's episode and goal, and the listener that is told of them."""

import warnings
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from gym_transfer import _checks
from gym_transfer.data.tasks import GoalWatch, TaskListener
from gym_transfer.data.transition import Listener, Transition
from gym_transfer.rewards.term import RewardTerm

Info = dict[str, Any]
BENEATH = "extrinsic"
"""Marks the ``info["episode"]`` of a monitor that lies beneath all our rewards. Any monitor further out replaces it."""

# This builds a named tuple twice as fast as calling its class, which matters at every step.
_new_tuple: Any = tuple.__new__
# So many episodes must be cut off in the next one's first state before we suspect a reused observation array.
_SUSPICIOUS_ENDINGS = 5
_REUSED = "If the environment reuses one array, its reset overwrites that, for your agent too; return a copy"
# The state before any reset. Ellipsis is no state's key, and is still itself after pickling.
_UNKNOWN = ...


class Dispatcher:
    """Turns resets and steps into a listener's `Transition`s, and a reward term's payments into entries of ``info``.

    Attributes:
        listener: What is told of the steps.
        term: The listener, if it pays.
        read: Gives the state behind an observation.
        states: Where each environment is.
        frozen: Whether the listener is told nothing.
        goal_watch: Follows the goal, if the listener holds a task.
        before_first_step: Is called before the first step of each episode is recorded.
    """

    before_first_step: Callable[[], None] | None = None
    _has_begun_anew = False
    _watched: tuple[Any, Any] | None = None

    def __init__(
        self, listener: Listener, read: Any, spaces: tuple[gym.Space, gym.Space], num_envs: int, frozen: bool
    ) -> None:
        self.listener = listener
        self.read = read
        self.frozen = bool(frozen)
        self.states: list[Any] = [_UNKNOWN] * num_envs
        self.goal_watch: GoalWatch | None = None
        self._goal_is_untold = False
        self._returns = [0.0] * num_envs
        self._suspicious_endings = 0
        self._checks_endings = True

        self.term = listener if isinstance(listener, RewardTerm) else None
        if self.term is not None:
            observation_space, action_space = spaces
            self.term.action_space = action_space
            self.term.attach(None if getattr(read, "hidden", False) else observation_space)

    def watch_goals(self, listener: object, read_goals: Callable[[], Iterable[Any]]) -> None:
        """Follow the goals for ``listener``, if it holds a task. ``read_goals`` asks each environment for its own."""
        if isinstance(listener, TaskListener):
            self.goal_watch = GoalWatch(listener, read_goals())
            self._goal_is_untold = True

    @property
    def reads_goals(self) -> bool:
        """Whether an environment's goal should be passed to ``goal_watch`` after each reset."""
        return self.goal_watch is not None and self.goal_watch.readable

    def see_goal(self, env: int, goal: Any) -> None:
        """Environment number ``env`` was reset, and tells this goal."""
        if self.goal_watch is not None:
            self.goal_watch.see_goal(env, goal)

    def see_options(self, options: Info | None, envs: Iterable[int] | None = None) -> None:
        """These environments, by default all, were reset with these options."""
        if self.goal_watch is not None:
            self.goal_watch.see_options(options, range(len(self.states)) if envs is None else envs)

    def tell_goal(self) -> None:
        """Begin a new task in the listener, if the goal has moved."""
        self._goal_is_untold = False
        if self.goal_watch is not None:
            self.goal_watch.tell()

    def begin(self, env: int, state: Any) -> None:
        """Environment number ``env`` was reset."""
        self.states[env] = state
        self._returns[env] = 0.0
        self._has_begun_anew = True
        if self.term is not None:
            self.term.episodes[env].clear()
        if self.frozen:
            self._goal_is_untold = True  # it may be thawed in the middle of this episode
            return
        self.tell_goal()
        if self.goal_watch is None or self.goal_watch.admit(env):
            self.listener.begin(env, state)

    def check_ending(self, env: int, observation: Any, end: Any, start: Any, terminated: bool, is_copy: bool) -> None:
        """Before an episode's last `step`, compare its ``end`` with the ``start`` of the next one.

        A vector environment keeps the last ``observation`` without copying it, and then resets. If the environment
        reuses one array, every episode then seems to end where the next begins. That is proved if the array changes
        again, unless it is a copy from a worker.
        """
        if not self._checks_endings or self.frozen:
            return
        can_be_overwritten = isinstance(observation, np.ndarray | dict | list)
        if not can_be_overwritten or not data_equivalence(end, start, exact=True):
            self._checks_endings = False  # one counter-example settles it
            self._watched = None
            return
        if not is_copy:
            self._watched = (observation, deepcopy(observation))
            return
        if data_equivalence(self.states[env], end, exact=True):
            return
        self._suspicious_endings += 1
        # A time limit may well find the agent at the start, so it takes several of those.
        if terminated or self._suspicious_endings >= _SUSPICIOUS_ENDINGS:
            self._checks_endings = False
            warnings.warn(f"episodes seem to end in the very state in which the next begins. {_REUSED}", stacklevel=2)

    def _check_watched(self) -> None:
        assert self._watched is not None
        observation, copy = self._watched
        if not data_equivalence(observation, copy, exact=True):
            raise ValueError(f"the last observation of an episode has changed after it was returned. {_REUSED}")

    def step(
        self,
        env: int,
        action: Any,
        state: Any,
        observation: Any,
        reward: Any,
        terminated: bool,
        truncated: bool,
        info: Info,
    ) -> tuple[Any, Info]:
        """Environment number ``env`` stepped into ``state``. Returns the reward and the info to pass outwards."""
        if self._watched is not None:
            self._check_watched()
        term = self.term
        previous = self.states[env]
        self.states[env] = state
        if term is not None and type(reward) is not float:
            reward = _checks.reward(reward)
        has_inner_term = "extrinsic_reward" in info
        extrinsic = float(info["extrinsic_reward"]) if has_inner_term else reward

        worth = None
        if not self.frozen and previous is not _UNKNOWN:
            if self._goal_is_untold:
                self.tell_goal()
            if self._has_begun_anew and self.before_first_step is not None:
                self._has_begun_anew = False
                self.before_first_step()
            fields = (env, previous, action, extrinsic, state, terminated, truncated, observation, reward)
            if self.goal_watch is None or env not in self.goal_watch.left_out:
                worth = self.listener.listen(_new_tuple(Transition, fields))
        if term is None:
            return reward, info

        total = self._returns[env] + extrinsic
        self._returns[env] = total
        info = {**info, term.info_name: worth or 0.0, "extrinsic_reward": extrinsic, "extrinsic_so_far": total}
        if "episode" in info and not has_inner_term:
            info["episode"] = {**info["episode"], BENEATH: True}
        if terminated or truncated:
            info["extrinsic_return"] = total
        if worth is not None:
            reward += term.payment(worth)
        return reward, info
