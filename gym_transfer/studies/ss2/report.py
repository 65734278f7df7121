"""The SS2 study's tables and figures, beside the paper's."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from gym_transfer.experiments.report import figure, markdown_table, write_csv, write_markdown
from gym_transfer.experiments.runner import Groups
from gym_transfer.plots import plot_curves
from gym_transfer.studies.ss2.protocol import CURVE_STEPS, EXTRA_PAIRS, PAIRS, data_file

_ALL = PAIRS + EXTRA_PAIRS
_LABELS = [method if metric == "none" else f"{metric} {method}" for metric, method in _ALL]
_SHOWN = [
    _LABELS.index(label) for label in ("ss2 state-act", "ss2 state", "song avg", "uniform avg", "scratch", "planning")
]


def _paper(name: str, value: str) -> dict[tuple[str, ...], float]:
    """One of the paper's tables, by the columns that come before ``value``."""
    header, *rows = csv.reader(data_file(name).splitlines())
    return {tuple(row[: header.index(value)]): float(row[header.index(value)]) for row in rows}


def _beside(ours: float, theirs: float | None, spec: str) -> str:
    return ("–" if np.isnan(ours) else format(ours, spec)) + ("" if theirs is None else f" ({theirs:{spec}})")


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    varies = len(x) > 2 and all(np.ptp(values) > 1e-12 * np.abs(values).max() for values in (x, y))
    return float(np.corrcoef(x, y)[0, 1]) if varies else np.nan


def _performance(conditions: Groups) -> Iterator[str]:
    paper, rows = _paper("ss2_table2.csv", "mean"), []
    gaps: dict[Any, float] = {}
    for (name, reward), runs in conditions.items():
        means = runs["performance"].mean(axis=0)
        theirs = [paper.get((name, str(reward), *pair)) for pair in _ALL]
        rows.append([name, reward, *(_beside(*both, ".1f") for both in zip(means, theirs, strict=True))])
        gaps |= {(name, reward, i): abs(means[i] - value) for i, value in enumerate(theirs) if value is not None}
    yield "## Table II: relative performance"
    yield (
        "Episodes completed in 2,500 steps, in percent of an optimal agent's. `scratch` starts from zeros. `planning` "
        "starts from value iteration on the target: where the target's model is known, as SS2 needs, it is the ceiling."
    )
    yield markdown_table(["mazes", "reward", *_LABELS], rows)
    for kind, by_plan in (("`state` and `uniform`", False), ("other `avg`", True)):
        mine = {
            key: gap
            for key, gap in gaps.items()
            if ("avg" in PAIRS[key[2]][1] and PAIRS[key[2]][0] != "uniform") == by_plan
        }
        if mine:
            name, reward, column = worst = max(mine, key=mine.__getitem__)
            where = f"{name}, reward {reward}, {_LABELS[column]}"
            yield f"Largest gap to the paper in the {kind} columns: {mine[worst]:.1f} ({where})."


def _anova(conditions: Groups) -> Iterator[str]:
    factors: dict[str, Any] = {
        "dimension": lambda key: key[0].startswith("large"),
        "rotation": lambda key: key[0].endswith("rotated"),
        "reward": lambda key: key[1],
    }
    paper, rows = _paper("ss2_table1.csv", "p"), []
    for column, pair in enumerate(PAIRS):
        cells = []
        for factor, level_of in factors.items():
            groups = [
                np.concatenate(
                    [runs["performance"][:, column] for key, runs in conditions.items() if level_of(key) == level]
                )
                for level in sorted(set(map(level_of, conditions)))
            ]
            testable = len(groups) > 1 and min(map(len, groups)) > 1 and any(np.ptp(group) for group in groups)
            p = min(1, stats.f_oneway(*groups).pvalue * len(PAIRS) * len(factors)) if testable else np.nan
            cells.append(_beside(p, paper[(*pair, factor)], ".1e"))
        rows.append([_LABELS[column], *cells])
    yield "## Table I: analysis of variance"
    yield "One-way p-values, Bonferroni-corrected for 24 tests. A factor that this run did not vary has none."
    yield markdown_table(["", *factors], rows)


def _correlations(conditions: Groups) -> Iterator[str]:
    paper = _paper("ss2_tables3and4.csv", "r")
    pooled = {
        name: np.concatenate([runs[name] for runs in conditions.values()])
        for name in ("performance", "kantorovich", "hausdorff")
    }
    for table, reduction in (("III", "kantorovich"), ("IV", "hausdorff")):
        rows = []
        for (name, reward), runs in {("all", ""): pooled, **conditions}.items():
            cells = []
            for column, pair in enumerate(PAIRS):
                r = (
                    np.nan
                    if pair[0] == "uniform"
                    else _correlation(runs[reduction][:, int(pair[0] == "song")], runs["performance"][:, column])
                )
                cells.append(_beside(r, paper.get((reduction, name, str(reward), *pair)), ".2f"))
            rows.append([name, reward, *cells])
        yield f"## Table {table}: correlation of the {reduction.title()} distance with transfer"
        yield "Pearson's r; a useful distance would make it strongly negative. Our constant uniform distance has none."
        yield markdown_table(["mazes", "reward", *_LABELS[: len(PAIRS)]], rows)


def _figures(out: Path, conditions: Groups) -> Iterator[str]:
    shown = {name: runs for (name, _), runs in conditions.items()}  # the highest reward, as in the paper
    shape = (2, 2) if len(shown) == 4 else (1, len(shown))
    with figure(out / "density.png", *shape) as axes:
        grid = np.linspace(0, 100, 400)
        for ax, (name, runs) in zip(axes, shown.items(), strict=True):
            for column in _SHOWN[:4]:  # a fixed bandwidth, since some columns hardly vary
                ax.plot(
                    grid,
                    stats.norm.pdf(grid[:, None], runs["performance"][:, column], 2).mean(axis=1),
                    label=_LABELS[column],
                )
            ax.axvline(runs["performance"][:, -1].mean(), color="black", linestyle=":", label="planning")
            ax.set(title=name, xlabel="relative performance (%)", ylabel="density over sources")
        axes[0].legend(fontsize="small")
    with figure(out / "curves.png", *shape) as axes:
        for ax, (name, runs) in zip(axes, shown.items(), strict=True):
            plot_curves(ax, CURVE_STEPS, {_LABELS[column]: runs["curves"][:, column] for column in _SHOWN})
            ax.set(title=name, xlabel="steps", ylabel="episodes completed")
    yield "## Figures 2 and 3"
    yield "![Performance over sources](density.png)"
    yield "![Learning curves](curves.png)"


def _choice(out: Path, conditions: Groups) -> Iterator[str]:
    rows = []
    for key, runs in conditions.items():
        for column in range(4):
            scores, results = runs["score"][:, column], runs["performance"][:, column]
            pick, r = results[scores.argmax()], _correlation(scores, results)
            numbers = (results.std(), pick, results.mean(), pick - results.mean())
            rows.append(
                [
                    *key,
                    PAIRS[column][1],
                    "–" if np.isnan(r) else round(r, 2),
                    *(round(float(number), 1) for number in numbers),
                ]
            )
    yield "## Past the paper: choosing a source"
    yield "The score of `rank_sources` against measured transfer. It was designed on other mazes than the paper's."
    header = ["mazes", "reward", "method", "r", "std of transfer", "its pick", "random pick", "gain"]
    write_csv(out / "choice.csv", header, rows)
    yield markdown_table(header, rows)


def write(out: Path, study: dict[str, Any], conditions: Groups, extras: list[str]) -> Path:
    """Write the tables, the figures and the report, and return the report's path."""
    columns = [
        (key, pair, runs["performance"][:, i]) for key, runs in conditions.items() for i, pair in enumerate(_ALL)
    ]
    header = ["mazes", "goal_reward", "metric", "method"]
    summary = [[*key, *pair, f"{x.mean():.1f}", f"{x.std():.1f}"] for key, pair, x in columns]
    write_csv(out / "summary.csv", [*header, "mean", "std"], summary)
    raw = [[*key, *pair, source, f"{value:.4f}"] for key, pair, x in columns for source, value in enumerate(x)]
    write_csv(out / "raw.csv", [*header, "source", "performance"], raw)
    whose = "new" if study["fresh"] else "the paper's"
    blocks = [
        "# SS2 reproduced",
        f"{study['sources']} sources and {study['trials']} trials a condition, on {whose} mazes, "
        f'with seed {study["seed"]}. Figures in parentheses are from Ashcraft et al., "Structural Similarity for '
        'Improved Transfer in Reinforcement Learning". Square brackets hold 95% bootstrap intervals.',
        *_performance(conditions),
        *_anova(conditions),
        *_correlations(conditions),
        *_figures(out, conditions),
        *_choice(out, conditions),
        *extras,
    ]
    write_markdown(out / "report.md", blocks)
    return out / "report.md"
