"""From a Minari data set to a policy for a goal that the data never aimed at. It needs ``minari[create,hdf5]``.

The data set is made here, by a noisy expert that walks to CliffWalking's own goal in the bottom right corner. Yours
would come from ``minari.load_dataset``. The new goal is the top right corner, 14 steps from the start.
"""

import os
import tempfile
import warnings

import gymnasium as gym
import minari

import gym_transfer as gt
from gym_transfer.wrappers import MDPExport

NEW_GOAL = 11
warnings.filterwarnings("ignore", "`.*` is set to None")  # Minari asks for an author, a description and more


def cliff():
    return gym.make("CliffWalking-v1", max_episode_steps=100)


def make_dataset():
    expert = gt.value_iteration(MDPExport(cliff()).export())
    collector = minari.DataCollector(cliff())
    gt.Trajectories.collect(collector, 5_000, expert, epsilon=0.3)
    return collector.create_dataset("cliff/noisy-expert-v0", algorithm_name="noisy expert")


with tempfile.TemporaryDirectory() as folder:
    os.environ["MINARI_DATASETS_PATH"] = folder
    data = gt.Trajectories.from_minari(make_dataset())

world = gt.WorldModel(data.observation_space, data.action_space).fit(data)
plan = world.plan(goal=NEW_GOAL)  # this takes no step

env = cliff()
observation, _ = env.reset(seed=0)
steps = 0
while observation != NEW_GOAL and steps < 100:
    action, _ = plan.predict(observation)
    observation, *_ = env.step(int(action))
    steps += 1

print(f"recorded steps: {len(data)}")
print(f"states covered: {plan.covered.sum()}")
print(f"steps to the new goal: {steps}")
