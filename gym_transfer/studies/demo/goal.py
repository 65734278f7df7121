"""A new goal, for a counted world."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import plots
from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments.report import figure
from gym_transfer.experiments.success import greedy_success
from gym_transfer.studies.demo.table import steps_table
from gym_transfer.studies.state2emb import recipe
from gym_transfer.worlds.explorer import Explorer


def carry(source: gym.Env, seed: int) -> Explorer:
    """Return an agent that has explored ``source``, with its world ready for a new task."""
    agent = Explorer(source, seed=seed).learn(10**6, until_explored=True)
    agent.world.new_task()
    return agent


def grid_success(agent: Explorer) -> float:
    """Return the share of cells from which the agent's plan reaches the goal."""
    if not agent.total_reward:
        return 0.0
    env: Any = agent.env.unwrapped
    return greedy_success(env, agent.q.argmax(axis=1)[env.mdp_states])


def move_world(out: Path, seed: int) -> str:
    """Explore FourRooms once, and find a new goal with that world and without. Returns the results as a table."""
    steps = np.arange(0, 1501, 20)
    seeds = range(seed, seed + 5)
    curves: dict[str, list[list[float]]] = {"world carried": [], "nothing carried": []}
    sources = [carry(GridEnv(**recipe.task("FR", run, target=False)), run) for run in seeds]
    for run, source in zip(seeds, sources, strict=True):
        for runs, model in zip(curves.values(), (source.world, None), strict=True):
            agent = Explorer(GridEnv(**recipe.task("FR", run, target=True)), model, seed=run)
            runs.append([grid_success(agent.learn(step - agent.steps)) for step in steps.tolist()])
    with figure(out / "goal.png", 1, 3, width=3.8) as (left, middle, right):
        plots.plot_map(left, sources[0].env).set_title("source task")
        values = sources[0].world.plan().max(axis=1)
        plots.plot_heatmap(middle, GridEnv(**recipe.task("FR", seed, target=True)), np.where(values, values, np.nan))
        middle.set_title("values planned for the new goal")
        plots.plot_curves(right, steps, curves).set(xlabel="steps on the new goal", ylabel="share of cells solved")
    return steps_table("Explorer", seeds, steps, curves, [source.steps for source in sources])
