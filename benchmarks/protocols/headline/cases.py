"""The four changes. Each is a pair of third-party tasks, a source and a target, which a seed picks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from minigrid.wrappers import ReseedWrapper
from scipy import ndimage

import gym_transfer as gt
from gym_transfer.wrappers import FullView, ScalePhysics
from protocols.control import stays_upright

Task = Callable[[], gym.Env]

_LAKE_SIZE = 12
_SHARE_OF_ICE = 0.9
_GAME = "minigrid:MiniGrid-DoorKey-6x6-v0"
_LEVELS_OF_A_SEED = 1000


class Case(NamedTuple):
    """A change, and how it is measured.

    Attributes:
        environment: The name of its environment.
        tasks: Gives a seed's source and target.
        world: The class of world that the manual recommends for it.
        is_won: Judges an episode by its observations and its last reward.
        n_episodes: The episodes of one test.
        shortest_interval: The fewest steps between two tests.
        limit: The steps after which a task is given up.
    """

    environment: str
    tasks: Callable[[int], tuple[Task, Task]]
    world: type
    is_won: Callable[[list[Any], float], bool]
    n_episodes: int = 20
    shortest_interval: int = 10
    limit: int = 100_000


def _lake(is_ice: np.ndarray, goal: int) -> gym.Env:
    cells = np.where(is_ice, "S", "H")
    cells.flat[goal] = "G"
    return gym.make("FrozenLake-v1", desc=["".join(row) for row in cells], is_slippery=False)


def _two_goals(seed: int) -> tuple[Task, Task]:
    """An episode starts anywhere on the ice. Ice that holes cut off becomes a hole."""
    cells = np.array([list(row) for row in generate_random_map(_LAKE_SIZE, _SHARE_OF_ICE, seed)])
    floes, _ = ndimage.label(cells != "H")
    is_ice = floes == floes[0, 0]
    old, new = np.random.default_rng(seed).choice(np.flatnonzero(is_ice), 2, replace=False)
    return partial(_lake, is_ice, old), partial(_lake, is_ice, new)


def any_level() -> gym.Env:
    """Return the game of the new layout, with another level in each episode."""
    return FullView(gym.make(_GAME))


def _level(number: int) -> gym.Env:
    return FullView(ReseedWrapper(gym.make(_GAME), seeds=[number]))


def _walls(number: int) -> list[bool]:
    env = _level(number)
    env.reset()
    return [cell is not None and cell.type == "wall" for cell in env.unwrapped.grid.grid]


def _two_levels(seed: int) -> tuple[Task, Task]:
    old, *others = range(_LEVELS_OF_A_SEED * seed, _LEVELS_OF_A_SEED * (seed + 1))
    old_walls = _walls(old)
    new = next(number for number in others if _walls(number) != old_walls)
    return partial(_level, old), partial(_level, new)


def _pendulum(factors: dict[str, float] | None = None) -> gym.Env:
    env = gym.make("Pendulum-v1")
    return env if factors is None else ScalePhysics(env, factors)


def _two_pendulums(factors: dict[str, float], seed: int) -> tuple[Task, Task]:
    return _pendulum, partial(_pendulum, factors)


def _has_paid(observations: list[Any], reward: float) -> bool:
    return reward > 0


def _is_upright(observations: list[Any], reward: float) -> bool:
    return stays_upright(observations)


def _physics(factors: dict[str, float]) -> Case:
    tasks = partial(_two_pendulums, factors)
    return Case("Pendulum", tasks, gt.DynamicsWorld, _is_upright, shortest_interval=50, limit=20_000)


GOAL = "A new goal"
LAYOUT = "A new layout"
MOTOR = "A reversed motor"
MASS = "A heavier body"
CASES = {
    GOAL: Case("FrozenLake 12x12", _two_goals, gt.WorldModel, _has_paid, n_episodes=100),
    LAYOUT: Case("MiniGrid DoorKey-6x6", _two_levels, gt.RuleWorld, _has_paid, limit=200_000),
    MOTOR: _physics({"motors": -1}),
    MASS: _physics({"m": 1.5}),
}
