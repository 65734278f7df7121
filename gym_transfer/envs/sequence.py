"""Sequences of tasks in which the goal, a few walls, the whole layout or the physics change."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any, Literal, get_args

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from gym_transfer import _checks
from gym_transfer.envs.base import MapEnv
from gym_transfer.envs.grid import GridEnv
from gym_transfer.envs.layout import Layout
from gym_transfer.envs.physics import ScalePhysics, usual_physics
from gym_transfer.envs.puck import PuckEnv
from gym_transfer.envs.task import Task, draw_task
from gym_transfer.envs.worlds import make_layout

Change = Literal["goal", "walls", "layout", "physics"]

_MAP_ARGUMENTS = ("size", "layout", "legend", "density", "rotate")
# After so many draws in a row that give nothing new, a new layout or goal is taken not to exist.
_DRAWS = 100
_MOST_TASKS = 100_000


def with_obstacles(layout: Layout, count: int, spared: np.ndarray, rng: np.random.Generator) -> Layout:
    """Return the map with ``count`` more walls that cut no cell off.

    They lie in the region of the ``spared`` states, and on none of those.
    """
    walls = layout.walls.copy()
    holes = layout.to_grid(layout.holes, fill=False)
    anchor = layout.cell(spared[0])
    region = np.flatnonzero(np.isfinite(layout.distances(spared[0])))
    added = 0
    for state in rng.permutation(np.setdiff1d(region, spared)):
        tried = walls.copy()
        tried[layout.cell(state)] = True
        changed = Layout(tried, holes=holes)
        n_reachable = np.isfinite(changed.distances(changed.state(anchor))).sum()
        if n_reachable == len(region) - added - 1:
            walls = tried
            added += 1
        if added == count:
            return changed
    raise ValueError(f"found room for only {added} new walls that cut nothing off, not n_walls={count}")


def _layouts(world: str, arguments: dict[str, Any], seeds: Iterator[int]) -> Iterator[Layout]:
    """Yield layouts whose walls all differ."""
    seen = set()
    misses = 0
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
    physics: Mapping[str, tuple[float, float]] | None = None,
    **arguments: Any,
) -> list[EnvSpec]:
    """Draw tasks with the same spaces, as specs for ``gym.make``.

    Unless the physics change, each is solvable, and has another goal than the one before.

    Args:
        env_id: One of our grids or pucks, such as ``"GymTransfer/FourRooms-v0"``. For other physics, any id.
        n_tasks: How many.
        change: What else changes. With ``"goal"``, nothing. With ``"walls"``, each world after the first is the first
            with ``n_walls`` obstacles, which cut no cell off. With ``"layout"``, each world is drawn anew. With
            ``"physics"``, the task stays, and each world after the first is under `ScalePhysics`.
        seed: Seed of it all. A longer sequence begins with the shorter one.
        n_walls: See ``change``.
        n_worlds: After so many worlds, each task takes place in one of those again, drawn at random.
        physics: The least and the greatest factor for each name that `ScalePhysics` takes. The default is 0.5 to 1.5
            for the motors, and in MuJoCo for the mass and the friction too.
        **arguments: For the environment. On a grid, ``observation`` is ``"cell"`` by default. A given ``start`` or
            ``goal`` holds for all tasks; otherwise the first start stays, unless layouts change.

    >>> specs = task_sequence("GymTransfer/EmptyRoom-v0", 3, "walls", size=6, n_walls=2)
    >>> [gym.make(spec).unwrapped.layout.n_states for spec in specs]
    [16, 14, 14]
    """
    _checks.choice("change", change, get_args(Change))
    n_tasks = _checks.integer("n_tasks", n_tasks, 1, _MOST_TASKS)
    n_walls = _checks.integer("n_walls", n_walls, 1)
    if change == "goal":
        n_worlds = 1
    elif n_worlds is None:
        n_worlds = n_tasks
    n_worlds = _checks.integer("n_worlds", n_worlds, 1)
    if change == "physics":
        return _with_other_physics(env_id, n_tasks, n_worlds, physics, _checks.integer("seed", seed), arguments)
    if physics is not None:
        raise ValueError(f"physics goes with change='physics', got change={change!r}")
    if "task_seed" in arguments:
        raise ValueError("task_seed has no place here; seed= draws the tasks")
    spec = gym.registry.get(env_id.rpartition(":")[2])
    if spec is None or not str(spec.entry_point).endswith((":GridEnv", ":PuckEnv")):
        raise ValueError(
            f"env_id must be one of our plain grids or pucks, such as 'GymTransfer/FourRooms-v0', got {env_id!r}"
        )

    rng = np.random.default_rng(_checks.integer("seed", seed))
    seeds = _draw_seeds(rng)
    options = {"layout_seed": next(seeds), **spec.kwargs, **arguments}
    first: MapEnv  # making it also checks the arguments
    if str(spec.entry_point).endswith(":PuckEnv"):
        task_id = "GymTransfer/Puck-Grid-v0"
        first = PuckEnv(**options)
    else:
        task_id = "GymTransfer/Grid-v0"
        options = {"observation": "cell"} | options
        first = GridEnv(**options)
    map_arguments = {name: options.pop(name, None) for name in _MAP_ARGUMENTS}
    layouts = _layouts(options.pop("world"), map_arguments, chain([options.pop("layout_seed")], seeds))
    start = options.pop("start", None)
    goal = options.pop("goal", None)
    if start is None and change != "layout":
        start = first.start
    spared = _fixed_states(first, start, goal)

    worlds: list[Layout] = []
    specs = []
    last_goal = None
    for number in range(n_tasks):
        if number >= n_worlds:
            layout = worlds[rng.integers(n_worlds)]
        elif number > 0 and change == "walls":
            layout = with_obstacles(first.layout, n_walls, spared, rng)
            worlds.append(layout)
        else:
            layout = next(layouts)
            worlds.append(layout)
        task = _new_task(layout, layout.start if start is None else start, goal, last_goal, seeds)
        last_goal = layout.named(task.goals)
        kwargs = options | _task_arguments(layout, task, first)
        specs.append(EnvSpec(task_id, spec.entry_point, kwargs=kwargs))
    return specs


def _with_other_physics(
    env_id: str, n_tasks: int, n_worlds: int, ranges: Any, seed: int, arguments: dict[str, Any]
) -> list[EnvSpec]:
    rng = np.random.default_rng(seed)
    with gym.make(env_id, **arguments) as env:
        specs: list[Any] = [env.spec]
        if ranges is None:
            ranges = dict.fromkeys(usual_physics(env), (0.5, 1.5))
    if not isinstance(ranges, Mapping) or not ranges or any(np.shape(pair) != (2,) for pair in ranges.values()):
        raise ValueError(f"physics must give a least and a greatest factor for some names, got {ranges!r:.200}")
    for number in range(1, n_tasks):
        if number >= n_worlds:
            specs.append(specs[rng.integers(n_worlds)])
            continue
        factors = {name: float(rng.uniform(*pair)) for name, pair in ranges.items()}
        with ScalePhysics(gym.make(specs[0]), factors) as env:
            specs.append(env.spec)
    return specs


def _draw_seeds(rng: np.random.Generator) -> Iterator[int]:
    while True:
        yield int(rng.integers(1, 2**31))


def _fixed_states(env: MapEnv, start: Any, goal: Any) -> np.ndarray:
    """The states that every task needs, so that no obstacle may stand on them. There is always at least one."""
    fixed = [env.layout.states(cells) for cells in (start, goal) if cells is not None and not isinstance(cells, str)]
    if not fixed:
        return env.task.goals[:1]
    return np.concatenate(fixed)


def _task_arguments(layout: Layout, task: Task, first: MapEnv) -> dict[str, Any]:
    """The arguments that give a task, with its map written out so that the spec is plain JSON."""
    marks = [(task.goals, "G")]
    start = None
    if task.start == "random":
        start = "random"
    else:
        marks.insert(0, (task.starts, "S"))
    arguments: dict[str, Any] = {"layout": layout.rows(marks)}
    if isinstance(first, GridEnv):
        arguments["reward"] = first.reward
    return arguments | {"start": start}


def _new_task(layout: Layout, start: Any, goal: Any, last: Any, seeds: Iterator[int]) -> Task:
    """Draw a task whose goal is not the ``last`` one, unless the ``goal`` is given."""
    for task_seed in islice(seeds, _DRAWS):
        task = draw_task(layout, task_seed, start, goal)
        if goal is not None or layout.named(task.goals) != last:
            return task
    raise ValueError(f"the map has no goal far from start={start!r} but {last}; use a larger one, or start='random'")
