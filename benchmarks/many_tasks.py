"""Changing walls, the task library and the methods for sequences, on seeds that played no part in their design.

Name the parts to run, or none for all but `tune`. They take about a quarter of a core-hour.
"""

import itertools
import tempfile
from functools import partial

from harness import RESULTS, best_time, main, show
from protocols import changes

import gym_transfer as gt
from gym_transfer.experiments import FineTuning, MaxQInit, Scratch, SS2FromLibrary, bootstrap, run_sequence
from gym_transfer.experiments.estimates import median, speedup
from gym_transfer.experiments.jobs.runner import over_seeds
from gym_transfer.experiments.methods import READY
from gym_transfer.studies.ss2 import protocol

SEQUENCE = partial(
    gt.task_sequence, "GymTransfer/FourRooms-v0", 8, "walls", n_walls=4, n_worlds=4, size=11, start="random"
)
STEPS = 4000


def walls():
    cases = {case: partial(changes.after_a_change, case, 0.0) for case in changes.CASES}
    cases |= {f"{case}, slip 0.1": partial(changes.after_a_change, case, 0.1) for case in changes.CASES[1:3]}
    cases |= {f"one of ten stored: {world}": partial(changes.from_a_library, world) for world in changes.LIBRARIES}
    for name, found in over_seeds(cases, range(100, 130), RESULTS / "many_tasks/walls").items():
        steps = "; ".join(f"{median(found[key]):,.0f}" for key in ("source", "nothing carried", "carried"))
        right = f"; matched in {found['right'].sum()} runs" if "right" in found else ""
        show(
            f"{name}: source; nothing carried; carried; ratio",
            f"{steps}; {bootstrap(found['carried'], found['nothing carried'], statistic=speedup):.1f}{right}",
        )


def methods():
    out = RESULTS / "many_tasks/methods"
    result = run_sequence(READY, SEQUENCE, STEPS, n_points=80, n_seeds=20, seed=100, out=out)
    result.save(out)
    for name, row in result.table().rows.items():
        show(f"{name}: {'; '.join(row)}", "; ".join(map(str, row.values())))
    show("Forward transfer of world against explorer", f"{result.metrics('world', 'explorer')['forward_transfer']:.2f}")


def tune():
    grid = list(itertools.product((0.0, 1.0), (0.5, 1.0), (0.05, 0.4), (0.5, 0.95)))
    for kind in (Scratch, FineTuning, MaxQInit, SS2FromLibrary):
        named = {str(x): partial(kind, initial=x[0], alpha=x[1], epsilon=x[2], gamma=x[3]) for x in grid}
        result = run_sequence(named, SEQUENCE, STEPS, baseline=str(grid[0]), n_points=5, n_seeds=3)
        areas = {name: round(result.metrics(name)["area"].value, 2) for name in named}
        show(
            f"{kind.__name__}: area by initial value, alpha, epsilon and gamma",
            sorted(areas.items(), key=lambda item: -item[1])[:6],
        )


def ranking():
    mazes = [maze for seed in range(10) for maze in protocol.load_mazes("large", 100, fresh_seed=seed)[1]]
    target = protocol.maze_mdp(protocol.load_mazes("large", 1)[0], 1)[0]
    with tempfile.TemporaryDirectory() as folder:
        library = gt.TaskLibrary(folder)
        for number, (mdp, _) in enumerate(protocol.maze_mdp(maze, 1) for maze in mazes):
            library.add(str(number), mdp, gt.QLearning(mdp, seed=number).learn(100_000).q)
        mdps = [task.mdp for _, task in library.items()]
        library.rank(target)
        distances = best_time(lambda: [gt.ss2_distance(mdp, target) for mdp in mdps])
        again, first = (
            best_time(lambda x=x: x().rank(target)) for x in (lambda: library, partial(gt.TaskLibrary, folder))
        )
    show(
        "Ranking 1,000 mazes",
        f"{again / distances:.2f}x their distances ({again:.2f} s); {first / distances:.1f}x with reading",
    )


if __name__ == "__main__":
    main(walls, methods, ranking, optional=[tune])
