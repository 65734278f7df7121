"""The recursion that SS2 and Song share, on tiles of pairs of states, and its deterministic kernel.

    x(α, β) = weight |r_α − r_β| + c EMD(p_α, p_β; old)
    new(u, v) = scale Hausdorff(actions of u, actions of v; x)

With ``matched``, only actions of the same index are compared, and the Hausdorff distance is their largest x. A tile is
a row of (first u, last u + 1, first v, last v + 1). A *stamp* is the sweep, modulo 256, in which something last
changed: what has no freshly stamped input is not computed again.
"""

from typing import NamedTuple

import numpy as np

from gym_transfer._jit import inlined, kernel
from gym_transfer.similarity.actions import Actions, Columns, Recursion


class Bands(NamedTuple):
    """Distances of which row u stores columns ``low[u]:high[u]`` only, column v at ``values[offsets[u] + v]``.

    To the left of that band, a distance is the column's own; to the right, the row's.
    """

    values: np.ndarray
    offsets: np.ndarray
    low: np.ndarray
    high: np.ndarray
    of_rows: np.ndarray
    of_columns: np.ndarray


@inlined
def is_fresh(stamp: int, sweep: int) -> bool:
    """Whether a stamp is from this sweep or the one before."""
    return (sweep - stamp) & 255 <= 1


@inlined
def is_due(u: int, source: Actions, stamps: np.ndarray, sweep: int) -> bool:
    """Whether a row that row ``u`` reads has a fresh stamp."""
    due = False
    for way in range(source.start[source.first[u]], source.start[source.first[u + 1]]):
        due |= is_fresh(stamps[source.ends[way]], sweep)
    return due


@inlined
def deterministic_row(
    out: np.ndarray, u: int, first: int, e: Bands, source: Actions, target: Columns, how: Recursion, space: np.ndarray
) -> None:
    """Fill ``out`` with the new row ``u`` from column ``first`` on, when every action has one outcome.

    Each inner loop runs along the row, and so vectorises. ``space`` has three rows more than the target has actions.
    """
    m, last, n_actions, weight, c = len(out), first + len(out), len(target.ends), how.weight, how.c
    x, nearest, farthest = space[0], space[1], space[2]
    for v in range(m):
        farthest[v] = -np.inf
    for b in range(n_actions):
        column = space[3 + b]
        for v in range(m):
            column[v] = np.inf
    for a in range(source.first[u + 1] - source.first[u]):
        end, reward = source.ends[source.first[u] + a], source.rewards[source.first[u] + a]
        low, high, own = e.low[end], e.high[end], e.of_rows[end]
        band = e.values[e.offsets[end] + low : e.offsets[end] + high]
        for v in range(m):
            nearest[v] = np.inf
        for b in range(a, a + 1) if how.matched else range(n_actions):
            successors, paid, column = target.ends[b, first:last], target.rewards[b, first:last], space[3 + b]
            if len(band) == len(e.of_columns):
                for v in range(m):
                    x[v] = band[successors[v]]
            else:
                for v in range(m):
                    there = successors[v]
                    x[v] = e.of_columns[there] if there < low else band[np.uint64(there - low)] if there < high else own
            for v in range(m):
                cost = weight * abs(reward - paid[v]) + c * x[v]
                nearest[v] = cost if cost < nearest[v] else nearest[v]
                column[v] = cost if cost < column[v] else column[v]
        for v in range(m):
            farthest[v] = nearest[v] if nearest[v] > farthest[v] else farthest[v]
    for b in range(n_actions):
        column = space[3 + b]
        for v in range(m):
            farthest[v] = column[v] if column[v] > farthest[v] else farthest[v]
    for v in range(m):
        out[v] = how.scale * farthest[v]


@kernel()
def sweep_deterministic(
    tiles: np.ndarray,
    sweep: int,
    old: Bands,
    new: np.ndarray,
    stamps: np.ndarray,
    source: Actions,
    target: Columns,
    how: Recursion,
) -> None:
    """Sweep when every action has one outcome. ``stamps`` has one for each row."""
    space = np.empty((3 + len(target.ends), (tiles[:, 3] - tiles[:, 2]).max()))
    for top, bottom, first, last in tiles:
        for u in range(top, bottom):
            if is_due(u, source, stamps, sweep):
                deterministic_row(new[u, first:last], u, first, old, source, target, how, space)


@kernel(_nrt=False)
def commit(
    tiles: np.ndarray, sweep: int, old: np.ndarray, new: np.ndarray, stamps: np.ndarray, atol: float, rtol: float
) -> bool:
    """Copy tiles from ``new`` to ``old``, stamp what changed, and return whether any entry passed the tolerance."""
    unstable = 0
    for tile in range(len(tiles)):
        first, last = tiles[tile, 2], tiles[tile, 3]
        for u in range(tiles[tile, 0], tiles[tile, 1]):
            before, after, different = old[u, first:last], new[u, first:last], 0
            for v in range(len(before)):
                different += after[v] != before[v]
                unstable += abs(after[v] - before[v]) > atol + rtol * abs(before[v])
            if different and stamps.shape[1] == 1:
                stamps[u, 0] = sweep & 255
            for v in range(len(before) if different and stamps.shape[1] > 1 else 0):
                stamps[u, first + v] = sweep & 255 if after[v] != before[v] else stamps[u, first + v]
            for v in range(len(before) if different else 0):
                before[v] = after[v]
    return unstable > 0
