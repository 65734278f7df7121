"""Does learning online slow the agent, and does a recomputed bonus help? Steps to solve FourRooms from 90% of cells.

Name the parts to run, or none for all. They take most of a core-hour, and resume from results/learning.
"""

from functools import partial

import numpy as np
from harness import RESULTS, main, show
from scipy.stats import spearmanr

import gym_transfer as gt
from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments import bootstrap
from gym_transfer.experiments.estimates import median, speedup
from gym_transfer.experiments.jobs.runner import over_seeds
from gym_transfer.sb3_ext import BonusReplayBuffer, VecNeighborCountBonus
from gym_transfer.studies import deep

TUNING_SEEDS = range(1000, 1020)
SEEDS = range(100, 120)
INTERVALS = {"dqn": (4, 8, 16, 32), "ppo": (8, 16, 32, 64)}
DEFAULTS = {"dqn": 8, "ppo": 32}


def solve(algorithm, seed, embedded=False, centered=None, **settings):
    venv = deep.make_venv({"world": "FourRooms", "start": "random", "task_seed": seed})
    embedding = gt.State2Emb(venv.observation_space, seed=seed) if embedded else None
    if centered is not None:
        venv = VecNeighborCountBonus(venv, centered=centered)
    record = deep.train(venv, algorithm, seed, embedding, steps=100_000, until_solved=True, **settings)
    return {"steps": record.steps_to_solve}


def steps(cases, seeds, folder):
    return {name: runs["steps"] for name, runs in over_seeds(cases, seeds, RESULTS / "learning" / folder).items()}


def interval():
    """The callback's default stands unless another interval is clearly better on these seeds."""
    for algorithm, tried in INTERVALS.items():
        cases = {n: partial(solve, algorithm, embedded=True, update_every=n) for n in tried}
        found = steps(cases, TUNING_SEEDS, f"interval-{algorithm}")
        default = DEFAULTS[algorithm]
        for n in tried:
            ratio = bootstrap(found[default], found[n], statistic=speedup)
            show(
                f"{algorithm.upper()}, update_every={n}: steps; over {default}'s",
                f"{median(found[n]):,.0f}; {ratio:.2f}",
            )


def online():
    for algorithm in INTERVALS:
        cases = {"one-hot": partial(solve, algorithm), "online": partial(solve, algorithm, embedded=True)}
        onehot, ours = steps(cases, SEEDS, f"online-{algorithm}").values()
        ratio = bootstrap(onehot, ours, statistic=speedup)
        show(f"{algorithm.upper()}: one-hot; online; ratio", f"{median(onehot):,.0f}; {median(ours):,.0f}; {ratio:.2f}")


def growing_graph():
    env = GridEnv("FourRooms", start="random")
    embedding = gt.State2Emb(env.observation_space)
    hops = np.array([env.layout.distances(state) for state in range(env.layout.n_states)])

    def look(record):
        if record.steps in (1000, 2000, 5000, 10_000, 20_000):
            i, j = np.take(embedding.graph.keys, np.triu_indices(len(embedding.vectors), 1))
            correlation = spearmanr(embedding.distance(i, j), hops[i, j])[0]
            show(f"Rank correlation with path length after {record.steps:,} steps of DQN", f"{correlation:.2f}")

    venv = deep.make_venv({"world": "FourRooms", "start": "random"})
    deep.train(venv, "dqn", 0, embedding, steps=20_000, on_step=look)


def replay():
    for name, centered in {"plain": False, "centred": True}.items():
        stored = partial(solve, "dqn", centered=centered)
        cases = {"stored": stored, "recomputed": partial(stored, replay_buffer_class=BonusReplayBuffer)}
        found = [bootstrap(x, statistic=median) for x in steps(cases, SEEDS[:10], f"replay-{name}").values()]
        show(f"DQN with the {name} bonus: stored; recomputed", "{:,.0f}; {:,.0f}".format(*found))


if __name__ == "__main__":
    main(interval, online, growing_graph, replay)
