"""The places of a learned world, and a route between them."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from gym_transfer.graphs.layout import node_positions
from gym_transfer.plots.any_world import plot_world
from gym_transfer.states import batches
from gym_transfer.worlds.places.perception.inputs import Part
from gym_transfer.worlds.places.planning.plan import Plan
from gym_transfer.worlds.places.world import LearnedWorld

_TILES_PER_ROW = 1.2  # times the root of their number


def plot_places(ax: Axes, world: LearnedWorld, plan: Plan | None = None, start: Any = None) -> Axes:
    """The places and their edges, laid out by their hop distances, since the world knows no positions.

    With a ``plan``, places are coloured by their value, and those without a route are grey. With a ``start``
    observation too, the route from there is drawn, and its places are numbered as in `plot_route`.
    """
    if not isinstance(world, LearnedWorld):
        raise TypeError(f"world must be a LearnedWorld, got {world!r}; plot_plan draws a WorldModel")
    planner = world.planner()
    if start is not None and plan is None:
        raise ValueError("a route from start needs a plan")
    if plan is not None and plan.place_map.fingerprint != planner.place_map.fingerprint:
        raise ValueError("the plan has other places than this world, which may have been fitted since; plan again")
    graph = planner.moves.graph(world.n_places)
    positions = node_positions(graph)
    edges = np.array(graph.edges, dtype=int).reshape(-1, 2)
    ax.add_collection(LineCollection(list(positions[edges]), colors="0.85", linewidths=0.4, zorder=0))
    size = min(40, 6000 / world.n_places)
    x, y = positions.T
    ax.scatter(x, y, s=size, color="0.6", linewidths=0)
    ax.set(xticks=[], yticks=[])
    ax.set_aspect("equal", adjustable="datalim")
    if plan is None:
        return ax

    covered = plan.covered
    dots = ax.scatter(x[covered], y[covered], s=size, c=plan.values[covered], cmap="viridis", linewidths=0)
    ax.figure.colorbar(dots, ax=ax, label="value", shrink=0.8)
    if start is not None:
        route = positions[plan.route(start)]
        ax.plot(*route.T, ".-", color="red", linewidth=1.5)
        for number in {*range(0, len(route) - 2, 5), len(route) - 1}:
            ax.annotate(str(number + 1), route[number], xytext=(5, 5), textcoords="offset points", weight="bold")
    return ax


@plot_world.register(LearnedWorld)
def _plot_learned(world: LearnedWorld, ax: Axes, plan: Plan, env: Any = None, goals: Any = ()) -> Axes:
    return plot_places(ax, world, plan)


def plot_route(ax: Axes, plan: Plan, start: Any) -> Axes:
    """A recorded observation of each place on the route from ``start``.

    Pictures are shown side by side. Other observations are shown as rows of numbers, each scaled to its own range.
    """
    place_map = plan.place_map
    route = np.array(plan.route(start))
    examples = batches.select(place_map.examples, route * place_map.n_examples)
    pictures = [part for part in place_map.features.parts if part.is_picture]
    if pictures:
        _show_tiles(ax, _as_images(pictures[0], examples))
        return ax

    every_example = np.hstack([part.read(place_map.examples) for part in place_map.features.parts])
    spans = np.ptp(every_example, axis=0)
    scaled = (every_example[route * place_map.n_examples] - every_example.min(axis=0)) / np.where(spans, spans, 1)
    extent = (-0.5, scaled.shape[1] - 0.5, len(route) + 0.5, 0.5)
    ax.imshow(scaled, aspect="auto", interpolation="nearest", vmin=0, vmax=1, extent=extent)
    ax.locator_params(integer=True)
    ax.set(xlabel="number in the observation", ylabel="place on the route")
    return ax


def _as_images(part: Part, examples: Any) -> np.ndarray:
    """Return RGB images from 0 to 1, as the world reads them. Any but three channels are averaged."""
    pictures = part.pictures(examples)
    if pictures.shape[3] != 3:
        pictures = pictures.mean(axis=3, keepdims=True).repeat(3, axis=3)
    return (pictures - pictures.min()) / (np.ptp(pictures) or 1)


def _show_tiles(ax: Axes, images: np.ndarray) -> None:
    count, height, width, _ = images.shape
    n_columns = min(count, math.ceil(_TILES_PER_ROW * math.sqrt(count)))
    row_height = 1.3 * height
    column_width = 1.08 * width
    for number, image in enumerate(images):
        row, column = divmod(number, n_columns)
        left = column * column_width
        top = row * row_height
        ax.imshow(image, extent=(left, left + width, top + height, top), interpolation="nearest")
        ax.text(left, top, str(number + 1), va="bottom", fontsize=7)
    ax.set(xlim=(0, n_columns * column_width), ylim=(math.ceil(count / n_columns) * row_height, height - row_height))
    ax.set_axis_off()
