"""The dynamics world, over five seeds that played no part in its design.

Name the parts to run, or none for `tasks`, which takes half a core-hour. The others take hours. All resume from
results/dynamics.
"""

from functools import partial

from harness import RESULTS, main, show, with_worst
from protocols import dynamics

from gym_transfer.experiments.estimates import median
from gym_transfer.experiments.jobs.runner import over_seeds

SEEDS = range(100, 105)


def _learn(budgets):
    cases = {task: partial(dynamics.learn, task, steps) for task, steps in budgets.items()}
    for task, found in over_seeds(cases, SEEDS, RESULTS / "dynamics/tasks").items():
        score = with_worst(found["score"], ".0%" if "Fetch" in task else ".1f")
        figures = f"{score}; {median(found['seconds']):.0f}; {found['false_changes'].sum()}"
        name = task.rpartition(":")[2]
        show(f"{name} after {budgets[task]:,} steps: score; CPU seconds; changes that were falsely noticed", figures)


def tasks():
    _learn(dynamics.STEPS)


def running():
    _learn(dynamics.LONG_STEPS)


def physics():
    cases = {name: partial(dynamics.adapt, *change) for name, change in dynamics.CHANGES.items()}
    for name, found in over_seeds(cases, SEEDS, RESULTS / "dynamics/physics").items():
        show(f"{name}: {'; '.join(found)}", "; ".join(f"{median(scores):.1f}" for scores in found.values()))


if __name__ == "__main__":
    main(tasks, optional=[running, physics])
