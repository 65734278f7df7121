"""What `Explorer` is when its world is a `LearnedWorld`."""

from copy import deepcopy
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np

from gym_transfer import _checks, storage
from gym_transfer.data.episode_log import EpisodeLog
from gym_transfer.data.episode_trace import EpisodeTrace
from gym_transfer.data.random_actions import RandomActions
from gym_transfer.data.tasks import GoalWatch, goal_of
from gym_transfer.data.transition import Transition
from gym_transfer.mdp.export.timed import without_clock
from gym_transfer.policy import Prediction, plain_action
from gym_transfer.worlds.explorer import Explorer, check_env_for
from gym_transfer.worlds.places.planning.plan import Plan
from gym_transfer.worlds.places.roaming import HOLD, Roamer
from gym_transfer.worlds.places.world import LearnedWorld

_STEPS_BEFORE_A_MAP = 2000
# The steps so far are taken in at an episode's start, but no more often than the first and at least as the second says.
_FEWEST_STEPS_BETWEEN_REVIEWS = 100
_MOST_STEPS_BETWEEN_REVIEWS = 1000
# The first few wins each tell much about where the goal lies, so each is taken in at once.
_TELLING_ENDINGS = 10
_SHARE_OF_FOLLOWING = 0.2


class LearnedExplorer(Explorer):
    """`Explorer` in a `LearnedWorld`. ``Explorer(env, learned_world)`` makes one.

    In an empty world it acts at random for 2,000 steps. From then on it goes to rarely visited places and acts at
    random there, and the world is fitted anew as it grows. In a new task it first sweeps the places that it has not
    yet entered. Once it knows a reward it follows the plan for a fifth of its steps, or always if it has `explored`.
    """

    world: Any

    def __init__(self, env: gym.Env, world: LearnedWorld, gamma: float = 0.99, seed: int = 0, **tabular: Any) -> None:
        given = [name for name, value in tabular.items() if value is not None]
        if given:
            raise ValueError(f"with a LearnedWorld, Explorer takes only gamma and seed, got {', '.join(given)}")
        EpisodeLog.__init__(self)
        check_env_for(env, world)
        self.env = env
        self.world = world
        self.gamma = _checks.number("gamma", gamma, 0, 1, "()")
        self.seed = _checks.integer("seed", seed)
        rng = np.random.default_rng([seed, 1])  # not the stream that the environment draws from the same seed
        self._random = RandomActions(env.action_space, 1.0, HOLD, rng)
        self._trace = EpisodeTrace(self.seed, hold_level=True)
        self._goal_watch = GoalWatch(world, [goal_of(env)])
        self._goal_watch.tell()

        self._in_episode = False
        self._observation: Any = None
        self._roamer: Roamer | None = None
        self._task = world.task_number
        self._reviewed_at = 0
        self._is_review_due = True
        self._is_explored = False
        self._n_endings = 0
        self._steps_with_plan = 0
        self._steps_followed = 0
        self._task_plan: Plan | None = None
        self._follows_plan = False
        self._state: Any = None
        self._greedy: tuple[object, Plan] | None = None

    # What it knows

    @property
    def matched(self) -> None:
        """None, since it has no library."""
        return None

    @property
    def explored(self) -> bool:
        """Whether, at its last review of the world, that passed its check and had nothing left to seek."""
        return self._is_explored

    @property
    def latest_plan(self) -> Plan | None:
        """The plan of its last `review`, or None if that knew no reward. Unlike `predict`, it never fits the world."""
        return self._task_plan

    @property
    def q(self) -> NoReturn:
        """A learned world's plan is no table."""
        raise AttributeError("a learned world's plan is no table; use predict(), or world.plan()")

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Prediction:
        """Return the action of ``world.plan()``, on all that was seen so far."""
        made_from = (self.world.planner(), self.gamma)
        if self._greedy is None or self._greedy[0] != made_from:
            self._greedy = (made_from, self.world.plan(self.gamma))
        return self._greedy[1].predict(observation, state, episode_start)

    def locate(self, observation: Any) -> np.ndarray:
        """Return the place of one observation, or of each in a batch."""
        return np.asarray(self.world.place(observation))

    def act(self, observation: object) -> Any:
        """Return `predict`'s action for one observation, as the environment takes it."""
        return plain_action(self.predict(observation).actions)

    # Learning

    def review(self) -> None:
        """Take in all steps so far. The world fits itself anew if they call for that."""
        self._reviewed_at = self.steps
        self._is_review_due = False
        if self._task != self.world.task_number:
            self._task = self.world.task_number
            self._roamer = None
            self._n_endings = 0
            self._steps_with_plan = 0
            self._steps_followed = 0
        if self.world.n_steps < _STEPS_BEFORE_A_MAP and not self.world.is_fitted:
            return
        planner = self.world.planner()
        if self._roamer is not None and self._roamer.place_map is planner.place_map:
            self._roamer.take_in(planner)
        else:
            self._roamer = Roamer(planner, self._random.rng)
        self._is_explored = bool(self.world.check()) and self._roamer.has_nothing_to_seek
        self._task_plan = None
        if self._roamer.knows_reward:
            self._task_plan = planner.solve(planner.recorded_task, self.gamma)

    def _decide_whether_to_follow(self) -> None:
        self._state = None
        has_time_left = self._steps_followed <= _SHARE_OF_FOLLOWING * self._steps_with_plan
        self._follows_plan = self._task_plan is not None and (self._is_explored or has_time_left)

    def _reset(self) -> None:
        self._observation = deepcopy(self._trace.reset(self.env))
        self._notice_goal()
        self.world.begin(id(self), self._observation)
        is_stale = self.steps - self._reviewed_at >= _FEWEST_STEPS_BETWEEN_REVIEWS
        if self._is_review_due or is_stale or self._task != self.world.task_number:
            self.review()
        self._decide_whether_to_follow()
        self._in_episode = True

    def _choose(self) -> Any:
        if self._roamer is None:
            return self._random.replace(None, is_new_episode=self._length == 0)
        if self._follows_plan and self._task_plan is not None:
            action, self._state = self._task_plan.predict(self._observation, self._state)
            return action
        return self._roamer.choose(self._observation)

    def _step(self) -> None:
        if self._is_review_due or self.steps - self._reviewed_at >= _MOST_STEPS_BETWEEN_REVIEWS:
            self.review()
            self._decide_whether_to_follow()
        action = plain_action(self._choose())
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation = deepcopy(observation)
        reward = _checks.reward(info.get("extrinsic_reward", reward))
        timeless_reward = without_clock(self.env, action, reward) if terminated else reward
        outcome = (timeless_reward, observation, terminated, truncated, observation, reward)
        self.world.listen(Transition(id(self), self._observation, action, *outcome))
        self._observation = observation

        is_last = terminated or truncated
        self._in_episode = not is_last
        self._note_step(reward, is_last)
        self._steps_with_plan += self._task_plan is not None
        self._steps_followed += self._follows_plan
        if terminated and (self._n_endings < _TELLING_ENDINGS or self._task_plan is None):
            self._n_endings += 1
            self._is_review_due = True
        if is_last and self._roamer is not None:
            self._roamer.end_episode(was_cut_off=not terminated)

    def _prepare(self) -> None:
        if self._trace.needs_replay:
            self._trace.replay(self.env, in_episode=False)
        if self._notice_goal():
            self._cut_episode_off()
        if self._task != self.world.task_number:
            self._is_review_due = True

    def _finish(self) -> None:
        """There is nothing to note, since each review reads the world afresh."""

    # Storing

    def save(self, path: storage.PathLike) -> None:
        """Write the world, the episodes so far and the random generators.

        A loaded agent cuts the unfinished episode off, and goes on with a new one.
        """
        header, arrays = self._log_to_parts()
        trace = self._trace.to_parts(self.env, in_episode=False)
        header |= trace.header | {"is_learned": True, "settings": {"gamma": self.gamma, "seed": self.seed}}
        header |= {"rng": self._random.rng.bit_generator.state, "counts": [self._steps_with_plan, self._steps_followed]}
        arrays |= trace.arrays | {"world": storage.nest(self.world.to_bytes())}
        storage.save(path, "explorer", header, arrays)

    def _restore(self, header: dict[str, Any], arrays: storage.Arrays, replay: bool) -> None:
        self._restore_log(header, arrays)
        self._trace.restore(header, arrays, replay)
        rng = self._random.rng
        rng.bit_generator.state = header["rng"]
        self._random = RandomActions(self.env.action_space, 1.0, HOLD, rng)
        self._steps_with_plan, self._steps_followed = header["counts"]
        if self._length:
            self._end_episode()

    def __getstate__(self) -> dict[str, Any]:
        # The world is stored by itself, and all that was derived from it is made again at the next review.
        return vars(self) | {"_roamer": None, "_task_plan": None, "_greedy": None, "_is_review_due": True}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
