"""Waypoints in Gymnasium-Robotics' point mazes, with random starts and goals, beside what users would try first."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_transfer.sb3_ext import VecWaypoints

PPO_SETTINGS: dict[str, Any] = {"n_steps": 128, "batch_size": 256, "n_epochs": 5, "learning_rate": 1e-3, "gamma": 0.9}
METHODS = {
    "PPO, waypoints": ("ppo", "waypoints"),
    "PPO, waypoints, position hidden": ("ppo", "velocity"),
    "SAC, waypoints, position hidden": ("sac", "velocity"),
    "PPO": ("ppo", "plain"),
    "PPO, step cost": ("ppo", "step cost"),
    "PPO, straight-line progress": ("ppo", "straight"),
    "SAC with HER": ("sac", "her"),
}
CHECK_EVERY = 8_192
MAPPING = (5_000, 10_000, 15_000)
EPISODES = 100
"""Steps between evaluations, which are eight of PPO's rollouts; steps of mapping in the new maze; test episodes."""

_TEST_SEEDS = 10**6


def velocity(observation: dict[str, np.ndarray]) -> np.ndarray:
    """All that the ball observes, but for its position."""
    return observation["observation"][2:]


class _StraightLine(gym.Wrapper):
    """Pays as waypoints do, with the goal itself as the waypoint: what is left of them without the graph."""

    def _distance(self, observation: Any) -> float:
        return float(np.linalg.norm(observation["achieved_goal"] - observation["desired_goal"]))

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        self._left = self._distance(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        before = self._left
        self._left = self._distance(observation)
        return observation, float(reward) + 10 * (before - self._left), terminated, truncated, info


def _make(maze: str, kind: str = "plain") -> gym.Env:
    # HER keeps an episode's end when it relabels the goal, so it must train on a task that goes on.
    env = gym.make(f"gymnasium_robotics:PointMaze_{maze}-v3", continuing_task=kind == "her")
    if kind == "step cost":
        return gym.wrappers.TransformReward(env, lambda reward: float(reward) - 0.01)
    return _StraightLine(env) if kind == "straight" else env


def _venv(maze: str, kind: str, n_envs: int, **options: Any) -> Any:
    venv = DummyVecEnv([partial(_make, maze, kind)] * n_envs)
    if kind not in ("waypoints", "velocity"):
        return venv
    return VecWaypoints(venv, view=velocity if kind == "velocity" else None, **options)


def success(model: Any, venv: VecEnv, seed: int) -> float:
    """The share of ``EPISODES`` new starts and goals that the greedy policy solves. Each environment runs as many."""
    venv.seed(_TEST_SEEDS + 100 * seed)
    observations: Any = venv.reset()
    left = np.full(venv.num_envs, EPISODES // venv.num_envs)
    wins = 0
    while left.any():
        observations, _, dones, infos = venv.step(model.predict(observations, deterministic=True)[0])
        for env in np.flatnonzero(dones & (left > 0)):
            left[env] = left[env] - 1
            wins = wins + infos[env]["success"]
    return wins / EPISODES


def carry_over(model: Any, kind: str, seed: int) -> list[float]:
    """Success in the medium maze after each of ``MAPPING`` steps, in which the policy only follows waypoints."""
    venv = _venv("Medium", kind, 8)
    shares = []
    test = _venv("Medium", kind, 5, graph=venv.graph, frozen=True)
    venv.seed(8 * seed)
    observations = venv.reset()
    for steps in np.diff((0, *MAPPING)):
        for _ in range(steps // venv.num_envs):
            observations = venv.step(model.predict(observations)[0])[0]
        shares.append(success(model, test, seed))
    return shares


def train(method: str, seed: int, checks: int = 6, every: int = CHECK_EVERY, **settings: Any) -> dict[str, Any]:
    """Success in the large maze after each of ``checks`` times ``every`` steps, and with waypoints `carry_over`."""
    algorithm, kind = METHODS[method]
    venv = _venv("Large", kind, 1 if kind == "her" else 8, **settings.pop("waypoints", {}))
    guided = isinstance(venv, VecWaypoints)
    test = _venv("Large", kind, 5, graph=venv.graph, frozen=True) if guided else _venv("Large", "plain", 5)
    if algorithm == "ppo":
        make = PPO
        settings = PPO_SETTINGS | settings
    else:
        her = {"replay_buffer_class": HerReplayBuffer, "learning_starts": 1_000, "buffer_size": checks * every}
        settings["policy_kwargs"] = {"optimizer_kwargs": {"fused": True}}  # the same Adam, faster
        make = SAC
        settings = (her if kind == "her" else {"gamma": 0.9}) | settings
    model = make("MultiInputPolicy", venv, seed=8 * seed, device="cpu", **settings)
    model.set_logger(Logger(None, []))
    shares = [success(model.learn(every, reset_num_timesteps=not check), test, seed) for check in range(checks)]
    return {"success": shares} | ({"carried": carry_over(model, kind, seed)} if guided else {})
