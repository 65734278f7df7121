"""The strategy in a learned world: when to take in the latest steps, when to roam, and when to follow the plan."""

from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.data.random_actions import RandomActions
from gym_transfer.data.transition import Transition
from gym_transfer.states import batches
from gym_transfer.worlds.fitted import FittedWorld
from gym_transfer.worlds.places.fit.fit_state import FitState
from gym_transfer.worlds.places.place_map import PlaceFinder
from gym_transfer.worlds.places.planning import stored_states
from gym_transfer.worlds.places.roaming import Roamer
from gym_transfer.worlds.strategy import HOLD, Setup, Strategy

_STEPS_BEFORE_A_MAP = 2000
# The steps so far are taken in at an episode's start, but no more often than the first and at least as the second says.
_FEWEST_STEPS_BETWEEN_REVIEWS = 100
_MOST_STEPS_BETWEEN_REVIEWS = 1000
# The first few wins each tell much about where the goal lies, so each is taken in at once.
_TELLING_ENDINGS = 10
_SHARE_OF_FOLLOWING = 0.2
_OWN_EPISODE = -1  # the number of its environment, which no recorder uses
_ROAMER = "roamer."


class Roaming(Strategy):
    """Explores the places of a learned world.

    In an empty world it acts at random for 2,000 steps. From then on it goes to rarely visited places and acts at
    random there, and the world is fitted anew as it grows. In a new task it first sweeps the places that it has not
    yet entered. Once it knows a reward it follows the plan for a fifth of its steps, or always if it has `explored`.
    """

    resumes_episodes = True
    world: FittedWorld[FitState]

    def __init__(self, world: FittedWorld[FitState], setup: Setup) -> None:
        super().__init__(world, setup)
        self._random = RandomActions(setup.env.action_space, 1.0, HOLD, self.rng)
        self._steps_since_review = 0
        self._is_review_due = True
        self._is_explored = False
        self._follows_plan = False
        self._state: Any = None
        self._latest: Any = None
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
        if self._roamer is not None and self._roamer.place_map.fingerprint == planner.place_map.fingerprint:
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
        self._latest = state
        self.world.begin(_OWN_EPISODE, state)
        is_stale = self._steps_since_review >= _FEWEST_STEPS_BETWEEN_REVIEWS
        if self._is_review_due or is_stale or self._task != self.world.task_number:
            self.review()
        self._decide_whether_to_follow()

    def choose(self, state: Any, episode_length: int) -> Any:
        state = self._latest  # a loaded agent has no other
        if self._is_review_due or self._steps_since_review >= _MOST_STEPS_BETWEEN_REVIEWS:
            self.review()
            self._decide_whether_to_follow()
        if self._roamer is None:
            return self._random.replace(None, is_new_episode=episode_length == 0)
        if self._follows_plan and self.latest_plan is not None:
            action, self._state = self.latest_plan.predict(state, self._state, self._state is None)
            return action
        return self._roamer.choose(state)

    def take_in(self, transition: Transition, episode_length: int) -> None:
        self.world.listen(transition._replace(env=_OWN_EPISODE, state=self._latest))
        self._latest = transition.next_state
        self._steps_since_review += 1
        self._steps_with_plan += self.latest_plan is not None
        self._steps_followed += self._follows_plan
        if transition.terminated and (self._n_endings < _TELLING_ENDINGS or self.latest_plan is None):
            self._n_endings += 1
            self._is_review_due = True
        if (transition.terminated or transition.truncated) and self._roamer is not None:
            self._roamer.end_episode(was_cut_off=not transition.terminated)

    # Storing

    _STORED = ("_steps_since_review", "_is_review_due", "_is_explored", "_follows_plan", "_n_endings", "_task")

    def is_at(self, state: Any) -> bool:
        space = self.world.observation_space
        return batches.are_equal(batches.stack([state], space), batches.stack([self._latest], space))

    def to_parts(self) -> storage.Parts:
        header, arrays = super().to_parts()
        header["counts"] = [self._steps_with_plan, self._steps_followed]
        stored: dict[str, Any] = {name: getattr(self, name) for name in self._STORED}
        stored["random"] = self._random.to_json()
        if self._latest is not None:
            latest = batches.stack([self._latest], self.world.observation_space)
            stored["latest"] = [batches.pack(latest, "latest", arrays), self.world.n_running(_OWN_EPISODE)]
        if self._reviewed_plan is not None:
            stored["plan"] = stored_states.pack_plan(
                self._reviewed_plan, self._state and self._state[0], "plan", arrays
            )
        if self._roamer is not None:
            stored["roamer"], own_arrays = self._roamer.to_parts()
            arrays |= {_ROAMER + name: array for name, array in own_arrays.items()}
        return storage.Parts(header | {"roaming": stored}, arrays)

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        self._steps_with_plan, self._steps_followed = header["counts"]
        stored = header.get("roaming")  # without it, the next episode begins with a review
        if stored is not None:
            vars(self).update({name: stored[name] for name in self._STORED})
            self._random.restore(stored["random"])
            self._restore_episode(stored, arrays)
        super().restore(header, arrays)  # last, since making a roamer draws from the generator

    def _restore_episode(self, stored: dict[str, Any], arrays: storage.Arrays) -> None:
        if "latest" in stored:
            nesting, n_running = stored["latest"]
            self._latest = batches.value_at(batches.unpack(nesting, arrays), 0)
            self.world.resume(_OWN_EPISODE, self._latest, n_running)
        if "plan" in stored:
            self._reviewed_plan, state = stored_states.unpack_plan(stored["plan"], "plan", arrays)
            self._state = state and (state,)
        if "roamer" in stored:
            own = {name.removeprefix(_ROAMER): array for name, array in arrays.items() if name.startswith(_ROAMER)}
            self._roamer = Roamer.from_parts(stored["roamer"], own, self.rng)

    def __getstate__(self) -> Any:
        # What was derived from the world travels in the versioned format, as the world itself does.
        return super().__getstate__() | {"_roamer": None, "_state": None}, self.to_parts()

    def __setstate__(self, state: Any) -> None:
        attributes, (header, arrays) = state
        vars(self).update(attributes)
        self.restore(header, arrays)
