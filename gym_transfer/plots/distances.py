"""Matrices of distances between states and between tasks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from gym_transfer.similarity import MDPDistance

_MOST_LABELS = 50


def plot_task_distances(ax: Axes, matrix: ArrayLike, names: Sequence[str]) -> Axes:
    """A heat map of `task_distances`, ordered by average-linkage clustering so that like tasks lie together."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    values = np.asarray(matrix, dtype=float)
    if values.shape != (len(names), len(names)):
        raise ValueError(f"matrix must have a row and a column for each of the {len(names)} names, got {values.shape}")
    order = np.flatnonzero(~np.isnan(values.diagonal()))  # a damaged task has none
    if len(order) > 2:
        pairs = values[np.ix_(order, order)][np.triu_indices(len(order), 1)]
        order = order[leaves_list(linkage(pairs, "average", optimal_ordering=len(order) <= _MOST_LABELS))]
    image = ax.imshow(values[np.ix_(order, order)], cmap="viridis", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="distance", shrink=0.8)
    shown = range(0, len(order), len(order) // _MOST_LABELS + 1)
    labels: dict[str, Any] = {"labels": [names[order[place]] for place in shown], "fontsize": 7, "parse_math": False}
    ax.set_xticks(shown, rotation=45, ha="right", rotation_mode="anchor", **labels)
    ax.set_yticks(shown, **labels)
    return ax


def plot_distances(ax: Axes, distance: MDPDistance) -> Axes:
    """The matrix of state distances, for MDPs of any kind, with each target state's nearest source state marked."""
    image = ax.imshow(distance.states, aspect="auto", cmap="viridis", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="distance")
    ax.plot(distance.nearest(), ".", color="red", markersize=4, label="nearest source state")
    ax.set(xlabel="target state", ylabel="source state")
    ax.legend(fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    return ax
