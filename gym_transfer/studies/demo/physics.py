"""New physics: a pendulum becomes heavier, and its motor is wired the wrong way round."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer.data.trajectories import Trajectories
from gym_transfer.experiments.jobs.runner import Result
from gym_transfer.experiments.report import figure, markdown_table
from gym_transfer.worlds.dynamics.world import DynamicsWorld
from gym_transfer.wrappers import ScalePhysics

_SOURCE_STEPS = 2000
_NEW_STEPS = 200
_STEPS_OF_AN_EPISODE = 200
_N_EPISODES = 4
_LABELS = {
    "usual": "the usual physics",
    "stale": "new physics, the stale plan",
    "empty": f"{_NEW_STEPS} new steps, nothing carried",
    "carried": f"{_NEW_STEPS} new steps, world carried",
}


def adapt_to_physics(seed: int, scale: float) -> dict[str, Any]:
    """Return the rewards of some episodes under each of the `_LABELS`. All begin in the same states."""
    usual = gym.make("Pendulum-v1")
    other = ScalePhysics(gym.make("Pendulum-v1"), {"m": 1.3, "motors": -1})

    def fitted(data: Trajectories) -> DynamicsWorld:
        return DynamicsWorld(usual.observation_space, usual.action_space, seed, effort=scale).fit(data)

    def rewards(env: gym.Env, world: DynamicsWorld) -> np.ndarray:
        steps = _N_EPISODES * _STEPS_OF_AN_EPISODE
        episodes = Trajectories.collect(env, steps, world.plan(), seed=seed + 2, progress=False)
        return np.reshape(np.asarray(episodes.rewards), (_N_EPISODES, -1))

    world = fitted(Trajectories.collect(usual, _SOURCE_STEPS, seed=seed, progress=False))
    found = {"usual": rewards(usual, world), "stale": rewards(other, world)}
    new_steps = Trajectories.collect(other, _NEW_STEPS, seed=seed + 1, progress=False)
    world.new_task()
    world.fit(new_steps)
    return found | {"empty": rewards(other, fitted(new_steps)), "carried": rewards(other, world)}


def show_physics(out: Path, run: Result) -> str:
    """Draw the reward of each step. Returns the mean returns as a table."""
    with figure(out / "physics.png", 1, len(_LABELS), width=3.1, height=3) as axes:
        for ax, (name, label) in zip(axes, _LABELS.items(), strict=True):
            ax.plot(run[name].T, color="C0", linewidth=1)
            ax.set(title=label, xlabel="step", ylim=(-16.5, 0.5))
        axes[0].set_ylabel("reward, which is 0 when upright")
    rows = [[label, f"{run[name].sum(axis=1).mean():,.0f}"] for name, label in _LABELS.items()]
    return markdown_table([f"Pendulum, after {_SOURCE_STEPS:,} random steps", "mean return"], rows)
