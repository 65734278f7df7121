"""The State2Emb study's tables, figures and verdicts."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments.estimates import Estimate, bootstrap, median, speedup
from gym_transfer.experiments.report import figure, markdown_table, write_csv, write_markdown
from gym_transfer.experiments.runner import by_group
from gym_transfer.plots import plot_curves, plot_heatmap
from gym_transfer.studies import deep
from gym_transfer.studies.state2emb import exploration, recipe
from gym_transfer.studies.state2emb.transfer import METHODS, WORLDS


class _Runs:
    """Results whose keys end in the seed."""

    def __init__(self, results: dict[Any, Any]) -> None:
        self.groups = by_group(results)

    def __call__(self, name: str, *key: Any) -> np.ndarray:
        """One quantity, with a row for each seed."""
        return np.array([run[name] for run in self.groups[key]])


def _smoothed(returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Episode numbers and mean returns, in up to 20 stretches of each task. ``returns`` is (seeds, tasks, episodes)."""
    _, n_tasks, episodes = returns.shape
    stretches = np.array_split(np.arange(episodes), min(episodes, 20))
    means = np.stack([returns[:, :, stretch].mean(axis=2) for stretch in stretches], axis=2)
    ends = np.add.outer(episodes * np.arange(n_tasks), [stretch[-1] + 1 for stretch in stretches])
    return ends.ravel(), means.reshape(len(returns), -1)


def _label(key: tuple[str, str]) -> str:
    return f"{key[0]} ({key[1]})" if key[1] else key[0]


def _transfer(out: Path, runs: _Runs, summary: list[list[Any]]) -> Iterator[str]:
    rows = []
    for name, *key in runs.groups:
        returns, steps = runs("returns", name, *key), runs("steps", name, *key)
        measures = {"source_return": returns[:, 0].mean(axis=1), "target_return": returns[:, 1:].mean(axis=(1, 2))}
        measures |= {"source_steps": steps[:, 0], "target_steps": steps[:, 1:].sum(axis=1)}
        if METHODS[key[0], key[1]].embedding is not None:
            measures["coverage"] = runs("states_seen", name, *key) / GridEnv(WORLDS[name]).layout.n_states
        found = {measure: bootstrap(values) for measure, values in measures.items()}
        summary += [
            ["transfer", name, *key, "", measure, *estimate, len(returns)] for measure, estimate in found.items()
        ]
        cells = [f"{found[measure]:.2f}" for measure in ("source_return", "target_return")]
        cells += [f"{found[measure].value:,.0f}" for measure in ("source_steps", "target_steps")]
        rows.append(
            [name, _label((key[0], key[1])), *cells, f"{found['coverage'].value:.0%}" if "coverage" in found else ""]
        )
    panels = [
        [("state2emb", "graded"), ("state2emb", "paper"), ("pvf", ""), ("node2vec", ""), ("dqn", "")],
        [("state2emb", "graded"), ("state2emb+", "graded"), ("state2emb+", "paper"), ("sr", ""), ("dsf", "")],
        [("state2emb-ac+", "graded"), ("state2emb-ac+", "paper"), ("a2c", "")],
    ]
    with figure(out / "transfer.png", len(WORLDS), len(panels), width=5) as axes:
        for ax, (name, keys) in zip(axes, [(name, keys) for name in WORLDS for keys in panels], strict=True):
            smoothed = {_label(key): _smoothed(runs("returns", name, *key)) for key in keys}
            plot_curves(ax, next(iter(smoothed.values()))[0], {label: curve for label, (_, curve) in smoothed.items()})
            for task in range(1, returns.shape[1]):
                ax.axvline(task * returns.shape[2], color="grey", linewidth=0.5)
            ax.set(title=name, xlabel="episode (the first task is the source)", ylabel="return", ylim=(0, 1.25))
            ax.legend(ncols=3, loc="upper center", fontsize="x-small")
    yield "## Transfer (Figure 3)"
    yield (
        "Mean return over a task's episodes. PVF and node2vec spend the source task's steps on a random walk that "
        "collects their graph. `dqn` and `a2c` start each task from scratch on one-hot states. Coverage is the share "
        "of cells that the embedding saw before it was frozen."
    )
    yield markdown_table(
        ["map", "method", "source return", "target return", "source steps", "target steps", "coverage"], rows
    )
    yield "![Returns through the tasks](transfer.png)"


def _exploration(out: Path, runs: _Runs, summary: list[list[Any]]) -> Iterator[str]:
    rows = []
    for key in runs.groups:
        returns = runs("returns", *key)
        first = np.where(returns > 0, np.arange(1, returns.shape[1] + 1), np.inf).min(axis=1)
        found = {
            "coverage": bootstrap((runs("visits", *key) > 0).mean(axis=1)),
            "first_goal": bootstrap(first, statistic=median),
            "return": bootstrap(returns.mean(axis=1)),
        }
        summary += [
            ["exploration", key[0], key[1], "", key[2], name, *estimate, len(returns)]
            for name, estimate in found.items()
        ]
        rows.append([*key, *returns.shape, *map(format, found.values(), (".1%", ".0f", ".2f"))])
    with figure(out / "exploration.png", 2, 2) as axes:
        for ax, agent in zip(axes, exploration.TABULAR + exploration.DEEP, strict=True):
            smoothed = {bonus: _smoothed(runs("returns", "ER", agent, bonus)[:, None]) for bonus in exploration.BONUSES}
            plot_curves(ax, smoothed["none"][0], {bonus: curve for bonus, (_, curve) in smoothed.items()})
            ax.set(title=f"{agent} on ER", xlabel="episode", ylabel="return")
    panels = [("visits", "none"), ("visits", "paper"), ("bonus", "paper"), ("visits", "centred")]
    with figure(out / "heatmaps.png", len(WORLDS), len(panels), width=3.6, height=3) as axes:
        for ax, (name, (what, bonus)) in zip(axes, [(name, panel) for name in WORLDS for panel in panels], strict=True):
            plot_heatmap(
                ax, GridEnv(**exploration.far_task(name)), runs(what, name, "q-learning", bonus)[0], what, log=True
            )
            ax.set_title(f"{name}, bonus: {bonus}")
    yield "## Exploration (Figures 4 and 5)"
    yield (
        "Start and goal are at the map's two far ends, and episodes last at most "
        + ", ".join(f"{steps} steps on {name}" for name, steps in exploration.MAX_STEPS.items())
        + ". Coverage is after 100 episodes, the first goal is the median "
        "episode (inf: not within the run), and the heat maps show Q-learning's first seed after 100 episodes. "
        "DQN and A2C run 8 environments at once, and their episodes are numbered as they end."
    )
    yield markdown_table(["map", "agent", "bonus", "seeds", "episodes", "coverage", "first goal", "return"], rows)
    yield "![Returns with each bonus](exploration.png)"
    yield "![Visits and bonus](heatmaps.png)"


def _recipe(out: Path, runs: _Runs, summary: list[list[Any]]) -> Iterator[str]:
    rows = []
    for name, variant in runs.groups:
        steps = runs("steps_to_solve", name, variant)
        found = {
            "steps_to_solve": bootstrap(steps, statistic=median),
            "speedup": bootstrap(steps, runs("steps_to_solve", name, "scratch"), statistic=speedup),
            "solved": bootstrap(np.isfinite(steps)),
        }
        summary += [
            ["recipe", name, variant, "graded", "", measure, *estimate, len(steps)]
            for measure, estimate in found.items()
        ]
        rows.append(
            [
                name,
                variant,
                f"{found['steps_to_solve']:,.0f}",
                f"{found['speedup']:.1f}",
                f"{np.isfinite(steps).sum()} of {len(steps)}",
            ]
        )
    with figure(out / "recipe.png", 1, len(recipe.MAPS)) as axes:
        for ax, name in zip(axes, recipe.MAPS, strict=True):
            shown = ("scratch", "embedding", "shaping", "recipe")
            last = max(len(run["success"]) for variant in shown for run in runs.groups[name, variant])
            grid = deep.CHECK_EVERY * np.arange(last)
            ax.locator_params(axis="x", nbins=5)
            plot_curves(
                ax, grid, {variant: runs("steps_to_solve", name, variant)[:, None] <= grid for variant in shown}
            )
            ax.set(title=name, xlabel="steps in the target task", ylabel="share of seeds solved")
    yield "## Past the paper: making transfer pay"
    yield (
        "Median steps in a new task until DQN's greedy policy reaches the goal from 90% of cells. `scratch` is one-hot "
        "DQN, `embedding` swaps in the frozen embedding, `shaping` adds progress shaping on the source's graph, and "
        "`recipe` does both. The source task's steps come on top, once: "
        + ", ".join(f"{steps:,} on {name}" for name, (_, steps, _) in recipe.MAPS.items())
        + " at full scale."
    )
    yield markdown_table(["map", "variant", "steps to solve", "times faster", "solved"], rows)
    yield "![Seeds solved](recipe.png)"


def _verdict(claim: str, lead: Estimate, tolerance: float = 0.0) -> list[str]:
    return [claim, f"{lead:+.3f}", "held" if lead.low > -tolerance and lead.low != lead.high else "not held"]


def _claims(parts: dict[str, _Runs]) -> Iterator[str]:
    rows = []
    if runs := parts.get("transfer"):

        def lead(ours: tuple[str, str], theirs: tuple[str, str], tasks: slice = slice(1, None)) -> Estimate:
            gaps = [
                (runs("returns", name, *ours) - runs("returns", name, *theirs))[:, tasks].mean(axis=(1, 2))
                for name in WORLDS
            ]
            return bootstrap(np.mean(gaps, axis=0))

        for objective in ("paper", "graded"):
            ours, name = ("state2emb", objective), _label(("state2emb", objective))
            rows.append(
                _verdict(f"{name} earns more in the source task than a random walk", lead(ours, ("pvf", ""), slice(1)))
            )
            rows.append(
                _verdict(f"{name} is competitive with node2vec (within 0.05)", lead(ours, ("node2vec", "")), 0.05)
            )
            rows += [
                _verdict(f"{name} beats {other} in new tasks", lead(ours, (other, "")))
                for other in ("pvf", "sr", "dsf", "dqn")
            ]
            rows.append(_verdict(f"state2emb+ ({objective}) beats {name}", lead(("state2emb+", objective), ours)))
            rows.append(
                _verdict(f"state2emb-ac+ ({objective}) beats a2c", lead(("state2emb-ac+", objective), ("a2c", "")))
            )
    if explored := parts.get("exploration"):
        for agent in exploration.TABULAR + exploration.DEEP:
            with_bonus, without = (explored("returns", "ER", agent, bonus).mean(axis=1) for bonus in ("paper", "none"))
            rows.append(_verdict(f"the bonus raises {agent}'s return on ER", bootstrap(with_bonus - without)))
        with_bonus, without = (
            (explored("visits", "ER", "q-learning", bonus) > 0).mean(axis=1) for bonus in ("paper", "none")
        )
        rows.append(_verdict("the bonus raises q-learning's coverage of ER", bootstrap(with_bonus - without)))
        visits, bonuses = (explored(what, "ER", "q-learning", "paper") for what in ("visits", "bonus"))
        gaps = [
            rho[n <= np.median(n)].mean() - rho[n >= np.median(n)].mean()
            for n, rho in zip(visits, bonuses, strict=True)
        ]
        rows.append(_verdict("the bonus is higher in the less visited half of ER", bootstrap(gaps)))
    if rows:
        yield "## The paper's claims"
        yield (
            'A claim holds if the whole interval of its lead, paired by seed, is above zero; so "not held" includes '
            '"too close to tell". Leads in transfer are in mean return, averaged over the three maps.'
        )
        yield markdown_table(["claim", "lead", "verdict"], rows)


def write(out: Path, study: dict[str, Any], results: dict[str, dict[Any, Any]]) -> Path:
    """Write the summary, the figures and the report, and return the report's path."""
    parts = {part: _Runs(found) for part, found in results.items()}
    summary: list[list[Any]] = []
    blocks = [
        "# State2Emb reproduced",
        'The study of Yang, "Learn Dynamic-Aware State Embedding for Transfer Learning", with '
        f"{study['episodes']} episodes a task and {study['n_seeds']} seeds from {study['seed']}. "
        "Square brackets hold 95% bootstrap intervals."
        + (" **This was a quick run: its numbers mean nothing.**" if study["quick"] else ""),
        *_claims(parts),
    ]
    for part, runs in parts.items():
        blocks += {"transfer": _transfer, "exploration": _exploration, "recipe": _recipe}[part](out, runs, summary)
    header = ["study", "map", "method", "objective", "bonus", "measure", "value", "low", "high", "seeds"]
    write_csv(
        out / "summary.csv", header, [[f"{x:.6g}" if isinstance(x, float) else x for x in row] for row in summary]
    )
    write_markdown(out / "report.md", blocks)
    return out / "report.md"
