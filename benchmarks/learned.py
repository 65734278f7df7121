"""The learned world on pictures, noisy sensors and continuous actions, over seeds that played no part in its design.

Name the parts to run, or none for all. They take about three core-hours, and resume from results/learned.
"""

from functools import partial

import numpy as np
from harness import RESULTS, cost_of_a_fit, main, show, with_worst
from protocols import alterations, clusters, end_to_end, forecasts, learned, sensed

import gym_transfer as gt
from gym_transfer.experiments.estimates import median
from gym_transfer.experiments.jobs.runner import over_seeds

SEEDS = range(100, 105)
OUT = RESULTS / "learned"


def reached(scores):
    """The share of goals that were reached and, where the fewest steps are known, how much longer the routes were."""
    text = with_worst(scores[:, 0], ".0%")
    if np.isfinite(scores[:, 1]).all():
        text += f"; routes {with_worst(scores[:, 1], '.2f', max)}"
    return text


def fitted_worlds(cases):
    return over_seeds({case: partial(learned.given, case) for case in cases}, SEEDS, OUT / "given")


def given():
    for case, runs in fitted_worlds(sensed.STEPS).items():
        show(f"{case}: the plan", reached(runs["plan"]))
        show(f"{case}: the local policy alone", reached(runs["alone"]))
        show(f"{case}: places from principal components", reached(runs["components"]))
        chosen = [f"{column.min()} to {column.max()}" for column in runs["choices"].T[:3]]
        show(f"{case}: time scale; look-ahead; places", "; ".join(chosen))
        show(f"{case}: seeds whose check found a problem", np.count_nonzero(runs["problems"]))


def features():
    cases = {case: partial(clusters.given, case) for case in (sensed.GRID, sensed.MINIGRID)}
    for case, runs in over_seeds(cases, SEEDS, OUT / "features").items():
        show(f"{case}: places from all features", reached(runs["score"]))


def agents():
    for algorithm, seeds in {"PPO": SEEDS, "SAC with HER": SEEDS[:3]}.items():
        cases = {case: partial(end_to_end.given, case, algorithm) for case in (sensed.SENSOR, sensed.PICTURE)}
        for case, runs in over_seeds(cases, seeds, OUT / algorithm).items():
            show(f"{case}: {algorithm}, {len(seeds)} seeds", with_worst(runs["score"][:, 0], ".0%"))


def mapping():
    case = sensed.PICTURE
    (runs,) = over_seeds({case: partial(learned.mapping, case)}, SEEDS, OUT / "mapping").values()
    for starts in ("from the start", "from anywhere"):
        show(f"{case}: {starts}", reached(runs[starts]))
    show(f"{case}: seconds of exploring and fitting", f"{median(runs['seconds']):.0f}")


def without_a_world(name, protocol):
    """Runs on each seed's first hidden goal in the grid."""
    (runs,) = over_seeds({sensed.GRID: partial(protocol, sensed.GRID)}, SEEDS, OUT / name).values()
    return runs


def hidden():
    carried = fitted_worlds([sensed.GRID, sensed.PICTURE])
    for case, runs in carried.items():
        found, solved, success = np.moveaxis(runs["hidden"], 2, 0)
        show(f"{case}: steps to the first win", with_worst([median(row) for row in found], ",.0f", max))
        show(f"{case}: goals found in 1,000 steps", f"{np.count_nonzero(found <= 1000)} of {found.size}")
        show(f"{case}: steps to 90% success", with_worst([median(row) for row in solved], ",.0f", max))
        show(f"{case}: success after 2,000 steps", with_worst(success.mean(axis=1), ".0%"))

    ours = carried[sensed.GRID]["hidden"][:, 0, 1]
    empty = without_a_world("empty", learned.nothing_carried)
    ppo = without_a_world("hidden by PPO", end_to_end.hidden)
    show("First goal in FourRooms: steps to 90%, carried", with_worst(ours, ",.0f", max))
    show("First goal in FourRooms: PPO's success in the end", with_worst(ppo["success"], ".0%"))
    others = {
        "nothing carried": (empty["hidden"][:, 1], 50_000),
        "PPO": (ppo["steps"], end_to_end.CHECK_EVERY * end_to_end.MOST_CHECKS),
    }
    for name, (steps, limit) in others.items():
        show(f"First goal in FourRooms: steps to 90%, {name}", with_worst(steps, ",.0f", max))
        capped = np.minimum(steps, limit)
        show(f"    {name} over carried, at least", with_worst(capped / ours, ",.1f"))
        show("    the same with the source's steps", with_worst(capped / (ours + sensed.STEPS[sensed.GRID]), ",.2f"))


def similarity():
    (runs,) = over_seeds({"mazes": learned.similarity}, SEEDS, OUT / "similarity").values()
    for name, goals in runs.items():
        show(f"Goals reached in 2,000 steps of Q-learning on pictures: {name}", with_worst(goals, ".0f"))


def changes():
    cases = {body: partial(alterations.adapt, body) for body in alterations.BODIES}
    for body, runs in over_seeds(cases, SEEDS, OUT / "changes").items():
        for name, scores in runs.items():
            show(f"{body}, {name}: success; steps", f"{with_worst(scores[:, 0], '.0%')}; {median(scores[:, 1]):.0f}")
        for change in alterations.CHANGES:
            is_worse = runs[f"{change}, carried"][:, 0] < runs[f"{change}, empty"][:, 0]
            show(f"{body}, {change}: seeds that were worse than empty", np.count_nonzero(is_worse))


def check():
    """The check's limits were chosen on the same cases, with the seeds 0 and 1."""
    cases = {", ".join(map(str, case)): partial(forecasts.run, *case) for case in forecasts.CASES}
    runs = over_seeds(cases, SEEDS[:2], OUT / "check").values()
    success, passes = (np.concatenate([each[name] for each in runs]) for name in ("success", "passes"))
    show("Fits", len(success))
    show("Plans under 70% that pass the check", f"{passes[success < 0.7].sum()} of {(success < 0.7).sum()}")
    show("Plans over 95% that fail it", f"{(~passes[success > 0.95]).sum()} of {(success > 0.95).sum()}")


def cost():
    path = OUT / "pictures.npz"
    gt.Trajectories.collect(sensed.make(sensed.GRID, 0), 50_000).save(path)
    seconds, memory = cost_of_a_fit(path)
    more_seconds, more_memory = cost_of_a_fit(path, copies=10)
    path.unlink()
    show("A fit on 50,000 pictures: time; peak memory", f"{seconds:.0f} s; {memory:.2f} GiB")
    show("Ten times the data over that: time; memory", f"{more_seconds / seconds:.1f}x; {more_memory / memory:.1f}x")


if __name__ == "__main__":
    main(given, features, agents, mapping, hidden, similarity, changes, check, cost)
