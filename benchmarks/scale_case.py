"""One case of scale.py, from its arguments as JSON. It imports nothing that would add to the peak of memory."""

import json
import resource
import sys
import time

import gymnasium as gym

import gym_transfer as gt
from gym_transfer.wrappers import MDPExport


def case(n_states, slip=0.0, whole=False, **options):
    """Seconds for the distance between two random mazes, or for the ``whole`` way from environments to a table."""
    for size in (5, round((n_states / 0.7) ** 0.5)):  # the first loads the kernels
        maze = {"size": size, "density": 0.3, "slip": slip}
        start = time.perf_counter()
        envs = [gym.make("GymTransfer/RandomObstacles-v0", layout_seed=seed, **maze) for seed in (0, 1)]
        source, target = (MDPExport(env).export(max_states=10**6, progress=False) for env in envs)
        start = start if whole else time.perf_counter()
        distance = gt.ss2_distance(source, target, n_jobs=1, progress=False, **options)
        if whole:
            gt.transfer_q(gt.value_iteration(source), distance, extend=True)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": seconds, "GB": peak / 1e9, "states": f"{source.n_states:,} by {target.n_states:,} states"}


if __name__ == "__main__":
    print(json.dumps(case(**json.loads(sys.argv[1]))))
