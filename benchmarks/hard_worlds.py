"""The learned world with distractors, hidden state and risks, over seeds that played no part in its design.

Name the parts to run, or none for all. They take about 80 core-minutes, and resume from results/hard_worlds.
"""

from functools import partial

import numpy as np
from harness import RESULTS, main, show, with_worst
from protocols import hard, risks, sensed

from gym_transfer.experiments.jobs.runner import over_seeds

SEEDS = range(100, 105)
LATER_SEEDS = range(200, 205)  # the usual ones have played a part in the design for the puck's risks
OUT = RESULTS / "hard_worlds"


def distractors():
    tried = [
        (sensed.GRID, "white", True, SEEDS),
        (sensed.PICTURE, "white", True, SEEDS),
        (sensed.GRID, "white", False, SEEDS[:3]),
        (sensed.PICTURE, "white", False, SEEDS[:3]),
        (sensed.PICTURE, "the agent's red", True, SEEDS[:3]),
    ]
    for number, (case, color, ignores, seeds) in enumerate(tried):
        name = f"{case}, a disc in {color}, ignore_distractors={ignores}"
        cases = {name: partial(hard.with_distractor, case, color, ignores)}
        (runs,) = over_seeds(cases, seeds, OUT / f"distractors-{number}").values()
        warned = f"check warned in {np.count_nonzero(runs['problems'])} of {len(seeds)} seeds"
        show(name, f"{with_worst(runs['score'][:, 0], '.0%')}; {warned}")


def hidden_state():
    cases = {f"FourRooms from within, history={history}": partial(hard.from_within, history) for history in (0, 2)}
    for history in (0, 2):
        cases[f"Pendulum without its velocity, history={history}"] = partial(
            hard.blind_to_velocity, "Pendulum", history
        )
    for name, runs in over_seeds(cases, SEEDS, OUT / "hidden_state").items():
        figures = f"{runs['hidden state'].min():.2f} to {runs['hidden state'].max():.2f}"
        show(f"{name}: success; the check's hidden state", f"{with_worst(runs['score'][:, 0], '.0%')}; {figures}")
        if "within" in name:
            show(
                "    mean steps; poses that look like another",
                f"{np.median(runs['score'][:, 1]):.0f}; {np.median(runs['score'][:, 2]):.0%}",
            )


def risk():
    for name in risks.CASES:
        seeds = LATER_SEEDS if "pad" in name or "Puck" in name else SEEDS
        (runs,) = over_seeds({name: partial(risks.run, name)}, seeds, OUT / "risk").values()
        show(name, with_worst(runs["success"], ".0%"))
        if "closed" in name:
            show("    the same if the state is not passed back", with_worst(runs["without state"], ".0%"))


if __name__ == "__main__":
    main(distractors, hidden_state, risk)
