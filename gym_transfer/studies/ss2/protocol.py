"""The protocol behind the SS2 paper's Table II, and the jobs of the study."""

import json
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np

from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp import FiniteMDP, value_iteration
from gym_transfer.mdp.export.grid import grid_mdp
from gym_transfer.similarity import song_distance, ss2_distance, uniform_distance
from gym_transfer.similarity.metrics import with_looping_ends
from gym_transfer.transfer.qlearning import QLearning
from gym_transfer.transfer.score import transfer_score
from gym_transfer.transfer.tables import METHODS, transfer_q

Maze = list[str]

MAZE_SETS = ("large", "large-rotated", "small", "small-rotated")
GOAL_REWARDS = (1, 100)
PAIRS: tuple[tuple[str, Any], ...] = (
    *(("ss2", method) for method in ("avg", "avg-act", "state", "state-act")),
    *((metric, method) for metric in ("song", "uniform") for method in ("avg", "state")),
)
EXTRA_PAIRS = (("none", "scratch"), ("none", "planning"))
STEPS = 2_500
CURVE_STEPS = np.arange(0, STEPS + 1, 50)
_MOST_SOURCE_STEPS = 20_000_000

_papers_transfer = partial(transfer_q, extend=False, rescale=False)


def data_file(name: str) -> str:
    """The text of one of the paper's figures that ship with the package."""
    return files(__package__).joinpath("data").joinpath(name).read_text(encoding="utf-8")


def rows_of(env: GridEnv) -> list[str]:
    """An environment's task as a map."""
    return env.layout.rows([(env.task.starts, "S"), (env.task.goals, "G")])


def load_mazes(name: str, count: int, fresh_seed: int | None = None) -> tuple[Maze, list[Maze]]:
    """A set's target and first ``count`` sources: the paper's own, or new ones drawn by its rule."""
    if fresh_seed is None:
        mazes = json.loads(data_file("ss2_mazes.json"))[name]
        return mazes["target"], mazes["sources"][:count]
    seeds = np.random.default_rng([fresh_seed, MAZE_SETS.index(name)]).integers(2**62, size=count + 1).tolist()
    options: dict[str, Any] = {"size": 13 if name.startswith("large") else 9, "rotate": name.endswith("rotated")}
    target, *sources = (rows_of(GridEnv("RandomObstacles", layout_seed=seed, **options)) for seed in seeds)
    return target, sources


def maze_mdp(maze: Maze, goal_reward: float = 1, slip: float = 0) -> tuple[FiniteMDP, float]:
    """A maze's MDP, and its shortest path."""
    env = GridEnv(layout=maze, goal_reward=goal_reward, slip=slip)
    return grid_mdp(env), env.shortest_path


def train_source(mdp: FiniteMDP, shortest: float, seed: int) -> np.ndarray:
    """Learn with ε falling from 1 to 0.1, until the last 20 episodes average 90% of optimal."""
    agent = QLearning(mdp, epsilon=1.0, epsilon_decay=1e-6, epsilon_min=0.1, ties="first", seed=seed)
    if agent.learn(_MOST_SOURCE_STEPS, until_length=shortest / 0.9).steps == _MOST_SOURCE_STEPS:
        raise RuntimeError(f"the source agent did not reach 90% of optimal in {_MOST_SOURCE_STEPS:,} steps")
    return agent.q


def episodes_completed(mdp: FiniteMDP, q: np.ndarray | None, trials: int, seed: int, ties: Any = "first") -> np.ndarray:
    """The mean number of episodes that target agents have completed at each of ``CURVE_STEPS``."""
    curves = []
    for trial in range(trials):
        agent = QLearning(mdp, q, ties=ties, seed=seed * trials + trial).learn(STEPS)
        episode_ends = np.cumsum(agent.episode_lengths)
        curves.append(np.searchsorted(episode_ends, CURVE_STEPS, "right"))
    return np.mean(curves, axis=0)


def performance(
    mdp: FiniteMDP, shortest: float, q: np.ndarray | None, trials: int, seed: int, ties: str = "first"
) -> float:
    """The paper's relative performance: episodes completed, in percent of an optimal agent's."""
    return float(100 * episodes_completed(mdp, q, trials, seed, ties)[-1] * shortest / STEPS)


def run_source(source_maze: Maze, target_maze: Maze, goal_reward: float, trials: int, seed: int) -> dict[str, Any]:
    """Everything that the paper measures for one source, in the order of ``PAIRS + EXTRA_PAIRS``."""
    source, source_path = maze_mdp(source_maze, goal_reward)
    target, path = maze_mdp(target_maze, goal_reward)
    q = train_source(source, source_path, seed)
    # For Song's distance, the authors let the goal loop on itself and go on paying.
    looping_source = with_looping_ends(source, goal_reward)
    looping_target = with_looping_ends(target, goal_reward)
    distances = {
        "ss2": ss2_distance(source, target, n_jobs=1, progress=False),
        "song": song_distance(looping_source, looping_target, n_jobs=1, progress=False),
        "uniform": uniform_distance(source, target),
    }
    tables = [_papers_transfer(q, distances[metric], method) for metric, method in PAIRS]
    curves = np.array(
        [episodes_completed(target, table, trials, seed) for table in (*tables, None, value_iteration(target))]
    )
    return {
        "curves": curves,
        "performance": 100 * curves[:, -1] * path / STEPS,
        "kantorovich": [distances[metric].kantorovich() for metric in ("ss2", "song")],
        "hausdorff": [distances[metric].hausdorff() for metric in ("ss2", "song")],
        "score": [transfer_score(target, table) for table in tables[:4]],
    }


def run_several(
    source_mazes: list[Maze], target_maze: Maze, counts: Sequence[int], trials: int, seed: int
) -> dict[str, Any]:
    """Transfer from the first ``count`` sources at once, for each count and each of ``METHODS``."""
    target, path = maze_mdp(target_maze)
    sources = [maze_mdp(maze) for maze in source_mazes]
    qs = [train_source(*source, seed * len(sources) + number) for number, source in enumerate(sources)]
    distances = [ss2_distance(source, target, n_jobs=1, progress=False) for source, _ in sources]
    tables = [[_papers_transfer(qs[:count], distances[:count], method) for method in METHODS] for count in counts]
    return {"performance": [[performance(target, path, table, trials, seed) for table in row] for row in tables]}


def maze_with_path(shortest: int, longest: int, rng: np.random.Generator) -> Maze:
    """A random corner-to-corner maze whose shortest path lies in the given range."""
    while True:
        size = int(rng.integers(max(3, shortest // 3), longest // 2 + 1)) + 1
        env = GridEnv("RandomObstacles", size=size, density=0.5, layout_seed=int(rng.integers(2**62)))
        if shortest <= env.shortest_path <= longest:
            return rows_of(env)


def run_horizon(length: int, slip: float, trials: int, seed: int) -> dict[str, Any]:
    """``state-act`` from an optimal table under our stopping rule and the paper's, and planning, on one pair of mazes.

    The target's shortest path is ``length``, and the source's up to 8 steps longer.
    """
    rng = np.random.default_rng([seed, length])
    target, _ = maze_mdp(maze_with_path(length, length, rng), slip=slip)
    source, _ = maze_mdp(maze_with_path(length, length + 8, rng), slip=slip)
    q = value_iteration(source)
    tables = []
    for rule in ("relative", "paper"):
        distance = ss2_distance(source, target, n_jobs=1, stopping=rule, progress=False)
        tables.append(_papers_transfer(q, distance, "state-act"))
    tables.append(value_iteration(target))
    return {"performance": [performance(target, length, table, trials, seed) for table in tables]}


def run_shorter(length: int, trials: int, seed: int) -> dict[str, Any]:
    """``state-act`` from a source whose shortest path is about half the target's: plain, extended, and planning."""
    rng = np.random.default_rng([seed, length])
    half = length // 4 * 2  # a path between opposite corners always has an even length
    target, _ = maze_mdp(maze_with_path(length, length, rng))
    source, _ = maze_mdp(maze_with_path(half, half, rng))
    q = value_iteration(source)
    distance = ss2_distance(source, target, n_jobs=1, progress=False)
    plain = _papers_transfer(q, distance, "state-act")
    extended = transfer_q(q, distance, "state-act", extend=True, rescale=False)
    tables = [plain, extended, value_iteration(target)]
    return {"performance": [performance(target, length, table, trials, seed) for table in tables]}


def run_scratch(maze: Maze, trials: int, seed: int) -> dict[str, Any]:
    """Learning from zeros, with ties broken towards the lowest action as in the protocol, and at random."""
    return {"performance": [performance(*maze_mdp(maze), None, trials, seed, ties) for ties in ("first", "random")]}
