"""The rule world, over five seeds that played no part in its design.

Name the parts to run, or none for all. They take about one core-hour, and resume from results/rules. The environment
variable BOXOBAN names a folder with Boxoban's levels, as `protocols.rules` describes.
"""

from functools import partial

from harness import RESULTS, main, show, with_worst
from protocols import rules

from gym_transfer.experiments.estimates import median
from gym_transfer.experiments.jobs.runner import over_seeds

SEEDS = range(100, 105)
TARGETS = {name: sum(sources.values()) for sources, targets in rules.ROWS.values() for name in targets}


def levels():
    cases = {row: partial(rules.frozen, row) for row in rules.ROWS}
    for row, found in over_seeds(cases, SEEDS, RESULTS / "rules/levels").items():
        seconds = f"{median(found['exploring']):.1f}; {median(found['fit']):.2f}"
        show(f"{row}: rules; seconds of exploring; of a fit", f"{median(found['rules']):.0f}; {seconds}")
        for name in rules.ROWS[row][1]:
            show(
                f"{name}: success; seconds a level",
                f"{with_worst(found[name], '.0%')}; {median(found[f'{name} seconds']):.2f}",
            )


def nothing_carried():
    cases = {name: partial(rules.nothing_carried, name, steps) for name, steps in TARGETS.items()}
    for name, found in over_seeds(cases, SEEDS, RESULTS / "rules/nothing-carried").items():
        show(f"{name}: an empty world after {TARGETS[name]:,} steps there", with_worst(found["success"], ".0%"))


def ppo():
    cases = {name: partial(rules.ppo, name) for name in ["DoorKey-5x5", *TARGETS]}
    for name, found in over_seeds(cases, SEEDS[:3], RESULTS / "rules/ppo").items():
        show(
            f"{name}: PPO after 50,000 steps there",
            f"{median(found['success']):.0%} (best {max(found['success']):.0%})",
        )


def changes():
    (found,) = over_seeds({"slip": rules.with_slip}, SEEDS, RESULTS / "rules/slip").values()
    show("DoorKey-16x16 with slip: success", with_worst(found["success"], ".0%"))
    cases = {carried: partial(rules.first_locked_door, carried) for carried in (True, False)}
    for carried, found in over_seeds(cases, SEEDS, RESULTS / "rules/door").items():
        show(f"Steps to the first win on DoorKey-8x8, carried={carried}", with_worst(found["steps"], ".0f", max))


def speed():
    ours, plain = rules.states_a_second("Boxoban")
    show(
        "States a second on Boxoban", f"{ours:,.0f}, which is {ours / plain:.1f}x a search in Python for Sokoban alone"
    )
    show("States a second on KeyCorridorS6R3", f"{rules.states_a_second('KeyCorridor')[0]:,.0f}")


def papers():
    pairs = [
        ("DoorKey", "DoorKey-5x5", "DoorKey-6x6"),
        ("LavaCrossing", "LavaCrossingS9N1", "LavaCrossingS9N2"),
    ]
    cases = {f"{source} to {target}": partial(rules.ss2, row, source, target) for row, source, target in pairs}
    for pair, found in over_seeds(cases, SEEDS, RESULTS / "rules/ss2").items():
        for name, values in found.items():
            show(f"Reward in 2,500 steps, {pair}, {name}", with_worst(values, ".1f"))
    (found,) = over_seeds({"state2emb": rules.state2emb}, SEEDS, RESULTS / "rules/state2emb").values()
    for name, values in found.items():
        show(f"DQN's wins in 6,000 steps, from {name}", with_worst(values, ".0f"))


if __name__ == "__main__":
    main(levels, nothing_carried, ppo, changes, speed, papers)
