"""Bonuses on MiniGrid levels that are drawn anew for each episode, under stock PPO."""

import warnings
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_transfer.sb3_ext import VecNeighborCountBonus
from gym_transfer.states import minigrid
from gym_transfer.studies.curves import CurveCallback, Record
from gym_transfer.wrappers import FirstVisitBonus, OneHotView, RecordStateKey

BETAS = {"MultiRoom-N4-S5": 0.02, "DoorKey-8x8": 0.005, "MultiRoom-N6": 0.02, "KeyCorridorS3R3": 0.005}
"""The last two tasks were never tried in tuning these. Each takes the weight of the first task of its kind."""

PPO_SETTINGS: dict[str, Any] = {
    "n_steps": 128,
    "batch_size": 256,
    "n_epochs": 4,
    "learning_rate": 7e-4,
    "ent_coef": 0.005,
    "gamma": 0.98,
}
METHODS = ("first visit", "no bonus", "step cost", "lifelong counts", "lifelong counts, centred")
EVENT_BETA = 0.25
CHECK_EVERY = 2_000
WINDOW = 100


class _StepCost(gym.Wrapper):
    def __init__(self, env: gym.Env, cost: float) -> None:
        super().__init__(env)
        self.cost = cost

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, float(reward) - self.cost, terminated, truncated, info | {"extrinsic_reward": reward}


def _make(task: str, method: str, beta: float) -> gym.Env:
    env = OneHotView(gym.make(minigrid.qualified(f"MiniGrid-{task}-v0")))
    if method == "first visit":
        return FirstVisitBonus(env, beta)
    if method.startswith("events"):
        return FirstVisitBonus(env, beta, event_beta=EVENT_BETA, fade=method == "events, fading")
    return _StepCost(env, beta) if method == "step cost" else RecordStateKey(env) if "counts" in method else env


def _recent_scores(record: Record) -> tuple[float, float]:
    """The success and the mean return of the latest training episodes, each of which had a level of its own."""
    latest = record.returns[-WINDOW:]
    return np.count_nonzero(latest) / WINDOW, sum(latest) / WINDOW


def train(task: str, method: str, seed: int, steps: int = 200_000, **settings: Any) -> dict[str, np.ndarray]:
    """Success and return over the last ``WINDOW`` episodes, every ``CHECK_EVERY`` steps. All methods use one weight."""
    beta = settings.pop("beta", BETAS[task])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*(is out of date|FirstVisitBonus|nearly every observation)")
        venv: VecEnv = DummyVecEnv([partial(_make, task, method, beta)] * 8)
        venv = VecNeighborCountBonus(venv, beta, centered="centred" in method) if "counts" in method else venv
        model = PPO("MlpPolicy", venv, seed=8 * seed, device="cpu", **PPO_SETTINGS | settings)  # no shared levels
        model.set_logger(Logger(None, []))
        record = Record(check_every=CHECK_EVERY)
        model.learn(steps, callback=CurveCallback(record, partial(_recent_scores, record)))
    success, returns = np.transpose(record.success[: steps // CHECK_EVERY + 1])
    return {"success": success, "return": returns}
