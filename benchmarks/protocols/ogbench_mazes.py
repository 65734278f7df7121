"""OGBench's point mazes (Park et al., 2025): its data sets, made anew by its recipe, and its evaluation."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import gym_transfer as gt
from gym_transfer.policy import Actor

MAZES = ("medium", "large", "giant", "teleport")
KINDS = ("navigate", "stitch")
N_TASKS = 5

_ACTION_NOISE = 0.5
_CELLS_IN_A_STITCH = 4

Cell = tuple[int, int]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """OGBench draws its starts, goals and teleports from NumPy's global generator, so that is seeded and put back."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(before)  # noqa: NPY002


def make(maze: str, **settings: Any) -> gym.Env:
    return gym.make(f"ogbench:pointmaze-{maze}-v0", **settings)


def _episodes_and_rows(maze: str, kind: str) -> tuple[int, int]:
    if kind == "stitch":
        return 5000, 201
    if maze == "giant":
        return 500, 2001
    return 1000, 1001


def _is_hallway(walls: np.ndarray, cell: Cell) -> bool:
    row, column = cell
    around = [walls[row - 1, column], walls[row + 1, column], walls[row, column - 1], walls[row, column + 1]]
    return around in ([0, 0, 1, 1], [1, 1, 0, 0])


class _Recorder:
    """Runs the recipe's noisy expert. Only this class looks at the maze."""

    def __init__(self, maze: str, kind: str, seed: int) -> None:
        self.kind = kind
        self.env = make(maze, terminate_at_goal=False).unwrapped
        self.env.reset(seed=seed)
        self.rng = np.random.default_rng(seed)
        self.cells = [tuple(cell) for cell in np.argwhere(self.env.maze_map == 0).tolist()]
        self.corners = [cell for cell in self.cells if not _is_hallway(self.env.maze_map, cell)]
        self.search = cache(self._search)

    def _search(self, cell: Cell, goal: Cell) -> tuple[np.ndarray, np.ndarray]:
        return self.env.get_oracle_subgoal(self.env.ij_to_xy(cell), self.env.ij_to_xy(goal))

    def _draw(self, cells: list[Cell]) -> Cell:
        return cells[self.rng.integers(len(cells))]

    def _first_goal(self, start: Cell) -> Cell:
        if self.kind == "navigate":
            return self._draw(self.corners)
        _, distances = self.search(start, start)
        return self._draw([cell for cell in self.cells if distances[cell] == _CELLS_IN_A_STITCH] or [start])

    def episode(self, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return an observation and an action for each row."""
        env = self.env
        start = self._draw(self.cells)
        goal = self._first_goal(start)
        observation, _ = env.reset(options={"task_info": {"init_ij": start, "goal_ij": goal}})
        observations = np.zeros((n_rows, 2), dtype=np.float32)
        actions = self.rng.normal(0, _ACTION_NOISE, (n_rows, 2))
        for row in range(n_rows):
            position = env.get_xy()
            subgoal, _ = self.search(env.xy_to_ij(position), goal)
            direction = subgoal - position
            actions[row] += direction / (np.linalg.norm(direction) + 1e-6)
            actions[row] = actions[row].clip(-1, 1)
            observations[row] = observation
            observation, _, _, _, info = env.step(actions[row])
            if info["success"] and self.kind == "navigate":
                goal = self._draw(self.corners)
                env.set_goal(goal)
        return observations, actions.astype(np.float32)


def record(maze: str, kind: str, seed: int) -> gt.Trajectories:
    """Make a data set of a million steps. As in OGBench's own, an episode's last row has no successor."""
    n_episodes, n_rows = _episodes_and_rows(maze, kind)
    with seeded(seed):
        recorder = _Recorder(maze, kind, seed)
        observations, actions = map(np.array, zip(*[recorder.episode(n_rows) for _ in range(n_episodes)], strict=True))
    is_last = np.zeros((n_episodes, n_rows - 1), dtype=bool)
    is_last[:, -1] = True
    return gt.Trajectories.from_arrays(
        observations[:, :-1].reshape(-1, 2),
        actions[:, :-1].reshape(-1, 2),
        truncated=is_last.ravel(),
        next_observations=observations[:, 1:].reshape(-1, 2),
    ).in_spaces(recorder.env.observation_space, recorder.env.action_space)


def stored(maze: str, kind: str, seed: int, folder: Path) -> Path:
    """Return the file of a data set, which is made if it is not there yet."""
    path = folder / f"{maze}-{kind}-{seed}.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        record(maze, kind, seed).save(path)
    return path


def _steps_to_win(env: gym.Env, world: gt.LearnedWorld, task: int) -> float:
    observation, info = env.reset(options={"task_id": task})
    actor = Actor(world.plan(goal=info["goal"]), env)
    steps = 0
    while True:
        observation, _, terminated, truncated, info = env.step(actor(observation))
        steps += 1
        if info["success"]:
            return steps
        if terminated or truncated:
            return np.inf


def evaluate(maze: str, world: gt.LearnedWorld, seed: int, n_episodes: int = 50) -> np.ndarray:
    """Return the length of each episode of each task, or infinity where it was lost."""
    env = make(maze)
    with seeded(seed):
        env.reset(seed=seed)
        return np.array([[_steps_to_win(env, world, task + 1) for _ in range(n_episodes)] for task in range(N_TASKS)])


def run(maze: str, data: Path, seed: int) -> dict[str, Any]:
    """Fit with the default settings, and evaluate. The world gets the data and the goal, and never the maze."""
    warnings.simplefilter("ignore")
    env = make(maze)
    world = gt.LearnedWorld(env.observation_space, env.action_space, seed, progress=False)
    return {"steps": evaluate(maze, world.fit(gt.Trajectories.load(data)), seed)}
