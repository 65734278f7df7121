"""The dynamics world on OGBench's ant mazes, from steps of its own. It needs the ogbench extra.

Name the parts to run, or none for all. They take about 90 core-minutes, and resume from results/ants.
"""

from functools import partial

from harness import RESULTS, main, show, with_worst
from protocols import ants

from gym_transfer.experiments.estimates import median
from gym_transfer.experiments.jobs.runner import over_seeds

SEEDS = range(300, 303)  # lower ones have played a part in the design
OUT = RESULTS / "ants"


def _learned(maze):
    return over_seeds({maze: partial(ants.learn, maze)}, SEEDS, OUT / maze)[maze]


def _show(case, found):
    show(f"{case}: success", with_worst(found["success"], ".0%"))
    show(
        f"{case}: episodes lost to a fall; with no route",
        f"{found['fallen'].mean():.0%}; {found['no route'].mean():.0%}",
    )


def success():
    for maze, steps in ants.STEPS.items():
        found = _learned(maze)
        _show(f"{maze} after {steps:,} steps", found)
        figures = f"{median(found['seconds']):.0f}; {found['changes'].sum()}"
        show(f"{maze}: CPU seconds; changes that were falsely noticed", figures)


def carried():
    _learned("medium")
    empty = _learned("large")["steps to 90%"]
    steps = over_seeds({"carried": ants.carried}, SEEDS, OUT / "carried")["carried"]["steps to 90%"]
    show("Steps to 90% in the large maze, nothing carried", with_worst(empty, ",.0f", max))
    show("The same with the legs from the medium maze", with_worst(steps, ",.0f", max))
    show("Carried over nothing carried", with_worst(steps / empty, ".2f", max))
    show("The same with the source's steps", with_worst((steps + ants.STEPS["medium"]) / empty, ".2f", max))


def upright():
    found = over_seeds({"upright": ants.upright}, SEEDS, OUT / "upright")["upright"]
    _show(f"large after {ants.STEPS_WITH_A_PENALTY:,} steps, with a penalty for tilting", found)


def one_start():
    found = over_seeds({"one start": ants.from_one_start}, SEEDS, OUT / "one_start")["one start"]
    _show(f"medium after {ants.STEPS_FROM_ONE_START:,} steps from one corner", found)


if __name__ == "__main__":
    main(success, carried, upright, one_start)
