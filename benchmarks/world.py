"""The carried world and the warm start, over 30 seeds that played no part in their design.

Name the parts to run, or none for all. They take about two core-hours. The deep agents resume from results/world.
"""

import itertools
import math
import time
from functools import partial
from itertools import product

import gymnasium as gym
import numpy as np
from harness import RESULTS, main, show, with_worst
from protocols import warm, world

import gym_transfer as gt
from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments import bootstrap
from gym_transfer.experiments.estimates import median, speedup
from gym_transfer.experiments.jobs.runner import over_seeds

SEEDS = range(100, 130)


def over_cases(function, *arguments, out=None):
    """`over_seeds` for each combination of the ``arguments``' values."""
    cases = {case: partial(function, *case) for case in itertools.product(*arguments)}
    return over_seeds(cases, SEEDS, out and RESULTS / "world" / out)


def show_gain(name, found):
    source, carried, fresh = (found[key] for key in ("source", "carried", "nothing carried"))
    saved = median(fresh) - median(carried)
    show(f"{name}: source; carried; nothing carried", "; ".join(f"{median(x):,.0f}" for x in (source, carried, fresh)))
    show(f"{name}: nothing carried over carried", f"{bootstrap(carried, fresh, statistic=speedup):.1f}")
    show(f"{name}: new tasks that repay the source", math.ceil(median(source) / saved) if saved > 0 else "none")


def goals():
    dqn = over_cases(world.dqn_from_scratch, world.MAPS, (False, True), out="dqn")
    for (name,), found in over_cases(world.new_goal, world.MAPS).items():
        show_gain(name, found)
        show(f"{name}: carried steps over states", f"{median(found['carried'] / found['states']):.2f}")
        both = [dqn[name, tuned]["steps"] for tuned in (False, True)]
        show(f"{name}: DQN, untuned; tuned", "; ".join(f"{median(steps):,.0f}" for steps in both))
        gain = bootstrap(found["carried"], min(both, key=median), statistic=speedup)
        show(f"{name}: the better DQN over carried", f"{gain:.0f}")


def lake():
    for (slippery,), found in over_cases(world.new_lake_goal, (False, True)).items():
        show_gain(f"FrozenLake 8x8, slippery={slippery}", found)


def ss2():
    for (carried,), found in over_cases(world.ss2_on_a_learned_model, (False, True)).items():
        for name, shares in found.items():
            show(f"{name} after {world.BUDGETS} steps, carried={carried}", shares.mean(axis=0).round(2))


def fit():
    ids = [max(name for name in gym.registry if name.startswith(kind)) for kind in ("CliffWalking-", "Taxi-")]
    for case, found in over_cases(warm.fit, ["GymTransfer/FourRooms-v0", *ids], ("dqn", "ppo"), out="fit").items():
        show(f"Optimal actions, {case}", f"median {median(found['optimal']):.1%}, least {found['optimal'].min():.1%}")


def keep():
    tethered = {case: partial(warm.keep, *case) for case in product(("FR", "holes"), ("dqn", "ppo"), [True])}
    free = {(task, "dqn", False): partial(warm.keep, task, "dqn", False) for task in ("FR", "holes")}
    runs = over_seeds(tethered, SEEDS[:20], RESULTS / "world/keep")
    for case, found in (runs | over_seeds(free, SEEDS[:5], RESULTS / "world/keep-untethered")).items():
        lowest = found["lowest"]
        show(f"Lowest success, {case}", f"median {median(lowest):.0%}; never under 90% in {np.sum(lowest >= 0.9)} runs")


def rates():
    cases = {rate: partial(warm.keep, "FR", "dqn", True, learning_rate=rate) for rate in (1e-4, 3e-4, 1e-3, 3e-3)}
    for rate, found in over_seeds(cases, SEEDS[:10], RESULTS / "world/rates").items():
        show(f"Lowest success of DQN on FR at a learning rate of {rate:g}", with_worst(found["lowest"], ".0%"))


def stays():
    cases = {(task, "no bonus"): partial(warm.stays, task, None) for task in warm.NOISY_TASKS}
    for bonus in warm.BONUSES:
        cases["FourRooms, slip 1/3", bonus] = partial(warm.stays, "FourRooms, slip 1/3", bonus)
    for (task, bonus), found in over_seeds(cases, SEEDS[:10], RESULTS / "world/stays").items():
        held = f"all of it held in {np.sum(found['held'] == 1)} of {len(found['held'])} runs"
        show(
            f"The optimal table of {task}, {bonus}", f"{held}; optimal actions in at least {found['optimal'].min():.0%}"
        )


def false_alarms():
    cases = {task: partial(warm.false_alarm, task) for task in warm.NOISY_TASKS}
    for task, found in over_seeds(cases, range(100, 225), RESULTS / "world/false-alarms").items():
        show(f"The optimal table of {task}", f"refuted in {found['refuted'].sum()} of {len(found['refuted'])} runs")


def unlearn():
    scratch, wrong = (found["steps"] for found in over_cases(warm.unlearn, (False, True), out="unlearn").values())
    ratio = bootstrap(scratch, wrong, statistic=speedup)
    show("From a table for the wrong goal", f"{ratio:.2f} of scratch ({median(wrong):,.0f}, {median(scratch):,.0f})")


def scale():
    costs = {}
    for size in (34, 319):  # the time covers a whole source task and a whole new goal
        envs = [GridEnv("FourRooms", size=size, start="random", task_seed=seed) for seed in (0, 1)]
        start = time.process_time()
        first = world.carry(envs[0], 0)
        middle = time.process_time()
        second = gt.Explorer(envs[1], first.world).learn(2 * envs[1].layout.n_states)
        spent = np.array([middle - start, time.process_time() - middle])
        costs[envs[0].layout.n_states] = spent / [first.steps, second.steps]
    (few, small), (many, large) = costs.items()
    for place, name in enumerate(("with nothing carried", "on a new goal")):
        found = f"{large[place] / small[place]:.1f}x that at {few:,} ({large[place] * 1e6:.0f} µs)"
        show(f"`Explorer`'s time a step at {many:,} states, {name}", found)


if __name__ == "__main__":
    main(goals, lake, ss2, fit, keep, rates, stays, false_alarms, unlearn, scale)
