"""SS2 between environments that are not ours: the mean reward in 2,500 steps, over 10 seeds."""

import gymnasium as gym
import numpy as np

import gym_transfer as gt
from gym_transfer.wrappers import DiscreteObservation

PAIRS = {
    "FrozenLake": [gym.make("FrozenLake-v1", map_name=size) for size in ("4x4", "8x8")],
    "FrozenLake without slip": [gym.make("FrozenLake-v1", map_name=size, is_slippery=False) for size in ("4x4", "8x8")],
    "MiniGrid Empty": [gym.make(f"minigrid:MiniGrid-Empty-{size}-v0") for size in ("6x6", "8x8")],
}

for pair, envs in PAIRS.items():
    source, target = (DiscreteObservation(env) for env in envs)  # exports each, and numbers its states to match
    transferred = gt.transfer_q(gt.value_iteration(source.mdp), gt.ss2_distance(source.mdp, target.mdp))
    for name, q in [("scratch", None), ("transfer", transferred), ("planning", gt.value_iteration(target.mdp))]:
        earned = [gt.QLearning(target, q=q, seed=seed).learn(2500).total_reward for seed in range(10)]
        print(f"{pair}, {name}: {np.mean(earned):.1f}")
