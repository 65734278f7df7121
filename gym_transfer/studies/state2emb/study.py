"""``gym-transfer reproduce state2emb``: the paper's two studies, and the search for transfer that pays."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gym_transfer import _checks, storage
from gym_transfer.experiments.report import markdown_table, write_csv, write_markdown
from gym_transfer.experiments.runner import Stage
from gym_transfer.studies.state2emb import exploration, recipe, report, transfer

PARTS = ("transfer", "exploration", "recipe")
_TUNING_SEED = 1000
_PROTOCOL = 2  # raised whenever the settings change, so that a folder's older results are kept apart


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
    episodes = _checks.integer("episodes", (4 if quick else 200) if episodes is None else episodes, 2)
    n_seeds = _checks.integer("n_seeds", (1 if quick else 5) if n_seeds is None else n_seeds, 1)
    seeds = range(_checks.integer("seed", seed), seed + n_seeds)
    for part in parts:
        _checks.choice("parts", part, PARTS)
    study = {"quick": quick, "episodes": episodes, "n_seeds": n_seeds, "seed": seed}
    stage = Stage(out, "state2emb", version=_PROTOCOL, **options)
    runs: dict[str, Any] = {
        "transfer": lambda: transfer.run(stage, seeds, episodes, n_tasks=2 if quick else 4),
        "exploration": lambda: exploration.run(stage, seeds, episodes, cheap=1 if quick else 4),
        "recipe": lambda: recipe.run(stage, seeds if quick else range(seed, seed + 2 * n_seeds), 0.015 if quick else 1),
    }
    return report.write(stage.out, study, {part: runs[part]() for part in PARTS if part in parts})


def tune_state2emb(out: storage.PathLike, *, quick: bool = False, **options: Any) -> Path:
    """Repeat the search behind the study's settings, on seeds that it does not report. Returns the report's path."""
    stage = Stage(out, "state2emb tuning", version=_PROTOCOL, **options)
    found = {
        recipe: recipe.tune(stage, range(_TUNING_SEED, _TUNING_SEED + (1 if quick else 3)), 0.015 if quick else 1),
        transfer: transfer.tune(stage, range(_TUNING_SEED, _TUNING_SEED + (1 if quick else 2)), 4 if quick else 200),
    }
    blocks, summary = ["# Tuning"], []
    for (module, rows), title in zip(found.items(), ("Steps to solve", "Return in a target task"), strict=True):
        names = [json.dumps(settings) for settings in module.CANDIDATES]
        blocks += [f"## {title}", markdown_table(["", "", *names, "best"], rows)]
        for first, second, *scores, best in rows:
            tried = zip(names, module.CANDIDATES, scores, strict=True)
            summary += [[title, first, second, name, score, settings == best] for name, settings, score in tried]
    write_csv(stage.out / "summary.csv", ["measure", "case", "variant", "settings", "score", "best"], summary)
    write_markdown(stage.out / "report.md", blocks)
    return stage.out / "report.md"
