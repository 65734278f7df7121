"""A learned world from pictures, after a corridor has been closed or the motors have been swapped."""

import warnings
from copy import deepcopy

import gymnasium as gym
import numpy as np

import gym_transfer as gt
from protocols import learned, sensed

STEPS_TO_ADAPT = 1500
BODIES = {"Grid": "GymTransfer/Grid-v0", "Puck": "GymTransfer/Puck-Grid-v0"}
CHANGES = ("a corridor closed", "the motors swapped")

_SOURCE_STEPS = 30_000
_OPEN = ("S........", ".###.###.", ".###.###.", ".........", "####G####")
_CLOSED = ("S........", ".#######.", ".###.###.", ".........", "####G####")
_N_TRIALS = 40


def make(body, change=None):
    layout = _CLOSED if change == CHANGES[0] else _OPEN
    env = gym.make(BODIES[body], layout=layout, observation="picture", start="random")
    if change != CHANGES[1]:
        return env
    swapped = (lambda action: action[::-1]) if body == "Puck" else (lambda action: 3 - action)
    return gym.wrappers.TransformAction(env, swapped, env.action_space)


def _score(env, world, seed):
    """Return the share of random goals that are reached, and the mean steps of an episode. A refusal loses."""
    base = env.unwrapped
    steps = np.full(_N_TRIALS, np.inf)
    for number in range(_N_TRIALS):
        trial_seed = 10**6 + 1000 * seed + number
        start, goal = sensed.two_cells(env, np.random.default_rng(trial_seed))
        observation, _ = env.reset(seed=trial_seed, options={"start": start, "goal": goal})
        trial = sensed.Trial(observation, base.observation_at(goal, trial_seed))
        steps[number] = sensed.steps_to_goal(env, lambda goal: world.plan(goal=goal), trial)
    return [np.isfinite(steps).mean(), np.minimum(steps, base.max_steps).mean()]


def source(body, seed):
    env = make(body)
    return learned.new_world(env, seed).fit(gt.Trajectories.collect(env, _SOURCE_STEPS, seed=seed, progress=False))


def adapt(body, seed):
    """Score the stale world, and then the carried one and an empty one after a few steps of an `Explorer`."""
    warnings.simplefilter("ignore")
    stale = source(body, seed)
    found = {"unchanged": _score(make(body), stale, seed)}
    for change in CHANGES:
        found[f"{change}, stale"] = _score(make(body, change), stale, seed)
        carried = deepcopy(stale)
        carried.new_task()
        for name, world in (("carried", carried), ("empty", learned.new_world(make(body), seed))):
            gt.Explorer(make(body, change), world, seed=seed).learn(STEPS_TO_ADAPT)
            found[f"{change}, {name}"] = _score(make(body, change), world, seed)
    return found
