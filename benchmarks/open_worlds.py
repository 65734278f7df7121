"""Generated levels and continuous mazes, over five seeds that played no part in their design.

Name the parts to run, or none for all. They take about five core-hours, and resume from results/open_worlds.
"""

from functools import partial

import numpy as np
from harness import RESULTS, main, show
from protocols import levels, mazes

from gym_transfer.experiments.estimates import median, steps_to_threshold
from gym_transfer.experiments.jobs.runner import over_seeds
from gym_transfer.experiments.report import figure
from gym_transfer.plots import plot_curves

SEEDS = range(100, 105)


def spread(values, spec):
    """The median and the range over seeds."""
    middle, low, high = (
        "never" if np.isinf(x) else format(x, spec) for x in (median(values), *np.sort(values)[[0, -1]])
    )
    return middle if low == high else f"{middle} ({low} to {high})"


def generated():
    tried = {task: levels.METHODS[: 5 if place < 2 else 2] for place, task in enumerate(levels.BETAS)}
    with figure(RESULTS / "open_worlds/levels.png", 2, 2) as axes:
        for ax, (task, methods) in zip(axes, tried.items(), strict=True):
            cases = {method: partial(levels.train, task, method) for method in methods}
            found = over_seeds(cases, SEEDS, RESULTS / "open_worlds" / task)
            measure = "return" if task.startswith("DoorKey") else "success"
            curves = {method: runs[measure] for method, runs in found.items()}
            steps = levels.CHECK_EVERY * np.arange(curves["first visit"].shape[1])
            for method, scores in curves.items():
                needed = spread(steps_to_threshold(steps, scores, 0.9), ",.0f")
                show(
                    f"{task}, {method}: steps to {measure} 0.9; at the end", f"{needed}; {spread(scores[:, -1], '.2f')}"
                )
            ax.locator_params(axis="x", nbins=5)
            plot_curves(ax, steps, curves).set(title=task, xlabel="steps", ylabel=measure, ylim=(-0.03, 1.03))


def events():
    tried = {
        "DoorKey-8x8": (200_000, ["events, fading"]),
        "KeyCorridorS3R3": (200_000, ["events, fading"]),
        "MultiRoom-N6": (300_000, ["events, fading", "events"]),
        "MultiRoom-N4-S5": (100_000, ["events, fading"]),
    }
    for task, (budget, methods) in tried.items():
        cases = {method: partial(levels.train, task, method, steps=budget) for method in methods}
        measure = "return" if task.startswith("DoorKey") else "success"
        for method, runs in over_seeds(cases, SEEDS, RESULTS / "open_worlds/events" / task).items():
            scores = runs[measure]
            needed = spread(steps_to_threshold(levels.CHECK_EVERY * np.arange(scores.shape[1]), scores, 0.9), ",.0f")
            show(f"{task}, {method}: steps to {measure} 0.9; at the end", f"{needed}; {spread(scores[:, -1], '.2f')}")


def continuous():
    guided = [method for method in mazes.METHODS if "waypoints" in method]
    cases = {method: partial(mazes.train, method) for method in guided}
    for method in [method for method in mazes.METHODS if method not in guided]:
        for gamma in (0.9, 0.99) if method.startswith("PPO") else (0.99,):  # tested once, since failures are slow
            cases[f"{method}, γ {gamma}"] = partial(
                mazes.train, method, checks=1, every=6 * mazes.CHECK_EVERY, gamma=gamma
            )
    for name, runs in over_seeds(cases, SEEDS, RESULTS / "open_worlds/mazes").items():
        show(f"Large maze, {name}: success at the end", spread(runs["success"][:, -1], ".0%"))
        if name in guided:
            needed = steps_to_threshold(mazes.CHECK_EVERY * np.arange(1, 7), runs["success"], 0.9)
            show("    steps to 90%", spread(needed, ",.0f"))
            for steps, shares in zip(mazes.MAPPING, runs["carried"].T, strict=True):
                show(f"    in the medium maze after {steps:,} steps of mapping", spread(shares, ".0%"))


if __name__ == "__main__":
    main(continuous, generated, events)
