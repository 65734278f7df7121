"""A new layout: the rules of small levels win large ones."""

from pathlib import Path

import gymnasium as gym

from gym_transfer import plots
from gym_transfer.experiments.report import figure, markdown_table
from gym_transfer.experiments.success import success_rate
from gym_transfer.worlds.explorer import Explorer
from gym_transfer.worlds.rules.world import RuleWorld
from gym_transfer.wrappers import FullView

_STEPS = 1000
_SIZES = (6, 8, 16)


def _door_key(size: int) -> gym.Env:
    return FullView(gym.make(f"minigrid:MiniGrid-DoorKey-{size}x{size}-v0"))


def move_rules(out: Path, seed: int) -> str:
    """Learn DoorKey's rules on its smallest levels, and plan on larger ones. Returns the results as a table."""
    levels = {size: _door_key(size) for size in _SIZES}
    small = levels[min(_SIZES)]
    large = levels[max(_SIZES)]
    world = RuleWorld(small.observation_space, small.action_space)
    Explorer(small, world, seed=seed).learn(_STEPS)
    plan = world.plan()

    with figure(out / "layout.png", 1, 2, width=6.5) as (left, right):
        plots.plot_level(left, world, small.reset(seed=seed)[0]).set_title("a small level")
        plots.plot_level(right, world, large.reset(seed=seed)[0], plan).set_title("a route through a large one")
    rows = [[f"{size} by {size}", f"{success_rate(env, plan):.0%}"] for size, env in levels.items()]
    return markdown_table([f"Levels, after {_STEPS:,} steps in the smallest", "won with no new step"], rows)
