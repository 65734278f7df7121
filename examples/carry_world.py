"""Learn a world beside PPO, find a new goal in it, and start a new PPO from the plan.

Prints returns of 0.89 for the plan and for the started PPO, 0.10 with nothing carried, and 0 for a new PPO.
"""

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import gym_transfer as gt
from gym_transfer.sb3_ext import WorldModelCallback, warm_start


def task(number):
    return gym.make("GymTransfer/FourRooms-v0", task_seed=number, start="random")


def show(name, policy):
    print(f"{name}: {evaluate_policy(policy, make_vec_env(lambda: task(1), seed=0), 50)[0]:.2f}")


world = gt.WorldModel(task(0).observation_space, task(0).action_space)
PPO("MlpPolicy", make_vec_env(lambda: task(0), 8), n_steps=256, seed=0).learn(10_000, WorldModelCallback(world))

world.new_task()  # the walls stay; the goal is forgotten
show("plan after 400 steps", q := gt.Explorer(task(1), world).learn(400).q)
show("the same with nothing carried", gt.Explorer(task(1)).learn(400).q)

model = PPO("MlpPolicy", task(1), seed=0)
show("new PPO", model)
warm_start(model, q)
show("started PPO", model)
