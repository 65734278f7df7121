"""The commands that fit a world to recorded data, check it, and plan in it."""

import ast
import inspect
import pkgutil
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from typer import Argument, Exit, Option

from gym_transfer.cli import tasks
from gym_transfer.cli.options import AsJson
from gym_transfer.cli.output import FAILED, check_picture, prints_to_stderr, show
from gym_transfer.states import BinningKey, MiniGridKey, minigrid
from gym_transfer.worlds import registry

if TYPE_CHECKING:
    from gym_transfer.data.trajectories import Trajectories
    from gym_transfer.worlds.base import World

Kind = Annotated[
    str | None,
    Option(help="The kind of world: world, learned-world, rule-world, dynamics-world, or my_module:MyWorld."),
]
Names = Annotated[
    list[str] | None,
    Option(help="The role of an array or a column, as over=terminated, or notes= for none; repeatable."),
]


def make_env(env: str | None, observation_space: Any = None) -> gym.Env | None:
    """Return the environment that the user has named, under `FullView` if these observations are of that."""
    if env is None:
        return None
    with prints_to_stderr():
        made = tasks.make(env)
    if minigrid.is_minigrid(made) and minigrid.is_full_view(observation_space):
        from gym_transfer.wrappers import FullView

        return FullView(made)
    return made


def open_world(path: Path, kind: str | None) -> Any:
    """Open a world of ours, or one of the class that the user has named."""
    return registry.load_world(path) if kind is None else _world_class(kind).load(path)


def _read_names(texts: list[str] | None) -> dict[str, str | None]:
    pairs = [text.rpartition("=") for text in texts or []]
    if not all(name for name, _, _ in pairs):
        raise ValueError(f"write --name as over=terminated, or as notes= to leave a column out; got {texts}")
    return {name: role or None for name, _, role in pairs}


def _summary(data: "Trajectories") -> dict[str, Any]:
    return {
        "steps": len(data),
        "episodes": data.n_episodes,
        "terminations": int(data.terminated.sum()),
        "observations": str(data.observation_space),
        "actions": str(data.action_space),
    }


def _draw(path: Path, world: "World", policy: Any, env: gym.Env | None, goals: Any = ()) -> None:
    from gym_transfer.experiments.report import figure
    from gym_transfer.plots import plot_world

    with figure(path, 1, 1, width=6, height=5) as (ax,):
        plot_world(world, ax, policy, env, goals)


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
            f"observations of {space} are continuous, so no state would ever recur; pass --bins, or leave --kind out"
        )
    return None


def _fitted(data: "Trajectories", kind: str | None, bins: int | None, seed: int) -> "World":
    from gym_transfer.worlds.choice import fit_world

    if kind is None and bins is None:
        return fit_world(data, seed)
    world_class = _world_class(kind or "world")
    settings = {}
    if "state_key" in registry.constructor_arguments(world_class):
        settings["state_key"] = _state_key(data, bins)
    elif bins is not None:
        raise ValueError(f"a {world_class.__name__} takes the observations as they are, and no --bins")
    return registry.make_world(world_class, data.observation_space, data.action_space, seed, **settings).fit(data)


def fit(
    data: Annotated[str, Argument(help="A file of steps: ours, .npz, HDF5 or CSV. Or a Minari data set.")],
    out: Annotated[Path, Option(help="Save the world to this file.")],
    env: Annotated[str | None, Option(help="The environment, for its spaces. It takes no step.")] = None,
    bins: Annotated[int | None, Option(min=1, help="Count states, with each continuous axis in so many bins.")] = None,
    kind: Kind = None,
    name: Names = None,
    seed: Annotated[int, Option(min=0, help="Seed of the fit.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Fit a world to recorded steps. By default it is of the kind that suits them."""
    from gym_transfer.data.files import read_data

    kinds = registry.kinds() if kind is None else [_world_class(kind).kind]
    tasks.protect([] if env is None else [env], [out], Path(data), kinds=kinds)
    environment = make_env(env)
    is_minigrid = environment is not None and minigrid.is_minigrid(environment)
    if is_minigrid:  # the data tells whether it was recorded under FullView
        environment = make_env(env, read_data(data, None, _read_names(name)).observation_space)
    recorded = read_data(data, environment, _read_names(name))
    summary = _summary(recorded)
    with prints_to_stderr() if as_json else nullcontext():
        show(summary, as_json=False)
    world = _fitted(recorded, kind, bins, seed)
    world.save(out)
    report = world.check()
    found = {"kind": world.kind} | {name: value for name, value in report.figures.items() if name not in summary}
    show((summary if as_json else {}) | found | {"problems": tuple(report.problems)}, as_json)


def check(
    world_file: Annotated[Path, Argument(metavar="WORLD", help="A saved world.")],
    data: Annotated[str | None, Argument(help="Other steps to judge it on. Without them, it uses its own.")] = None,
    kind: Kind = None,
    name: Names = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a world can be trusted. The exit status is 3 if it cannot."""
    from gym_transfer.data.trajectories import Trajectories

    world = open_world(world_file, kind)
    report = world.check(None if data is None else Trajectories.load(data, names=_read_names(name)))
    if as_json:
        show({"kind": world.kind} | report.figures | {"problems": tuple(report.problems)}, as_json)
    else:
        print(report)
    if not report:
        raise Exit(FAILED)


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
        elif is_cell and env is not None and hasattr(env.unwrapped, "observation_at"):
            goals.append(env.get_wrapper_attr("observation_at")(goal))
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
    gamma: Annotated[
        float | None, Option(help="The discount. The default is 0.99, or 0.95 in a dynamics world.")
    ] = None,
    out: Annotated[Path | None, Option(help="Save the plan to this file.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the plan into this image file.")] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the MiniGrid level that the data came from.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Plan for a goal in a fitted world, without a step."""
    from gym_transfer.worlds.recipe import save_recipe

    tasks.protect([] if env is None else [env], [out, plot], world_file, kinds=["q-table", "plan", "plan-recipe"])
    check_picture(plot)
    world = open_world(world_file, kind)
    environment = make_env(env, world.observation_space)
    if environment is not None:
        world.check_fits(environment.observation_space, environment.action_space)
    goals = _read_goals(goal or [], world, environment if on is None else None, seed)
    options: dict[str, Any] = {"goals": goals or None, "on": _read_entries(on)}
    if reversible:
        if "reversible" not in inspect.signature(world.plan).parameters:
            raise ValueError(f"a {type(world).__name__} takes no --reversible")
        options["reversible"] = True
    gamma = world.usual_gamma if gamma is None else gamma
    policy = world.plan(gamma, **options)
    if out is not None and hasattr(policy, "save"):
        policy.save(out)
    elif out is not None:
        save_recipe(out, world, gamma, options["goals"], options["on"])
    if plot is not None:
        _draw(plot, world, policy, environment, goals if on is None else ())
    show(world.coverage(policy), as_json)
