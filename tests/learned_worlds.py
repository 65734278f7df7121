"""Small learned worlds that several test modules share. Each is fitted once in a process, and handed out as a copy."""

from copy import deepcopy
from functools import cache

import gymnasium as gym

import gym_transfer as gt

BEND = ["S...", "###.", "G..."]
RING = ["S...", ".##.", "...G"]


def pictured(layout=RING, **options):
    return gym.make("GymTransfer/Grid-v0", layout=layout, observation="picture", **options)


def puck(layout=BEND, observation="sensor", **options):
    return gym.make("GymTransfer/Puck-Grid-v0", layout=layout, observation=observation, **options)


def new_world(env, seed=0, **options):
    return gt.LearnedWorld(env.observation_space, env.action_space, seed, **{"updates": 150} | options)


@cache
def grid_data():
    return gt.Trajectories.collect(pictured(start="random"), 4000)


@cache
def puck_data():
    return gt.Trajectories.collect(puck(start="random"), 12_000)


@cache
def _grid_world():
    return new_world(pictured()).fit(grid_data())


@cache
def _puck_world():
    return new_world(puck(), updates=600).fit(puck_data())


def grid_world():
    return deepcopy(_grid_world())


def puck_world():
    return deepcopy(_puck_world())


def seen_at(env, cell, seed=0):
    return env.unwrapped.observation_at(cell, seed)


def cells(env):
    return [tuple(cell) for cell in env.unwrapped.layout.cells.tolist()]


def run_episode(env, policy, seed=0, **options):
    """Return the steps and the last reward of one episode."""
    observation, _ = env.reset(seed=seed, options=options or None)
    state = None
    for step in range(1, 10**4):
        action, state = policy.predict(observation, state)
        observation, reward, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            return step, reward
    raise AssertionError("the episode did not end")
