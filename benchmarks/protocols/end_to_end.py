"""PPO, and SAC with HER, on the observations from which a learned world learns."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from gym_transfer.envs.puck import GOAL_RADIUS, PuckEnv
from gym_transfer.experiments import success_rate
from protocols import sensed

PPO_SETTINGS: dict[str, Any] = {"n_steps": 256, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.01}
CHECK_EVERY = 16_384
MOST_CHECKS = 8
N_TRIALS = 50


class GoalConditioned(gym.Wrapper):
    """Draws a start and a goal for each episode, and tells the goal's true coordinates. HER also gets the agent's."""

    def __init__(self, env: gym.Env, goes_on: bool = False) -> None:
        super().__init__(env)
        self.goes_on = goes_on
        self.half_size = np.array(env.unwrapped.layout.walls.shape) / 2
        point = gym.spaces.Box(-1, 1, (2,))
        parts = {"observation": env.observation_space, "achieved_goal": point, "desired_goal": point}
        self.observation_space = gym.spaces.Dict(parts)

    def dressed(self, observation: Any) -> dict[str, Any]:
        base: Any = self.unwrapped
        position = base.position if isinstance(base, PuckEnv) else base.layout.cells[base.s]
        return {
            "observation": observation,
            "achieved_goal": (position / self.half_size - 1).astype(np.float32),
            "desired_goal": (base.goal / self.half_size - 1).astype(np.float32),
        }

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
        return (np.linalg.norm((achieved - desired) * self.half_size, axis=-1) <= GOAL_RADIUS).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.env.reset(seed=seed)
        start, goal = sensed.two_cells(self.env, self.np_random)
        observation, info = self.env.reset(options={"start": start, "goal": goal})
        return self.dressed(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self.goes_on:  # HER keeps an episode's end when it relabels the goal
            terminated = False
            truncated = self.unwrapped.step_count >= self.unwrapped.max_steps
        return self.dressed(observation), reward, terminated, truncated, info


class WithoutTruePosition(CombinedExtractor):
    def forward(self, observations: dict[str, torch.Tensor]) -> torch.Tensor:
        return super().forward(observations | {"achieved_goal": 0 * observations["achieved_goal"]})


def _quiet(model: Any) -> Any:
    model.set_logger(Logger(None, []))
    return model


def given(case: str, algorithm: str, seed: int) -> dict[str, Any]:
    """Learn to reach any goal, in as many steps as the learned world gets. Pictures go through SB3's CNN."""
    steps = sensed.STEPS[case]
    policy = {"features_extractor_class": WithoutTruePosition, "optimizer_kwargs": {"fused": True, "eps": 1e-5}}
    if algorithm == "PPO":
        venv = DummyVecEnv([lambda: GoalConditioned(sensed.make(case, seed))] * 8)
        model = PPO("MultiInputPolicy", venv, policy_kwargs=policy, seed=8 * seed, device="cpu", **PPO_SETTINGS)
    else:
        model = SAC(
            "MultiInputPolicy",
            GoalConditioned(sensed.make(case, seed), goes_on=True),
            replay_buffer_class=HerReplayBuffer,
            buffer_size=steps,
            learning_starts=1000,
            train_freq=16 if case == sensed.PICTURE else 4,  # as many updates as a learned world gets, or four times
            policy_kwargs=policy | {"share_features_extractor": True},
            seed=seed,
            device="cpu",
        )
    _quiet(model).learn(steps)

    def policy_for(goal: Any, env: gym.Env) -> Any:
        conditioned = GoalConditioned(env)
        return lambda observation: model.predict(conditioned.dressed(observation), deterministic=True)[0]

    return {"score": sensed.given_goals(case, seed, policy_for, N_TRIALS)}


def hidden(case: str, seed: int) -> dict[str, Any]:
    """The steps that PPO needs for 90% success on the seed's first hidden goal, and its success by then."""
    (goal,) = sensed.hidden_goals(case, seed, 1)
    make = partial(sensed.make, case, seed, goal=goal)
    policy = {"optimizer_kwargs": {"fused": True, "eps": 1e-5}}
    model = PPO("CnnPolicy", DummyVecEnv([make] * 8), policy_kwargs=policy, seed=8 * seed, device="cpu", **PPO_SETTINGS)
    _quiet(model)
    for check in range(MOST_CHECKS):
        success = success_rate(make(), model.learn(CHECK_EVERY, reset_num_timesteps=not check))
        if success >= 0.9:
            return {"steps": model.num_timesteps, "success": success}
    return {"steps": np.inf, "success": success}
