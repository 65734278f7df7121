"""Small learned worlds that several test modules share. Each is fitted once, and handed out as a copy."""

import hashlib
import pickle
from copy import deepcopy
from dataclasses import replace
from functools import cache

import filelock
import gymnasium as gym

import gym_transfer as gt
from gym_transfer import storage
from gym_transfer.worlds.experience import segments
from gym_transfer.worlds.places.fit import fitting

BEND = ["S...", "###.", "G..."]
RING = ["S...", ".##.", "...G"]


def share_fits(monkeypatch, folder):
    """Keep each fit in a file that is named after its steps, its spaces and its settings."""
    real_fit = fitting.fit

    def fit(steps, observation_space, action_space, settings, device, progress):
        digest = hashlib.sha1(repr((observation_space, action_space, replace(settings, memory=0), device)).encode())
        for array in segments.to_parts(steps).arrays.values():
            digest.update(array.tobytes())
        path = folder / f"fit-{digest.hexdigest()}"
        with filelock.FileLock(f"{path}.lock"):
            if path.exists():
                return pickle.loads(path.read_bytes())
            result = real_fit(steps, observation_space, action_space, settings, device, progress)
            storage.write_atomically(path, pickle.dumps(result))
            return result

    monkeypatch.setattr(fitting, "fit", fit)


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
