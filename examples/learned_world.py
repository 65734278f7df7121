"""Learn a maze from the noisy pictures of a puck, and then reach a goal that is given, and one that is hidden.

Prints the share of episodes won, 1.00 for both, and the few hundred steps that it took to find the hidden goal.
"""

import gymnasium as gym

import gym_transfer as gt
from gym_transfer.experiments import success_rate

MAZE = ["S..#...", ".#.#.#.", ".#...#.", ".#####.", "...#..G"]


def make(**task):
    return gym.make("GymTransfer/Puck-Grid-v0", layout=MAZE, observation="picture", **task)


env = make(start="random")
world = gt.LearnedWorld(env.observation_space, env.action_space, seed=0)
world.fit(gt.Trajectories.collect(env, 20_000, seed=0))

env = make(goal=(0, 6))
plan = world.plan(goal=env.unwrapped.observation_at((0, 6)))
print(f"success on the given goal: {success_rate(env, plan):.2f}")

world.new_task()
agent = gt.Explorer(make(goal=(4, 2)), world)
while not agent.total_reward:
    agent.learn(episodes=1)
print(f"steps to find the hidden goal: {agent.steps}")
print(f"success on the hidden goal: {success_rate(make(goal=(4, 2)), world.plan()):.2f}")
