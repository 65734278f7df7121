"""Hop distances in a fixed graph. SciPy is imported on first use, because ``gym.make`` should not pay for it."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class FarPair(NamedTuple):
    """Two nodes that lie far apart, and the hops between them."""

    first: int
    second: int
    hops: int


def edge_matrix(origins: ArrayLike, ends: ArrayLike, n_nodes: int) -> "csr_array":
    """Return the sparse matrix that has a positive entry for each edge from ``origins[i]`` to ``ends[i]``."""
    from scipy.sparse import csr_array

    rows = np.asarray(origins, dtype=np.int32)
    columns = np.asarray(ends, dtype=np.int32)
    return csr_array((np.ones(len(rows)), (rows, columns)), shape=(n_nodes, n_nodes))


def hop_distances(graph: "csr_array", sources: int | np.ndarray) -> np.ndarray:
    """Return the hops from the nearest of ``sources`` to each node. They are infinite where there is no path.

    >>> hop_distances(edge_matrix([0, 1], [1, 2], 4), 0).tolist()
    [0.0, 1.0, 2.0, inf]
    """
    from scipy.sparse.csgraph import dijkstra

    return dijkstra(graph, indices=sources, unweighted=True, min_only=True)


def strong_parts(graph: "csr_array") -> np.ndarray:
    """Return a number for each node. Two nodes have the same one if each has a path to the other."""
    from scipy.sparse.csgraph import connected_components

    return connected_components(graph, connection="strong")[1]


def far_pair(graph: "csr_array", start: int) -> FarPair:
    """Go to the node farthest from ``start``, and from there to the farthest again.

    In an undirected graph, the result is at least half the diameter of the part that holds ``start``.
    """
    first = int(_finite_hops(graph, start).argmax())
    hops = _finite_hops(graph, first)
    second = int(hops.argmax())
    return FarPair(first, second, int(hops[second]))


def _finite_hops(graph: "csr_array", start: int) -> np.ndarray:
    return np.nan_to_num(hop_distances(graph, start), posinf=-1)
