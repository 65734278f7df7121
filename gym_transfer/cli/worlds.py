"""The commands that fit a world to recorded data, and plan in it."""

import ast
import inspect
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from typer import Argument, Option

from gym_transfer.cli import tasks
from gym_transfer.cli.options import AsJson
from gym_transfer.cli.output import check_picture, prints_to_stderr, show
from gym_transfer.states import BinningKey, MiniGridKey, batches
from gym_transfer.worlds import registry

if TYPE_CHECKING:
    from gym_transfer.data.trajectories import Trajectories
    from gym_transfer.worlds.base import World

Kind = Annotated[
    str | None,
    Option(help="The kind of world: world, learned-world, rule-world, or your own class as my_module:MyWorld."),
]


def _make(env: str | None) -> gym.Env | None:
    if env is None:
        return None
    with prints_to_stderr():
        return tasks.make(env)


def _space_of(name: str, batch: batches.Batch) -> gym.Space:
    """Return the smallest space that holds an array's values. Whole numbers are taken to count from 0 at least."""
    if not isinstance(batch, np.ndarray) or batch.dtype.kind == "U":
        raise ValueError(f"the data does not tell the space of its {name}; name the environment with --env")
    if batch.dtype == np.uint8 and batch.ndim > 2:
        return spaces.Box(0, 255, batch.shape[1:], np.uint8)
    if not np.isfinite(batch).all() or (batch % 1).any():
        return spaces.Box(-np.inf, np.inf, batch.shape[1:] or (1,), np.float64)
    start = np.minimum(batch.min(axis=0), 0).astype(np.int64)
    count = batch.max(axis=0).astype(np.int64) - start + 1
    if batch.ndim == 1:
        return spaces.Discrete(int(count), start=int(start))
    return spaces.MultiDiscrete(count, start=start)


def _in_spaces(data: "Trajectories", env: gym.Env | None) -> "Trajectories":
    """Return the data in the environment's spaces, or else in its own, or else in the smallest that hold it."""
    if env is not None:
        return data.in_spaces(env.observation_space, env.action_space)
    observation_space = data.observation_space
    if observation_space is None:
        observation_space = _space_of("observations", data.observations)
    action_space = data.action_space
    if action_space is None:
        action_space = _space_of("actions", data.actions)
    return data.in_spaces(observation_space, action_space)


def _world_class(kind: str) -> Any:
    """Return the class that the user has named. Importing a class of their own also lets its files be opened."""
    if ":" not in kind:
        return registry.world_class(kind)
    try:
        return registry.world_class(pkgutil.resolve_name(kind))
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import the kind {kind!r}: {error}") from error


def _state_key(data: "Trajectories", bins: int | None) -> Any:
    from gym_transfer.states.keys import is_countable

    space: Any = data.observation_space
    if bins is not None:
        if not isinstance(space, spaces.Box):
            raise ValueError(f"--bins cuts vectors of numbers, but the observations are {space}")
        low = data.observations.min(axis=0).astype(float)
        high = data.observations.max(axis=0).astype(float)
        return BinningKey(space, bins, low=low, high=np.where(high > low, high, low + 1))
    if "without_goal" in data.hidden_states and not isinstance(space, spaces.Discrete):
        return MiniGridKey()
    if not is_countable(space):
        raise ValueError(
            f"observations of {space} are continuous, so no state would ever recur; pass --bins, or "
            "--kind learned-world"
        )
    return None


def fit(
    data: Annotated[str, Argument(help="Saved Trajectories, arrays in an .npz or HDF5 file, or a Minari data set.")],
    out: Annotated[Path, Option(help="Save the world to this file.")],
    env: Annotated[str | None, Option(help="The environment, for its spaces. It takes no step.")] = None,
    bins: Annotated[int | None, Option(min=1, help="Cut each continuous axis into so many bins.")] = None,
    kind: Kind = "world",
    seed: Annotated[int, Option(min=0, help="Seed of the fit.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Fit a world to recorded steps."""
    from gym_transfer.data.files import read_data

    world_class = _world_class(kind or "world")
    tasks.protect([] if env is None else [env], [out], Path(data), kinds=[world_class.kind])
    recorded: Any = _in_spaces(read_data(data), _make(env))
    settings = {}
    if "state_key" in registry.constructor_arguments(world_class):
        settings["state_key"] = _state_key(recorded, bins)
    elif bins is not None:
        raise ValueError(f"a {world_class.__name__} takes the observations as they are, and no --bins")
    world = registry.make_world(world_class, recorded.observation_space, recorded.action_space, seed, **settings)
    world.fit(recorded)
    world.save(out)
    summary = {
        "steps": len(recorded),
        "episodes": recorded.n_episodes,
        "terminations": int(recorded.terminated.sum()),
        "observations": str(recorded.observation_space),
        "actions": str(recorded.action_space),
    }
    check = world.check()
    show(summary | check.figures | {"problems": tuple(check.problems)}, as_json)


def _read_goals(texts: list[str], world: "World", env: gym.Env | None, seed: int) -> list[Any]:
    """Return the observations that the goals name. A pair of numbers is also a cell of our grids or of MiniGrid."""
    from gym_transfer.envs.grid import GridEnv

    goals = []
    for text in texts:
        try:
            goal = ast.literal_eval(text.strip())
        except (SyntaxError, ValueError):
            raise ValueError(f"cannot read the goal {text!r}; write it as 15 or as 3,7") from None
        is_cell = isinstance(goal, tuple | list) and len(goal) == 2 and all(type(part) is int for part in goal)
        if isinstance(world.state_key, MiniGridKey):
            if env is None or not is_cell:
                raise ValueError("in a MiniGrid world, give the goal as x,y, and name the environment with --env")
            env.reset(seed=seed)
            goals += world.state_key.at(env, goal)
        elif is_cell and env is not None and isinstance(env.unwrapped, GridEnv):
            grid = env.unwrapped
            goals.append(grid.observe(grid.layout.state(goal, "the goal")))
        else:
            goals.append(goal)
    return goals


def _read_entries(text: str | None) -> list[int | str] | None:
    if text is None:
        return None
    labels = [label.strip() for label in text.split(",")]
    return [int(label) if label.removeprefix("-").isdecimal() else label for label in labels]


def plan(
    world_file: Annotated[Path, Argument(metavar="WORLD", help="A saved world.")],
    goal: Annotated[
        list[str] | None,
        Option(help="An observation to reach, as 15 or 3,7; repeatable. Without it, the recorded task."),
    ] = None,
    on: Annotated[
        str | None, Option(help="The entries that a goal gives, if not all: numbers such as 0,1, or keys.")
    ] = None,
    kind: Kind = None,
    env: Annotated[str | None, Option(help="The environment, for its map. It takes no step.")] = None,
    reversible: Annotated[
        bool, Option("--reversible", help="Assume that the recorded goal can be left again.")
    ] = False,
    gamma: Annotated[float, Option(help="The discount.")] = 0.99,
    out: Annotated[Path | None, Option(help="Save the plan to this file.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the plan into this image file.")] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the MiniGrid level that the data came from.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Plan for a goal in a fitted world, without a step."""
    tasks.protect([] if env is None else [env], [out, plot], world_file, kinds=["q-table", "plan"])
    check_picture(plot)
    world = registry.load_world(world_file) if kind is None else _world_class(kind).load(world_file)
    environment = _make(env)
    if environment is not None:
        world.check_fits(environment.observation_space, environment.action_space)
    goals = _read_goals(goal or [], world, environment if on is None else None, seed)
    options: dict[str, Any] = {"goals": goals or None, "on": _read_entries(on)}
    if reversible:
        if "reversible" not in inspect.signature(world.plan).parameters:
            raise ValueError(f"a {type(world).__name__} takes no --reversible")
        options["reversible"] = True
    policy = world.plan(gamma, **options)
    if out is not None:
        if not hasattr(policy, "save"):
            raise ValueError(f"the plan of a {type(world).__name__} has no save(), so there is nothing for --out")
        policy.save(out)
    if plot is not None:
        from gym_transfer.experiments.report import figure
        from gym_transfer.plots import plot_world

        with figure(plot, 1, 1, width=6, height=5) as (ax,):
            plot_world(world, ax, policy, environment, goals if on is None else ())
    show(world.coverage(policy), as_json)
