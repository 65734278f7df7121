"""SS2 on large tasks, beside version 0.1.0 out of git's history. Each case has a process of its own, on one core."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASE = "fcf360f"


def case(n_states, slip=0.0, whole=False, **options):
    """Seconds for the distance between two random mazes, or for the ``whole`` way from environments to a table."""
    import gymnasium as gym

    import gym_transfer as gt
    from gym_transfer.wrappers import MDPExport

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


def run(package, n_states, **options):
    """A `case` under the package in that folder. A tiny one compiles first, so that the peak is not the compiler's."""
    for size in (20, n_states):
        command = [sys.executable, __file__, json.dumps({"n_states": size, **options})]
        found = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(package)}))
    return found


def against(name, ours, other, other_name):
    speed = f"{other['seconds'] / ours['seconds']:,.1f}x as fast as {other_name}"
    both = f"{ours['seconds']:.2f} s and {ours['GB']:.2f} GB, against {other['seconds']:.0f} s and {other['GB']:.2f} GB"
    print(f"| {name}, {ours['states']} | {speed}: {both} |", flush=True)


def main():
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", RELEASE, "gym_transfer"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        against("Slip 0.1", run(ROOT, 1000, slip=0.1), run(release, 1000, slip=0.1), "0.1.0")
        dense, old = run(ROOT, 10_100, solver="dense"), run(release, 10_100)
        against("Sparse", run(ROOT, 10_100), dense, "dense")
        against("Dense", dense, old, "0.1.0")
        against("From `gym.make` to a table", run(ROOT, 102_000, whole=True), old, f"0.1.0 on {old['states']}")


if __name__ == "__main__":
    print(json.dumps(case(**json.loads(sys.argv[1])))) if sys.argv[1:] else main()
