"""The dynamics world on Gymnasium's tasks and after a change of their physics, and SAC on the same tasks."""

import json
import time
import warnings

import gymnasium as gym
import numpy as np
from harness import RESULTS
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize

import gym_transfer as gt
from gym_transfer.experiments import mean_return, success_rate
from gym_transfer.wrappers import ScalePhysics

FETCH = "gymnasium_robotics:FetchReach-v4"
CHEETAH = "HalfCheetah-v5"
STEPS = {
    "Pendulum-v1": 2000,
    FETCH: 2000,
    "CartPole-v1": 5000,
    "Acrobot-v1": 10_000,
    "Reacher-v5": 10_000,
    CHEETAH: 50_000,
    "InvertedDoublePendulum-v5": 10_000,
    "Pusher-v5": 10_000,
}
CHANGES = {
    "Pendulum, 1.5 times the mass": ("Pendulum-v1", {"m": 1.5}),
    "Pendulum, the motor reversed": ("Pendulum-v1", {"motors": -1}),
    "Reacher, one motor reversed": ("Reacher-v5", {"motors": [-1, 1]}),
    "Reacher, ten times the damping": ("Reacher-v5", {"damping": 10}),
    "CartPole, the motor reversed": ("CartPole-v1", {"force_mag": -1}),
}
STEPS_TO_ADAPT = 200

_WORLDS = RESULTS / "dynamics/worlds"
_STEPS_TO_COMPARE = 2000
_FORWARD_SPEED = 8
_SAC_STEPS_AT_ONCE = 200


def make(task, factors=None):
    return gym.make(task) if factors is None else ScalePhysics(gym.make(task), factors)


def explored(env, steps, seed, world=None):
    world = world or gt.DynamicsWorld(env.observation_space, env.action_space, seed)
    return gt.Explorer(env, world, seed=seed).learn(steps).world


def learned(task, seed):
    """Return a task's world and the CPU seconds that it took. It is stored, so that all parts share it."""
    path = _WORLDS / f"{task.rpartition(':')[2]}-{seed}.world"
    note = path.with_suffix(".json")
    if not note.exists():
        start = time.process_time()
        world = explored(make(task), STEPS[task], seed)
        seconds = time.process_time() - start
        _WORLDS.mkdir(parents=True, exist_ok=True)
        world.save(path)
        note.write_text(json.dumps(seconds))
    return gt.DynamicsWorld.load(path), json.loads(note.read_text())


def score(env, policy, steps=4000):
    """The success on Fetch, and elsewhere the mean return, of episodes with so many steps in all at their limit."""
    measure = success_rate if env.spec.id.startswith("Fetch") else mean_return
    return measure(env, policy, steps // env.spec.max_episode_steps)


def learn(task, seed):
    world, seconds = learned(task, seed)
    return {"score": score(make(task), world.plan()), "seconds": seconds, "false_changes": len(world.check().changes)}


def _running_backwards(observations, actions, next_observations):
    return -next_observations[:, _FORWARD_SPEED] - 0.1 * np.square(actions).sum(axis=1)


def speeds(seed):
    """The cheetah's mean speed under its own plan, and under one for the opposite reward."""
    world, _ = learned(CHEETAH, seed)
    plans = {"forwards": world.plan(), "backwards": world.plan(objective=gt.Objective(_running_backwards))}
    runs = {name: gt.Trajectories.collect(make(CHEETAH), 3000, plan, seed) for name, plan in plans.items()}
    return {name: run.observations[:, _FORWARD_SPEED].mean() for name, run in runs.items()}


def adapt(task, factors, seed):
    """The scores under other physics: stale, and after a few steps with and without the old world."""
    world, _ = learned(task, seed)
    found = {"stale": score(make(task, factors), world.plan(), _STEPS_TO_COMPARE)}
    world.new_task()
    explored(make(task, factors), STEPS_TO_ADAPT, seed + 1, world)
    empty = explored(make(task, factors), STEPS_TO_ADAPT, seed + 1)
    found["carried"] = score(make(task, factors), world.plan(), _STEPS_TO_COMPARE)
    found["empty"] = score(make(task, factors), empty.plan(), _STEPS_TO_COMPARE)
    return found | {"noticed": len(world.check().changes)}


def learn_anew(task, factors, seed):
    """The score of a world that has had all of its steps under the other physics.

    A reversed motor only renames the actions, so there the old world under its own physics stands for that.
    """
    if all(np.all(np.abs(factor) == 1) for factor in factors.values()):
        return {"score": score(make(task), learned(task, seed)[0].plan(), _STEPS_TO_COMPARE)}
    world = explored(make(task, factors), STEPS[task], seed + 1)
    return {"score": score(make(task, factors), world.plan(), _STEPS_TO_COMPARE)}


def _sac(task, seed):
    """The cheetah gets the RL Zoo's settings. Small networks learn the other tasks sooner, in steps and in time."""
    settings = {"policy": "MlpPolicy", "learning_starts": 10_000, "policy_kwargs": {}}
    if task != CHEETAH:
        settings |= {"learning_rate": 1e-3, "learning_starts": 200, "policy_kwargs": {"net_arch": [64, 64]}}
    if task == FETCH:
        settings |= {"policy": "MultiInputPolicy", "replay_buffer_class": HerReplayBuffer, "gamma": 0.95}
    settings["policy_kwargs"]["optimizer_kwargs"] = {"fused": True}
    venv = VecNormalize(make_vec_env(lambda: make(task), seed=seed), norm_obs=task == FETCH, norm_reward=False)
    model = SAC(env=venv, seed=seed, device="cpu", **settings)
    model.set_logger(Logger(None, []))
    return model, lambda observation: model.predict(venv.normalize_obs(observation), deterministic=True)[0]


def by_sac(task, seed):
    """SAC's score once it has had as many steps as the world of this seed, and once it has had as much time."""
    warnings.simplefilter("ignore")
    _, allowed = learned(task, seed)
    model, policy = _sac(task, seed)
    seconds = 0.0
    found = {}
    while "equal steps" not in found or "equal time" not in found:
        start = time.process_time()
        model.learn(_SAC_STEPS_AT_ONCE, reset_num_timesteps=False)
        seconds += time.process_time() - start
        if "equal steps" not in found and model.num_timesteps >= STEPS[task]:
            found["equal steps"] = score(make(task), policy)
        if "equal time" not in found and seconds >= allowed:
            found["equal time"] = score(make(task), policy)
            found["steps in that time"] = model.num_timesteps
    return found
