"""SS2 and Q-learning against plain baselines, as ratios from one run. Name the parts to run, or none for all."""

import itertools
import os
import subprocess
import sys
import tempfile
from functools import partial

import gymnasium as gym
import numpy as np
from baselines import pot_rows, yardstick
from harness import best_time, main, show

import gym_transfer as gt
from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp.export.grid import grid_mdp
from gym_transfer.similarity.metrics import with_looping_ends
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


def ss2(source, target, n_jobs=1, **options):
    return gt.ss2_distance(source, target, n_jobs=n_jobs, progress=False, **options)


def all_distances(source, target):
    return ss2(source, target).states


def mazes(n_states, slip=0.0):
    size = round((n_states / 0.7) ** 0.5)
    return [
        grid_mdp(GridEnv("RandomObstacles", size=size, density=0.3, layout_seed=seed, slip=slip)) for seed in (0, 1)
    ]


def papers_pairs(count=100):
    target, sources = load_mazes("large", count)
    times = []
    for source in sources:
        pair = [maze_mdp(maze)[0] for maze in (source, target)]
        np.testing.assert_allclose(ss2(*pair).states, yardstick(*pair, sweeps=40), atol=1e-7)
        times.append([best_time(lambda run=run, pair=pair: run(*pair), 3) for run in (yardstick, all_distances)])
    plain, ours = np.median(times, axis=0)
    ratio = np.median(np.divide(*np.transpose(times)))
    show(f"Median of {count} 13x13 pairs", f"{ratio:.0f}x faster than the yardstick ({ours * 1e3:.1f} ms)")
    slippery = [maze_mdp(maze, slip=0.1)[0] for maze in (sources[0], target)]
    sweeps = ss2(*slippery).sweeps
    ours = best_time(lambda: ss2(*slippery), 10)
    e = ss2(*slippery).excess
    rows = range(0, slippery[0].n_states - 1, 20)
    loop = best_time(lambda: pot_rows(*slippery, e, rows), 1) / len(rows) * slippery[0].n_states * sweeps
    show("13x13 pair, slip 0.1", f"{ours / plain:.1f}x the yardstick's time ({ours * 1e3:.0f} ms)")
    show("The same against an `ot.emd2` loop, scaled up from a few rows", f"{loop / ours:,.0f}x faster")

    env = gym.make("GymTransfer/Grid-v0", layout=target, reward="constant")
    loop = best_time(lambda: gt.QLearning(env).learn(100_000)) / 100_000
    ours = best_time(lambda: gt.QLearning(pair[1]).learn(2_000_000)) / 2_000_000
    show("`QLearning` on a `FiniteMDP`", f"{loop / ours:.0f}x the loop on `gym.make` ({ours * 1e9:.0f} ns a step)")


def threads():
    for size, slip in ((3000, 0), (600, 0.1)):
        dense = partial(ss2, *mazes(size, slip), solver="dense")
        np.testing.assert_array_equal(dense(1).excess, dense(2).excess)
        one, two = (best_time(partial(dense, n), 2) for n in (1, 2))
        show(f"Two threads, dense, {size:,} states a side, slip {slip}", f"{one / two:.2f}x one, identical results")


def wide_mdp(outcomes, seed, n_states=40):
    rng = np.random.default_rng(seed)
    weights = np.pad(rng.random((n_states, 2, 33))[..., :outcomes], [(0, 0), (0, 0), (0, n_states - outcomes)])
    weights = np.random.default_rng([seed, 1]).permuted(weights, axis=2)
    return gt.FiniteMDP.from_arrays(weights / weights.sum(axis=2, keepdims=True), rng.random((n_states, 2)))


def wide_actions():
    narrow, wide = (best_time(partial(ss2, wide_mdp(outcomes, 0), wide_mdp(outcomes, 1)), 3) for outcomes in (32, 33))
    show("Actions with 33 outcomes", f"{wide / narrow:.2f}x the time of 32")


def mdpsolver_values(mdp, gamma):
    """The values and the seconds of mdpsolver's solve alone, by the fastest of its methods."""
    import mdpsolver

    rows = with_looping_ends(mdp).transitions.tolil()
    chances, columns = (part.reshape(mdp.n_states, mdp.n_actions).tolist() for part in (rows.data, rows.rows))
    times = []
    for algorithm, update in itertools.product(("mpi", "vi"), ("standard", "gs")):
        model = mdpsolver.model()
        model.mdp(discount=gamma, rewards=mdp.rewards.tolist(), tranMatProbs=chances, tranMatColumns=columns)
        times.append(best_time(partial(model.solve, algorithm, 1e-10, update, parallel=False), 1))
    return model.getValueVector(), min(times)


def planning(gamma=0.99):
    for size, slip in itertools.product((10_000, 100_000), (0, 0.1)):
        mdp = mazes(size, slip)[0]
        values, theirs = mdpsolver_values(mdp, gamma)
        np.testing.assert_allclose(gt.value_iteration(mdp, gamma).max(axis=1), values, atol=1e-8)
        ours = best_time(partial(gt.value_iteration, mdp, gamma), 2)
        show(
            f"`value_iteration`, {mdp.n_states:,} states, slip {slip}", f"{theirs / ours:.1f}x mdpsolver ({ours:.2g} s)"
        )


def third_party():
    taxi = next(name for name in gym.registry if name.startswith("Taxi"))
    rooms = MDPExport(gym.make("minigrid:MiniGrid-FourRooms-v0"))
    for name, pair in {
        "Rainy Taxi against Taxi": [MDPExport(gym.make(taxi, is_rainy=rainy)).export() for rainy in (True, False)],
        "MiniGrid FourRooms, seed 0 against 1": [rooms.export(seed=seed, progress=False) for seed in (0, 1)],
    }.items():
        show(name, f"{best_time(lambda pair=pair: ss2(*pair, n_jobs=-1), 2):.2g} s")


def compiling():
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, "-c", FIRST_CALLS]
        env = os.environ | {"NUMBA_CACHE_DIR": empty}
        first = subprocess.check_output(command, env=env, text=True).splitlines()
    show("Compiling, once for an install", f"{first[0]} deterministic, {first[1]} more stochastic")


if __name__ == "__main__":
    main(papers_pairs, compiling, threads, wide_actions, planning, third_party)
