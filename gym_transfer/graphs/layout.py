"""Places in the plane for a graph's nodes, for drawing a world that has no map."""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from gym_transfer import _graphs
from gym_transfer.graphs.graph import TransitionGraph

_MOST_PIVOTS = 50


def node_positions(graph: TransitionGraph) -> np.ndarray:
    """Return a point for each node, shape (nodes, 2): its key if that is a pair of numbers, and else a laid-out one."""
    if all(map(_is_point, graph.keys)):
        return np.array(graph.keys, dtype=float)
    return _lay_out_parts(graph.adjacency())


def _is_point(key: object) -> bool:
    return isinstance(key, tuple) and len(key) == 2 and all(isinstance(part, int | float) for part in key)


def _lay_out_parts(adjacency: csr_array) -> np.ndarray:
    """Lay out each connected part in a square of its own, with the squares in rows."""
    n_parts, part_of_node = connected_components(adjacency)
    parts_per_row = math.ceil(n_parts**0.5)
    positions = np.zeros((len(part_of_node), 2))
    for part in range(n_parts):
        nodes = np.flatnonzero(part_of_node == part)
        if len(nodes) > 1:
            points = _scale_hop_distances(adjacency[nodes][:, nodes])
            positions[nodes] = 0.45 * points / np.abs(points).max()
        positions[nodes] += divmod(part, parts_per_row)
    return positions


def _scale_hop_distances(adjacency: csr_array) -> np.ndarray:
    """Pivot MDS (Brandes and Pich, 2006): classical scaling of the hops to a few nodes that lie far apart."""
    n_nodes = adjacency.shape[0]
    columns = []
    to_nearest_pivot = np.full(n_nodes, np.inf)
    for _ in range(min(n_nodes, _MOST_PIVOTS)):
        hops = _graphs.hop_distances(adjacency, int(to_nearest_pivot.argmax()))
        to_nearest_pivot = np.minimum(to_nearest_pivot, hops)
        columns.append(hops)
    squares = np.column_stack(columns) ** 2
    centered = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    directions, strengths, _ = np.linalg.svd(centered, full_matrices=False)
    return directions[:, :2] * np.sqrt(strengths[:2])
