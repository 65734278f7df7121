"""The cases of release.py. They use only what 0.2.0 offers, and run once for each name on standard input."""

import json
import sys
import time
import warnings
from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_transfer as gt
from gym_transfer import sb3_ext, wrappers

N_ENVS = 8
ACTIONS = np.random.default_rng(0).integers(4, size=(2500, N_ENVS))


def rooms(**options):
    return gym.make("GymTransfer/FourRooms-v0", start="random", **options)


def new_world():
    return gt.WorldModel(rooms().observation_space, rooms().action_space)


def walk(wrap, make=rooms):
    env = wrap(make())
    env.reset(seed=0)
    for action in ACTIONS.ravel().tolist():
        if any(env.step(action)[2:4]):
            env.reset()


def walk_together(wrap, vectorize):
    envs = wrap(vectorize([rooms] * N_ENVS))
    envs.reset()
    for actions in ACTIONS:
        envs.step(actions)


def waypoints(env):
    return wrappers.Waypoints(env, 1.0, position=lambda cell: cell, goal=env.unwrapped.goal)


def wrapper_cases():
    single = {
        "NeighborCountBonus": wrappers.NeighborCountBonus,
        "FirstVisitBonus": wrappers.FirstVisitBonus,
        "ProgressShaping": wrappers.ProgressShaping,
        "RecordWorld": lambda env: wrappers.RecordWorld(env, new_world()),
        "MDPExport": wrappers.MDPExport,
        "EmbedObservation": lambda env: wrappers.EmbedObservation(env, gt.PVF(env.observation_space)),
    }
    cases = {name: partial(walk, wrap) for name, wrap in single.items()}
    cases["Waypoints"] = partial(walk, waypoints, partial(rooms, observation="coords"))
    for wrap, vectorize in [
        (wrappers.VectorNeighborCountBonus, gym.vector.SyncVectorEnv),
        (wrappers.VectorProgressShaping, gym.vector.SyncVectorEnv),
        (sb3_ext.VecNeighborCountBonus, DummyVecEnv),
        (sb3_ext.VecProgressShaping, DummyVecEnv),
    ]:
        cases[wrap.__name__] = partial(walk_together, wrap, vectorize)
    return {f"A step through `{name}`": case for name, case in cases.items()}


def agent_cases():
    world = gt.Explorer(rooms(size=31)).learn(5000).world
    world.new_task()
    return {
        "`Explorer`, nothing carried": lambda: gt.Explorer(rooms(size=31)).learn(5000),
        "`Explorer`, a new goal": lambda: gt.Explorer(rooms(size=31, task_seed=1), deepcopy(world)).learn(3000),
        "`Explorer`, slippery FrozenLake": lambda: gt.Explorer(gym.make("FrozenLake8x8-v1")).learn(3000),
        "`QLearning` on an environment": lambda: gt.QLearning(rooms()).learn(20_000),
    }


def ss2_cases():
    def distances(size, slip, repeats, **options):
        maze = partial(gym.make, "GymTransfer/RandomObstacles-v0", size=size, density=0.3, slip=slip)
        pair = [wrappers.MDPExport(maze(layout_seed=seed)).export() for seed in (0, 1)]
        return lambda: [gt.ss2_distance(*pair, n_jobs=1, progress=False, **options) for _ in range(repeats)]

    return {
        "SS2, 13x13": distances(13, 0, 100),
        "SS2, 100x100, sparse": distances(100, 0, 1),
        "SS2, 30x30, dense": distances(30, 0, 1, solver="dense"),
        "SS2, 13x13 with slip": distances(13, 0.1, 1),
    }


def seconds(case):
    start = time.process_time()
    case()
    return time.process_time() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cases = wrapper_cases() | agent_cases() | ss2_cases()
    print(json.dumps(list(cases)), flush=True)
    for line in sys.stdin:
        print(seconds(cases[line.strip()]), flush=True)
