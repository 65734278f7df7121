"""The one figure: a panel for each change, and a row for each method."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from gym_transfer.experiments.estimates import bootstrap, median
from protocols.headline.cases import CASES
from protocols.headline.methods import CARRIED, SS2

Steps = dict[str, np.ndarray]

_TICKS = [0, 100, 1000, 10_000, 100_000]
_NEVER = 1_000_000
_LABELS = {SS2: "SS2, given both MDPs"}


def _draw_row(ax: Axes, row: int, steps: Steps, color: str) -> None:
    middle, low, high = np.minimum(bootstrap(steps["target"], statistic=median), _NEVER)
    ax.plot([low, high], [row, row], color=color, linewidth=2)
    ax.plot(middle, row, "o", color=color, label="Steps after the change")
    if steps["source"].any():
        total = min(median(steps["source"] + steps["target"]), _NEVER)
        ax.plot(total, row, "D", color=color, fillstyle="none", label="With the source task's steps")


def draw(found: dict[str, dict[str, Steps]], path: Path) -> None:
    """Draw each method's median steps with their interval, by case and method."""
    figure = Figure(figsize=(8, 6), layout="constrained")
    axes = figure.subplots(len(found), sharex=True, height_ratios=[len(methods) for methods in found.values()])
    for ax, (case, methods) in zip(axes, found.items(), strict=True):
        for row, (method, steps) in enumerate(methods.items()):
            _draw_row(ax, row, steps, "C0" if method == CARRIED else "0.4")
        ax.set_yticks(range(len(methods)), [_LABELS.get(method, method) for method in methods])
        ax.set_ylim(len(methods) - 0.5, -0.5)
        ax.set_title(f"{case}: {CASES[case].environment}", loc="left", fontsize="medium")
        ax.grid(axis="x", color="0.9")
    last = axes[-1]
    last.set_xscale("symlog", linthresh=100, linscale=0.5)
    last.set_xlim(-20, 1.3 * _NEVER)
    last.set_xticks([*_TICKS, _NEVER], [*map(StrMethodFormatter("{x:,}"), _TICKS), "never"])
    last.set_xlabel("Steps to 90% success: the median over seeds, with its 95% interval")
    lines, labels = axes[0].get_legend_handles_labels()
    figure.legend(lines[:2], labels[:2], loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
