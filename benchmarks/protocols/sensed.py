"""Worlds that are seen only through noise, and trials in them: a start, a goal, and the fewest steps between."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_transfer import _graphs
from gym_transfer.envs import puck
from gym_transfer.envs.senses import MixingSensor, add_pixel_noise
from gym_transfer.policy import Actor

MAZE = (
    "############",
    "#S...#.....#",
    "#.##.#.#.#.#",
    "#......#...#",
    "#.####.###.#",
    "#..#.#.....#",
    "##.#.#.#.###",
    "#..#...#..G#",
    "############",
)
"""The walls of Gymnasium-Robotics' large point maze."""

GRID = "FourRooms by picture"
SENSOR = "Puck by sensor"
PICTURE = "Puck by picture"
POINT_MAZE = "PointMaze_Medium by sensor"
MINIGRID = "MiniGrid by its rendering"
STEPS = {GRID: 50_000, SENSOR: 50_000, PICTURE: 50_000, POINT_MAZE: 100_000, MINIGRID: 30_000}

_TEST_SEEDS = 10**6
_NOISE = 0.05
_TILE = 4
_POINTS_PER_CELL = 10


class SensedMaze(gym.ObservationWrapper):
    """A point maze's position and velocity through 64 mixed and noisy readings."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        bounds = np.array([4.0, 4.0, 5.0, 5.0])
        self.sensor = MixingSensor(-bounds, bounds)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (64,), np.float32)

    def observation(self, observation: Any) -> np.ndarray:
        return self.sensor.read(observation["observation"], _NOISE, self.np_random)


class Rendered(gym.ObservationWrapper):
    """MiniGrid's own picture of its level, with noise."""

    def __init__(self, env: gym.Env, seed: int) -> None:
        super().__init__(env)
        self.rng = np.random.default_rng(seed)
        shape = (env.unwrapped.height * _TILE, env.unwrapped.width * _TILE, 3)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def picture(self, position: Any, direction: int) -> np.ndarray:
        return add_pixel_noise(self.unwrapped.grid.render(_TILE, position, direction), _NOISE, self.rng)

    def observation(self, observation: Any) -> np.ndarray:
        return self.picture(self.unwrapped.agent_pos, self.unwrapped.agent_dir)


def make(case: str, seed: int, **task: Any) -> gym.Env:
    """The case's environment. The seed draws the doors of FourRooms. Starts are random, unless ``task`` says."""
    if case == POINT_MAZE:
        return SensedMaze(gym.make("gymnasium_robotics:PointMaze_Medium-v3", **task))
    task = {"start": "random"} | task
    if case == GRID:
        return gym.make("GymTransfer/FourRooms-v0", observation="picture", layout_seed=seed, **task)
    if case == MINIGRID:
        return Rendered(gym.make("GymTransfer/MiniGrid-FourRooms-v0", size=11, layout_seed=seed, **task), seed)
    return gym.make("GymTransfer/Puck-Grid-v0", layout=MAZE, observation=case.split()[-1], **task)


def two_cells(env: gym.Env, rng: np.random.Generator) -> list[tuple[int, int]]:
    return [tuple(cell) for cell in rng.choice(env.unwrapped.layout.cells, 2, replace=False).tolist()]


@cache
def _lattice() -> tuple[np.ndarray, Any]:
    """Points a tenth of a cell apart at which the puck fits, and the graph that joins each to its eight neighbours."""
    walls = np.argwhere(np.array([list(row) for row in MAZE]) == "#")
    shape = _POINTS_PER_CELL * np.array([len(MAZE) - 1, len(MAZE[0]) - 1])
    points = np.indices(shape).reshape(2, -1).T / _POINTS_PER_CELL
    clearance = np.abs(points[:, None] - walls).max(axis=2).min(axis=1)
    points = points[clearance >= 0.5 + puck.HALF_WIDTH - 1e-9]
    are_neighbors = np.abs(points[:, None] - points).max(axis=2) < 1.5 / _POINTS_PER_CELL
    return points, _graphs.edge_matrix(*np.nonzero(are_neighbors), len(points))


def fewest_steps(base: Any) -> float:
    """From where the agent is. For the puck it is a lower bound, which starts at rest but turns without inertia."""
    if not isinstance(base, puck.PuckEnv):
        return float(base.layout.distances(base.task.goals)[base.s])
    points, graph = _lattice()
    hops = _graphs.hop_distances(graph, int(np.linalg.norm(points - base.position, axis=1).argmin()))
    way = hops[np.linalg.norm(points - base.goal, axis=1) <= puck.GOAL_RADIUS + 1e-9].min() / _POINTS_PER_CELL
    steps = np.arange(1, 1000)
    covered = np.cumsum(puck.TOP_SPEED * (1 - puck.RETAINED_VELOCITY**steps))
    return float(steps[np.searchsorted(covered, way)])


class Trial(NamedTuple):
    """An environment that was just reset, with its first observation and that of its goal."""

    observation: Any
    goal: Any
    fewest_steps: float = math.nan
    pose: Any = None


def begin_trial(case: str, env: Any, seed: int, start: Any = None) -> Trial:
    base = env.unwrapped
    rng = np.random.default_rng(seed)
    if case == POINT_MAZE:
        observation, _ = env.reset(seed=seed)
        return Trial(observation, env.sensor.read(np.append(base.goal, [0, 0]), _NOISE, rng))
    first, goal = two_cells(env, rng)
    if case == MINIGRID:  # its picture shows the level's own goal, so that stays, and another pose must be reached
        observation, _ = env.reset(seed=seed)
        while goal == base.task_goal or goal[::-1] == tuple(base.agent_pos):
            _, goal = two_cells(env, rng)
        pose = (goal[::-1], int(rng.integers(4)))
        return Trial(observation, env.picture(*pose), pose=pose)
    while goal == start:
        _, goal = two_cells(env, rng)
    observation, _ = env.reset(seed=seed, options={"start": start or first, "goal": goal})
    seen = base.observation_at(goal, seed)
    if hasattr(env, "goal_picture"):
        seen = env.goal_picture(seen)
    return Trial(observation, seen, fewest_steps(base))


def steps_to_win(env: Any, policy: Any, trial: Trial) -> float:
    """Run the episode, and return its length, or infinity if it was lost."""
    actor = Actor(policy, env)
    observation = trial.observation
    steps = 0
    while True:
        observation, reward, terminated, truncated, _ = env.step(actor(observation))
        steps += 1
        if trial.pose is None:
            has_won = reward > 0
        else:
            has_won = (tuple(env.unwrapped.agent_pos), env.unwrapped.agent_dir) == trial.pose
        if has_won:
            return steps
        if terminated or truncated:
            return math.inf


def steps_to_goal(env: gym.Env, policy_for: Callable[[Any], Any], trial: Trial) -> float:
    """Return `steps_to_win` under the policy for the trial's goal. A goal that is refused is lost."""
    try:
        policy = policy_for(trial.goal)
    except ValueError:
        return math.inf
    return steps_to_win(env, policy, trial)


def given_goals(
    case: str, seed: int, policy_for: Any, n_trials: int = 100, start: Any = None, env: Any = None
) -> list[float]:
    """The share of trials won, and their steps over the fewest. ``policy_for`` takes the goal and the environment."""
    if env is None:
        env = make(case, seed, continuing_task=False) if case == POINT_MAZE else make(case, seed)
    steps = np.full(n_trials, np.inf)
    fewest = np.zeros(n_trials)
    for number in range(n_trials):
        trial = begin_trial(case, env, _TEST_SEEDS + 1000 * seed + number, start)
        fewest[number] = trial.fewest_steps
        steps[number] = steps_to_goal(env, lambda goal: policy_for(goal, env), trial)
    won = np.isfinite(steps)
    ratio = steps[won].sum() / fewest[won].sum() if won.any() else math.nan
    return [float(won.mean()), float(ratio)]


def hidden_goals(case: str, seed: int, count: int) -> list[tuple[int, int]]:
    """Goals that are drawn evenly from all cells."""
    cells = make(case, seed).unwrapped.layout.cells
    return [tuple(cell) for cell in np.random.default_rng([seed, 7]).permutation(cells)[:count].tolist()]
