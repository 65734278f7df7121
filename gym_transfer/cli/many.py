"""The commands on many tasks."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gym_transfer import storage
from gym_transfer.cli import tasks
from gym_transfer.cli.options import AsJson, Folder, Jobs, Redo, Scheduler, Seed, TaskArgument
from gym_transfer.cli.output import check_picture, prints_to_stderr, show

TaskArguments = Annotated[
    list[str] | None, Argument(help="Tasks, each in a form that export takes.", show_default=False)
]
Library = Annotated[Path | None, Option(help="Take the tasks in this library's folder too.")]


def _gather(texts: list[str] | None, folder: Path | None, seed: int) -> dict[str, Any]:
    """Each task's MDP and its table, if it has one, by name."""
    from gym_transfer.worlds.library.task_library import TaskLibrary

    if folder is not None and not (storage.as_path(folder) / "library.json").is_file():
        raise ValueError(f"{folder} is no task library; TaskLibrary(path) makes one")
    found: dict[str, Any] = {}
    if folder is not None:
        for name, stored in TaskLibrary(folder).items():
            found[name] = (stored.mdp, stored.q)
    for text in texts or ():
        if text in found:
            raise ValueError(f"{text!r} is named twice")
        with prints_to_stderr():
            mdp, _ = tasks.load(text, seed)
        found[text] = (mdp, None)
    if not found:
        raise ValueError("name some tasks, or a --library that holds some")
    return found


def distances(
    task: TaskArguments = None,
    library: Library = None,
    measure: Annotated[str, Option(help="kantorovich or hausdorff.")] = "kantorovich",
    metric: Annotated[str, Option(help="ss2 or song.")] = "ss2",
    out: Annotated[Path | None, Option(help="Write the CSV to this file, in place of printing it.")] = None,
    plot: Annotated[Path | None, Option(help="Draw a clustered heat map into this image file.")] = None,
    seed: Seed = 0,
) -> None:
    """The matrix of distances between tasks, as CSV."""
    from gym_transfer.experiments.report import csv_text, figure
    from gym_transfer.similarity.many import task_distances

    tasks.protect(task or [], [out, plot], library)
    check_picture(plot)
    found = _gather(task, library, seed)
    options: dict[str, Any] = {"measure": measure, "metric": metric}
    matrix = task_distances([mdp for mdp, _ in found.values()], **options)
    text = csv_text([["task", *found], *([name, *row] for name, row in zip(found, matrix.tolist(), strict=True))])
    if out is None:
        print(text, end="")
    else:
        storage.write_atomically(out, text.encode())
    if plot is not None:
        from gym_transfer.plots import plot_task_distances

        # The picture grows with the number of labels and with their length.
        longest_name = max(map(len, found))
        side = 4 + 0.1 * min(len(found), 50) + 0.05 * min(longest_name, 100)
        with figure(plot, 1, 1, side + 1, side - 0.5) as (ax,):
            plot_task_distances(ax, matrix, list(found)).set_title(f"{metric}, {measure}")


def rank(
    target: TaskArgument,
    source: TaskArguments = None,
    library: Library = None,
    method: Annotated[str, Option(help="state-act, state, avg-act or avg.")] = "state-act",
    extend: Annotated[
        bool | None,
        Option("--extend/--no-extend", help="Plan the states beyond a source's reach. The default is where needed."),
    ] = None,
    rescale: Annotated[
        bool | None,
        Option("--rescale/--no-rescale", help="Map the values to the target's rewards. The default is where needed."),
    ] = None,
    out: Annotated[Path | None, Option(help="Save the table that the best source yields to this file.")] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Order sources by how good a start their tables give the target; 1 is the best score."""
    from gym_transfer.mdp import value_iteration
    from gym_transfer.mdp.qtable import save_q
    from gym_transfer.transfer.ranking import rank_sources

    tasks.protect([target, *(source or [])], [out], library, kinds=["q-table"])
    found = _gather(source, library, seed)
    with prints_to_stderr():
        mdp, _ = tasks.load(target, seed)
    sources = []
    tables = []
    for source_mdp, q in found.values():
        sources.append(source_mdp)
        tables.append(value_iteration(source_mdp) if q is None else q)
    options: dict[str, Any] = {"method": method, "extend": extend, "rescale": rescale}
    ranked = rank_sources(sources, tables, mdp, **options)
    names = list(found)
    if out is not None:
        save_q(out, ranked[0].q)
    show({names[one.source]: one.score for one in ranked}, as_json)


def sequence(
    world: Annotated[str, Argument(help="One of our grids or a map file, with arguments: 'maze.txt(start=random)'.")],
    change: Annotated[str, Option(help="What changes: goal, walls or layout.")] = "goal",
    n_tasks: Annotated[int, Option("--tasks", help="Tasks in a sequence.")] = 6,
    worlds: Annotated[int | None, Option(help="Let the worlds recur after this many.")] = None,
    walls: Annotated[int, Option(help="New obstacles in a world, with --change walls.")] = 8,
    steps: Annotated[int, Option(help="Steps in each task.")] = 2000,
    method: Annotated[
        list[str] | None,
        Option(
            help="fine-tuning, maxqinit, ss2, world, planning or explorer, beside scratch; repeatable. Default: all."
        ),
    ] = None,
    seeds: Annotated[int, Option(help="Runs of each method, each on a sequence of its own.")] = 10,
    iqm: Annotated[bool, Option("--iqm", help="Report interquartile means.")] = False,
    out: Folder = Path("results/sequence"),
    seed: Seed = 0,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    redo: Redo = False,
) -> None:
    """Run methods through a sequence of tasks, and write tables and figures."""
    from gym_transfer.envs.sequence import task_sequence
    from gym_transfer.experiments.methods import READY
    from gym_transfer.experiments.sequence import run_sequence

    env_id, arguments = tasks.as_id(world)
    kind: Any = change
    draw = partial(task_sequence, env_id, n_tasks, kind, n_walls=walls, n_worlds=worlds, **arguments)
    options: dict[str, Any] = {"n_seeds": seeds, "seed": seed, "n_jobs": jobs, "scheduler": scheduler, "redo": redo}
    result = run_sequence(["scratch", *(method or READY)], draw, steps, out=out, **options)
    average: Any = "iqm" if iqm else "mean"
    result.save(out, average)
    print(f"{result.table(average=average)}\n\nTables and figures: {out}")
