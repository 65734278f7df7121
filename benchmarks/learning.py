"""Does learning online slow the agent, and does a recomputed bonus help? Steps to solve FourRooms from 90% of cells."""

from functools import partial

import numpy as np
from baselines import show
from scipy.stats import spearmanr

import gym_transfer as gt
from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments import bootstrap, run_jobs
from gym_transfer.experiments.estimates import median
from gym_transfer.sb3_ext import BonusReplayBuffer, VecNeighborCountBonus
from gym_transfer.studies import deep


def solve(seed, algorithm, embedded=False, centered=None, **settings):
    venv = deep.make_venv({"world": "FourRooms", "start": "random", "task_seed": seed})
    embedding = gt.State2Emb(venv.observation_space, seed=seed) if embedded else None
    if centered is not None:
        venv = VecNeighborCountBonus(venv, centered=centered)
    record = deep.train(venv, algorithm, seed, embedding, steps=100_000, until_solved=True, **settings)
    return {"steps": record.steps_to_solve}


def steps(n_seeds, *arguments, **options):
    jobs = {str(seed): partial(solve, seed, *arguments, **options) for seed in range(n_seeds)}
    return np.array([result["steps"] for result in run_jobs(jobs, progress=False).values()])


def growing_graph():
    env, found = GridEnv("FourRooms", start="random"), []
    embedding = gt.State2Emb(env.observation_space)
    hops = np.array([env.layout.distances(state) for state in range(env.layout.n_states)])

    def look(record):
        if record.steps in (1000, 2000, 5000, 10_000, 20_000):
            i, j = np.take(embedding.graph.keys, np.triu_indices(len(embedding.vectors), 1))
            found.append(f"{spearmanr(embedding.distance(i, j), hops[i, j])[0]:.2f} at {record.steps:,}")

    deep.train(
        deep.make_venv({"world": "FourRooms", "start": "random"}), "dqn", 0, embedding, steps=20_000, on_step=look
    )
    show("Rank correlation with true path length while DQN learns", ", ".join(found) + " steps")


if __name__ == "__main__":
    growing_graph()
    for algorithm in ("dqn", "ppo"):
        onehot, online = steps(10, algorithm), steps(10, algorithm, embedded=True, update_every=None)
        for n in (5, 10):
            ours, theirs = median(online[:n]), median(onehot[:n])
            show(
                f"{algorithm.upper()}, online against one-hot, {n} seeds",
                f"{ours / theirs:.2f}x ({ours:,.0f} against {theirs:,.0f})",
            )
    for centered in (False, True):
        stored = steps(10, "dqn", centered=centered)
        fresh = steps(10, "dqn", centered=centered, replay_buffer_class=BonusReplayBuffer)
        found = [f"{bootstrap(x, statistic=median):,.0f}" for x in (stored, fresh)]
        show(f"DQN, {'centred' if centered else 'plain'} bonus, 10 seeds", "stored {}, recomputed {}".format(*found))
