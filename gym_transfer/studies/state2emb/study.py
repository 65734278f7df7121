"""``gym-transfer reproduce state2emb``: the paper's two studies, and the search for transfer that pays."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gym_transfer import _checks, storage
from gym_transfer.experiments.jobs.runner import Stage, seed_range
from gym_transfer.experiments.report import markdown_table, write_csv, write_markdown
from gym_transfer.studies.state2emb import exploration, recipe, report, transfer

PARTS = ("transfer", "exploration", "recipe")
_TUNING_SEED = 1000
_PROTOCOL = 2  # raised whenever the settings change, so that a folder's older results are kept apart


class _Scale(NamedTuple):
    """How large a run is."""

    episodes: int
    n_seeds: int
    n_tasks: int
    q_learning_factor: int  # on the seeds of the cheapest agent
    recipe_factor: int  # on the seeds of the recipe
    recipe_steps: float  # the share of its steps that the recipe takes
    recipe_tuning_seeds: int
    transfer_tuning_seeds: int


_FULL = _Scale(
    episodes=200,
    n_seeds=5,
    n_tasks=4,
    q_learning_factor=4,
    recipe_factor=2,
    recipe_steps=1,
    recipe_tuning_seeds=3,
    transfer_tuning_seeds=2,
)
_QUICK = _Scale(
    episodes=4,
    n_seeds=1,
    n_tasks=2,
    q_learning_factor=1,
    recipe_factor=1,
    recipe_steps=0.015,
    recipe_tuning_seeds=1,
    transfer_tuning_seeds=1,
)


def reproduce_state2emb(
    out: storage.PathLike,
    *,
    quick: bool = False,
    episodes: int | None = None,
    n_seeds: int | None = None,
    seed: int = 0,
    parts: Sequence[str] = PARTS,
    **options: Any,
) -> Path:
    """Run the study, or what is left of it, and return the path of the report.

    Args:
        out: The folder for ``summary.csv``, the figures, ``report.md`` and each job's result.
        quick: Run every method at a scale that only shows that it works.
        episodes: Episodes in a task. The default is 200, and the paper's is 1,000.
        n_seeds: Seeds of the paper's studies, 5 by default. The recipe gets twice, and Q-learning four times as many.
        seed: The first seed.
        parts: Which of ``"transfer"``, ``"exploration"`` and ``"recipe"`` to run and report.
        **options: ``n_jobs``, ``scheduler``, ``progress`` and ``redo``, for `run_jobs`.
    """
    scale = _QUICK if quick else _FULL
    episodes = _checks.integer("episodes", scale.episodes if episodes is None else episodes, 2)
    seeds = seed_range(seed, scale.n_seeds if n_seeds is None else n_seeds)
    for part in parts:
        _checks.choice("parts", part, PARTS)
    stage = Stage(out, "state2emb", version=_PROTOCOL, **options)

    results: dict[str, Any] = {}
    if "transfer" in parts:
        results["transfer"] = transfer.run(stage, seeds, episodes, scale.n_tasks)
    if "exploration" in parts:
        results["exploration"] = exploration.run(stage, seeds, episodes, scale.q_learning_factor)
    if "recipe" in parts:
        results["recipe"] = recipe.run(stage, seed_range(seed, scale.recipe_factor * len(seeds)), scale.recipe_steps)
    study = {"quick": quick, "episodes": episodes, "n_seeds": len(seeds), "seed": seed}
    return report.write(stage.out, study, results)


def tune_state2emb(out: storage.PathLike, *, quick: bool = False, **options: Any) -> Path:
    """Repeat the search behind the study's settings, on seeds that it does not report. Returns the report's path."""
    stage = Stage(out, "state2emb tuning", version=_PROTOCOL, **options)
    scale = _QUICK if quick else _FULL
    found = {
        recipe: recipe.tune(stage, seed_range(_TUNING_SEED, scale.recipe_tuning_seeds), scale.recipe_steps),
        transfer: transfer.tune(stage, seed_range(_TUNING_SEED, scale.transfer_tuning_seeds), scale.episodes),
    }
    blocks = ["# Tuning"]
    summary = []
    for (module, rows), title in zip(found.items(), ("Steps to solve", "Return in a target task"), strict=True):
        names = [json.dumps(settings) for settings in module.CANDIDATES]
        blocks += [f"## {title}", markdown_table(["", "", *names, "best"], rows)]
        for first, second, *scores, best in rows:
            tried = zip(names, module.CANDIDATES, scores, strict=True)
            summary += [[title, first, second, name, score, settings == best] for name, settings, score in tried]
    write_csv(stage.out / "summary.csv", ["measure", "case", "variant", "settings", "score", "best"], summary)
    write_markdown(stage.out / "report.md", blocks)
    return stage.out / "report.md"
