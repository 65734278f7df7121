"""Worlds with something that moves by itself, and with a state that one observation does not show."""

import warnings
from collections import Counter
from typing import Any

import gymnasium as gym
import numpy as np
from minigrid.wrappers import ImgObsWrapper

import gym_transfer as gt
from gym_transfer.envs.puck import PuckEnv
from gym_transfer.envs.senses import add_pixel_noise, pixels_per_cell
from protocols import control, sensed

COLORS = {"white": (255, 255, 255), "the agent's red": (255, 0, 0)}

STEPS = 50_000

_NOISE = 0.1
_RADIUS_IN_CELLS = 0.6
_RETAINED_VELOCITY = 0.9


class Distracted(gym.ObservationWrapper):
    """Draws a disc on a clean picture, and then adds the noise. The disc is larger than the agent, and can cover it.

    It drifts over the whole picture, walls included, about as fast as the agent can go. Nothing affects it.
    """

    def __init__(self, env: gym.Env, color: str, seed: int) -> None:
        super().__init__(env)
        self.color = np.array(COLORS[color])
        self.rng = np.random.default_rng([seed, 3])
        self.scale = pixels_per_cell(env.unwrapped.layout)
        self.size = np.array(env.observation_space.shape[:2])
        self.pixels = np.moveaxis(np.indices(self.size), 0, -1)
        cells_per_step = 0.1 if isinstance(env.unwrapped, PuckEnv) else 0.5
        self.speed = cells_per_step * self.scale
        self.position = np.zeros(2)
        self.velocity = np.zeros(2)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.position = self.rng.uniform(0, self.size)
        self.velocity = self.rng.normal(0, self.speed, 2)
        return super().reset(**arguments)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        kick = self.rng.normal(0, self.speed * np.sqrt(1 - _RETAINED_VELOCITY**2), 2)
        self.velocity = _RETAINED_VELOCITY * self.velocity + kick
        self.position += self.velocity
        self.velocity[(self.position < 0) | (self.position > self.size)] *= -1
        self.position = self.position.clip(0, self.size)
        return self.drawn(observation, self.position)

    def drawn(self, picture: np.ndarray, position: np.ndarray) -> np.ndarray:
        distances = np.linalg.norm(self.pixels - position, axis=-1, keepdims=True)
        cover = (_RADIUS_IN_CELLS * self.scale + 0.5 - distances).clip(0, 1)
        return add_pixel_noise(picture + cover * (self.color - picture), _NOISE, self.rng)

    def goal_picture(self, picture: np.ndarray) -> np.ndarray:
        """Return a clean picture of the goal with the disc at some random point."""
        return self.drawn(picture, self.rng.uniform(0, self.size))


def distracted(case: str, color: str, seed: int) -> gym.Env:
    return Distracted(sensed.make(case, seed, noise=0), color, seed)


def egocentric(seed: int, size: int = 13) -> gym.Env:
    """FourRooms through MiniGrid's own forward view, without its compass."""
    return ImgObsWrapper(gym.make("GymTransfer/MiniGrid-FourRooms-v0", size=size, layout_seed=seed, start="random"))


def views(env: gym.Env) -> dict[Any, np.ndarray]:
    """Return what is seen in each pose but those on the level's own goal."""
    base = env.unwrapped
    env.reset(seed=0)
    seen = {}
    for row, column in base.layout.cells.tolist():
        for direction in range(4):
            if (row, column) != base.task_goal:
                base.agent_pos = (column, row)
                base.agent_dir = direction
                seen[(column, row), direction] = base.gen_obs()["image"]
    return seen


def given_views(env: gym.Env, world: gt.LearnedWorld, seed: int, n_trials: int = 100) -> list[float]:
    """Reach poses that are named by their view. Only a view that no other pose has can name one.

    Return the share of trials won, their mean steps, and the share of poses that look like another.
    """
    seen = views(env)
    times_seen = Counter(view.tobytes() for view in seen.values())
    poses = [pose for pose, view in seen.items() if times_seen[view.tobytes()] == 1]
    rng = np.random.default_rng(seed)
    steps = np.zeros(n_trials)
    for number in range(n_trials):
        pose = poses[rng.integers(len(poses))]
        observation, _ = env.reset(seed=10**6 + 1000 * seed + number)
        trial = sensed.Trial(observation, seen[pose], pose=pose)
        steps[number] = sensed.steps_to_win(env, world.plan(goal=trial.goal), trial)
    won = np.isfinite(steps)
    return [won.mean(), steps[won].mean() if won.any() else np.inf, 1 - len(poses) / len(seen)]


def without_velocity(env: gym.Env) -> gym.Env:
    """MountainCar or Pendulum, whose last number is its velocity."""
    space = gym.spaces.Box(env.observation_space.low[:-1], env.observation_space.high[:-1])
    return gym.wrappers.TransformObservation(env, lambda observation: observation[:-1], space)


def _fitted(env: gym.Env, seed: int, **settings: Any) -> gt.LearnedWorld:
    warnings.simplefilter("ignore")
    world = gt.LearnedWorld(env.observation_space, env.action_space, seed, progress=False, **settings)
    return world.fit(gt.Trajectories.collect(env, STEPS, seed=seed, progress=False))


def with_distractor(case: str, color: str, ignores: bool, seed: int) -> dict[str, Any]:
    """Reach goals whose pictures show the distractor too, somewhere else."""
    env = distracted(case, color, seed)
    world = _fitted(env, seed, ignore_distractors=ignores)
    n_trials = 100 if ignores and color == "white" else 30
    score = sensed.given_goals(case, seed, lambda goal, _: world.plan(goal=goal), n_trials, env=env)
    return {"score": score, "problems": len(world.check().problems)}


def from_within(history: int, seed: int) -> dict[str, Any]:
    env = egocentric(seed)
    world = _fitted(env, seed, history=history)
    return {"score": given_views(env, world, seed), "hidden state": world.check().hidden_state}


def blind_to_velocity(task: str, history: int, seed: int) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    env = without_velocity(gym.make(control.IDS[task]))
    world = control.learned(task, seed, env, history=history)
    plan = world.plan()
    return {
        "score": control.score(task, seed, lambda first: plan, without_velocity),
        "hidden state": world.check().hidden_state,
    }
