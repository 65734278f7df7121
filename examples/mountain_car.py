"""The bonus on a continuous task: tabular Q-learning on binned MountainCar, paid only at the flag.

The stock reward of -1 a step already drives a zero-initialised table to explore, so it is taken away.
Prints the median episode of the first success over 5 seeds: 27 with the centred bonus, and otherwise 101, for none.
"""

import gymnasium as gym
import numpy as np

import gym_transfer as gt
from gym_transfer.wrappers import NeighborCountBonus

BINS, EPISODES = 12, 100


def first_success(seed, **bonus):
    car = gym.make("MountainCar-v0", max_episode_steps=500)
    key = gt.BinningKey(car.observation_space, BINS)
    env = gym.wrappers.TransformReward(car, lambda _: float(car.unwrapped.state[0] >= 0.5))
    env = NeighborCountBonus(env, state_key=key, **bonus)
    env = gym.wrappers.TransformObservation(env, lambda x: np.dot(key(x), [BINS, 1]), gym.spaces.Discrete(BINS**2))
    agent = gt.QLearning(env, alpha=0.5, gamma=0.99, seed=seed)
    while agent.episodes < EPISODES and not agent.total_reward:
        agent.learn(episodes=1)
    return agent.episodes + (not agent.total_reward)


for name, bonus in [("none", {"beta": 0}), ("paper", {}), ("centred", {"centered": True})]:
    print(f"{name}: {np.median([first_success(seed, **bonus) for seed in range(5)]):.0f} episodes")
