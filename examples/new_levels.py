"""Learn DoorKey's rules on small levels, and win large ones without another step.

Prints the rules, and a success of 1.0 after 1,000 steps. It draws a rule and a route into new_levels.png.
"""

import gymnasium as gym
from matplotlib.figure import Figure

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.plots import plot_level, plot_rule
from gym_transfer.wrappers import FullView

small = FullView(gym.make("minigrid:MiniGrid-DoorKey-6x6-v0"))
world = gt.RuleWorld(small.observation_space, small.action_space)
gt.Explorer(small, world, seed=0).learn(1000)
print(world.rules)

large = FullView(gym.make("minigrid:MiniGrid-DoorKey-16x16-v0"))
plan = world.plan()
print(f"success on unseen levels: {success_rate(large, plan)}")

figure = Figure(figsize=(11, 4.5), layout="constrained")
left, right = figure.subplots(1, 2)
unlocking = next(number for number, rule in enumerate(world.rules) if "is locked" in rule)
plot_rule(left, world, unlocking)
plot_level(right, world, large.reset(seed=3)[0], plan)
figure.savefig("new_levels.png", dpi=110, bbox_inches="tight")
