"""The State2Emb study's tables and figures."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments.estimates import UNDEFINED, Estimate, bootstrap, median, speedup
from gym_transfer.experiments.jobs.runner import Groups, Result, by_group
from gym_transfer.experiments.report import figure, markdown_table, write_csv, write_markdown
from gym_transfer.experiments.table import TableEntry
from gym_transfer.plots import plot_curves, plot_heatmap
from gym_transfer.studies.curves import CHECK_EVERY
from gym_transfer.studies.state2emb import claims, exploration, recipe
from gym_transfer.studies.state2emb.transfer import METHODS, WORLDS, label


def _smoothed(returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Episode numbers and mean returns, in up to 20 stretches of each task. ``returns`` is (seeds, tasks, episodes)."""
    _, n_tasks, episodes = returns.shape
    stretches = np.array_split(np.arange(episodes), min(episodes, 20))
    means = np.stack([returns[:, :, stretch].mean(axis=2) for stretch in stretches], axis=2)
    ends = np.add.outer(episodes * np.arange(n_tasks), [stretch[-1] + 1 for stretch in stretches])
    return ends.ravel(), means.reshape(len(returns), -1)


def _transfer_measures(name: str, method: tuple[str, str], runs: Result) -> dict[str, Estimate]:
    """The first task of each run is the source, and the others are targets."""
    returns = runs["returns"]
    steps = runs["steps"]
    measures = {
        "source_return": returns[:, 0].mean(axis=1),
        "target_return": returns[:, 1:].mean(axis=(1, 2)),
        "source_steps": steps[:, 0],
        "target_steps": steps[:, 1:].sum(axis=1),
    }
    if METHODS[method].embedding is not None:
        measures["coverage"] = runs["states_seen"] / GridEnv(WORLDS[name]).layout.n_states
    return {measure: bootstrap(values) for measure, values in measures.items()}


def _draw_transfer(path: Path, runs: Groups) -> None:
    panels = [
        [("state2emb", "graded"), ("state2emb", "paper"), ("pvf", ""), ("node2vec", ""), ("dqn", "")],
        [("state2emb", "graded"), ("state2emb+", "graded"), ("state2emb+", "paper"), ("sr", ""), ("dsf", "")],
        [("state2emb-ac+", "graded"), ("state2emb-ac+", "paper"), ("a2c", "")],
    ]
    _, n_tasks, n_episodes = next(iter(runs.values()))["returns"].shape
    with figure(path, len(WORLDS), len(panels), width=5) as axes:
        for ax, (name, methods) in zip(axes, product(WORLDS, panels), strict=True):
            curves = {}
            for method in methods:
                if (name, *method) in runs:
                    episodes, curves[label(method)] = _smoothed(runs[(name, *method)]["returns"])
            plot_curves(ax, episodes, curves)
            for task in range(1, n_tasks):
                ax.axvline(task * n_episodes, color="grey", linewidth=0.5)
            ax.set(title=name, xlabel="episode (the first task is the source)", ylabel="return", ylim=(0, 1.25))
            ax.legend(ncols=3, loc="upper center", fontsize="x-small")


def _transfer(out: Path, runs: Groups, summary: list[list[Any]]) -> Iterator[str]:
    rows = []
    for (name, agent, objective), group in runs.items():
        found = _transfer_measures(name, (agent, objective), group)
        for measure, estimate in found.items():
            summary.append(["transfer", name, agent, objective, "", measure, *estimate, len(group["returns"])])
        returns = [f"{found[measure]:.2f}" for measure in ("source_return", "target_return")]
        steps = [f"{found[measure].value:,.0f}" for measure in ("source_steps", "target_steps")]
        coverage = f"{found['coverage'].value:.0%}" if "coverage" in found else ""
        rows.append([name, label((agent, objective)), *returns, *steps, coverage])
    _draw_transfer(out / "transfer.png", runs)

    yield "## Transfer (Figure 3)"
    yield (
        "Mean return over a task's episodes. PVF and node2vec spend the source task's steps on a random walk that "
        "collects their graph. `dqn` and `a2c` start each task from scratch on one-hot states. Coverage is the share "
        "of cells that the embedding saw before it was frozen."
    )
    if ("ER", "node2vec", "") not in runs:
        yield "**node2vec was left out, since Gensim is not installed.**"
    header = ["map", "method", "source return", "target return", "source steps", "target steps", "coverage"]
    yield markdown_table(header, rows)
    yield "![Returns through the tasks](transfer.png)"


def _exploration(out: Path, runs: Groups, summary: list[list[Any]]) -> Iterator[str]:
    rows = []
    for key in runs:
        returns = runs[key]["returns"]
        first = np.where(returns > 0, np.arange(1, returns.shape[1] + 1), np.inf).min(axis=1)
        found = {
            "coverage": bootstrap((runs[key]["visits"] > 0).mean(axis=1)),
            "first_goal": bootstrap(first, statistic=median),
            "return": bootstrap(returns.mean(axis=1)),
        }
        name, agent, bonus = key
        for measure, estimate in found.items():
            summary.append(["exploration", name, agent, "", bonus, measure, *estimate, len(returns)])
        rows.append([*key, *returns.shape, *map(format, found.values(), (".1%", ".0f", ".2f"))])
    with figure(out / "exploration.png", 2, 2) as axes:
        for ax, agent in zip(axes, exploration.TABULAR + exploration.DEEP, strict=True):
            smoothed = {bonus: _smoothed(runs["ER", agent, bonus]["returns"][:, None]) for bonus in exploration.BONUSES}
            plot_curves(ax, smoothed["none"][0], {bonus: curve for bonus, (_, curve) in smoothed.items()})
            ax.set(title=f"{agent} on ER", xlabel="episode", ylabel="return")
    panels = [("visits", "none"), ("visits", "paper"), ("bonus", "paper"), ("visits", "centred")]
    with figure(out / "heatmaps.png", len(WORLDS), len(panels), width=3.6, height=3) as axes:
        for ax, (name, (what, bonus)) in zip(axes, product(WORLDS, panels), strict=True):
            first_seed = runs[name, "q-learning", bonus][what][0]
            plot_heatmap(ax, GridEnv(**exploration.far_task(name)), first_seed, what, log=True)
            ax.set_title(f"{name}, bonus: {bonus}")
    yield "## Exploration (Figures 4 and 5)"
    yield (
        "Start and goal are at the map's two far ends, and episodes last at most "
        + ", ".join(f"{steps} steps on {name}" for name, steps in exploration.MAX_STEPS.items())
        + ". Coverage is after 100 episodes, the first goal is the median "
        "episode (inf: not within the run), and the heat maps show Q-learning's first seed after 100 episodes, "
        "with cells that it never saw in white. DQN and A2C run 8 environments at once, and their episodes are "
        "numbered as they end."
    )
    yield markdown_table(["map", "agent", "bonus", "seeds", "episodes", "coverage", "first goal", "return"], rows)
    yield "![Returns with each bonus](exploration.png)"
    yield "![Visits and bonus](heatmaps.png)"


def _gain(steps: np.ndarray, baseline: np.ndarray) -> TableEntry:
    """How many times fewer steps than the baseline; in words where a median run never got there."""
    if np.isinf(median(steps)):
        return TableEntry(UNDEFINED, remark="not solved")
    remark = "scratch not solved" if np.isinf(median(baseline)) else ""
    return TableEntry(bootstrap(steps, baseline, statistic=speedup), ".1f", remark)


def _median_steps(steps: np.ndarray) -> TableEntry:
    remark = "not solved" if np.isinf(median(steps)) else ""
    return TableEntry(bootstrap(steps, statistic=median), ",.0f", remark)


def _recipe(out: Path, runs: Groups, summary: list[list[Any]]) -> Iterator[str]:
    steps = {key: found["steps_to_solve"] for key, found in runs.items()}
    rows = []
    better = {name: min(recipe.FROM_SCRATCH, key=lambda one: median(steps[name, one])) for name in recipe.MAPS}
    for (name, variant), ours in steps.items():
        baseline = steps[name, better[name]]
        source = recipe.MAPS[name].source_steps if recipe.carries(variant) else 0
        cells = {
            "steps_to_solve": _median_steps(ours),
            "speedup": _gain(ours, baseline),
            "speedup_with_source": _gain(ours + source, baseline),
            "speedup_over_shaping": _gain(ours, steps[name, "shaping, nothing carried"]),
        }
        found = {measure: cell.estimate for measure, cell in cells.items()} | {"solved": bootstrap(np.isfinite(ours))}
        summary += [["recipe", name, variant, "graded", "", measure, *x, len(ours)] for measure, x in found.items()]
        rows.append([name, variant, *cells.values(), f"{np.isfinite(ours).sum()} of {len(ours)}"])
    with figure(out / "recipe.png", 1, len(recipe.MAPS)) as axes:
        for ax, name in zip(axes, recipe.MAPS, strict=True):
            shown = {"scratch": steps[name, better[name]]}
            shown |= {one: steps[name, one] for one in ("embedding", "shaping, nothing carried", "shaping", "recipe")}
            all_steps = np.array(list(shown.values()))
            last = np.max(all_steps, where=np.isfinite(all_steps), initial=CHECK_EVERY)
            grid = np.arange(0, last + 1, CHECK_EVERY)
            ax.locator_params(axis="x", nbins=5)
            plot_curves(ax, grid, {variant: times[:, None] <= grid for variant, times in shown.items()})
            ax.set(title=name, xlabel="steps in the target task", ylabel="share of seeds solved")
    yield "## Past the paper: making transfer pay"
    yield (
        "Median steps in a new task until DQN's greedy policy reaches the goal from 90% of cells. `scratch` is one-hot "
        "DQN, `embedding` swaps in the frozen embedding, `shaping` adds progress shaping on the source's graph, and "
        "`recipe` does both. The first two ratios are against the better of tuned and untuned scratch. The second "
        "counts the source task's steps at full scale, which are spent once: "
        + ", ".join(f"{source:,} on {name}" for name, (_, source, _) in recipe.MAPS.items())
        + ". The third is against shaping with nothing carried, and so is the part that transfer adds."
    )
    header = ["map", "variant", "steps to solve", "times faster", "with the source", "over shaping alone", "solved"]
    yield markdown_table(header, rows)
    yield "![Seeds solved](recipe.png)"


def _claims(out: Path, parts: dict[str, Groups]) -> Iterator[str]:
    found: list[claims.Claim] = []
    if "transfer" in parts:
        found += claims.of_transfer(parts["transfer"])
    if "exploration" in parts:
        found += claims.of_exploration(parts["exploration"])
    if not found:
        return
    rows = [[claim.text, *claim.lead, claim.verdict] for claim in found]
    write_csv(out / "claims.csv", ["claim", "lead", "low", "high", "verdict"], rows)
    yield "## The paper's claims"
    yield (
        'A claim holds if the whole interval of its lead, paired by seed, is above zero; so "not held" includes '
        '"too close to tell". Leads in transfer are in mean return, averaged over the three maps.'
    )
    rows = [[claim.text, f"{claim.lead:+.3f}", claim.verdict] for claim in found]
    yield markdown_table(["claim", "lead", "verdict"], rows)


def write(out: Path, study: dict[str, Any], results: dict[str, dict[Any, Any]]) -> Path:
    """Write the summary, the figures and the report, and return the report's path."""
    parts = {part: by_group(found) for part, found in results.items()}
    summary: list[list[Any]] = []
    blocks = [
        "# State2Emb reproduced",
        'The study of Yang, "Learn Dynamic-Aware State Embedding for Transfer Learning", with '
        f"{study['episodes']} episodes a task and {study['n_seeds']} seeds from {study['seed']}. "
        "Square brackets hold 95% bootstrap intervals."
        + (" **This was a quick run: its numbers mean nothing.**" if study["quick"] else ""),
        *_claims(out, parts),
    ]
    for part, runs in parts.items():
        blocks += {"transfer": _transfer, "exploration": _exploration, "recipe": _recipe}[part](out, runs, summary)
    header = ["study", "map", "method", "objective", "bonus", "measure", "value", "low", "high", "seeds"]
    write_csv(out / "summary.csv", header, summary)
    write_markdown(out / "report.md", blocks)
    return out / "report.md"
