"""PPO, SAC and TD3 from a learned world's plan, on the puck's noisy pictures. It resumes from results/warm_starts."""

from functools import partial

import numpy as np
from harness import RESULTS, main, show, with_worst
from protocols import clones

from gym_transfer.experiments import bootstrap
from gym_transfer.experiments.jobs.runner import over_seeds

SEEDS = range(300, 310)  # lower ones have played a part in the design of the tether
SEEDS_WITHOUT_A_TETHER = range(200, 203)
OUT = RESULTS / "warm_starts"


def length_over_the_plans(agent, plan):
    """Of the episodes that both have won."""
    both = np.isfinite(agent) & np.isfinite(plan)
    return agent[both].sum() / plan[both].sum()


def report(hold, seeds):
    cases = {name: partial(clones.started, OUT / "plans", name, hold) for name in clones.SETTINGS}
    for name, runs in over_seeds(cases, seeds, OUT / f"hold={hold}").items():
        success = np.isfinite(runs["agent"]).mean(axis=2)
        figures = [np.isfinite(runs["plan"]).mean(axis=1), success[:, 0], success.min(axis=1), success[:, -1]]
        show(
            f"{name}: success of the plan; at once; lowest; in the end",
            "; ".join(with_worst(x, ".0%") for x in figures),
        )
        if hold:
            ratios = [list(map(length_over_the_plans, runs["agent"][:, check], runs["plan"])) for check in (0, -1)]
            show(
                f"{name}: length over the plan's, at once; in the end", "; ".join(f"{bootstrap(x):.3f}" for x in ratios)
            )


def tethered():
    report(True, SEEDS)


def untethered():
    report(False, SEEDS_WITHOUT_A_TETHER)


if __name__ == "__main__":
    main(tethered, untethered)
