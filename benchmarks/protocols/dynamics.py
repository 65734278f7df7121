"""The dynamics world on Gymnasium's tasks, and after a change of their physics."""

import time
import warnings
from copy import deepcopy

import gymnasium as gym

import gym_transfer as gt
from gym_transfer.experiments import mean_return, success_rate
from gym_transfer.wrappers import ScalePhysics

STEPS = {
    "Pendulum-v1": 2000,
    "gymnasium_robotics:FetchReach-v4": 2000,
    "CartPole-v1": 5000,
    "Acrobot-v1": 10_000,
    "Reacher-v5": 10_000,
}
LONG_STEPS = {"HalfCheetah-v5": 50_000}
CHANGES = {
    "Pendulum, 1.5 times the mass": ("Pendulum-v1", {"m": 1.5}),
    "Pendulum, the motor reversed": ("Pendulum-v1", {"motors": -1}),
    "Reacher, one motor reversed": ("Reacher-v5", {"motors": [-1, 1]}),
    "Reacher, a quarter of the damping": ("Reacher-v5", {"damping": 0.25}),
    "HalfCheetah, 1.5 times the mass": ("HalfCheetah-v5", {"mass": 1.5}),
}


def make(task, factors=None):
    return gym.make(task) if factors is None else ScalePhysics(gym.make(task), factors)


def explored(env, steps, seed, world=None):
    world = world or gt.DynamicsWorld(env.observation_space, env.action_space, seed)
    return gt.Explorer(env, world, seed=seed).learn(steps).world


def _score(env, world):
    """The success on Fetch, and elsewhere the mean return, of as many episodes as have about 2,000 steps."""
    episodes = max(2, 2000 // env.spec.max_episode_steps)
    measure = success_rate if env.spec.id.startswith("Fetch") else mean_return
    return measure(env, world.best_effort(0.99), episodes)


def learn(task, steps, seed):
    start = time.process_time()
    world = explored(make(task), steps, seed)
    seconds = time.process_time() - start
    return {"score": _score(make(task), world), "seconds": seconds, "false_changes": len(world.check().changes)}


def adapt(task, factors, seed):
    """The scores under other physics: stale, after 200 steps with and without the old world, and fully trained."""
    steps = (STEPS | LONG_STEPS)[task]
    stale = explored(make(task), steps, seed)
    carried = deepcopy(stale)
    carried.new_task()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        worlds = {
            "stale": stale,
            "carried": explored(make(task, factors), 200, seed + 1, carried),
            "empty": explored(make(task, factors), 200, seed + 1),
            "full": explored(make(task, factors), steps, seed + 1),
        }
    return {name: _score(make(task, factors), world) for name, world in worlds.items()}
