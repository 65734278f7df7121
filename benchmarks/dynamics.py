"""The dynamics world, over five seeds that played no part in its design.

Name the parts to run, or none for `tasks`, which takes half a core-hour. All of them take about four core-hours, and
resume from results/dynamics. `optimisers` needs `pytorch-mppi`.
"""

import time
from functools import partial

import numpy as np
from harness import RESULTS, main, show, with_worst
from protocols import dynamics

import gym_transfer as gt
from gym_transfer.experiments.estimates import median
from gym_transfer.experiments.jobs.runner import over_seeds

SEEDS = range(200, 205)
RUNNERS_SEEDS = range(100, 105)
OUT = RESULTS / "dynamics"
_SHORT_TASKS = ("Pendulum-v1", dynamics.FETCH, "CartPole-v1", "Acrobot-v1", "Reacher-v5")
_UNSEEN_TASKS = ("InvertedDoublePendulum-v5", "Pusher-v5")
_SLACK_OF_AN_EQUAL_RETURN = 0.05


def _each(function, tasks, folder, runners_seeds=RUNNERS_SEEDS):
    """Yield each task with its name and budget, and its results over the seeds."""
    for task in tasks:
        name = task.rpartition(":")[2]
        seeds = runners_seeds if task == dynamics.CHEETAH else SEEDS
        found = over_seeds({name: partial(function, task)}, seeds, OUT / folder / name)[name]
        yield f"{name} after {dynamics.STEPS[task]:,} steps", found


def _scores(case, values):
    return with_worst(values, ".0%" if "Fetch" in case else ".1f")


def _learn(tasks):
    for case, found in _each(dynamics.learn, tasks, "tasks"):
        figures = f"{_scores(case, found['score'])}; {median(found['seconds']):.0f}; {found['false_changes'].sum()}"
        show(f"{case}: score; CPU seconds; changes that were falsely noticed", figures)


def tasks():
    _learn(_SHORT_TASKS)


def unseen():
    """These two were first run after the defaults had been fixed."""
    _learn(_UNSEEN_TASKS)


def running():
    _learn([dynamics.CHEETAH])
    found = over_seeds({"speeds": dynamics.speeds}, RUNNERS_SEEDS, OUT / "speeds")["speeds"]
    show("Speed forwards; backwards", f"{median(found['forwards']):.1f}; {-median(found['backwards']):.1f}")
    show("Backwards, as a share of forwards", with_worst(-found["backwards"] / found["forwards"], ".0%"))


def physics():
    for number, (name, change) in enumerate(dynamics.CHANGES.items()):
        cases = {"adapt": partial(dynamics.adapt, *change), "anew": partial(dynamics.learn_anew, *change)}
        found, anew = over_seeds(cases, SEEDS, OUT / "physics" / str(number)).values()
        stale, carried, empty, full = map(median, (found["stale"], found["carried"], found["empty"], anew["score"]))
        show(f"{name}: stale; carried; empty; fully trained", f"{stale:.1f}; {carried:.1f}; {empty:.1f}; {full:.1f}")
        share = "all" if carried >= full else f"{(carried - stale) / (full - stale):.0%}"
        show(f"{name}: share of the way from stale to fully trained", share)
        counts = f"{np.count_nonzero(found['noticed'])}; {np.count_nonzero(found['carried'] < found['empty'])}"
        show(f"{name}: seeds that noticed it; that were worse than empty", counts)


def sac():
    """The cheetah has only two seeds here."""
    continuous = ("Pendulum-v1", dynamics.FETCH, "Reacher-v5", dynamics.CHEETAH)
    for case, found in _each(dynamics.by_sac, continuous, "sac", RUNNERS_SEEDS[:2]):
        scores = "; ".join(_scores(case, found[name]) for name in ("equal steps", "equal time"))
        steps = median(found["steps in that time"])
        show(f"SAC on {case}; at equal time; steps in that time", f"{scores}; {steps:,.0f}")


def _costs(task, seed):
    env = dynamics.make(task)
    data = gt.Trajectories.collect(env, 10_000, seed=seed)
    gt.DynamicsWorld(env.observation_space, env.action_space, effort=0.01).fit(data)  # this loads PyTorch
    start = time.process_time()
    plan = gt.DynamicsWorld(env.observation_space, env.action_space, seed).fit(data).plan()
    fitted = time.process_time()
    for observation in data.observations[:500]:
        plan.predict(observation)
    return {"fit": fitted - start, "action": 1000 * (time.process_time() - fitted) / 500}


def costs():
    cases = {task: partial(_costs, task) for task in ("Reacher-v5", dynamics.CHEETAH)}
    for task, found in over_seeds(cases, SEEDS[:3], OUT / "costs").items():
        figures = f"{median(found['fit']):.1f}; {median(found['action']):.1f}"
        show(f"{task}: seconds for a fit of 10,000 steps; milliseconds for an action", figures)


def optimisers():
    """Each optimiser's quickest setting that comes near the lower of their two best returns."""
    from protocols.optimisers import sweep

    for task in ("Pendulum-v1", "Reacher-v5"):
        cases = {name: partial(sweep, task, name) for name in ("ours", "mppi")}
        found = over_seeds(cases, SEEDS[:1], OUT / "optimisers" / task)
        best = {name: each["returns"].max() for name, each in found.items()}
        bar = min(best.values()) - _SLACK_OF_AN_EQUAL_RETURN * abs(min(best.values()))
        ours, mppi = (each["milliseconds"][each["returns"] >= bar].min() for each in found.values())
        show(f"{task}: best return, ours; MPPI's", f"{best['ours']:.1f}; {best['mppi']:.1f}")
        show(f"{task}: milliseconds for a return of {bar:.1f}, ours; MPPI's", f"{ours:.2f}; {mppi:.2f}")
        show(f"{task}: times as fast", f"{mppi / ours:.1f}")


if __name__ == "__main__":
    main(tasks, optional=[unseen, running, physics, sac, costs, optimisers])
