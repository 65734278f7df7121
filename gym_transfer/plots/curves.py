"""Learning curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from gym_transfer import _bootstrap

# Matplotlib leaves a name that begins with an underscore out of a legend. Such a curve is marked with this id.
_HIDDEN = "curve"
_BROKEN_STYLES = ("--", "-.", ":", (0, (2, 4)))


def _line_style(number: int) -> Any:
    """Curves often coincide. So only the first is solid, since a later solid one would hide those below it."""
    if number == 0:
        return "-"
    return _BROKEN_STYLES[(number - 1) % len(_BROKEN_STYLES)]


def _band(runs: np.ndarray, seed: int) -> np.ndarray:
    """The 95% interval of the mean at each step."""
    times_drawn = np.apply_along_axis(np.bincount, 1, _bootstrap.resamples(len(runs), seed), minlength=len(runs))
    return _bootstrap.interval(times_drawn @ runs / len(runs))


def plot_curves(ax: Axes, steps: ArrayLike, curves: Mapping[str, ArrayLike], seed: int = 0) -> Axes:
    """Mean curves with 95% bootstrap bands. Each of ``curves`` has shape (runs, steps)."""
    lines, _ = ax.get_legend_handles_labels()
    lines += [line for line in ax.lines if line.get_gid() == _HIDDEN]
    for number, (name, runs) in enumerate(curves.items()):
        runs = np.atleast_2d(np.asarray(runs, dtype=float))
        if runs.shape[1:] != np.shape(steps):
            raise ValueError(f"curve {name!r} must have shape (runs, {np.size(steps)}), got {runs.shape}")
        color = f"C{number % 10}"
        label = name.replace("$", r"\$")
        (line,) = ax.plot(steps, runs.mean(axis=0), linestyle=_line_style(number), color=color, label=label)
        if name.startswith("_"):
            line.set_gid(_HIDDEN)
        lines.append(line)
        low, high = _band(runs, seed)
        ax.fill_between(steps, low, high, color=color, alpha=0.15, linewidth=0)

    # The legend is made with stand-in names and then relabelled, so that no name is dropped.
    legend = ax.legend(lines, ["?"] * len(lines), fontsize="small")
    for text, curve in zip(legend.get_texts(), lines, strict=True):
        text.set_text(curve.get_label())
    return ax
