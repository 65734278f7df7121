"""The commands that run our own studies."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gym_transfer.cli.options import Folder, Jobs, Redo, Scheduler, Seed


def demo(
    out: Folder = Path("results/demo"),
    seed: Seed = 0,
    quick: Annotated[bool, Option("--quick", help="Train the deep agents too briefly to learn.")] = False,
) -> None:
    """Show a new goal, a new layout, new physics and the two papers, with a picture of each."""
    from gym_transfer.studies.demo.run import run_demo

    for text in run_demo(out, seed, 0.05 if quick else 1):
        print(text, flush=True)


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
        Option("--extras/--no-extras", help="Study path length, several sources and ties. On if all conditions run."),
    ] = None,
    seed: Seed = 0,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    redo: Redo = False,
) -> None:
    """The SS2 paper: Tables I to IV, Figures 2 and 3."""
    from gym_transfer.studies.ss2.protocol import GOAL_REWARDS, MAZE_SETS
    from gym_transfer.studies.ss2.study import reproduce_ss2

    report = reproduce_ss2(
        out,
        mazes=mazes or MAZE_SETS,
        goal_rewards=goal_reward or GOAL_REWARDS,
        n_jobs=jobs,
        scheduler=scheduler,
        redo=redo,
        sources=sources,
        trials=trials,
        fresh=fresh,
        extras=extras,
        seed=seed,
    )
    print(f"Report: {report}")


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
    redo: Redo = False,
) -> None:
    """The State2Emb paper with all its baselines, and the recipe that makes transfer pay."""
    from gym_transfer.studies.state2emb.study import PARTS, reproduce_state2emb, tune_state2emb

    options: dict[str, Any] = {"quick": quick, "n_jobs": jobs, "scheduler": scheduler, "redo": redo}
    if tune and (episodes or seeds or part or seed):
        raise ValueError("--tune has its own seeds and scale; leave out --episodes, --seeds, --part and --seed")
    if tune:
        report = tune_state2emb(out, **options)
    else:
        report = reproduce_state2emb(out, episodes=episodes, n_seeds=seeds, seed=seed, parts=part or PARTS, **options)
    print(f"Report: {report}")
