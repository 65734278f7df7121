"""Sequences of tasks in which the goal, a few walls or the whole layout changes."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, Literal, get_args

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from gym_transfer import _checks
from gym_transfer.envs.grid import GridEnv
from gym_transfer.envs.layout import Layout
from gym_transfer.envs.task import Task, draw_task
from gym_transfer.envs.worlds import make_layout

Change = Literal["goal", "walls", "layout"]

_OF_THE_MAP = ("size", "layout", "legend", "density", "rotate")
_DRAWS = 100  # before giving up on something new
_MOST_TASKS = 100_000


def with_obstacles(layout: Layout, count: int, spared: np.ndarray, rng: np.random.Generator) -> Layout:
    """The map with ``count`` more walls, in the region of the ``spared`` states and on none of them. It stays whole."""
    walls, holes, anchor = layout.walls.copy(), layout.to_grid(layout.holes, fill=False), layout.cell(spared[0])
    region = np.flatnonzero(np.isfinite(layout.distances(spared[0])))
    added = 0
    for state in rng.permutation(np.setdiff1d(region, spared)):
        walls[layout.cell(state)] = True
        changed = Layout(walls.copy(), holes=holes)
        whole = np.isfinite(changed.distances(changed.state(anchor))).sum() == len(region) - added - 1
        walls[layout.cell(state)], added = whole, added + whole
        if added == count:
            return changed
    raise ValueError(f"found room for only {added} new walls that cut nothing off, not n_walls={count}")


def _layouts(world: str, arguments: dict[str, Any], seeds: Iterator[int]) -> Iterator[Layout]:
    seen, misses = set(), 0
    while misses < _DRAWS:
        layout = make_layout(world, next(seeds), **arguments)
        misses += 1
        if layout.walls.tobytes() not in seen:
            seen.add(layout.walls.tobytes())
            misses = 0
            yield layout
    raise ValueError(f"{world} has only {len(seen)} layouts like this; use change='walls', or n_worlds={len(seen)}")


def task_sequence(
    env_id: str,
    n_tasks: int,
    change: Change = "goal",
    seed: int = 0,
    *,
    n_walls: int = 8,
    n_worlds: int | None = None,
    **arguments: Any,
) -> list[EnvSpec]:
    """Draw solvable tasks with the same spaces, as specs for ``gym.make``. Each has another goal than the one before.

    Args:
        env_id: One of our grids, such as ``"GymTransfer/FourRooms-v0"``.
        n_tasks: How many.
        change: What else changes. With ``"goal"``, nothing. With ``"walls"``, each world after the first is the first
            with ``n_walls`` obstacles, which cut no cell off. With ``"layout"``, each world is drawn anew.
        seed: Seed of it all. A longer sequence begins with the shorter one.
        n_walls: See ``change``.
        n_worlds: After so many worlds, each task takes place in one of those again, drawn at random.
        **arguments: For the environment. ``observation`` is ``"cell"`` by default. A given ``start`` or ``goal`` holds
            for all tasks; otherwise the first start stays, unless layouts change.

    >>> specs = task_sequence("GymTransfer/EmptyRoom-v0", 3, "walls", size=6, n_walls=2)
    >>> [gym.make(spec).unwrapped.layout.n_states for spec in specs]
    [16, 14, 14]
    """
    _checks.choice("change", change, get_args(Change))
    n_tasks, n_walls = _checks.integer("n_tasks", n_tasks, 1, _MOST_TASKS), _checks.integer("n_walls", n_walls, 1)
    n_worlds = 1 if change == "goal" else n_tasks if n_worlds is None else _checks.integer("n_worlds", n_worlds, 1)
    if "task_seed" in arguments:
        raise ValueError("task_seed has no place here; seed= draws the tasks")
    spec = gym.registry.get(env_id.rpartition(":")[2])
    if spec is None or not str(spec.entry_point).endswith(":GridEnv"):
        raise ValueError(f"env_id must be one of our plain grids, such as 'GymTransfer/FourRooms-v0', got {env_id!r}")
    rng = np.random.default_rng(_checks.integer("seed", seed))
    seeds = iter(lambda: int(rng.integers(1, 2**31)), None)
    options = {"observation": "cell", "layout_seed": next(seeds), **spec.kwargs, **arguments}
    first = GridEnv(**options)  # which checks the arguments
    shape = {name: options.pop(name, None) for name in _OF_THE_MAP}
    drawn = _layouts(options.pop("world"), shape, chain([options.pop("layout_seed")], seeds))
    start, goal = options.pop("start", None), options.pop("goal", None)
    if start is None and change != "layout":
        start = first.start
    kept = [first.layout.states(x) for x in (start, goal) if x is not None and not isinstance(x, str)]
    spared = np.concatenate(kept or [first.task.goals[:1]])

    worlds: list[Layout] = []
    specs, goals = [], None
    for number in range(n_tasks):
        if number >= n_worlds:
            layout = worlds[rng.integers(n_worlds)]
        else:
            layout = with_obstacles(first.layout, n_walls, spared, rng) if number and change == "walls" else next(drawn)
            worlds.append(layout)
        task = _new_task(layout, layout.start if start is None else start, goal, goals, seeds)
        goals = layout.named(task.goals)
        rows = layout.rows([(task.starts[: 0 if task.start == "random" else None], "S"), (task.goals, "G")])
        kwargs = {
            **options,
            "layout": rows,
            "reward": first.reward,
            "start": "random" if task.start == "random" else None,
        }
        specs.append(EnvSpec("GymTransfer/Grid-v0", spec.entry_point, kwargs=kwargs))
    return specs


def _new_task(layout: Layout, start: Any, goal: Any, last: Any, seeds: Iterator[int]) -> Task:
    for task_seed in islice(seeds, _DRAWS):
        task = draw_task(layout, task_seed, start, goal)
        if goal is not None or layout.named(task.goals) != last:
            return task
    raise ValueError(f"the map has no goal far from start={start!r} but {last}; use a larger one, or start='random'")
