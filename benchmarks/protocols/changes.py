"""What a carried world is worth when the walls change too."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer.envs.grid import GridEnv
from gym_transfer.envs.sequence import task_sequence
from gym_transfer.worlds.explorer import Explorer
from gym_transfer.worlds.library.task_library import TaskLibrary
from protocols.world import carry, steps_to_plan

CASES = ("same walls", "eight new obstacles", "all four doors moved", "MultiRoom", "scattered walls")
LIBRARIES = ("FourRooms", "scattered walls")
_WORLDS: dict[str, dict[str, Any]] = {
    "FourRooms": {"world": "FourRooms"},
    "MultiRoom": {"world": "MultiRoom", "size": 19},
    "scattered walls": {"world": "RandomObstacles", "size": 19, "density": 0.25},
}


def _grid(world: str, layout_seed: int, task_seed: int, slip: float = 0.0) -> GridEnv:
    options: dict[str, Any] = {"layout_seed": layout_seed, "task_seed": task_seed, "reward": "timed", "slip": slip}
    return GridEnv(**_WORLDS[world] | options, observation="cell", start="random")


def _pair(case: str, seed: int, slip: float) -> tuple[Any, Any]:
    if case in CASES[:2]:
        change: Any = "goal" if case == CASES[0] else "walls"
        source, target = task_sequence("GymTransfer/FourRooms-v0", 2, change, seed, start="random", slip=slip)
        return gym.make(source), gym.make(target)
    first = _grid("FourRooms", 1000 * seed, 2 * seed + 1, slip)
    others = (
        _grid(case if case in _WORLDS else "FourRooms", 1000 * seed + n, 2 * seed + 2, slip) for n in range(1, 1000)
    )
    return first, next(one for one in others if np.sum(one.layout.walls != first.layout.walls) >= 8)


def after_a_change(case: str, slip: float, seed: int) -> dict[str, float]:
    """Explore FourRooms, then solve a new goal in the changed world, with what was learned and without."""
    source, target = _pair(case, seed, slip)
    first = carry(source, seed)
    agents = {"carried": Explorer(target, first.world, seed=seed), "nothing carried": Explorer(target, seed=seed)}
    return {name: steps_to_plan(agent) for name, agent in agents.items()} | {"source": first.steps}


def from_a_library(world: str, seed: int) -> dict[str, float]:
    """Explore ten layouts, then solve a new goal in one of them, which is not named."""
    library = TaskLibrary()
    spent = 0
    chosen = seed % 10
    for number in range(10):
        agent = Explorer(_grid(world, 1000 * seed + number, 2 * seed + 1), seed=seed).learn(10**6, until_explored=True)
        library.add(str(number), agent.world)
        spent += agent.steps
    target = _grid(world, 1000 * seed + chosen, 2 * seed + 2)
    agents = {"carried": Explorer(target, seed=seed, library=library), "nothing carried": Explorer(target, seed=seed)}
    steps = {name: steps_to_plan(agent) for name, agent in agents.items()}
    return steps | {"source": spent, "right": agents["carried"].matched == str(chosen)}
