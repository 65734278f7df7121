"""PPO and SAC from 20 demonstrations, on two of Gymnasium's tasks."""

import warnings

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.logger import Logger

import gym_transfer as gt
from gym_transfer.experiments import mean_return
from gym_transfer.sb3_ext import warm_start

STEPS = {"ppo": 20_480, "sac": 6_000}
_CHECKS = 5


def _swing_up(observation):
    """Pump energy until the pendulum is near the top, and then balance it."""
    cosine, sine, speed = observation
    if cosine > 0.85:
        return np.clip([-10 * np.arctan2(sine, cosine) - 2 * speed], -2, 2).astype(np.float32)
    missing_energy = 15 * (1 - cosine) - speed**2 / 2
    return np.clip([missing_energy * speed + 0.1], -2, 2).astype(np.float32)


def _rock(observation):
    return np.array([np.tanh(1000 * observation[1] - 1)], dtype=np.float32)


EXPERTS = {"Pendulum-v1": _swing_up, "MountainCarContinuous-v0": _rock}


def _episodes(task, seed):
    env = gym.make(task)
    for number in range(20):
        seen = [env.reset(seed=100 * seed + number)[0]]
        episode = {"observations": seen, "actions": [], "rewards": [], "terminated": False, "truncated": False}
        while not (episode["terminated"] or episode["truncated"]):
            episode["actions"].append(EXPERTS[task](seen[-1]))
            observation, reward, episode["terminated"], episode["truncated"], _ = env.step(episode["actions"][-1])
            seen.append(observation)
            episode["rewards"].append(reward)
        yield episode


def learn(task, agent, is_started, seed):
    """The greedy return of 10 episodes, at once and after each fifth of the steps; and that of random actions."""
    if agent == "ppo":
        model = PPO("MlpPolicy", gym.make(task), seed=seed, device="cpu")
    else:
        model = SAC("MlpPolicy", gym.make(task), seed=seed, device="cpu", policy_kwargs={"net_arch": [64, 64]})
    model.set_logger(Logger(None, []))
    test = gym.make(task)
    test.action_space.seed(seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the warm start has let go")
        if is_started:
            warm_start(model, gt.Trajectories.from_episodes(_episodes(task, seed)), seed=seed)
        returns = [mean_return(test, model, 10)] if is_started else []
        for number in range(_CHECKS):
            model.learn(STEPS[agent] // _CHECKS, reset_num_timesteps=False)
            if is_started or number == _CHECKS - 1:
                returns.append(mean_return(test, model, 10))
    return {"returns": np.array(returns), "random": mean_return(test, lambda _: test.action_space.sample(), 10)}
