"""Pictures. Each function draws on a Matplotlib axis that you pass in, and returns it."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from numpy.typing import ArrayLike

from gym_transfer import _bootstrap
from gym_transfer.embedding.base import Embedding
from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp import QTable
from gym_transfer.similarity import MDPDistance
from gym_transfer.world.cells import CellGraph
from gym_transfer.world.counts import likeliest
from gym_transfer.world.graph import TransitionGraph
from gym_transfer.world.layout import node_positions
from gym_transfer.world.model import WorldModel

# Matplotlib leaves a name that begins with an underscore out of a legend. Such a curve is marked with this id.
_HIDDEN = "curve"
_MOST_LABELS = 50
_LINE_STYLES = ("-", "--", "-.")
# These are shades of grey, from 0 for black to 1 for white.
_WALL = 0.25
_NO_ROUTE = 0.85
_UNSEEN = 1.0


def _grid(env: gym.Env) -> GridEnv:
    base = env.unwrapped
    if not isinstance(base, GridEnv):
        raise TypeError(f"env must be one of our grid environments, whose map can be drawn; got {base}")
    return base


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
        style = _LINE_STYLES[number % len(_LINE_STYLES)]  # curves often coincide, and would hide each other
        (line,) = ax.plot(steps, runs.mean(axis=0), style, color=color, label=name.replace("$", r"\$"))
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


def plot_map(ax: Axes, env: gym.Env, colors: ArrayLike | None = None) -> Axes:
    """The map with its starts, goals and holes. ``colors`` gives each state an RGB colour."""
    base = _grid(env)
    layout = base.layout
    floor = np.ones((layout.n_states, 3)) if colors is None else np.asarray(colors)[:, :3]
    ax.imshow(layout.to_grid(floor, fill=_WALL), interpolation="nearest")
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
    grid = _grid(env).layout.to_grid(np.asarray(values, dtype=float))
    plot_map(ax, env)
    is_blank = ~(grid > 0) if log else np.isnan(grid)
    shown = np.ma.masked_where(is_blank, grid)
    if shown.count():
        image = ax.imshow(shown, cmap="viridis", norm=LogNorm() if log else None, interpolation="nearest")
        ax.figure.colorbar(image, ax=ax, label=label, shrink=0.8)
    return ax


def _visits(env: gym.Env, graph: TransitionGraph) -> np.ndarray:
    base = _grid(env)
    return np.array([graph.count(base.observe(state)) for state in range(base.layout.n_states)])


def plot_visits(ax: Axes, env: gym.Env, graph: TransitionGraph) -> Axes:
    """The visit counts in a bonus wrapper's or an embedding's ``graph``. Cells never visited are white."""
    return plot_heatmap(ax, env, _visits(env, graph), "visits", log=True)


def plot_bonus(ax: Axes, env: gym.Env, graph: TransitionGraph) -> Axes:
    """The bonus ρ that each cell would pay for its first visit in a new episode."""
    return plot_heatmap(ax, env, 1 / np.sqrt(_visits(env, graph) + 1), "bonus ρ", log=True)


def plot_embedding(ax: Axes, env: gym.Env, embedding: Embedding) -> Axes:
    """The embedding's three main directions as red, green and blue. Cells that it has not learned are white."""
    base = _grid(env)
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


def plot_plan(ax: Axes, world: WorldModel, plan: QTable, env: gym.Env | None = None, goals: Sequence[Any] = ()) -> Axes:
    """A plan in its world. Each covered state is coloured by its value, and points where its action most often led.

    States that the plan does not cover are grey, and the ``goals`` are red stars. If ``env`` is a grid of ours, the
    states lie on its map. Otherwise they lie at their coordinates if they have two, or else by their hop distances.
    """
    if env is not None and isinstance(env.unwrapped, GridEnv):
        positions = _positions_on_map(world, env)
        layout = _grid(env).layout
        ax.imshow(layout.to_grid(np.ones((layout.n_states, 3)), fill=_WALL), interpolation="nearest")
    else:
        positions = node_positions(world.graph)
        edges = np.array(world.graph.edges, dtype=int).reshape(-1, 2)
        ax.add_collection(LineCollection(list(positions[edges]), colors=str(_NO_ROUTE), linewidths=0.5, zorder=0))

    rows = plan.rows(world.graph.keys)
    is_covered = rows >= 0
    if plan.covered is not None:
        is_covered &= plan.covered[rows]
    goal_nodes = [world.graph.nodes[key] for key in map(world.key, goals) if key in world.graph.nodes]
    is_acting = is_covered.copy()
    is_acting[goal_nodes] = False
    acting = np.flatnonzero(is_acting)

    size = min(60, 8000 / world.n_states)
    x, y = positions.T
    ax.scatter(x[~is_covered], y[~is_covered], s=size, color="0.7", linewidths=0)
    dots = ax.scatter(x[acting], y[acting], s=size, c=plan[rows[acting]].max(axis=1), cmap="viridis", linewidths=0)
    ax.figure.colorbar(dots, ax=ax, label="value", shrink=0.8)
    successors = _greedy_successors(world, acting, plan[rows[acting]].argmax(axis=1))
    arrows = 0.75 * (positions[successors] - positions[acting])
    width = min(0.005, 0.05 / world.n_states**0.5)
    ax.quiver(*positions[acting].T, *arrows.T, angles="xy", scale_units="xy", scale=1, width=width, minlength=0)
    ax.scatter(x[goal_nodes], y[goal_nodes], s=max(4 * size, 80), marker="*", color="red", zorder=3)
    ax.set(xticks=[], yticks=[])
    return ax


def _positions_on_map(world: WorldModel, env: gym.Env) -> np.ndarray:
    """Return the column and the row of each node."""
    base = _grid(env)
    world.check_fits(base.observation_space, base.action_space)
    state_of_key = {world.key(base.observe(state)): state for state in range(base.layout.n_states)}
    if not state_of_key.keys() >= world.graph.nodes.keys():
        raise ValueError("the world has states that this environment's map lacks; pass the one that it was learned in")
    states = [state_of_key[key] for key in world.graph.keys]
    return base.layout.cells[states][:, ::-1].astype(float)


def _greedy_successors(world: WorldModel, nodes: np.ndarray, columns: np.ndarray) -> list[int]:
    """Return where each node's action most often led, or the node itself if that is not known."""
    successors = []
    for node, column in zip(nodes.tolist(), columns.tolist(), strict=True):
        counts = world.counts.dynamics(node * world.counts.n_actions + column)
        successors.append(likeliest(counts) if counts else node)
    return successors


def plot_waypoints(ax: Axes, graph: CellGraph, start: ArrayLike | None = None, goal: ArrayLike | None = None) -> Axes:
    """A waypoint wrapper's ``graph`` in its first two axes, and the route from ``start`` to ``goal`` if they are given.

    An edge through a wall shows that the cells are too wide.
    """
    if not isinstance(graph, CellGraph):
        raise TypeError(f"graph must be the graph of Waypoints or VecWaypoints, got {graph!r}")

    def plane(points: np.ndarray) -> np.ndarray:
        return np.pad(points, ((0, 0), (0, 1)))[:, :2]

    points = plane(graph.positions)
    ax.add_collection(LineCollection(list(points[np.array(graph.edges, dtype=int)]), color="0.75", linewidth=0.7))
    ax.plot(*points.T, ".", color="0.4", markersize=3)
    if start is not None or goal is not None:
        route = plane(graph.route(start, goal))  # type: ignore[arg-type]
        ax.plot(*route.T, color="C3", label="route")
        ax.plot(*route[0], "o", color="C0", label="start")
        ax.plot(*route[-1], "*", color="C2", markersize=12, label="goal")
        ax.legend(fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    has_two_axes = len(graph.cell) > 1
    has_square_cells = has_two_axes and graph.cell[0] == graph.cell[1]
    ax.set(xlabel="position[0]", ylabel="position[1]" if has_two_axes else "")
    ax.set_aspect("equal" if has_square_cells else "auto")
    return ax


def plot_matching(
    source_ax: Axes, target_ax: Axes, source: gym.Env, target: gym.Env, distance: MDPDistance
) -> tuple[Axes, Axes]:
    """Colour the source's cells by their steps to its goal, and each target cell like its nearest source cell.

    Light grey are the source's cells that cannot reach the goal, and the target's that are nearest to such a cell.
    """
    source_grid = _grid(source)
    target_grid = _grid(target)
    shape = (distance.source.n_states, distance.target.n_states)
    if shape != (source_grid.mdp_size, target_grid.mdp_size):
        raise ValueError(f"distance has shape {shape}, which does not fit these two maps")
    steps = source_grid.layout.distances(source_grid.task.goals)
    reachable = np.isfinite(steps)
    shares = np.where(reachable, steps, 0) / steps[reachable].max()
    source_colors: Any = colormaps["turbo"](shares * 0.85 + 0.1)  # the ends of the colour map are too dark
    source_colors[~reachable] = _NO_ROUTE

    color_of_state = np.full((source_grid.mdp_size, 4), _NO_ROUTE)
    color_of_state[source_grid.mdp_states] = source_colors
    target_colors = color_of_state[distance.nearest()[target_grid.mdp_states]]
    return plot_map(source_ax, source, source_colors), plot_map(target_ax, target, target_colors)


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
