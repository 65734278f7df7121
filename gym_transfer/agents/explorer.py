"""An agent that seeks what its world model does not know, and then acts on the plan."""

from typing import Any, cast

import gymnasium as gym
import numpy as np

from gym_transfer import _checks
from gym_transfer.agents.episodes import EpisodeLog
from gym_transfer.agents.frontier import NOISY_TRIES, Frontier
from gym_transfer.agents.optimism import with_optimism
from gym_transfer.mdp import QTable
from gym_transfer.mdp.env import available_actions
from gym_transfer.mdp.export.timed import without_clock
from gym_transfer.states import KeyFunction, env_key, minigrid
from gym_transfer.transfer.library import TaskLibrary
from gym_transfer.transfer.recognition import Recognizer
from gym_transfer.world.model import Dynamics, WorldModel, check_world

_STEPS_FOR_A_PAIR = 10
_CLEARLY = 1.0  # the lead in log-likelihood for which another world becomes the prior
_QUIET_EPISODES, _ENDLESS = 16, 1000  # an endless episode counts anew after so many steps
_STATES_FOR_A_STEP = 20  # planning waits a step for so many states, which keeps its cost a step constant


class Explorer(EpisodeLog):
    """Explore a task with a `WorldModel`, which may come from earlier tasks, and then follow the model's plan.

    It walks to the nearest unknown that the time limit lets it reach. First come the actions that no task has tried and
    the states that this task has not entered, and once there is a reward, the carried steps that its plan relies on.
    Then come all other carried steps. Where outcomes vary it tries each action three times, and then acts with an
    optimism that fades as its counts grow. Reading `q`, which has none, does not change what it does.

    A MiniGrid environment that draws a new world at each reset is held to the world of ``seed``.

    Args:
        env: An environment with Discrete actions. The agent does its own recording.
        world: The model, which is updated in place. Call its ``new_task`` first if the task is new. The default is an
            empty one.
        gamma: The plan's discount.
        seed: Seed of the agent and of the environment's first reset.
        state_key: For the default ``world``: maps an observation to its state.
        library: Earlier worlds. The one that explains this task's steps best, if better than what ``world`` carries,
            takes the place of that.

    Attributes:
        matched: The name of that library entry, or None.
        world: The model.
        steps: Steps taken so far.
        episode_returns: The return of each finished episode, without any bonus or shaping of ours.
        episode_lengths: The length of each.

    >>> agent = Explorer(gym.make("GymTransfer/Grid-v0", layout=["S..", "#.G"])).learn(80)
    >>> agent.explored, agent.episode_lengths[-1]
    (True, 3)
    """

    def __init__(
        self,
        env: gym.Env,
        world: WorldModel | None = None,
        gamma: float = 0.99,
        seed: int = 0,
        *,
        state_key: KeyFunction | None = None,
        library: TaskLibrary | None = None,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(f"env must be one Gymnasium environment, got {env!r}; for an MDP, pass MDPEnv(mdp)")
        if world is not None and state_key is not None:
            raise ValueError("state_key belongs to the world model; give it to WorldModel instead")
        self.world = WorldModel(env.observation_space, env.action_space, state_key) if world is None else world
        check_world(self.world).check_fits(env.observation_space, env.action_space)
        if env.has_wrapper_attr("world") and env.get_wrapper_attr("world") is self.world:
            raise ValueError("Explorer records into its world itself, so RecordWorld would count each step twice")
        super().__init__()
        self.env, self.gamma, self.seed = env, _checks.number("gamma", gamma, 0, 1, "()"), _checks.integer("seed", seed)
        self._quiet = 0  # episodes since anything was sought
        self._rng = np.random.default_rng([seed, 1])  # not the stream that the environment draws from the same seed
        self._read, self._mask = env_key(env, self.world.state_key, raw=True), available_actions(env)
        self._state: Any = None  # between episodes
        self._node, self._horizon = 0, np.inf
        self._frontier, self._counted = self._new_frontier(), -1
        self._table: QTable | None = None
        self._planned: object = None
        self._followed = (-1, -1)  # the steps and surprises at the last planning
        self._sought, self._resting = 0, False
        if library is not None and not isinstance(library, TaskLibrary):
            raise TypeError(f"library must be a TaskLibrary, got {library!r}")
        self.library, self.matched = library, cast(str | None, None)
        self._recognizer = self._new_recognizer()

    def _new_recognizer(self) -> Recognizer | None:
        if self.library is None:
            return None
        own: dict[Any, Dynamics] = {None: self.world.dynamics(carried_only=True)} if self.world.counts.carried else {}
        self.matched, candidates = None, own | self.library.dynamics(self.world)
        return Recognizer(candidates).catch_up(self.world) if candidates else None

    def _recognize(self, recognizer: Recognizer) -> None:
        scores, best = recognizer.scores, recognizer.best
        if scores[best] > scores.get(self.matched, -np.inf) + _CLEARLY:
            self.world.set_prior(recognizer.candidates[best])
            self.matched, self._frontier = best, self._new_frontier()

    def _new_frontier(self) -> Frontier:
        return Frontier(self.world.counts, self._actions, self._rng)

    def _actions(self, node: int) -> list[int]:
        if self._mask is None:
            return list(range(self.world.counts.n_actions))
        return np.flatnonzero(self._mask[cast(int, self.world.graph.keys[node])]).tolist()

    @property
    def explored(self) -> bool:
        """Whether the last 16 episodes had nothing to seek, or the last 2 if all start alike.

        One would not do, since a start may lie in a part of the world that no other leads to, as in Taxi.
        """
        return self._quiet > (_QUIET_EPISODES if len(self.world.counts.starts) > 1 else 2)

    @property
    def q(self) -> QTable:
        """The plan, on all that was seen so far."""
        now = (self.world.counts, self.world.counts.steps, self.gamma)
        if self._table is None or self._planned != now:
            self._table, self._planned = self.world.plan(self.gamma), now
        return self._table

    def act(self, observation: object) -> int:
        """The plan's action. In MiniGrid the state is read from the environment, so pass its latest observation."""
        return int(self.q.predict(self._read(observation)).actions)

    def _refresh_plan(self) -> None:
        counts, (steps, surprises) = self.world.counts, self._followed
        due = counts.steps - steps >= max(self.world.n_states / _STATES_FOR_A_STEP, steps / 50)
        changed = counts.uncertain or counts.surprises != surprises
        if (counts.task or counts.carried) and (self._frontier.plan is None or (due and changed)):
            self._followed = (counts.steps, counts.surprises)
            self._frontier.follow(plan := self._by_node(self.q), self.gamma)
            if counts.uncertain and counts.task:
                self._plan_optimistically(plan)

    def _plan_optimistically(self, plan: np.ndarray) -> None:
        counts, frontier, steps = self.world.counts, self._frontier, self.world.counts.estimate()
        pairs = [node * counts.n_actions + action for node in counts.live for action in self._actions(node)]
        frontier.enough = max(NOISY_TRIES, round(np.sqrt(steps.weights.sum() / len(pairs))))
        prize = plan[plan.any(axis=1)].max() if frontier.has_routes else max(plan.max(), 1)
        hopeful = with_optimism(steps, pairs, frontier.enough, plan, self.gamma, prize)
        frontier.plan = self._by_node(self.world.solve(hopeful, self.gamma))

    def _by_node(self, table: QTable) -> np.ndarray:
        return table[table.rows(self.world.graph.keys)]

    def _over_budget(self) -> bool:
        """Noise can make an unknown all but unreachable, so seeking ends, and leaves the rest to the hopeful plan."""
        counts = self.world.counts
        return counts.uncertain and counts.eventful and self._sought > _STEPS_FOR_A_PAIR * len(counts.task)

    def _choose(self) -> int:
        counts, frontier = self.world.counts, self._frontier
        if counts.carried and counts.eventful:
            self._refresh_plan()
        self._resting = self._resting or self._over_budget()  # until the episode's end
        action = None if self._resting else frontier.seek(self._node, self._horizon - self._length)
        if action is not None or (frontier.too_far and self._length):
            self._quiet = 0
        if action is not None:
            self._sought += 1
            return action
        self._refresh_plan()
        action = frontier.planned(self._node)
        return int(self._rng.choice(self._actions(self._node))) if action is None else action

    def _reset(self) -> None:
        seeded = not (self.steps or self.episodes) or minigrid.redraws_world(self.env)
        self._state = self._read(self.env.reset(seed=self.seed if seeded else None)[0])
        self.world.begin(0, self._state)
        self._node = self.world.graph.nodes[self.world.key(self._state)]
        self._frontier.new_episode()
        self._resting = False

    def _step(self) -> None:
        action, world = self._choose(), self.world
        taken = action + int(world.action_space.start)
        observation, reward, terminated, truncated, info = self.env.step(taken)
        state, reward = self._read(observation), _checks.reward(info.get("extrinsic_reward", reward))
        constant = without_clock(self.env, taken, reward) if terminated else reward
        world.observe(self._state, taken, constant, state, terminated)
        left, self._node = self._node, world.graph.nodes[world.key(state)]
        self._frontier.moved(left, action, self._node, bool(terminated))
        if self._recognizer and self._recognizer.tell(world.graph.keys[left], action, world.graph.keys[self._node]):
            self._recognize(self._recognizer)
        self._state = None if terminated or truncated else state
        self._note_step(reward, over=terminated or truncated)
        self._quiet += self._length % _ENDLESS == 0
        if truncated and not terminated:  # the longest episode that was cut off
            self._horizon = max(self.episode_lengths[-1], self._horizon if self._horizon < np.inf else 0)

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
        last_step, last_episode = self._limits(steps, episodes)
        if (self._frontier.counts, self._counted) != (self.world.counts, self.world.counts.steps):
            self._frontier, self._sought, self._quiet = self._new_frontier(), 0, 0  # the model changed meanwhile
            if self._counted >= 0:
                self._recognizer = self._new_recognizer()
        while self.steps < last_step and self.episodes < last_episode:
            if self._state is None:
                self._reset()
            self._step()
            if until_explored and self.explored:
                break
        self._counted = self.world.counts.steps
        return self
