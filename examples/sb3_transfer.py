"""The recipe: learn an embedding on one goal, then reuse it, with progress shaping, on another.

Prints mean returns of about 0.2 from scratch and 0.9 with transfer, which has also spent 20,000 steps in the source.
"""

import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

import gym_transfer as gt
from gym_transfer.sb3_ext import State2EmbCallback, State2EmbExtractor, VecNeighborCountBonus, VecProgressShaping

SETTINGS = {"learning_rate": 5e-3, "gamma": 0.9, "n_steps": 3, "batch_size": 128, "train_freq": 1, "seed": 0}
SETTINGS |= {"target_update_interval": 200, "learning_starts": 500, "exploration_fraction": 0.5}


def task(task_seed):
    options = {"task_seed": task_seed, "start": "random"}
    return make_vec_env("GymTransfer/FourRooms-v0", n_envs=8, seed=0, env_kwargs=options)


source = VecNeighborCountBonus(task(0), centered=True)
embedding = gt.State2Emb(source.observation_space)
features = State2EmbExtractor.policy_kwargs(embedding)
DQN("MlpPolicy", source, policy_kwargs=features, **SETTINGS).learn(20_000, callback=State2EmbCallback())
embedding.freeze()

models = {
    "scratch": DQN("MlpPolicy", task(1), **SETTINGS),
    "transfer": DQN("MlpPolicy", VecProgressShaping(task(1), embedding), policy_kwargs=features, **SETTINGS),
}
for name, model in models.items():
    returns = [episode["r"] for episode in model.learn(6_000).ep_info_buffer][-30:]
    print(f"{name}: {np.mean(returns):.2f} mean return after 6,000 steps")
