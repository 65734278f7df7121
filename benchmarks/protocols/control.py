"""Third-party tasks that are no mazes, with one test of success for each, and SB3's agents on them."""

import warnings
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize

import gym_transfer as gt
from gym_transfer.policy import Actor

STEPS = 30_000
N_EPISODES = 30
IDS = {
    "MountainCar": "MountainCar-v0",
    "Acrobot": "Acrobot-v1",
    "Pendulum": "Pendulum-v1",
    "Reacher": "Reacher-v5",
    "FetchReach": "gymnasium_robotics:FetchReach-v4",
}

PPO_SETTINGS: dict[str, dict[str, Any]] = {
    "MountainCar": {"n_steps": 16, "gae_lambda": 0.98, "n_epochs": 4},
    "Acrobot": {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4},
}
"""From the RL Baselines3 Zoo, which runs them on 16 normalised environments. The other tasks get SAC."""

_TEST_SEEDS = 10**6
_UPRIGHT_ANGLE = 0.5
_UPRIGHT_STEPS = 50
_REACHER_TOLERANCE = 0.02


def stays_upright(observations: list[Any]) -> bool:
    """Whether a pendulum's episode ends with 50 steps within half a radian of upright."""
    return all(observation[0] > np.cos(_UPRIGHT_ANGLE) for observation in observations[-_UPRIGHT_STEPS:])


def _has_succeeded(task: str, observations: list[Any], terminated: bool, info: dict[str, Any]) -> bool:
    if task == "Pendulum":
        return stays_upright(observations)
    if task == "Reacher":
        return bool(np.linalg.norm(observations[-1][8:10]) <= _REACHER_TOLERANCE)
    if task == "FetchReach":
        return bool(info["is_success"])
    return terminated


def score(task: str, seed: int, policy_for: Any, observed: Any = None) -> list[float]:
    """Return the success and the mean return.

    ``policy_for`` takes an episode's first observation. ``observed`` makes an observation wrapper for the policy.
    """
    env = gym.make(IDS[task])
    seen = observed(env) if observed else env
    results = []
    for number in range(N_EPISODES):
        observation, info = env.reset(seed=_TEST_SEEDS + 1000 * seed + number)
        actor = Actor(policy_for(observation), seen)
        observations = [observation]
        total = 0.0
        terminated = False
        truncated = False
        while not (terminated or truncated):
            action = actor(seen.observation(observation) if observed else observation)
            observation, reward, terminated, truncated, info = env.step(action)
            observations.append(observation)
            total += float(reward)
        results.append([_has_succeeded(task, observations, terminated, info), total])
    return np.mean(results, axis=0).tolist()


def at_random(task: str, seed: int) -> dict[str, Any]:
    space = gym.make(IDS[task]).action_space
    space.seed(seed)
    return {"score": score(task, seed, lambda first: lambda observation: space.sample())}


def _ppo(task: str, seed: int) -> Any:
    venv = VecNormalize(make_vec_env(IDS[task], 16, seed=16 * seed))
    model = PPO("MlpPolicy", venv, seed=16 * seed, device="cpu", **PPO_SETTINGS[task])
    model.set_logger(Logger(None, []))
    model.learn(STEPS)
    return lambda observation: model.predict(venv.normalize_obs(observation), deterministic=True)[0].item()


def _sac(task: str, seed: int) -> Any:
    settings: dict[str, Any] = {"policy": "MlpPolicy"}
    venv: Any = make_vec_env(lambda: gym.make(IDS[task]), seed=seed)
    if task == "FetchReach":
        settings = {"policy": "MultiInputPolicy", "replay_buffer_class": HerReplayBuffer, "gamma": 0.95}
    venv = VecNormalize(venv, norm_obs=task == "FetchReach", norm_reward=False)
    networks = {"net_arch": [64, 64], "optimizer_kwargs": {"fused": True}}
    model = SAC(
        env=venv, learning_rate=1e-3, learning_starts=1000, policy_kwargs=networks, seed=seed, device="cpu", **settings
    )
    model.set_logger(Logger(None, []))
    model.learn(STEPS)
    return lambda observation: model.predict(venv.normalize_obs(observation), deterministic=True)[0]


def by_agent(task: str, seed: int) -> dict[str, Any]:
    """Train PPO or SAC for as many steps as the learned world gets."""
    warnings.simplefilter("ignore")
    train = _ppo if task in PPO_SETTINGS else _sac
    policy = train(task, seed)
    return {"score": score(task, seed, lambda first: policy)}


def _reacher_pay(target: np.ndarray, observation: np.ndarray) -> float:
    """The observation holds its own episode's target, and the fingertip's offset from that."""
    return -float(np.linalg.norm(observation[4:6] + observation[8:10] - target))


def _fetch_pay(target: np.ndarray, observation: dict[str, np.ndarray]) -> float:
    return -float(np.linalg.norm(observation["achieved_goal"] - target))


def plan_for(task: str, world: gt.LearnedWorld) -> Any:
    """Return a function from an episode's first observation to its plan."""
    if task == "Reacher":
        return lambda first: world.plan(reward=partial(_reacher_pay, first[4:6]))
    if task == "FetchReach":
        return lambda first: world.plan(reward=partial(_fetch_pay, first["desired_goal"]))
    plan = world.plan()
    return lambda first: plan


def learned(
    task: str, seed: int, env: gym.Env | None = None, *, explores: bool = False, **settings: Any
) -> gt.LearnedWorld:
    """`Explorer` learns a task that random actions rarely finish, or any if asked. Otherwise the steps are random."""
    env = env or gym.make(IDS[task])
    world = gt.LearnedWorld(env.observation_space, env.action_space, seed, progress=False, **settings)
    if explores or task in PPO_SETTINGS:
        gt.Explorer(env, world, seed=seed).learn(STEPS)
        return world
    return world.fit(gt.Trajectories.collect(env, STEPS, seed=seed, progress=False))


def by_world(task: str, seed: int) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    world = learned(task, seed)
    check = world.check()
    figures = {"problems": len(check.problems), "growth": check.growth, "known edges": check.known_edges}
    return {"score": score(task, seed, plan_for(task, world)), **figures}


def balancing(explores: bool, seed: int) -> dict[str, Any]:
    """Pendulum, from random steps or from as many of an `Explorer`, and whether ``plan`` warns."""
    warnings.simplefilter("ignore")
    world = learned("Pendulum", seed, explores=explores)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        plan = world.plan()
    return {"score": score("Pendulum", seed, lambda first: plan), "warnings": len(caught)}
