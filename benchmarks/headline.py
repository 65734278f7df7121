"""The steps to 90% success after a new goal, a new layout and new physics, with and without transfer.

With no argument it runs the study, in about two core-hours, and `quick` runs its first two seeds, in a fifth of that.
Both take the baselines' settings from the summary of `tune`, which chooses them on other seeds in about an hour. All
resume from results/headline, where the figure is drawn too.
"""

import csv
import sys

import numpy as np
from harness import RESULTS, SUMMARIES, main, show
from protocols.headline import figure, methods
from protocols.headline.cases import CASES

from gym_transfer.experiments.estimates import bootstrap, median
from gym_transfer.experiments.jobs.runner import over_seeds

SEEDS = range(100, 110)
TUNING_SEEDS = range(3)
OUT = RESULTS / "headline"


def with_interval(steps):
    middle, low, high = ("never" if np.isinf(x) else f"{x:,.0f}" for x in bootstrap(steps, statistic=median))
    return f"{middle} [{low}, {high}]"


def best_settings(case):
    """The number of each baseline's best settings, as `tune` has written it down."""
    path = SUMMARIES / "headline.tune.csv"
    if not path.exists():
        sys.exit("the baselines have not been tuned; run the part `tune` first")
    rows = csv.DictReader(path.read_text().splitlines())
    results = {row["case"].partition(":")[0]: row["result"] for row in rows}
    return {baseline: int(results[f"{case}, {baseline}"].partition(";")[0]) for baseline in methods.BASELINES[case]}


def measure(seeds, picture):
    found = {case: over_seeds(methods.runs(case, best_settings(case)), seeds, OUT / case) for case in CASES}
    for case, by_method in found.items():
        for method, steps in by_method.items():
            parts = [steps["target"], steps["source"], steps["source"] + steps["target"]]
            n_solved = np.isfinite(steps["target"]).sum()
            figures = f"{'; '.join(map(with_interval, parts))}; {n_solved} of {len(seeds)}"
            show(f"{case}, {method}: steps in the target; in the source; in both; seeds solved", figures)
    figure.draw(found, OUT / picture)


def study():
    measure(SEEDS, "headline.png")


def quick():
    measure(SEEDS[:2], "quick.png")


def tune():
    """A setting's score is its mean steps in the target, and a failure counts as twice the limit."""
    for case, baselines in methods.BASELINES.items():
        for baseline in baselines:
            runs = dict(enumerate(methods.candidates(case, baseline)))
            found = over_seeds(runs, TUNING_SEEDS, OUT / "tuning" / case / baseline).values()
            scores = [np.minimum(steps["target"], 2 * CASES[case].limit).mean() for steps in found]
            listed = ", ".join(f"{score:.0f}" for score in scores)
            show(f"{case}, {baseline}: the best; each score", f"{np.argmin(scores)}; {listed}")


if __name__ == "__main__":
    main(study, optional=[quick, tune])
