"""Section 8.1 of the State2Emb paper: one source task, then three target tasks with the embedding frozen."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from gym_transfer.embedding.base import Embedding
from gym_transfer.embedding.baselines import PVF, Node2Vec, SuccessorRepresentation
from gym_transfer.embedding.state2emb import State2Emb
from gym_transfer.embedding.successor_features import DeepSuccessorFeatures
from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments.jobs.runner import Result, Stage
from gym_transfer.sb3_ext import VecNeighborCountBonus
from gym_transfer.studies import deep
from gym_transfer.studies.curves import Record

WORLDS = {"ER": "EmptyRoom", "FR": "FourRooms", "MR": "MultiRoom"}


class Contender(NamedTuple):
    """An agent, its embedding, whether it is paid the bonus, and whether a random walk takes its source task."""

    algorithm: str
    embedding: Callable[..., Embedding] | None = None
    bonus: bool = False
    random_source: bool = False


_GRADED = partial(State2Emb, objective="graded")
_PAPER = partial(State2Emb, objective="paper")

METHODS = {
    ("state2emb", "graded"): Contender("dqn", _GRADED),
    ("state2emb+", "graded"): Contender("dqn", _GRADED, bonus=True),
    ("state2emb-ac+", "graded"): Contender("a2c", _GRADED, bonus=True),
    ("state2emb", "paper"): Contender("dqn", _PAPER),
    ("state2emb+", "paper"): Contender("dqn", _PAPER, bonus=True),
    ("state2emb-ac+", "paper"): Contender("a2c", _PAPER, bonus=True),
    ("pvf", ""): Contender("dqn", PVF, random_source=True),
    ("node2vec", ""): Contender("dqn", Node2Vec, random_source=True),
    ("sr", ""): Contender("dqn", SuccessorRepresentation),
    ("dsf", ""): Contender("dqn", DeepSuccessorFeatures),
    ("dqn", ""): Contender("dqn"),
    ("a2c", ""): Contender("a2c"),
}
"""By name and State2Emb objective."""

CANDIDATES: list[dict[str, Any]] = [
    {"learning_rate": rate, "gamma": gamma} for rate in (1e-3, 4e-3) for gamma in (0.9, 0.97)
]
TUNED = {
    ("state2emb", "graded"): {"learning_rate": 0.001, "gamma": 0.97},
    ("state2emb+", "graded"): {"learning_rate": 0.004, "gamma": 0.97},
    ("state2emb-ac+", "graded"): {"learning_rate": 0.004, "gamma": 0.9},
    ("state2emb", "paper"): {"learning_rate": 0.001, "gamma": 0.97},
    ("state2emb+", "paper"): {"learning_rate": 0.004, "gamma": 0.97},
    ("state2emb-ac+", "paper"): {"learning_rate": 0.004, "gamma": 0.97},
    ("pvf", ""): {"learning_rate": 0.004, "gamma": 0.97},
    ("node2vec", ""): {"learning_rate": 0.001, "gamma": 0.97},
    ("sr", ""): {"learning_rate": 0.004, "gamma": 0.9},
    ("dsf", ""): {"learning_rate": 0.004, "gamma": 0.97},
    ("dqn", ""): {"learning_rate": 0.001, "gamma": 0.9},
    ("a2c", ""): {"learning_rate": 0.004, "gamma": 0.97},
}
"""For each method, the best of ``CANDIDATES`` as `tune` found it."""


def label(key: tuple[str, str]) -> str:
    """A method's name in tables and figures."""
    name, objective = key
    return f"{name} ({objective})" if objective else name


def _runnable() -> list[tuple[str, str]]:
    if find_spec("gensim") is not None:
        return list(METHODS)
    warnings.warn("node2vec is left out: it needs Gensim, which is not installed on Python 3.14", stacklevel=2)
    return [key for key, method in METHODS.items() if method.embedding is not Node2Vec]


def draw_tasks(world: str, seed: int, count: int) -> list[dict[str, Any]]:
    """Tasks on one map with start and goal drawn uniformly, as in the paper."""
    layout = GridEnv(world).layout
    rng = np.random.default_rng(seed)
    pairs = [rng.choice(layout.n_states, 2, replace=False) for _ in range(count)]
    return [{"world": world, "start": layout.cell(start), "goal": layout.cell(goal)} for start, goal in pairs]


def _walk_at_random(task: dict[str, Any], embedding: Embedding, episodes: int, seed: int) -> Record:
    env = GridEnv(**task)
    rng = np.random.default_rng(seed)
    record = Record()
    for _ in range(episodes):
        state, _ = env.reset()
        terminated = False
        truncated = False
        while not (terminated or truncated):
            next_state, reward, terminated, truncated, _ = env.step(rng.integers(4))
            embedding.observe(state, next_state)
            state = next_state
            record.steps += 1
        record.returns.append(reward)
    return record


def run_method(
    name: str, key: tuple[str, str], settings: dict[str, Any], seed: int, episodes: int, n_tasks: int
) -> dict[str, Any]:
    """One method through all tasks. Each task gets a new agent and new counts; only the embedding is carried."""
    method = METHODS[key]
    tasks = draw_tasks(WORLDS[name], seed, n_tasks)
    space = GridEnv(WORLDS[name]).observation_space
    embedding = None if method.embedding is None else method.embedding(space, dim=10, seed=seed)
    records = []
    for number, task in enumerate(tasks):
        venv = deep.make_venv(task)
        if method.bonus:
            venv = VecNeighborCountBonus(venv)
        if number == 0 and embedding is not None and method.random_source:
            records.append(_walk_at_random(task, embedding, episodes, seed))
        else:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "the frozen embedding never learned")  # reported as coverage
                task_seed = seed * n_tasks + number
                records.append(deep.train(venv, method.algorithm, task_seed, embedding, episodes=episodes, **settings))
        if number == 0 and embedding is not None:
            embedding.update(steps=min(500, 5 * episodes))
            embedding.freeze()
    return {
        "returns": [record.returns for record in records],
        "steps": [record.steps for record in records],
        "states_seen": 0 if embedding is None else embedding.graph.n_states,
    }


def run(stage: Stage, seeds: range, episodes: int, n_tasks: int) -> dict[tuple[str, str, str, int], Result]:
    """Every method on every map, by map, method, objective and seed."""
    keys = _runnable()
    jobs = {
        (name, *key, seed): partial(run_method, name, key, TUNED[key], seed, episodes, n_tasks)
        for name in WORLDS
        for key in keys
        for seed in seeds
    }
    return stage("transfer", jobs)


def tune(stage: Stage, seeds: range, episodes: int) -> list[list[Any]]:
    """Try each candidate for each method on ER and FR. Rows of method, objective, the scores and the best settings.

    The score is the mean return in one target task.
    """
    keys = _runnable()
    runs = [(name, seed) for name in ("ER", "FR") for seed in seeds]
    jobs = {
        (*key, place, name, seed): partial(run_method, name, key, settings, seed, episodes, 2)
        for key in keys
        for place, settings in enumerate(CANDIDATES)
        for name, seed in runs
    }
    results = stage("transfer-tuning", jobs)
    rows = []
    for key in keys:
        scores = [np.mean([results[(*key, c, *run)]["returns"][1] for run in runs]) for c in range(len(CANDIDATES))]
        rows.append([*key, *(round(float(score), 3) for score in scores), CANDIDATES[np.argmax(scores)]])
    return rows
