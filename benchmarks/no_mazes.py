"""The learned world on tasks that are no mazes, beside PPO or SAC at equal steps.

Name the parts to run, or none for all. They take about 100 core-minutes, and resume from results/no_mazes.
FetchReach of Gymnasium-Robotics 1.4.2 fails under MuJoCo 4.2, so these ran under MuJoCo 3.3.7.
"""

from functools import partial

import numpy as np
from harness import RESULTS, main, show, with_worst
from protocols import control

from gym_transfer.experiments.jobs.runner import over_seeds

SEEDS = range(100, 105)
OUT = RESULTS / "no_mazes"


def scored(scores):
    return f"{with_worst(scores[:, 0], '.0%')}; return {with_worst(scores[:, 1], '.1f')}"


def agents():
    for task in control.IDS:
        algorithm = "PPO" if task in control.PPO_SETTINGS else "SAC"
        seeds = SEEDS if algorithm == "PPO" else SEEDS[:3]
        cases = {"at random": partial(control.at_random, task), algorithm: partial(control.by_agent, task)}
        for name, runs in over_seeds(cases, seeds, OUT / "agents" / task).items():
            show(f"{task}, {name}, {len(seeds)} seeds", scored(runs["score"]))


def worlds():
    cases = {task: partial(control.by_world, task) for task in control.IDS}
    for task, runs in over_seeds(cases, SEEDS, OUT / "worlds").items():
        show(f"{task}, the learned world", scored(runs["score"]))
        show(f"{task}: seeds whose check found a problem", np.count_nonzero(runs["problems"]))
        show(f"{task}: growth; known edges", f"{np.median(runs['growth']):.1f}; {np.median(runs['known edges']):.0%}")


def balancing():
    cases = {"random steps": partial(control.balancing, False), "an Explorer": partial(control.balancing, True)}
    for name, runs in over_seeds(cases, SEEDS, OUT / "balancing").items():
        show(f"Pendulum from {name}", scored(runs["score"]))
        show(f"Pendulum from {name}: seeds in which plan() warned", np.count_nonzero(runs["warnings"]))


if __name__ == "__main__":
    main(agents, worlds, balancing)
