"""A new goal, for a learned world: a puck in a maze, seen only through noisy pictures."""

import warnings
from pathlib import Path
from typing import Any

from gym_transfer import plots, storage
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.envs.puck import PuckEnv
from gym_transfer.experiments.jobs.runner import Result
from gym_transfer.experiments.report import figure, markdown_table
from gym_transfer.experiments.success import success_rate
from gym_transfer.worlds.places.world import LearnedWorld

_MAZE = ("#########", "#S..#...#", "#.#.#.#.#", "#.......#", "#.#####.#", "#...#G..#", "#########")
_GOALS = ((5, 3), (1, 7), (5, 7))
_STEPS = 20_000


def learn_from_pictures(seed: int, scale: float) -> dict[str, Any]:
    """Fit a world to random steps, and return its file."""
    env = PuckEnv(layout=_MAZE, observation="picture", start="random")
    data = Trajectories.collect(env, int(scale * _STEPS), seed=seed, progress=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the demo prints the world's check instead
        world = LearnedWorld(env.observation_space, env.action_space, seed, progress=False).fit(data)
    return {"world": storage.nest(world.to_bytes(experience=False))}


def show_learned_world(out: Path, run: Result) -> str:
    """Plan for goals that are given as pictures, and draw one route. Returns the results as a table."""
    world = LearnedWorld.load(run["world"].tobytes())
    rows = []
    for goal in _GOALS:
        env = PuckEnv(layout=_MAZE, observation="picture", goal=goal, render_mode="rgb_array")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "this world may not have learned")
            plan = world.plan(goal=env.observation_at(goal))
        rows.append([f"the picture of cell {goal}", f"{success_rate(env, plan):.0%}"])

    start, _ = env.reset(seed=0)
    with figure(out / "pictures.png", 1, 3, width=3.8) as (left, middle, right):
        left.imshow(env.render())
        left.set(title="the true task, which it never sees", xticks=[], yticks=[])
        plots.plot_places(middle, world, plan, start).set_title("its places, and the route")
        plots.plot_route(right, plan, start).set_title("what it saw along the route")
    header = [f"Goal, after {world.n_steps:,} random steps", "episodes won with no new step"]
    return f"{markdown_table(header, rows)}\n{world.check()}"
