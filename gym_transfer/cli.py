"""The command line. Each command imports what it needs, so that ``--help`` is quick."""

import ast
import json
import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import gymnasium as gym
import typer
from typer import Argument, Option

from gym_transfer import _checks
from gym_transfer.states import minigrid

if TYPE_CHECKING:
    from gym_transfer.mdp import FiniteMDP
    from gym_transfer.similarity import MDPDistance

app = typer.Typer(
    help="Transfer in reinforcement learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
reproduce = typer.Typer(help="Run a paper's study. The same command resumes an interrupted run.", no_args_is_help=True)
app.add_typer(reproduce, name="reproduce")

Task = Annotated[
    str,
    Argument(help="A saved MDP, a map file or an environment id. The last two take arguments: 'maze.txt(slip=0.1)'."),
]
Seed = Annotated[int, Option(min=0, help="Seed of all randomness.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Metric = Annotated[str, Option(help="ss2, song or uniform.")]
Plot = Annotated[Path | None, Option(help="Draw the state matching into this image file.")]
Folder = Annotated[Path, Option(help="The folder for the results.")]
Jobs = Annotated[int, Option(help="Worker processes; -1 uses all cores.")]
Scheduler = Annotated[str | None, Option(help="Address of a Dask scheduler to run on.")]


def _parse_call(text: str) -> tuple[str, dict[str, Any]]:
    """Split ``name(a=1, b=word)``. Values are Python literals or bare words; nothing is evaluated."""
    if not (match := re.fullmatch(r"(.+?)\s*\((\s*(?:\w+\s*=.*)?)\)", text, re.DOTALL)):
        return text, {}
    words = {"true": True, "false": False, "none": None}
    try:
        call: Any = ast.parse(f"f({match[2]})", mode="eval").body
        return match[1], {
            part.arg: words.get(part.value.id.lower(), part.value.id)
            if isinstance(part.value, ast.Name)
            else ast.literal_eval(part.value)
            for part in call.keywords
        }
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(f"cannot read the arguments in {text!r}; write them as name(size=9, map_name='8x8')") from None


def _load(text: str, seed: int, method: Any = "auto", **options: Any) -> tuple["FiniteMDP", gym.Env | None]:
    from gym_transfer.mdp import FiniteMDP
    from gym_transfer.wrappers import MDPExport

    name, arguments = (text, {}) if Path(text[:255]).is_file() else _parse_call(text)
    if Path(name).is_file():
        with open(name, "rb") as file:
            saved = file.read(2) == b"PK" or name.endswith(".npz")
        if saved and arguments:
            raise ValueError(f"a saved MDP takes no arguments, got {text!r}")
        if saved:
            return FiniteMDP.load(name), None
        name, arguments = "GymTransfer/Grid-v0", {**arguments, "layout": name}
    try:
        env = gym.make(minigrid.qualified(name), **arguments)
    except gym.error.Error as error:
        raise ValueError(f"{text!r} is neither a file nor an environment that can be made: {error}") from error
    return MDPExport(env).export(method, seed, **options), env


def _describe(mdp: "FiniteMDP") -> dict[str, Any]:
    names = ("n_states", "n_actions", "deterministic", "method", "exact", "coverage", "notes")
    return {name: getattr(mdp, name) for name in names} | {"terminal_states": int(mdp.terminal.sum())}


def _show(summary: dict[str, Any], as_json: bool, indent: str = "") -> None:
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    for name, value in summary.items():
        if isinstance(value, dict):
            print(f"{indent}{name}:")
            _show(value, False, indent + "  ")
        elif value != ():
            print(
                f"{indent}{name}:",
                f"{value:.6g}" if isinstance(value, float) else "; ".join(value) if isinstance(value, tuple) else value,
            )


def _measure(
    source: str, target: str, metric: str, seed: int, plot: Path | None
) -> tuple["MDPDistance", dict[str, Any]]:
    from gym_transfer import similarity
    from gym_transfer.envs.grid import GridEnv

    measure = getattr(similarity, f"{_checks.choice('--metric', metric, ('ss2', 'song', 'uniform'))}_distance")
    (ours, source_env), (theirs, target_env) = _load(source, seed), _load(target, seed)
    distance = measure(ours, theirs)
    if plot is not None:
        from gym_transfer import plots
        from gym_transfer.experiments.report import figure

        envs: Any = source_env, target_env
        on_maps = all(env is not None and isinstance(env.unwrapped, GridEnv) for env in envs)
        with figure(plot, 1, 2 if on_maps else 1, 4.5 if on_maps else 7, 4.5) as axes:
            if on_maps:
                left, right = plots.plot_matching(axes[0], axes[1], envs[0], envs[1], distance)
                left.set_title("source, by steps to its goal")
                right.set_title("target, by nearest source cell")
            else:
                plots.plot_distances(axes[0], distance)
    return distance, {
        "source": _describe(ours),
        "target": _describe(theirs),
        "metric": metric,
        "converged": distance.converged,
    }


@app.command()
def export(
    task: Task,
    out: Annotated[Path | None, Option(help="Save the MDP to this file.")] = None,
    method: Annotated[str, Option(help="auto, model, search or observed.")] = "auto",
    steps: Annotated[int | None, Option(help="Steps to sample for an estimate.")] = None,
    max_states: Annotated[int, Option(help="Refuse more states than this.")] = 100_000,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Turn an environment into a checked finite MDP."""
    mdp, _ = _load(task, seed, method, steps=steps, max_states=max_states)
    if out is not None:
        mdp.save(out)
    _show(_describe(mdp), as_json)


@app.command()
def compare(
    source: Task, target: Task, metric: Metric = "ss2", plot: Plot = None, seed: Seed = 0, as_json: AsJson = False
) -> None:
    """Measure how alike two tasks are."""
    distance, summary = _measure(source, target, metric, seed, plot)
    _show(summary | {"hausdorff": distance.hausdorff(), "kantorovich": distance.kantorovich()}, as_json)


@app.command()
def transfer(
    source: Task,
    target: Task,
    q: Annotated[Path | None, Option(help="The source's saved Q-table. The default is its optimal one.")] = None,
    method: Annotated[str | None, Option(help="state-act (the default for ss2), state, avg-act or avg.")] = None,
    metric: Metric = "ss2",
    out: Annotated[Path | None, Option(help="Save the target's first Q-table to this file.")] = None,
    steps: Annotated[int, Option(min=1, help="Steps of Q-learning in each trial.")] = 2500,
    trials: Annotated[int, Option(min=1, help="Trials to average.")] = 20,
    gamma: Annotated[float, Option(help="The discount.")] = 0.95,
    extend: Annotated[bool, Option("--extend", help="Plan the states beyond the source's reach.")] = False,
    rescale: Annotated[bool, Option("--rescale", help="Map the values to the target's rewards.")] = False,
    plot: Plot = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Start the target's Q-table from the source's, and try it on the target's MDP beside scratch and planning."""
    from gym_transfer.mdp import value_iteration
    from gym_transfer.tabular import QLearning, load_q, save_q, transfer_q

    distance, summary = _measure(source, target, metric, seed, plot)
    method = method or ("state-act" if metric == "ss2" else "state")
    known = value_iteration(distance.source, gamma) if q is None else load_q(q)
    first = transfer_q(known, distance, cast(Any, method), extend=extend, rescale=rescale, gamma=known.gamma or gamma)
    if out is not None:
        save_q(out, first)
    earned = {}
    for name, table in (("scratch", None), ("transfer", first), ("planning", value_iteration(distance.target, gamma))):
        agents = (QLearning(distance.target, table, gamma=gamma, seed=seed * trials + trial) for trial in range(trials))
        earned[name] = sum(agent.learn(steps).total_reward for agent in agents) / trials
    _show(summary | {"method": method, "steps": steps, "trials": trials, "mean_total_reward": earned}, as_json)


@app.command()
def demo(
    out: Folder = Path("results/demo"),
    seed: Seed = 0,
    quick: Annotated[bool, Option("--quick", help="Train the deep agents too briefly to learn.")] = False,
) -> None:
    """Run each kind of transfer beside learning from scratch, and draw them."""
    from gym_transfer.studies.demo import move_embedding, move_q_table, move_world

    print("The carried world: what was learned of FourRooms' walls serves a new goal.", flush=True)
    print(move_world(out, seed))
    print("\nSS2: a Q-table moves between two different mazes.", flush=True)
    print(move_q_table(out, seed))
    print("\nState2Emb: an embedding and its graph move between two goals of FourRooms.", flush=True)
    print(move_embedding(out, seed, 0.05 if quick else 1))
    print(f"\nPictures: {out / 'world.png'}, {out / 'ss2.png'} and {out / 'state2emb.png'}")


@reproduce.command()
def ss2(
    out: Folder = Path("results/ss2"),
    mazes: Annotated[
        list[str] | None, Option(help="small, small-rotated, large or large-rotated; repeatable. The default is all.")
    ] = None,
    goal_reward: Annotated[list[float] | None, Option(help="Repeatable. The default is 1 and 100.")] = None,
    sources: Annotated[int, Option(help="Source mazes in each condition.")] = 100,
    trials: Annotated[int, Option(help="Target agents for each source and method.")] = 50,
    fresh: Annotated[bool, Option("--fresh", help="Draw new mazes instead of using the paper's.")] = False,
    extras: Annotated[
        bool | None,
        Option("--extras/--no-extras", help="Study path length and several sources. On if all conditions run."),
    ] = None,
    seed: Seed = 0,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
) -> None:
    """The SS2 paper: Tables I to IV, Figures 2 and 3."""
    from gym_transfer.studies.ss2.protocol import GOAL_REWARDS, MAZE_SETS
    from gym_transfer.studies.ss2.study import reproduce_ss2

    study: dict[str, Any] = {"sources": sources, "trials": trials, "fresh": fresh, "extras": extras, "seed": seed}
    report = reproduce_ss2(
        out,
        mazes=mazes or MAZE_SETS,
        goal_rewards=goal_reward or GOAL_REWARDS,
        n_jobs=jobs,
        scheduler=scheduler,
        **study,
    )
    print(f"Report: {report}")


@reproduce.command()
def state2emb(
    out: Folder = Path("results/state2emb"),
    quick: Annotated[bool, Option("--quick", help="Run every method at a tiny scale.")] = False,
    episodes: Annotated[int | None, Option(help="Episodes in a task: 200 by default, 1000 in the paper.")] = None,
    seeds: Annotated[int | None, Option(help="How many seeds: 5 by default.")] = None,
    part: Annotated[
        list[str] | None, Option(help="transfer, exploration or recipe; repeatable. The default is all.")
    ] = None,
    tune: Annotated[bool, Option("--tune", help="Repeat the search for each method's settings instead.")] = False,
    seed: Seed = 0,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
) -> None:
    """The State2Emb paper with all its baselines, and the recipe that makes transfer pay."""
    from gym_transfer.studies.state2emb.study import PARTS, reproduce_state2emb, tune_state2emb

    options: dict[str, Any] = {"quick": quick, "n_jobs": jobs, "scheduler": scheduler}
    if tune and (episodes or seeds or part or seed):
        raise ValueError("--tune has its own seeds and scale; leave out --episodes, --seeds, --part and --seed")
    report = (
        tune_state2emb(out, **options)
        if tune
        else reproduce_state2emb(out, episodes=episodes, n_seeds=seeds, seed=seed, parts=part or PARTS, **options)
    )
    print(f"Report: {report}")


def main() -> None:
    """Run the command line, with errors and warnings as plain lines."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app()
    except (ValueError, TypeError, OSError, MemoryError, ImportError, RuntimeError) as error:
        sys.exit(f"error: {error}")
