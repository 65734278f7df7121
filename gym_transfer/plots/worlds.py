"""Plans and routes in a world's graph."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike

from gym_transfer.envs.grid import GridEnv
from gym_transfer.graphs.cells import CellGraph
from gym_transfer.graphs.counts import likeliest
from gym_transfer.graphs.layout import node_positions
from gym_transfer.mdp import QTable
from gym_transfer.plots.any_world import plot_world
from gym_transfer.plots.maps import NO_ROUTE, WALL, grid_of
from gym_transfer.worlds.counted.model import WorldModel


def plot_plan(ax: Axes, world: WorldModel, plan: QTable, env: gym.Env | None = None, goals: Sequence[Any] = ()) -> Axes:
    """A plan in its world. Each covered state is coloured by its value, and points where its action most often led.

    States that the plan does not cover are grey, and the ``goals`` are red stars. If ``env`` is a grid of ours, the
    states lie on its map. Otherwise they lie at their coordinates if they have two, or else by their hop distances.
    """
    if env is not None and isinstance(env.unwrapped, GridEnv):
        positions = _positions_on_map(world, env)
        layout = grid_of(env).layout
        ax.imshow(layout.to_grid(np.ones((layout.n_states, 3)), fill=WALL), interpolation="nearest")
    else:
        positions = node_positions(world.graph)
        edges = np.array(world.graph.edges, dtype=int).reshape(-1, 2)
        ax.add_collection(LineCollection(list(positions[edges]), colors=str(NO_ROUTE), linewidths=0.5, zorder=0))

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


@plot_world.register(WorldModel)
def _plot_counted(
    world: WorldModel, ax: Axes, plan: QTable, env: gym.Env | None = None, goals: Sequence[Any] = ()
) -> Axes:
    return plot_plan(ax, world, plan, env, goals)


def _positions_on_map(world: WorldModel, env: gym.Env) -> np.ndarray:
    """Return the column and the row of each node."""
    base = grid_of(env)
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
