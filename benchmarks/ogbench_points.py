"""The learned world on OGBench's eight point-maze data sets, which are made anew. It needs the ogbench extra.

As in OGBench, all seeds share one data set of each kind. The parts take about two core-hours, and resume from
results/ogbench.
"""

import itertools
from functools import partial

import numpy as np
from harness import RESULTS, cost_of_a_fit, main, show, with_worst
from protocols import ogbench_mazes

from gym_transfer.experiments.jobs.runner import over_seeds

# Lower seeds have played a part in the design. A data set has the first of its maze's seeds.
SEEDS = dict.fromkeys(ogbench_mazes.MAZES, range(200, 203)) | {"teleport": range(400, 403)}
OUT = RESULTS / "ogbench"


def data_file(maze, kind):
    return ogbench_mazes.stored(maze, kind, SEEDS[maze][0], OUT / "data")


def success():
    for maze, kind in itertools.product(ogbench_mazes.MAZES, ogbench_mazes.KINDS):
        name = f"{maze}-{kind}"
        (runs,) = over_seeds(
            {name: partial(ogbench_mazes.run, maze, data_file(maze, kind))}, SEEDS[maze], OUT / name
        ).values()
        won = np.isfinite(runs["steps"])
        tasks = ", ".join(f"{share:.0%}" for share in won.mean(axis=(0, 2)))
        show(f"{name}: success; mean of each task", f"{with_worst(won.mean(axis=(1, 2)), '.1%')}; {tasks}")


def cost():
    seconds, memory = cost_of_a_fit(data_file("giant", "navigate"))
    show("A fit on giant-navigate: time; peak memory", f"{seconds:.0f} s; {memory:.2f} GiB")


if __name__ == "__main__":
    main(success, cost)
