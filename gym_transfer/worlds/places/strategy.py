"""The strategy in a learned world: when to take in the latest steps, when to roam, and when to follow the plan."""

from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.data.random_actions import RandomActions
from gym_transfer.data.transition import Transition
from gym_transfer.worlds.fitted import FittedWorld
from gym_transfer.worlds.places.fit.fit_state import FitState
from gym_transfer.worlds.places.place_map import PlaceFinder
from gym_transfer.worlds.places.roaming import Roamer
from gym_transfer.worlds.strategy import HOLD, Setup, Strategy

_STEPS_BEFORE_A_MAP = 2000
# The steps so far are taken in at an episode's start, but no more often than the first and at least as the second says.
_FEWEST_STEPS_BETWEEN_REVIEWS = 100
_MOST_STEPS_BETWEEN_REVIEWS = 1000
# The first few wins each tell much about where the goal lies, so each is taken in at once.
_TELLING_ENDINGS = 10
_SHARE_OF_FOLLOWING = 0.2


class Roaming(Strategy):
    """Explores the places of a learned world.

    In an empty world it acts at random for 2,000 steps. From then on it goes to rarely visited places and acts at
    random there, and the world is fitted anew as it grows. In a new task it first sweeps the places that it has not
    yet entered. Once it knows a reward it follows the plan for a fifth of its steps, or always if it has `explored`.
    """

    world: FittedWorld[FitState]

    def __init__(self, world: FittedWorld[FitState], setup: Setup) -> None:
        super().__init__(world, setup)
        self._random = RandomActions(setup.env.action_space, 1.0, HOLD, self.rng)
        self._steps_since_review = 0
        self._is_review_due = True
        self._is_explored = False
        self._follows_plan = False
        self._state: Any = None
        self._start_task()

    def _start_task(self) -> None:
        self._task = self.world.task_number
        self._roamer: Roamer | None = None
        self._n_endings = 0
        self._steps_with_plan = 0
        self._steps_followed = 0

    # What it knows

    @property
    def explored(self) -> bool:
        """Whether, at its last review of the world, that passed its check and had nothing left to seek."""
        return self._is_explored

    def _knowledge(self) -> object:
        return self.world.model.planner

    def locate(self, observation: Any) -> np.ndarray:
        return np.asarray(PlaceFinder(self.world.model.place_map)(observation))

    def review(self) -> None:
        """Take in all steps so far. The world fits itself anew if they call for that."""
        self._steps_since_review = 0
        self._is_review_due = False
        if self._task != self.world.task_number:
            self._start_task()
        if self.world.n_steps < _STEPS_BEFORE_A_MAP and not self.world.is_fitted:
            return
        planner = self.world.model.planner
        if self._roamer is not None and self._roamer.place_map is planner.place_map:
            self._roamer.take_in(planner)
        else:
            self._roamer = Roamer(planner, self.rng)
        self._is_explored = bool(self.world.check()) and self._roamer.has_nothing_to_seek
        self._reviewed_plan = None
        if self._roamer.knows_reward:
            self._reviewed_plan = planner.solve(planner.recorded_task, self.gamma)

    # Acting

    def _decide_whether_to_follow(self) -> None:
        self._state = None
        has_time_left = self._steps_followed <= _SHARE_OF_FOLLOWING * self._steps_with_plan
        self._follows_plan = self.latest_plan is not None and (self._is_explored or has_time_left)

    def start(self) -> None:
        if self._task != self.world.task_number:
            self._is_review_due = True

    def begin(self, state: Any) -> None:
        super().begin(state)
        is_stale = self._steps_since_review >= _FEWEST_STEPS_BETWEEN_REVIEWS
        if self._is_review_due or is_stale or self._task != self.world.task_number:
            self.review()
        self._decide_whether_to_follow()

    def choose(self, state: Any, episode_length: int) -> Any:
        if self._is_review_due or self._steps_since_review >= _MOST_STEPS_BETWEEN_REVIEWS:
            self.review()
            self._decide_whether_to_follow()
        if self._roamer is None:
            return self._random.replace(None, is_new_episode=episode_length == 0)
        if self._follows_plan and self.latest_plan is not None:
            action, self._state = self.latest_plan.predict(state, self._state)
            return action
        return self._roamer.choose(state)

    def take_in(self, transition: Transition, episode_length: int) -> None:
        super().take_in(transition, episode_length)
        self._steps_since_review += 1
        self._steps_with_plan += self.latest_plan is not None
        self._steps_followed += self._follows_plan
        if transition.terminated and (self._n_endings < _TELLING_ENDINGS or self.latest_plan is None):
            self._n_endings += 1
            self._is_review_due = True
        if (transition.terminated or transition.truncated) and self._roamer is not None:
            self._roamer.end_episode(was_cut_off=not transition.terminated)

    # Storing

    def to_parts(self) -> storage.Parts:
        header, arrays = super().to_parts()
        header["counts"] = [self._steps_with_plan, self._steps_followed]
        return storage.Parts(header, arrays)

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        super().restore(header, arrays)
        self._random = RandomActions(self._random.space, 1.0, HOLD, self.rng)
        self._steps_with_plan, self._steps_followed = header["counts"]

    def __getstate__(self) -> Any:
        # The world is stored by itself, and all that was derived from it is made again at the next review.
        return super().__getstate__() | {"_roamer": None, "_is_review_due": True}
