"""A map of a continuous space: the cells that the agent has been in, and which followed which."""

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_transfer import storage
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.graphs.routes import Routes

Point = tuple[float, ...]


def as_point(name: str, value: Any, size: int | None = None) -> Point:
    """Return ``value`` as a tuple of finite floats, ``size`` of them if that is given."""
    try:
        array = np.atleast_1d(np.asarray(value, dtype=float))
    except (TypeError, ValueError):
        array = np.zeros(0)
    wanted_size = size or max(array.size, 1)
    if array.shape != (wanted_size,):
        raise ValueError(f"{name} must be a vector of {size or 'one or more'} numbers, got {value!r}")
    point = tuple(array.tolist())
    if not all(map(math.isfinite, point)):
        raise ValueError(f"{name} holds NaN or infinity, got {value!r}; has the simulation diverged?")
    return point


def cell_sides(cell: Any, size: int | None = None) -> Point:
    """Return a cell's side along each of ``size`` axes."""
    problem = f"cell must be a positive length, or one for each of the position's axes; got {cell!r}"
    try:
        is_one_length = size and np.ndim(cell) == 0
        sides = as_point("cell", np.full(size or 1, cell) if is_one_length else cell, size)
    except ValueError:
        raise ValueError(problem) from None
    if min(sides) <= 0 or isinstance(cell, bool | str):
        raise ValueError(problem)
    return sides


class CellGraph(TransitionGraph):
    """A `TransitionGraph` whose states are cells of a regular grid, each with the mean of the positions seen in it.

    Args:
        cell: A cell's side along each axis.

    >>> graph, node = CellGraph([1.0, 1.0]), None
    >>> for position in [(0.2, 0.5), (0.8, 0.5), (1.5, 0.5), (1.5, 1.5)]:
    ...     node = graph.visit(node, position)
    >>> graph.route((0.1, 0.1), (1.9, 1.9)).tolist()
    [[0.1, 0.1], [1.5, 0.5], [1.9, 1.9]]
    """

    _KIND = "cells"
    _COARSER = "choose a larger cell, or a position of fewer axes"

    def __init__(self, cell: ArrayLike) -> None:
        super().__init__()
        self.cell = cell_sides(cell)
        self.means: list[Point] = []

    @property
    def positions(self) -> np.ndarray:
        """The mean position in each cell, shape (nodes, axes)."""
        return np.array(self.means).reshape(-1, len(self.cell))

    def key(self, position: Point) -> tuple[int, ...]:
        """The key of the cell that holds a position."""
        return tuple([math.floor(x / side) for x, side in zip(position, self.cell, strict=True)])

    def node(self, key: Any) -> int:
        if key not in self.nodes:
            self.means.append(tuple((index + 0.5) * side for index, side in zip(key, self.cell, strict=True)))
        return super().node(key)

    def visit(self, previous: int | None, position: Point) -> int:
        """Count an arrival at ``position`` from the node ``previous`` (``None`` at a reset), and return its node."""
        node = self.arrive(previous, self.key(position))
        self._blend(node, position, 1)
        return node

    def _blend(self, node: int, position: Point, visits: int) -> None:
        """Move a mean towards the position of the node's latest ``visits``."""
        share = visits / max(self.visits[node], 1)
        self.means[node] = tuple([old + share * (x - old) for old, x in zip(self.means[node], position, strict=True)])

    def locate(self, position: Point, among: Iterable[int] | None = None) -> int:
        """The node of a position's cell, or else the nearest; one of ``among``, if that is given."""
        if among is None:
            node = self.nodes.get(self.key(position))
            if node is not None:
                return node
            among = range(self.n_states)
        return min(among, key=lambda node: math.dist(self.means[node], position))

    def unjoined(self, node: int) -> list[tuple[int, ...]]:
        """The keys of the cells beside a node's, along each axis, to which no edge joins it."""
        key: Any = self.keys[node]
        joined = {self.keys[other] for other in self.outgoing[node] | self.incoming[node]}
        beside = [(*key[:axis], key[axis] + way, *key[axis + 1 :]) for axis in range(len(key)) for way in (-1, 1)]
        return [other for other in beside if other not in joined]

    def follow(self, routes: Routes, node: int, position: Point) -> Iterator[int]:
        """The nodes after ``node`` on a shortest route, for an agent at ``position``. Of equal hops, the shortest."""
        closer = routes.closer(node)
        while closer:
            node = self.locate(position, closer)
            yield node
            position = self.means[node]
            closer = routes.closer(node)

    def route(self, start: ArrayLike, goal: ArrayLike) -> np.ndarray:
        """The points of a shortest known route, ends included, shape (points, axes).

        Raises:
            ValueError: If no route is known. A point outside the known cells counts as in the nearest.
        """
        first = as_point("start", start, len(self.cell))
        last = as_point("goal", goal, len(self.cell))
        if self.n_states:
            routes = Routes(self, False, [self.locate(last)])
            node = self.locate(first)
            if node in routes.hops():
                means = [self.means[next_node] for next_node in self.follow(routes, node, first)]
                return np.array([first, *means[:-1], last])  # the goal itself stands for its cell
        raise ValueError(f"no route is known from {first} to {last}; let the agent explore for longer")

    def merge(self, other: TransitionGraph) -> None:
        if not isinstance(other, CellGraph) or other.cell != self.cell:
            raise ValueError(f"a graph of cells {self.cell} cannot take in one of {getattr(other, 'cell', 'states')}")
        super().merge(other)
        key: Hashable
        for key, mean, visits in zip(other.keys, other.means, other.visits, strict=True):
            self._blend(self.nodes[key], mean, visits)

    def to_parts(self) -> storage.Parts:
        header, arrays = super().to_parts()
        return storage.Parts(header | {"arguments": {"cell": self.cell}}, arrays | {"means": self.positions})

    @classmethod
    def from_parts(cls, header: dict[str, Any], arrays: storage.Arrays) -> "CellGraph":
        graph = super().from_parts(header, arrays)
        if arrays["means"].shape != graph.positions.shape or not np.isfinite(arrays["means"]).all():
            raise ValueError("the positions do not fit the cells")
        graph.means = list(map(tuple, arrays["means"].tolist()))
        return graph
