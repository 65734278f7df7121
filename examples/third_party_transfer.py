"""SS2 between environments that are not ours: the mean reward in 2,500 steps.

Warns three times that the source's paths are too short. On FrozenLake it prints 0.1 from scratch, 1.6 with transfer,
10.7 extended and 12.4 with planning; docs/results.md has the other two pairs.
"""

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
    q, distance = gt.value_iteration(source.mdp), gt.ss2_distance(source.mdp, target.mdp)
    tables = {
        "scratch": None,
        "transfer": gt.transfer_q(q, distance, extend=False),  # the paper's method; the source's paths are too short
        "extended": gt.transfer_q(q, distance),
        "planning": gt.value_iteration(target.mdp),
    }
    print(f"{pair}, states that extending plans: {len(distance.beyond_reach())} of {target.mdp.live.sum()}")
    seeds = range(100 if pair == "FrozenLake" else 10)  # on slippery ice, runs differ widely
    for name, table in tables.items():
        earned = [gt.QLearning(target, q=table, seed=seed).learn(2500).total_reward for seed in seeds]
        print(f"{pair}, {name}: {np.mean(earned):.1f}")
