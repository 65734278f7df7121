"""A dynamics world's predictions beside what really happened."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gym_transfer import _checks
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.plots.any_world import plot_world
from gym_transfer.worlds.dynamics.errors import predicted_runs
from gym_transfer.worlds.dynamics.world import DynamicsWorld

_MOST_ENTRIES = 8
_GAP = 1.25


def plot_predictions(
    ax: Axes, world: DynamicsWorld, data: Trajectories | None = None, entries: Sequence[int] | None = None
) -> Axes:
    """One run of up to 25 steps as it was recorded, and as it is predicted from its first observation and its actions.

    The run is the one with the median error among those of ``data``, or else among the world's held-out steps. Each
    entry is scaled to fill its row. By default the eight with the largest errors are shown.
    """
    if not isinstance(world, DynamicsWorld):
        raise TypeError(f"world must be a DynamicsWorld, got {world!r}")
    steps = world.recorded(data)
    is_judged = steps.is_held_out | (data is not None) | ~steps.is_held_out.any()
    real, predicted = predicted_runs(world.model.physics, steps, is_judged)
    lengths = np.count_nonzero(~np.isnan(real[:, :, 0]), axis=1)
    spreads = steps.states.std(axis=0) + 1e-9
    longest = np.flatnonzero(lengths == lengths.max())
    errors = np.nanmean(np.abs(predicted - real)[longest] / spreads, axis=1)
    middle = np.argsort(errors.mean(axis=1))[len(longest) // 2]
    if entries is None:
        entries = sorted(np.argsort(-errors[middle])[:_MOST_ENTRIES].tolist())

    run = longest[middle]
    for row, entry in enumerate(entries):
        entry = _checks.integer("an entry", entry, 0, world.layout.size - 1)
        both = np.append(real[run, :, entry], predicted[run, :, entry])
        centre = (np.nanmax(both) + np.nanmin(both)) / 2
        span = max(np.nanmax(both) - np.nanmin(both), 0.01 * spreads[entry])
        for values, style, label in ((real, "k-", "real"), (predicted, "C1--", "predicted")):
            heights = (values[run, :, entry] - centre) / span - _GAP * row
            ax.plot(heights, style, label=None if row else label)
    ax.axvline(world.model.search.horizon, color="0.7", linestyle=":", label="horizon")
    labels = [world.layout.names[entry].replace("$", r"\$") for entry in entries]
    ax.set_yticks(-_GAP * np.arange(len(entries)), labels)
    ax.set_xlabel("steps ahead")
    ax.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    return ax


@plot_world.register(DynamicsWorld)
def _plot_dynamics(world: DynamicsWorld, ax: Axes, plan: Any, env: Any = None, goals: Any = ()) -> Axes:
    return plot_predictions(ax, world)
