"""Many fits of a learned world, each with its check and with the success that its plans then have."""

import itertools
import warnings

import gymnasium as gym
import numpy as np

import gym_transfer as gt
from protocols import learned, sensed

_N_TRIALS = 30
_ROOMS = {"size": 9}
_MAZES = {
    "Puck in rooms by position": ("Puck-FourRooms", _ROOMS | {"observation": "position"}),
    "Puck in rooms by sensor": ("Puck-FourRooms", _ROOMS | {"observation": "sensor"}),
    "Puck in a maze by sensor": ("Puck-Grid", {"layout": sensed.MAZE, "observation": "sensor"}),
    "Puck in a maze by picture": ("Puck-Grid", {"layout": sensed.MAZE, "observation": "picture"}),
    "Grid by picture": ("FourRooms", {"size": 11, "observation": "picture"}),
}
_POINT = "PointMaze_Medium by sensor"

CASES = [
    *itertools.product([*_MAZES, _POINT], (2000, 6000, 15_000), ["random"]),
    *itertools.product([*_MAZES, _POINT][:3], [30_000], ["random"]),
    *itertools.product(_MAZES, [10_000], ["fixed"]),
    ("Puck in rooms by sensor", 30_000, "fixed"),
    (_POINT, 40_000, "random"),
]
"""The task, the random steps, and where their episodes start."""


def make(task, starts):
    if task == _POINT:
        return sensed.make(sensed.POINT_MAZE, 0, continuing_task=starts != "test")
    name, settings = _MAZES[task]
    return gym.make(f"GymTransfer/{name}-v0", start=None if starts == "fixed" else "random", **settings)


def fitted(task, steps, starts, seed):
    warnings.simplefilter("ignore")
    env = make(task, starts)
    return learned.new_world(env, seed).fit(gt.Trajectories.collect(env, steps, seed=seed, progress=False))


def success(task, world, seed):
    """The share of random goals that are reached from random starts. A goal that `plan` refuses is lost."""
    env = make(task, "test")
    n_won = 0
    for number in range(_N_TRIALS):
        trial_seed = 10**6 + 1000 * seed + number
        if task == _POINT:
            trial = sensed.begin_trial(sensed.POINT_MAZE, env, trial_seed)
        else:
            start, goal = sensed.two_cells(env, np.random.default_rng(trial_seed))
            observation, _ = env.reset(seed=trial_seed, options={"start": start, "goal": goal})
            trial = sensed.Trial(observation, env.unwrapped.observation_at(goal, trial_seed))
        n_won += np.isfinite(sensed.steps_to_goal(env, lambda goal: world.plan(goal=goal), trial))
    return n_won / _N_TRIALS


def run(task, steps, starts, seed):
    world = fitted(task, steps, starts, seed)
    return {"success": success(task, world, seed), "passes": bool(world.check())}
