"""Agents that are started from a learned world's plan on the puck's noisy pictures, and then learn on."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_transfer as gt
from gym_transfer.sb3_ext import get_hold, warm_start
from protocols import learned, sensed

CASE = sensed.PICTURE
N_EPISODES = 50
CHECK_EVERY = 4000
N_CHECKS = {"PPO": 15, "SAC": 5, "TD3": 5}
"""PPO's steps are the cheapest, and it learns the least from each."""

_N_ENVS = 4
_TEST_SEEDS = 10**6
_OFF_POLICY = {"buffer_size": 50_000, "batch_size": 64, "train_freq": 2, "n_steps": 8}
SETTINGS: dict[str, tuple[Any, dict[str, Any]]] = {
    "PPO": (PPO, {"n_steps": 500, "batch_size": 125, "n_epochs": 4}),
    "SAC": (SAC, _OFF_POLICY),
    "TD3": (TD3, _OFF_POLICY | {"action_noise": NormalActionNoise(np.zeros(2), np.full(2, 0.3))}),
}
"""With four environments, SAC and TD3 make one update for every 8 steps.

Their critics learn from returns of 8 steps, since most of a push goes into the velocity, which one picture hides.
"""


def _task(seed: int) -> Any:
    (goal,) = sensed.hidden_goals(CASE, seed, 1)
    return partial(sensed.make, CASE, seed, goal=goal)


def stored_plan(folder: Path, seed: int) -> gt.Plan:
    """The plan for the seed's goal, from 50,000 random steps. All agents of a seed share it."""
    path = folder / f"plan-{seed}.npz"
    if not path.exists():
        world, _ = learned.fitted(CASE, seed)
        base = _task(seed)().unwrapped
        world.plan(goal=base.observation_at(base.goal)).save(path)
    return gt.Plan.load(path)


def episode_lengths(policy: Any, seed: int) -> np.ndarray:
    """The steps of some episodes from random starts, side by side. A lost one has infinitely many."""
    venv = DummyVecEnv([_task(seed)] * N_EPISODES)
    venv.seed(_TEST_SEEDS + 1000 * seed)
    observations: Any = venv.reset()
    lengths = np.full(N_EPISODES, np.inf)
    states: list[Any] = [None] * N_EPISODES
    running = list(range(N_EPISODES))
    steps = 0
    while running:
        steps += 1
        state = None if states[running[0]] is None else tuple(states[env] for env in running)
        actions, state = policy.predict(observations[running], state, deterministic=True)
        for row, env in enumerate(list(running)):
            states[env] = None if state is None else state[row]
            observations[env], reward, terminated, truncated, _ = venv.envs[env].step(actions[row])
            if terminated or truncated:
                running.remove(env)
                lengths[env] = steps if reward > 0 else np.inf
    return lengths


def started(folder: Path, name: str, hold: bool, seed: int) -> dict[str, Any]:
    """The episodes of the plan, of its clone, and of that after every 4,000 steps of training."""
    warnings.simplefilter("ignore")
    plan = stored_plan(folder, seed)
    algorithm, settings = SETTINGS[name]
    policy = {"share_features_extractor": True, "optimizer_kwargs": {"fused": True}}
    venv = DummyVecEnv([_task(seed)] * _N_ENVS)
    model = algorithm("CnnPolicy", venv, policy_kwargs=policy, seed=_N_ENVS * seed, device="cpu", **settings)
    model.set_logger(Logger(None, []))
    report = warm_start(model, plan, hold=hold, seed=seed)
    lengths = [episode_lengths(model, seed)]
    for check in range(N_CHECKS[name]):
        model.learn(CHECK_EVERY, reset_num_timesteps=not check)
        lengths.append(episode_lengths(model, seed))
    tether = get_hold(model)
    return {
        "plan": episode_lengths(plan, seed),
        "agent": lengths,
        "agreement": report.agreement,
        "hold": tether.share if tether else 0,
    }
