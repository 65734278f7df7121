"""Values on the map of one of our grids."""

from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from numpy.typing import ArrayLike

from gym_transfer.embedding.base import Embedding
from gym_transfer.envs.grid import GridEnv
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.similarity import MDPDistance

# These are shades of grey, from 0 for black to 1 for white.
WALL = 0.25
NO_ROUTE = 0.85
_UNSEEN = 1.0


def grid_of(env: gym.Env) -> GridEnv:
    base = env.unwrapped
    if not isinstance(base, GridEnv):
        raise TypeError(f"env must be one of our grid environments, whose map can be drawn; got {base}")
    return base


def plot_map(ax: Axes, env: gym.Env, colors: ArrayLike | None = None) -> Axes:
    """The map with its starts, goals and holes. ``colors`` gives each state an RGB colour."""
    base = grid_of(env)
    layout = base.layout
    floor = np.ones((layout.n_states, 3)) if colors is None else np.asarray(colors)[:, :3]
    ax.imshow(layout.to_grid(floor, fill=WALL), interpolation="nearest")
    marks: list[tuple[Any, str]] = [(base.task.goals, "G"), (np.flatnonzero(layout.holes), "H")]
    if base.start != "random":
        marks.append((base.task.starts, "S"))
    box = {"boxstyle": "circle,pad=0.1", "facecolor": "white", "linewidth": 0.5}
    for states, letter in marks:
        for row, column in layout.cells[states]:
            ax.text(column, row, letter, ha="center", va="center", fontsize=7, weight="bold", bbox=box)
    ax.set(xticks=[], yticks=[])
    return ax


def plot_heatmap(ax: Axes, env: gym.Env, values: ArrayLike, label: str = "", log: bool = False) -> Axes:
    """One value for each state, on the map. NaN is white, and so is 0 on a ``log`` scale."""
    grid = grid_of(env).layout.to_grid(np.asarray(values, dtype=float))
    plot_map(ax, env)
    is_blank = ~(grid > 0) if log else np.isnan(grid)
    shown = np.ma.masked_where(is_blank, grid)
    if shown.count():
        image = ax.imshow(shown, cmap="viridis", norm=LogNorm() if log else None, interpolation="nearest")
        ax.figure.colorbar(image, ax=ax, label=label, shrink=0.8)
    return ax


def _visits(env: gym.Env, graph: TransitionGraph) -> np.ndarray:
    base = grid_of(env)
    return np.array([graph.count(base.observe(state)) for state in range(base.layout.n_states)])


def plot_visits(ax: Axes, env: gym.Env, graph: TransitionGraph) -> Axes:
    """The visit counts in a bonus wrapper's or an embedding's ``graph``. Cells never visited are white."""
    return plot_heatmap(ax, env, _visits(env, graph), "visits", log=True)


def plot_bonus(ax: Axes, env: gym.Env, graph: TransitionGraph) -> Axes:
    """The bonus ρ that each cell would pay for its first visit in a new episode."""
    return plot_heatmap(ax, env, 1 / np.sqrt(_visits(env, graph) + 1), "bonus ρ", log=True)


def plot_embedding(ax: Axes, env: gym.Env, embedding: Embedding) -> Axes:
    """The embedding's three main directions as red, green and blue. Cells that it has not learned are white."""
    base = grid_of(env)
    keys = [embedding.key(base.observe(state)) for state in range(base.layout.n_states)]
    nodes = np.array([embedding.graph.nodes.get(key, len(embedding.vectors)) for key in keys])
    known = nodes < len(embedding.vectors)
    colors = np.full((len(nodes), 3), _UNSEEN)
    if known.any():
        vectors = embedding.vectors[nodes[known]]
        components, _, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
        main = components[:, :3]
        # The colours stay clear of black and white, which mark walls and cells that were not learned.
        colors[known, : main.shape[1]] = 0.1 + 0.85 * (main - main.min(axis=0)) / (np.ptp(main, axis=0) + 1e-12)
    return plot_map(ax, env, colors)


def plot_matching(
    source_ax: Axes, target_ax: Axes, source: gym.Env, target: gym.Env, distance: MDPDistance
) -> tuple[Axes, Axes]:
    """Colour the source's cells by their steps to its goal, and each target cell like its nearest source cell.

    Light grey are the source's cells that cannot reach the goal, and the target's that are nearest to such a cell.
    """
    source_grid = grid_of(source)
    target_grid = grid_of(target)
    shape = (distance.source.n_states, distance.target.n_states)
    if shape != (source_grid.mdp_size, target_grid.mdp_size):
        raise ValueError(f"distance has shape {shape}, which does not fit these two maps")
    steps = source_grid.layout.distances(source_grid.task.goals)
    reachable = np.isfinite(steps)
    shares = np.where(reachable, steps, 0) / steps[reachable].max()
    source_colors: Any = colormaps["turbo"](shares * 0.85 + 0.1)  # the ends of the colour map are too dark
    source_colors[~reachable] = NO_ROUTE

    color_of_state = np.full((source_grid.mdp_size, 4), NO_ROUTE)
    color_of_state[source_grid.mdp_states] = source_colors
    target_colors = color_of_state[distance.nearest()[target_grid.mdp_states]]
    return plot_map(source_ax, source, source_colors), plot_map(target_ax, target, target_colors)
