"""An agent that seeks what its world does not know, and then acts on the plan."""

import warnings
from dataclasses import asdict
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import _checks, storage
from gym_transfer.data.episode_log import EpisodeLog
from gym_transfer.data.episode_trace import LOST_EPISODE, EpisodeTrace
from gym_transfer.data.tasks import GoalWatch, goal_of
from gym_transfer.data.transition import Transition
from gym_transfer.mdp import QTable
from gym_transfer.mdp.export.timed import without_clock
from gym_transfer.policy import Prediction, plain_action, read_hidden_state, stands_for_predict
from gym_transfer.states import Codec, KeyFunction, env_key, minigrid
from gym_transfer.worlds import registry
from gym_transfer.worlds.base import World
from gym_transfer.worlds.choice import STEPS_TO_CHOOSE_BY, chosen_again, world_for
from gym_transfer.worlds.library.task_library import TaskLibrary
from gym_transfer.worlds.strategy import ExplorerSettings, Setup


class Explorer(EpisodeLog):
    """Explore a task with any `World`, which may come from earlier tasks, and then follow the world's plan.

    The world supplies the strategy. In a `WorldModel`, the agent walks to the nearest unknown that the time limit lets
    it reach. First come the actions that no task has tried and the states that this task has not entered, and once
    there is a reward, the carried steps that its plan relies on. Then come all other carried steps. Where outcomes
    vary it tries each action several times, and then acts with an optimism that fades as its counts grow. Reading `q`,
    which has none, does not change what it does. Only this strategy has `q`, and takes the arguments after ``seed``.

    In a `LearnedWorld`, it goes to rarely visited places and acts at random there. In these two worlds, a MiniGrid
    environment that draws a new level at each reset is held to the level of ``seed``.

    In a `RuleWorld`, it tries each action in each new situation, and meets new levels as the environment draws them.
    In a `DynamicsWorld`, it follows the plan with some noise, and seeks novelty until the task has paid. With a
    frame, it maps the layout instead.

    Args:
        env: An environment of the world's spaces. The agent does its own recording.
        world: The world, which is updated in place. Call its ``new_task`` first if the task is new; on our own grids
            a new goal is noticed without that. The default is an empty one: a `WorldModel` wherever states can be
            counted, and otherwise the kind that `fit_world` would take. For vectors, the first 500 steps decide that,
            so read ``world`` after those.
        gamma: The plan's discount. The default is 0.99, and 0.95 in a `DynamicsWorld`.
        seed: Seed of the agent and of the environment's first reset.
        state_key: For the default ``world``: maps an observation to its state.
        library: Earlier worlds. The one that explains this task's steps best, if better than what ``world`` carries,
            takes the place of that.
        noisy_tries: Where outcomes or rewards vary, how often each action is sought out and tried.
        seek_budget: Where they vary, seeking stops after this many steps for each state-action pair tried. Noise can
            make an unknown all but unreachable, so the rest is left to optimism.
        risk_cost: When it picks a route to an unknown, an ending or a penalty on the way counts as so many steps.
        replan_per_state: It waits this many steps for each known state before it plans again. That keeps the cost of
            a step from growing with the world. With 0 here and in the next, it plans after every surprise.
        replan_per_step: It also waits this many steps for each step that the task had when it last planned.
        match_margin: The lead in log-likelihood by which another of the library's worlds replaces the present prior.
        quiet_episodes: `explored` holds after so many episodes with nothing to seek.
        longest_episode: For that count, an episode that does not end counts anew after so many steps.

    Attributes:
        world: The world.
        strategy: What chooses the actions.
        settings: The arguments from ``noisy_tries`` on.
        steps: Steps taken so far.
        episode_returns: The return of each finished episode, without any bonus or shaping of ours.
        episode_lengths: The length of each.

    >>> agent = Explorer(gym.make("GymTransfer/Grid-v0", layout=["S..", "#.G"])).learn(80)
    >>> agent.explored, agent.episode_lengths[-1]
    (True, 3)
    """

    _actions = None  # a pickle of 0.2.0 looks this name up
    _may_choose_again = False
    _given_gamma: float | None = None

    def __init__(
        self,
        env: gym.Env,
        world: World | None = None,
        gamma: float | None = None,
        seed: int = 0,
        *,
        state_key: KeyFunction | None = None,
        library: TaskLibrary | None = None,
        noisy_tries: int = ExplorerSettings.noisy_tries,
        seek_budget: float = ExplorerSettings.seek_budget,
        risk_cost: float = ExplorerSettings.risk_cost,
        replan_per_state: float = ExplorerSettings.replan_per_state,
        replan_per_step: float = ExplorerSettings.replan_per_step,
        match_margin: float = ExplorerSettings.match_margin,
        quiet_episodes: int = ExplorerSettings.quiet_episodes,
        longest_episode: int = ExplorerSettings.longest_episode,
    ) -> None:
        super().__init__()
        if library is not None and not isinstance(library, TaskLibrary):
            raise TypeError(f"library must be a TaskLibrary, got {library!r}")
        if gamma is not None:
            gamma = _checks.number("gamma", gamma, 0, 1, "()")
        self._given_gamma = gamma
        self.seed = _checks.integer("seed", seed)
        self.world: Any
        self.world, self._may_choose_again = world_for(env, world, state_key, self.seed)
        self.env = env
        self.library = library
        self.settings = ExplorerSettings(
            noisy_tries=noisy_tries,
            seek_budget=seek_budget,
            risk_cost=risk_cost,
            replan_per_state=replan_per_state,
            replan_per_step=replan_per_step,
            match_margin=match_margin,
            quiet_episodes=quiet_episodes,
            longest_episode=longest_episode,
        )
        rng = np.random.default_rng([seed, 1])  # not the stream that the environment draws from the same seed
        self._read = env_key(env, self.world.recording_key, raw=True)
        self._goal_watch = GoalWatch(self.world, [goal_of(env)])
        self._goal_watch.tell()
        self._in_episode = False
        self._state: Any = None
        self.strategy = self.world.strategy(Setup(env, rng, gamma, self.settings, library))
        self._trace = EpisodeTrace(self.seed, self.strategy.holds_level)

    # What it knows

    @property
    def gamma(self) -> float:
        """The plan's discount."""
        return self.strategy.gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self._given_gamma = _checks.number("gamma", gamma, 0, 1, "()")
        self.strategy.gamma = self._given_gamma

    @property
    def codec(self) -> Codec:
        """The world's codec."""
        return self.world.codec

    @property
    def matched(self) -> str | None:
        """The name of the library's world that this task takes place in, or None.

        The best of them serves as the prior in any case. It is named only while this task's steps bear it out.
        """
        return self.strategy.matched

    @property
    def explored(self) -> bool:
        """Whether nothing is left to seek.

        In a `WorldModel`, that must have held for the last ``quiet_episodes``, or for the last 2 if all start alike.
        A `LearnedWorld` must also have passed its check.
        """
        return self.strategy.explored

    @property
    def q(self) -> QTable:
        """The plan, on all that was seen so far."""
        return self.strategy.table()

    def locate(self, observation: Any) -> np.ndarray:
        """Return the row in `q`, or the place, of one observation or of each in a batch; -1 for an unknown state."""
        return self.strategy.locate(observation)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Prediction:
        """Return the plan's action for one observation, or for each in a batch, on all that was seen so far.

        On MiniGrid the state is read from the agent's own environment, so pass the latest observation of that one.
        To act in another copy, pass the agent to `success_rate` or to `BoundPolicy`.
        """
        policy = self.strategy.policy()
        if not isinstance(self._read, minigrid.StateReader) or isinstance(observation, bytes):
            return Prediction(*policy.predict(observation, state, episode_start, deterministic))
        key, shape = read_hidden_state(self._read, self.env.observation_space, observation)
        return Prediction(np.full(shape, policy.predict(key, deterministic=deterministic)[0])[()])

    @stands_for_predict
    def act(self, observation: object) -> Any:
        """Return `predict`'s action for one observation, as the environment takes it.

        Raises:
            ValueError: If the world has a history, which only `predict` can follow.
        """
        if self.world.has_history:
            raise ValueError("this world has a history, and act() remembers nothing; use predict() with its state")
        return plain_action(self.predict(observation).actions)

    # Learning

    def _notice_goal(self) -> bool:
        """Begin a new task in the world if the environment's goal has moved, and return whether it has."""
        before = self._goal_watch.goals[0]
        self._goal_watch.see_goal(0, goal_of(self.env))
        self._goal_watch.tell()
        return self._goal_watch.goals[0] != before

    def _cut_episode_off(self) -> None:
        if self._in_episode:
            self._in_episode = False
            self._end_episode()

    def _reset(self) -> None:
        self._state = self._read(self._trace.reset(self.env))
        self._notice_goal()
        self.strategy.begin(self._state)
        self._in_episode = True

    def _step(self) -> None:
        strategy = self.strategy
        action = plain_action(strategy.choose(self._state, self._length))
        observation, reward, terminated, truncated, info = self.env.step(action)
        if strategy.resumes_episodes:
            self._trace.actions.append(action)
        state = self._read(observation)
        reward = _checks.reward(info.get("extrinsic_reward", reward))
        timeless_reward = without_clock(self.env, action, reward) if terminated else reward
        transition = Transition(
            0, self._state, action, timeless_reward, state, terminated, truncated, observation, reward
        )
        strategy.take_in(transition, self._length + 1)

        self._state = state
        is_last = terminated or truncated
        self._in_episode = not is_last
        self._note_step(reward, is_last)
        if self._may_choose_again and self.steps >= STEPS_TO_CHOOSE_BY:
            self._may_choose_again = False
            self._take_world(chosen_again(self.world))

    def _take_world(self, world: World) -> None:
        if world is not self.world:
            self.world = self._goal_watch.listener = world
            setup = Setup(self.env, self.strategy.rng, self._given_gamma, self.settings, self.library)
            self.strategy = world.strategy(setup)
            self.strategy.start()
            self._cut_episode_off()

    def learn(
        self, steps: int | None = None, *, episodes: int | None = None, until_explored: bool = False
    ) -> "Explorer":
        """Act until the first of the given limits, and return the agent.

        A later call goes on in the same episode, so evaluate on another copy of the environment.

        Args:
            steps: Stop after this many more steps.
            episodes: Stop after this many more episodes.
            until_explored: Also stop once `explored` holds.
        """
        self._prepare()
        last_step, last_episode = self._limits(steps, episodes)
        while self.steps < last_step and self.episodes < last_episode:
            if not self._in_episode:
                self._reset()
            self._step()
            if until_explored and self.explored:
                break
        return self

    def _prepare(self) -> None:
        """Catch up with whatever has happened since `learn` last returned."""
        if self._trace.needs_replay:
            self._resume()
        if self._notice_goal():  # only a reset moves a goal, so the agent is no longer where it was
            self._cut_episode_off()
        self.strategy.start()

    # Storing

    def _resume(self) -> None:
        observation = self._trace.replay(self.env, self._in_episode)
        if not self._in_episode:
            return
        self._state = None if observation is None else self._read(observation)
        if self._state is None or not self.strategy.is_at(self._state):
            warnings.warn(LOST_EPISODE, stacklevel=4)
            self._cut_episode_off()

    def save(self, path: storage.PathLike) -> None:
        """Write the world, the settings, the episodes so far, the strategy and the random generators."""
        in_episode = self._in_episode and self.strategy.resumes_episodes
        header, arrays = self._log_to_parts()
        header["settings"] = asdict(self.settings) | {"gamma": self.gamma, "seed": self.seed}
        header |= {"in_episode": in_episode, "may_choose_again": self._may_choose_again}
        header["given_gamma"] = self._given_gamma
        arrays["world"] = storage.nest(self.world.to_bytes())
        for part in (self._trace.to_parts(self.env, in_episode), self.strategy.to_parts()):
            header |= part.header
            arrays |= part.arrays
        storage.save(path, "explorer", header, arrays)

    @classmethod
    def load(
        cls,
        path: storage.PathLike,
        env: gym.Env,
        *,
        state_key: KeyFunction | None = None,
        library: TaskLibrary | None = None,
        replay: bool = True,
    ) -> "Explorer":
        """Read what `save` wrote. The agent then goes on exactly as it would have without the pause.

        With a strategy that cannot take an episode up again, it cuts that off, and goes on with a new one.

        Args:
            path: The file.
            env: An environment made with the same arguments.
            state_key: The world's, if it is a function of your own.
            library: The agent's library, if it had one.
            replay: Before the next step, reset ``env`` and repeat the actions of the unfinished episode. Turn this off
                if ``env`` is the very object that the agent ran in, and nothing has touched it since.
        """

        def build(header: dict[str, Any], arrays: storage.Arrays) -> "Explorer":
            if header.get("chooser") is not None and library is None:
                raise ValueError("the agent had a library, which its file does not hold; pass it as library=")
            world = registry.load_world(arrays["world"].tobytes(), state_key=state_key)
            if None not in (world.known_goal, goal_of(env)) and world.known_goal != goal_of(env):
                raise ValueError(
                    f"it was saved on the goal {world.known_goal}, and this environment has {goal_of(env)}; load it "
                    "on the old goal, and give its world to a new Explorer"
                )
            agent = cls(env, world, library=library, **header["settings"])
            agent._restore(header, arrays, replay)
            return agent

        return storage.load(path, "explorer", build)

    def _restore(self, header: dict[str, Any], arrays: storage.Arrays, replay: bool) -> None:
        self._restore_log(header, arrays)
        self._trace.restore(header, arrays, replay)
        self.strategy.restore(header, arrays)
        self._in_episode = header.get("in_episode", False)
        self._may_choose_again = header.get("may_choose_again", False)
        self._given_gamma = header.get("given_gamma", self.gamma)
        if self._length and not self._in_episode:
            self._end_episode()

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if "strategy" not in attributes:
            from gym_transfer.worlds import old_pickles

            attributes = old_pickles.upgraded_explorer(attributes)
        vars(self).update(attributes)
