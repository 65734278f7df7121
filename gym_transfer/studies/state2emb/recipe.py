"""Past the State2Emb paper: what it takes to solve a new goal in fewer steps than one-hot DQN from scratch."""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gym_transfer import storage
from gym_transfer.embedding.state2emb import State2Emb
from gym_transfer.experiments.jobs.runner import Result, Stage
from gym_transfer.sb3_ext import VecNeighborCountBonus, VecProgressShaping
from gym_transfer.studies import deep


class Map(NamedTuple):
    """The arguments of a grid, the steps in its source task, and the most steps in its target task."""

    arguments: dict[str, Any]
    source_steps: int
    target_steps: int


class Variant(NamedTuple):
    """Whether the embedding is ``"frozen"``, ``"learning"`` or unused, and the arguments of shaping if there is any."""

    embedding: str | None = None
    shaping: dict[str, Any] | None = None


MAPS = {
    "FR": Map({"world": "FourRooms"}, 20_000, 40_000),
    "FR31": Map({"world": "FourRooms", "size": 31}, 50_000, 80_000),
    "MR": Map({"world": "MultiRoom"}, 30_000, 80_000),
}

VARIANTS = {
    "scratch": Variant(),
    "scratch, untuned": Variant(),
    "embedding": Variant("frozen"),
    "shaping, nothing carried": Variant(shaping={"knowledge": None}),
    "shaping": Variant(shaping={}),
    "recipe": Variant("frozen", {}),
    "recipe, embedding distance": Variant("frozen", {"distance": "embedding"}),
    "recipe, exploring": Variant("frozen", {"explore": 0.05}),
    "recipe, still learning": Variant("learning", {}),
}
FROM_SCRATCH = ("scratch", "scratch, untuned")


def _settings(gamma: float, learning_rate: float, n_steps: int, epsilon_steps: int) -> dict[str, float]:
    return {"gamma": gamma, "learning_rate": learning_rate, "n_steps": n_steps, "epsilon_steps": epsilon_steps}


CANDIDATES = [
    _settings(0.9, 2e-3, 3, 10_000),
    _settings(0.9, 5e-3, 3, 3_000),
    _settings(0.9, 5e-3, 1, 10_000),
    _settings(0.95, 2e-3, 5, 10_000),
    _settings(0.97, 2e-3, 3, 30_000),
    _settings(0.7, 5e-3, 1, 10_000),
    _settings(0.5, 5e-3, 1, 30_000),
    _settings(0.3, 1e-2, 1, 10_000),
]
TUNED = {
    "FR": {"scratch": _settings(0.9, 2e-3, 3, 10_000), "recipe": _settings(0.7, 5e-3, 1, 10_000)},
    "FR31": {"scratch": _settings(0.95, 2e-3, 5, 10_000), "recipe": _settings(0.9, 5e-3, 1, 10_000)},
    "MR": {"scratch": _settings(0.95, 2e-3, 5, 10_000), "recipe": _settings(0.7, 5e-3, 1, 10_000)},
}
"""For each map, the best of ``CANDIDATES``, as `tune` found them."""


def task(name: str, seed: int, target: bool) -> dict[str, Any]:
    """Arguments of the source or the target task: the same walls, another goal, and random starts."""
    return {**MAPS[name].arguments, "start": "random", "task_seed": 2 * seed + target}


def learn_source(name: str, seed: int, scale: float = 1) -> Result:
    """Learn an embedding online, while DQN with the centred bonus learns the source task."""
    venv = VecNeighborCountBonus(deep.make_venv(task(name, seed, target=False)), centered=True)
    embedding = State2Emb(venv.observation_space, seed=seed)
    deep.train(venv, "dqn", seed, embedding, steps=int(scale * MAPS[name].source_steps))
    embedding.update(steps=int(scale * 500) + 1)
    embedding.freeze()
    return {"embedding": storage.nest(embedding.to_bytes())}


def carries(variant: str) -> bool:
    """Whether a variant uses anything from the source task."""
    return variant not in (*FROM_SCRATCH, "shaping, nothing carried")


def tuned(name: str, variant: str) -> dict[str, float]:
    """Variants with shaping use the recipe's settings, and the others scratch's."""
    if variant == "scratch, untuned":
        return {}
    if VARIANTS[variant].shaping is None:
        return TUNED[name]["scratch"]
    return TUNED[name]["recipe"]


def learn_target(
    name: str, seed: int, variant: str, source: np.ndarray, settings: dict[str, Any], scale: float = 1
) -> dict[str, Any]:
    """Learn the target task until it is solved."""
    features, shaping = VARIANTS[variant]
    embedding = State2Emb.load(source.tobytes())
    embedding.frozen = features != "learning"
    venv = deep.make_venv(task(name, seed, target=True))
    if shaping is not None:
        venv = VecProgressShaping(venv, **{"knowledge": embedding, "directed": False, **shaping})
    options = {"steps": int(scale * MAPS[name].target_steps), "until_solved": True, **settings}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the frozen embedding never|shaping has found no")  # part of what is measured
        record = deep.train(venv, "dqn", seed, embedding if features else None, **options)
    return {"steps_to_solve": record.steps_to_solve, "success": record.success}


def _sources(stage: Stage, seeds: Iterable[int], scale: float) -> dict[tuple[str, int], np.ndarray]:
    jobs = {(name, seed): partial(learn_source, name, seed, scale) for name in MAPS for seed in seeds}
    return {key: result["embedding"] for key, result in stage("recipe-sources", jobs).items()}


def run(stage: Stage, seeds: range, scale: float) -> dict[tuple[str, str, int], Result]:
    """Every variant on every map, by map, variant and seed."""
    jobs = {
        (name, variant, seed): partial(learn_target, name, seed, variant, source, tuned(name, variant), scale)
        for (name, seed), source in _sources(stage, seeds, scale).items()
        for variant in VARIANTS
    }
    return {key: {"steps_to_solve": found["steps_to_solve"]} for key, found in stage("recipe", jobs).items()}


def tune(stage: Stage, seeds: range, scale: float) -> list[list[Any]]:
    """Try each candidate for ``scratch`` and ``recipe``. Rows of map, variant, the scores and the best settings.

    The score is the mean of the steps to solve. A failure counts as the step limit over the share of cells solved.
    """
    variants = ("scratch", "recipe")
    jobs = {
        (name, variant, place, seed): partial(learn_target, name, seed, variant, source, settings, scale)
        for (name, seed), source in _sources(stage, seeds, scale).items()
        for variant in variants
        for place, settings in enumerate(CANDIDATES)
    }
    results = stage("recipe-tuning", jobs)

    def cost(name: str, result: Result) -> float:
        return min(float(result["steps_to_solve"]), scale * MAPS[name].target_steps / max(result["success"].max(), 0.1))

    rows = []
    for name in MAPS:
        for variant in variants:
            scores = []
            for place in range(len(CANDIDATES)):
                scores.append(np.mean([cost(name, results[name, variant, place, seed]) for seed in seeds]))
            rows.append([name, variant, *(round(score) for score in scores), CANDIDATES[np.argmin(scores)]])
    return rows
