"""A study that 0.2.0 ran into ``data/0.2.0/study``. Every later release must resume it."""

from functools import partial

import gymnasium as gym

import gym_transfer as gt
from gym_transfer.experiments import compare, run_jobs, run_sequence
from gym_transfer.wrappers import MDPExport


def grid(observation):
    return gym.make("GymTransfer/Grid-v0", layout=["S..G"], observation=observation)


def job(argument, marker):
    return {"marker": marker()}


def curve(marker, seed):
    return [0, 1], [0, marker()]


def arguments():
    found = {}
    for observation in ("index", "coords", "image"):
        mdp = MDPExport(grid(observation)).export()
        agent = gt.Explorer(grid(observation)).learn(30)
        found[f"mdp {observation}"] = mdp
        found[f"table {observation}"] = gt.value_iteration(mdp)
        found[f"world {observation}"] = agent.world
        found[f"plan {observation}"] = agent.world.plan()
    found["embedding"] = gt.PVF(gym.spaces.Discrete(4))
    found["graph"] = agent.world.graph
    found["env"] = grid("index")
    return found


MARKER = [0]


def marker():
    """This tells a stored result from one that was run again, and is no part of a job's identity."""
    return MARKER[0]


def run(folder):
    options = {"n_jobs": 1, "progress": False}
    jobs = {name: partial(job, argument, marker) for name, argument in arguments().items()}
    results = run_jobs(jobs, folder / "jobs", **options)
    curves = {"only": partial(curve, marker)}
    comparison = compare(curves, baseline="only", threshold=1, n_seeds=1, out=folder / "compare", **options)
    specs = gt.task_sequence("GymTransfer/EmptyRoom-v0", 2, size=5)
    run_sequence(["scratch", "world", "explorer"], specs, 40, n_seeds=1, n_points=2, out=folder / "sequence", **options)
    return [int(result["marker"]) for result in results.values()] + [comparison.scores["only"][0, 1]]
