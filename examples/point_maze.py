"""Stock PPO follows waypoints through a continuous maze, and then through one that it never trained in.

Needs the robotics extra. Prints the share of 50 random starts and goals solved: 1.00 in both. Draws point_maze.png.
"""

import gymnasium as gym
from matplotlib.figure import Figure
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from gym_transfer.plots import plot_waypoints
from gym_transfer.sb3_ext import BonusCallback, VecWaypoints


def maze(size, seed, **options):
    venv = make_vec_env(lambda: gym.make(f"gymnasium_robotics:PointMaze_{size}-v3", continuing_task=False), 8, seed)
    return VecWaypoints(venv, cell=0.5, view=lambda seen: seen["observation"][2:], **options)  # velocity, no position


def show(size, graph):
    print(f"{size}: {evaluate_policy(model, maze(size, 1000, graph=graph, frozen=True), 50)[0]:.2f}")


large = maze("Large", 0)
model = PPO("MultiInputPolicy", large, 1e-3, n_steps=128, batch_size=256, n_epochs=5, gamma=0.9, seed=0)
model.learn(32_000, callback=BonusCallback())
show("Large", large.graph)

medium = maze("Medium", 0)
observations = medium.reset()
for _ in range(10_000 // 8):  # only the graph learns
    observations = medium.step(model.predict(observations)[0])[0]
show("Medium", medium.graph)

figure = Figure(figsize=(9, 3.8), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=(3, 2))
plot_waypoints(left, large.graph, start=(-4.5, 3.0), goal=(4.5, -3.0))
plot_waypoints(right, medium.graph, start=(-2.5, 2.5), goal=(2.5, -2.5))
figure.savefig("point_maze.png")
