"""The methods: a world, an SB3 agent, and the two papers' ways to transfer."""

from typing import Any

import gymnasium as gym
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_transfer as gt
from gym_transfer.mdp.env import MDPEnv
from gym_transfer.policy import Actor
from gym_transfer.sb3_ext import State2EmbCallback, State2EmbExtractor
from gym_transfer.states import minigrid
from gym_transfer.worlds import registry
from gym_transfer.wrappers import MDPExport
from protocols.headline.cases import Case, Task, any_level
from protocols.rules import one_hot

Actors = list[tuple[gym.Env, Actor]]

_ALGORITHMS = {"DQN": DQN, "PPO": PPO, "SAC": SAC}
_LEAST_EPSILON = 0.1


class World:
    """An `Explorer`, with the defaults."""

    def __init__(self, case: Case, task: Task, seed: int, earlier: "World | None") -> None:
        env = task()
        if earlier is None:
            world = registry.make_world(case.world, env.observation_space, env.action_space, seed)
        else:
            world = earlier.explorer.world
            if not isinstance(world, gt.RuleWorld):  # a new level of one game is no new task
                world.new_task()
        self.explorer = gt.Explorer(env, world, seed=seed)
        self._test = task()

    @property
    def steps(self) -> int:
        return self.explorer.steps

    def learn(self, steps: int) -> None:
        self.explorer.learn(steps)

    def actors(self) -> Actors:
        if not self.explorer.world.n_steps:
            return []
        return [(self._test, Actor(self.explorer.strategy.policy(), self._test))]


class Agent:
    """An SB3 agent. Fine-tuning keeps its networks and optimisers, and begins a new buffer and a new schedule of ε.

    Args:
        settings: For SB3, with the name of the ``algorithm``, its ``n_envs``, and for DQN the ``epsilon_steps`` in
            which ε falls from 1 to 0.1.
    """

    def __init__(self, settings: dict[str, Any], case: Case, task: Task, seed: int, earlier: "Agent | None") -> None:
        def observed() -> gym.Env:
            return one_hot(task(), any_level()) if case.world is gt.RuleWorld else task()

        settings = dict(settings)
        algorithm = _ALGORITHMS[settings.pop("algorithm")]
        n_envs = settings.pop("n_envs")
        self._epsilon_steps = settings.pop("epsilon_steps", None)
        self._test = observed()
        self._callback: Any = None
        venv = DummyVecEnv([observed] * n_envs)
        networks = self._networks(seed, earlier)
        self.model = algorithm("MlpPolicy", venv, policy_kwargs=networks, seed=n_envs * seed, device="cpu", **settings)
        self.model.set_logger(Logger(None, []))
        if algorithm is DQN:
            self.model.exploration_schedule = self._epsilon
        if earlier is not None:
            self._take_over(earlier.model)

    def _networks(self, seed: int, earlier: Any) -> dict[str, Any]:
        return {"net_arch": [64, 64], "optimizer_kwargs": {"fused": True}}

    def _take_over(self, model: Any) -> None:
        self.model.set_parameters(model.get_parameters())
        if isinstance(model, SAC):
            self.model.log_ent_coef.data.copy_(model.log_ent_coef.data)

    def _epsilon(self, progress_remaining: float) -> float:
        return max(_LEAST_EPSILON, 1 - (1 - _LEAST_EPSILON) * self.steps / self._epsilon_steps)

    @property
    def steps(self) -> int:
        return self.model.num_timesteps

    def learn(self, steps: int) -> None:
        self.model.learn(steps, callback=self._callback, reset_num_timesteps=False)

    def actors(self) -> Actors:
        """PPO's draws often win before its likeliest actions do, so either may pass the test."""
        ways = (True, False) if isinstance(self.model, PPO) else (True,)
        return [(self._test, Actor(self.model, self._test, deterministic)) for deterministic in ways]


class EmbeddedAgent(Agent):
    """State2Emb: the embedding is learned in the source task, and is then the frozen features of a new agent."""

    def _networks(self, seed: int, earlier: "EmbeddedAgent | None") -> dict[str, Any]:
        if earlier is None:
            self.embedding = gt.State2Emb(self._test.observation_space, seed=seed)
            self._callback = State2EmbCallback()
        else:
            self.embedding = earlier.embedding
            self.embedding.freeze()
        return State2EmbExtractor.policy_kwargs(self.embedding, **super()._networks(seed, earlier))

    def _take_over(self, model: Any) -> None:
        """Only the embedding is carried."""


class Table:
    """SS2 as published. It is given both MDPs, and Q-learning starts from the source's optimal table, moved over.

    Args:
        settings: For `QLearning`.
    """

    def __init__(self, settings: dict[str, Any], case: Case, task: Task, seed: int, earlier: "Table | None") -> None:
        env = task()
        self.mdp = MDPExport(env).export(progress=False)
        max_steps = env.unwrapped.max_steps if minigrid.is_minigrid(env) else env.spec.max_episode_steps
        if earlier is None:
            table = gt.value_iteration(self.mdp, settings["gamma"])
        else:
            distance = gt.ss2_distance(earlier.mdp, self.mdp, progress=False)
            table = gt.transfer_q(earlier.agent.table, distance, extend=False, rescale=False)
        self.agent = gt.QLearning(self.mdp, table, max_steps=max_steps, seed=seed, **settings)
        self._test = MDPEnv(self.mdp, max_steps)

    @property
    def steps(self) -> int:
        return self.agent.steps

    def learn(self, steps: int) -> None:
        self.agent.learn(steps)

    def actors(self) -> Actors:
        greedy = self.agent.q.argmax(axis=1).tolist()
        return [(self._test, Actor(greedy.__getitem__, self._test))]
