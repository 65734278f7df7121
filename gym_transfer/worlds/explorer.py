"""An agent that seeks what its world model does not know, and then acts on the plan."""

import warnings
from dataclasses import asdict
from functools import wraps
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import _checks, storage
from gym_transfer.data.episode_log import EpisodeLog
from gym_transfer.data.episode_trace import LOST_EPISODE, EpisodeTrace
from gym_transfer.data.tasks import GoalWatch, goal_of
from gym_transfer.mdp import QTable
from gym_transfer.mdp.env import available_actions
from gym_transfer.mdp.export.timed import without_clock
from gym_transfer.policy import Prediction, read_hidden_state
from gym_transfer.states import Codec, KeyFunction, env_key, minigrid
from gym_transfer.worlds.base import check_either_world
from gym_transfer.worlds.counted.exploring.strategy import Strategy
from gym_transfer.worlds.counted.model import WorldModel, check_world
from gym_transfer.worlds.counted.recognition import PriorChooser
from gym_transfer.worlds.library.task_library import TaskLibrary
from gym_transfer.worlds.places.world import LearnedWorld
from gym_transfer.worlds.strategy import ExplorerSettings


class Explorer(EpisodeLog):
    """Explore a task with a `WorldModel`, which may come from earlier tasks, and then follow the model's plan.

    It walks to the nearest unknown that the time limit lets it reach. First come the actions that no task has tried and
    the states that this task has not entered, and once there is a reward, the carried steps that its plan relies on.
    Then come all other carried steps. Where outcomes vary it tries each action several times, and then acts with an
    optimism that fades as its counts grow. Reading `q`, which has none, does not change what it does.

    Given a `LearnedWorld`, it explores that world's places instead, with any actions that the world takes. It then has
    no `q`, and none of the arguments after ``seed``.

    A MiniGrid environment that draws a new world at each reset is held to the world of ``seed``.

    Args:
        env: An environment, with Discrete actions unless the world is learned. The agent does its own recording.
        world: The model, which is updated in place. Call its ``new_task`` first if the task is new; on our own grids
            a new goal is noticed without that. The default is an empty one.
        gamma: The plan's discount.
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
        world: The model.
        settings: The arguments from ``noisy_tries`` on.
        steps: Steps taken so far.
        episode_returns: The return of each finished episode, without any bonus or shaping of ours.
        episode_lengths: The length of each.

    >>> agent = Explorer(gym.make("GymTransfer/Grid-v0", layout=["S..", "#.G"])).learn(80)
    >>> agent.explored, agent.episode_lengths[-1]
    (True, 3)
    """

    _actions = None  # a pickle of 0.2.0 looks this name up

    def __init__(
        self,
        env: gym.Env,
        world: WorldModel | LearnedWorld | None = None,
        gamma: float = 0.99,
        seed: int = 0,
        *,
        state_key: KeyFunction | None = None,
        library: TaskLibrary | None = None,
        noisy_tries: int = 3,
        seek_budget: float = 10.0,
        risk_cost: float = 200.0,
        replan_per_state: float = 0.05,
        replan_per_step: float = 0.02,
        match_margin: float = 1.0,
        quiet_episodes: int = 16,
        longest_episode: int = 1000,
    ) -> None:
        super().__init__()
        if library is not None and not isinstance(library, TaskLibrary):
            raise TypeError(f"library must be a TaskLibrary, got {library!r}")
        self.world = _world_for(env, world, state_key)
        self.env = env
        self.gamma = _checks.number("gamma", gamma, 0, 1, "()")
        self.seed = _checks.integer("seed", seed)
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
        self._read = env_key(env, self.world.state_key, raw=True)
        self._trace = EpisodeTrace(self.seed, hold_level=True)
        self._goal_watch = GoalWatch(self.world, [goal_of(env)])
        self._goal_watch.tell()

        self._in_episode = False
        self._node = 0
        self._world_steps = -1  # the world's steps when `learn` last returned
        self._table: QTable | None = None
        self._table_made_from: object = None
        self._strategy = Strategy(self.world, available_actions(env), rng, self.settings)
        self._chooser = self._new_chooser()

    # The decorator lets help() and editors show the real arguments.
    @wraps(__init__, assigned=())  # type: ignore[misc]
    def __new__(cls, env: Any = None, world: Any = None, *arguments: Any, **keywords: Any) -> "Explorer":
        if cls is Explorer and isinstance(world, LearnedWorld):
            from gym_transfer.worlds.places.strategy import LearnedExplorer

            return super().__new__(LearnedExplorer)
        return super().__new__(cls)

    def _new_chooser(self) -> PriorChooser | None:
        if self.library is None:
            return None
        return PriorChooser(self.world, self.library.dynamics(self.world), self.settings.match_margin)

    # What it knows

    @property
    def codec(self) -> Codec:
        """The world's codec."""
        return self.world.codec

    @property
    def matched(self) -> str | None:
        """The name of the library's world that this task takes place in, or None.

        The best of them serves as the prior in any case. It is named only while this task's steps bear it out.
        """
        if self._chooser is None or not self.world.counts.prior_holds:
            return None
        return self._chooser.chosen

    @property
    def explored(self) -> bool:
        """Whether the last ``quiet_episodes`` had nothing to seek, or the last 2 if all start alike.

        One would not do, since a start may lie in a part of the world that no other leads to, as in Taxi.
        """
        needed = self.settings.quiet_episodes
        if len(self.world.counts.starts) <= 1:
            needed = min(needed, 2)
        return self._strategy.quiet_episodes > needed

    @property
    def q(self) -> QTable:
        """The plan, on all that was seen so far."""
        return self._plan()

    def _plan(self) -> QTable:
        made_from = (self.world.counts, self.world.counts.steps, self.gamma)
        if self._table is None or self._table_made_from != made_from:
            self._table = self.world.plan(self.gamma)
            self._table_made_from = made_from
        return self._table

    def locate(self, observation: Any) -> np.ndarray:
        """Return the row in `q` of one observation, or of each in a batch; -1 for an unknown state."""
        return self.q.locate(observation)

    def predict(
        self, observation: Any, state: None = None, episode_start: object = None, deterministic: bool = True
    ) -> Prediction:
        """Return the plan's action for one observation, or for each in a batch, as `QTable.predict` does.

        On MiniGrid the state is read from the agent's own environment, so pass the latest observation of that one.
        To act in another copy, pass the agent to `success_rate` or to `BoundPolicy`.
        """
        if not isinstance(self._read, minigrid.StateReader) or isinstance(observation, bytes):
            return self.q.predict(observation)
        key, shape = read_hidden_state(self._read, self.env.observation_space, observation)
        return Prediction(np.full(shape, self.q.predict(key).actions)[()])

    def act(self, observation: object) -> int:
        """Return `predict`'s action for one observation, as an int."""
        return int(self.predict(observation).actions)

    # Learning

    def _follow_the_world(self) -> None:
        """Start seeking afresh, because the world has a new task or was taught by something else."""
        self._strategy.start_over()
        if self._world_steps >= 0 or self.steps:  # before the first step, the constructor's chooser still serves
            self._chooser = self._new_chooser()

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
        state = self._read(self._trace.reset(self.env))
        self._notice_goal()
        if not self._strategy.is_up_to_date:
            self._follow_the_world()
        self.world.begin(0, state)
        self._node = self.world.graph.nodes[self.world.key(state)]
        self._strategy.new_episode()
        self._in_episode = True

    def _step(self) -> None:
        world = self.world
        strategy = self._strategy
        column = strategy.choose(self._node, self._length, self._plan)
        action = world.codec.action(column)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._trace.actions.append(action)
        state = self._read(observation)
        reward = _checks.reward(info.get("extrinsic_reward", reward))
        timeless_reward = without_clock(self.env, action, reward) if terminated else reward
        previous = self._node
        self._node = world.observe_from(previous, column, timeless_reward, state, terminated)

        strategy.frontier.moved(previous, column, self._node, bool(terminated))
        if self._chooser is not None and self._chooser.review(world, previous, column, self._node):
            strategy.forget_search()

        is_last = terminated or truncated
        self._in_episode = not is_last
        self._note_step(reward, is_last)
        if self._length % self.settings.longest_episode == 0:  # the length is 0 after an episode's end
            strategy.quiet_episodes += 1
        if truncated and not terminated:
            strategy.note_cut_off(self.episode_lengths[-1])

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
        self._finish()
        return self

    def _prepare(self) -> None:
        """Catch up with whatever has happened since `learn` last returned."""
        if self._trace.needs_replay:
            self._resume()
        if self._notice_goal():  # only a reset moves a goal, so the agent is no longer where it was
            self._cut_episode_off()
        was_taught_meanwhile = self._world_steps != self.world.counts.steps
        if was_taught_meanwhile or not self._strategy.is_up_to_date:
            self._follow_the_world()

    def _finish(self) -> None:
        self._world_steps = self.world.counts.steps

    # Storing

    def _resume(self) -> None:
        observation = self._trace.replay(self.env, self._in_episode)
        if not self._in_episode:
            return
        if observation is None or self.world.key(self._read(observation)) != self.world.graph.keys[self._node]:
            warnings.warn(LOST_EPISODE, stacklevel=3)
            self._cut_episode_off()

    def save(self, path: storage.PathLike) -> None:
        """Write the world, the settings, the episodes so far, the present route and the random generators."""
        header, arrays = self._log_to_parts()
        header["settings"] = asdict(self.settings) | {"gamma": self.gamma, "seed": self.seed}
        header |= {"in_episode": self._in_episode, "node": self._node, "world_steps": self._world_steps}
        header["chooser"] = None if self._chooser is None else self._chooser.to_json()
        arrays["world"] = storage.nest(self.world.to_bytes())
        for part in (self._trace.to_parts(self.env, self._in_episode), self._strategy.to_parts()):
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
            world: WorldModel | LearnedWorld
            if header.get("is_learned"):
                world = LearnedWorld.load(arrays["world"].tobytes())
            else:
                world = WorldModel.load(arrays["world"].tobytes(), state_key=state_key)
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
        self._strategy.restore(header, arrays)
        self._in_episode = header["in_episode"]
        self._node = header["node"]
        self._world_steps = header["world_steps"]
        # A chooser that belonged to an earlier task is not restored, and the constructor's new one stays.
        if self._chooser is not None and header["chooser"] is not None and "frontier" in header:
            self._chooser.restore(self.world, header["chooser"])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_table": None, "_table_made_from": None}  # the plan is made again when it is needed

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if "settings" in attributes:
            vars(self).update(attributes)
        else:
            self._upgrade_from_0_2_0(attributes)

    def _upgrade_from_0_2_0(self, old: dict[str, Any]) -> None:
        """Keep the world, the episodes and the place in the present one. The search begins anew."""
        Explorer.__init__(self, old["env"], old["world"], old["gamma"], old["seed"], library=old["library"])
        for name in ("steps", "episode_returns", "episode_lengths", "_length", "_return", "_node"):
            setattr(self, name, old[name])
        self._in_episode = old["_state"] is not None
        self._trace.has_begun = self.steps > 0
        self._world_steps = old["_counted"]
        self._strategy.rng = old["_rng"]
        self._strategy.start_over()
        if self._chooser is not None:
            self._chooser.chosen = old["matched"]


def check_env_for(env: gym.Env, world: WorldModel | LearnedWorld | None) -> None:
    """Refuse an environment in which an Explorer cannot teach this world."""
    if not isinstance(env, gym.Env):
        raise TypeError(f"env must be one Gymnasium environment, got {env!r}; for an MDP, pass MDPEnv(mdp)")
    if world is None:
        return
    check_either_world(world).check_fits(env.observation_space, env.action_space)
    if env.has_wrapper_attr("world") and env.get_wrapper_attr("world") is world:
        raise ValueError("Explorer records into its world itself, so RecordWorld would count each step twice")


def _world_for(env: gym.Env, world: Any, state_key: KeyFunction | None) -> WorldModel:
    """Return the checked world of an agent in ``env``, which is a new one if none is given."""
    if world is not None and state_key is not None:
        raise ValueError("state_key belongs to the world model; give it to WorldModel instead")
    check_env_for(env, world)
    if world is None:
        return WorldModel(env.observation_space, env.action_space, state_key)
    return check_world(world)
