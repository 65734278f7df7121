"""The SS2 study's tables and figures, beside the paper's."""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from gym_transfer.experiments.jobs.runner import Groups
from gym_transfer.experiments.report import figure, markdown_table, write_csv, write_markdown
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
    """Our figure, with the paper's in parentheses if it has one."""
    text = "–" if np.isnan(ours) else format(ours, spec)
    if theirs is not None:
        text += f" ({theirs:{spec}})"
    return text


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    both_vary = all(np.ptp(values) > 1e-12 * np.abs(values).max() for values in (x, y))
    if len(x) <= 2 or not both_vary:
        return np.nan
    return float(np.corrcoef(x, y)[0, 1])


def _uses_transport_plan(column: int) -> bool:
    """Whether a column's method averages by an optimal plan, which is arbitrary where distances tie."""
    metric, method = PAIRS[column]
    return "avg" in method and metric != "uniform"


def _performance(conditions: Groups) -> Iterator[str]:
    paper = _paper("ss2_table2.csv", "mean")
    rows = []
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
        places = [(name, reward, column) for name, reward, column in gaps if _uses_transport_plan(column) == by_plan]
        if places:
            name, reward, column = max(places, key=gaps.__getitem__)
            where = f"{name}, reward {reward}, {_LABELS[column]}"
            yield f"Largest gap to the paper in the {kind} columns: {gaps[name, reward, column]:.1f} ({where})."


def _p_value(conditions: Groups, column: int, level_of: Callable[[Any], Any]) -> float:
    """The one-way p-value of a factor for one method, or NaN if the run did not vary it."""
    groups = []
    for level in sorted(set(map(level_of, conditions))):
        results = [runs["performance"][:, column] for key, runs in conditions.items() if level_of(key) == level]
        groups.append(np.concatenate(results))
    is_testable = len(groups) > 1 and min(map(len, groups)) > 1 and any(np.ptp(group) for group in groups)
    if not is_testable:
        return np.nan
    return stats.f_oneway(*groups).pvalue


def _anova(conditions: Groups) -> Iterator[str]:
    factors: dict[str, Any] = {
        "dimension": lambda key: key[0].startswith("large"),
        "rotation": lambda key: key[0].endswith("rotated"),
        "reward": lambda key: key[1],
    }
    paper = _paper("ss2_table1.csv", "p")
    rows = []
    for column, pair in enumerate(PAIRS):
        cells = []
        for factor, level_of in factors.items():
            p = np.minimum(1, _p_value(conditions, column, level_of) * len(PAIRS) * len(factors))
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
                metric, _ = pair
                r = np.nan
                if metric != "uniform":
                    distances = runs[reduction][:, ("ss2", "song").index(metric)]
                    r = _correlation(distances, runs["performance"][:, column])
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
            for column in _SHOWN[:4]:
                # The bandwidth is fixed, since some columns hardly vary.
                density = stats.norm.pdf(grid[:, None], runs["performance"][:, column], scale=2).mean(axis=1)
                ax.plot(grid, density, label=_LABELS[column])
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
            scores = runs["score"][:, column]
            results = runs["performance"][:, column]
            pick = results[scores.argmax()]
            r = _correlation(scores, results)
            numbers = (results.std(), pick, results.mean(), pick - results.mean())
            _, method = PAIRS[column]
            correlation = "–" if np.isnan(r) else round(r, 2)
            rows.append([*key, method, correlation, *(round(float(number), 1) for number in numbers)])
    yield "## Past the paper: choosing a source"
    yield "The score of `rank_sources` against measured transfer. It was designed on other mazes than the paper's."
    header = ["mazes", "reward", "method", "r", "std of transfer", "its pick", "random pick", "gain"]
    write_csv(out / "choice.csv", header, rows)
    yield markdown_table(header, rows)


def write(out: Path, study: dict[str, Any], conditions: Groups, extras: list[str]) -> Path:
    """Write the tables, the figures and the report, and return the report's path."""
    summary = []
    raw = []
    for key, runs in conditions.items():
        for column, pair in enumerate(_ALL):
            results = runs["performance"][:, column]
            summary.append([*key, *pair, f"{results.mean():.1f}", f"{results.std():.1f}"])
            for source, result in enumerate(results):
                raw.append([*key, *pair, source, f"{result:.4f}"])
    header = ["mazes", "goal_reward", "metric", "method"]
    write_csv(out / "summary.csv", [*header, "mean", "std"], summary)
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
