"""SS2 and Q-learning against plain baselines, as ratios from one run. Pass --short to skip the large cases."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile

import gymnasium as gym
import numpy as np
from baselines import best_time, pot_rows, show, yardstick

import gym_transfer as gt
from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp.export.grid import grid_mdp
from gym_transfer.studies.ss2.protocol import load_mazes, maze_mdp
from gym_transfer.wrappers import MDPExport

FIRST_CALLS = """
import time, gym_transfer as gt
from gym_transfer.studies.ss2.protocol import maze_mdp
for slip in (0, 0.1):
    mdp, start = maze_mdp(["S.G"], slip=slip)[0], time.perf_counter()
    gt.ss2_distance(mdp, mdp, progress=False)
    print(f"{time.perf_counter() - start:.1f} s")
"""


def ss2(source, target, n_jobs=1):
    return gt.ss2_distance(source, target, n_jobs=n_jobs, progress=False)


def mazes(n_states, slip=0.0):
    size = round((n_states / 0.7) ** 0.5)
    return [
        grid_mdp(GridEnv("RandomObstacles", size=size, density=0.3, layout_seed=seed, slip=slip)) for seed in (0, 1)
    ]


def papers_pair():
    target, (source,) = load_mazes("large", 1)
    pair, slippery = ([maze_mdp(maze, slip=slip)[0] for maze in (source, target)] for slip in (0, 0.1))
    np.testing.assert_allclose(ss2(*pair).states, yardstick(*pair), atol=1e-7)
    plain, ours = best_time(lambda: yardstick(*pair), 10), best_time(lambda: ss2(*pair), 30)
    show("13x13 pair, deterministic", f"{plain / ours:.0f}x faster than the yardstick ({ours * 1e3:.1f} ms)")
    sweeps, ours = ss2(*slippery).sweeps, best_time(lambda: ss2(*slippery), 10)
    e, rows = ss2(*slippery).excess, range(0, slippery[0].n_states - 1, 20)
    loop = best_time(lambda: pot_rows(*slippery, e, rows), 1) / len(rows) * slippery[0].n_states * sweeps
    show("13x13 pair, slip 0.1", f"{ours / plain:.1f}x the yardstick's time ({ours * 1e3:.0f} ms)")
    show("The same against an `ot.emd2` loop, scaled up from a few rows", f"{loop / ours:,.0f}x faster")

    env = gym.make("GymTransfer/Grid-v0", layout=target, reward="constant")
    loop = best_time(lambda: gt.QLearning(env).learn(100_000)) / 100_000
    ours = best_time(lambda: gt.QLearning(pair[1]).learn(2_000_000)) / 2_000_000
    show("`QLearning` on a `FiniteMDP`", f"{loop / ours:.0f}x the loop on `gym.make` ({ours * 1e9:.0f} ns a step)")


def scaling():
    for slip, sizes in ((0, (100, 1000, 5000)), (0.1, (100, 500))):
        costs = []
        for size in sizes:
            pair, found = mazes(size, slip), []
            seconds = best_time(lambda pair=pair, found=found: found.append(ss2(*pair).sweeps), 5 if size < 300 else 1)
            costs.append(seconds / found[0] / pair[0].n_states / pair[1].n_states)
        growth = ", ".join(f"{cost / costs[0]:.2f}x at {size:,}" for size, cost in zip(sizes, costs, strict=True))
        show(f"Time for a state pair and sweep, slip {slip}", growth)
    for size, slip in ((2000, 0), (400, 0.1)):
        pair = mazes(size, slip)
        np.testing.assert_array_equal(ss2(*pair).excess, ss2(*pair, n_jobs=2).excess)
        one, two = (best_time(lambda n=n, pair=pair: ss2(*pair, n_jobs=n), 2) for n in (1, 2))
        show(f"Two threads, {size:,} states a side, slip {slip}", f"{one / two:.2f}x one thread, identical results")


def largest():
    pair = mazes(10_100)
    ss2(*mazes(20))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = best_time(lambda: ss2(*pair, n_jobs=-1).states, 1)
    peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * (1 if sys.platform == "darwin" else 1024)
    n, m = pair[0].n_states, pair[1].n_states
    show(f"{n:,} by {m:,} states", f"{seconds:.0f} s; peak memory of {peak / (8 * n * m):.2f} state-by-state matrices")


def third_party():
    taxi = next(name for name in gym.registry if name.startswith("Taxi"))
    rooms = MDPExport(gym.make("minigrid:MiniGrid-FourRooms-v0"))
    for name, pair in {
        "Rainy Taxi against Taxi": [MDPExport(gym.make(taxi, is_rainy=rainy)).export() for rainy in (True, False)],
        "MiniGrid FourRooms, seed 0 against 1": [rooms.export(seed=seed, progress=False) for seed in (0, 1)],
    }.items():
        show(name, f"{best_time(lambda pair=pair: ss2(*pair, n_jobs=-1), 2):.2f} s")


if __name__ == "__main__":
    papers_pair()
    if "--short" not in sys.argv:
        with tempfile.TemporaryDirectory() as empty:
            command, env = [sys.executable, "-c", FIRST_CALLS], os.environ | {"NUMBA_CACHE_DIR": empty}
            first = subprocess.check_output(command, env=env, text=True).splitlines()
        show("Compiling, once for an install", f"{first[0]} deterministic, {first[1]} more stochastic")
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # a new process has its own peak
            pool.apply(largest)
        scaling()
        third_party()
