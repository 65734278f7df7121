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
def _gather(out: np.ndarray, e: Bands, u: int, columns: np.ndarray) -> None:
    """Look up the distances from row ``u`` to some columns."""
    low = e.low[u]
    high = e.high[u]
    band = e.values[e.offsets[u] + low : e.offsets[u] + high]
    if len(band) == len(e.of_columns):  # the row is stored whole
        for i in range(len(columns)):
            out[i] = band[columns[i]]
        return
    beyond_band = e.of_rows[u]
    for i in range(len(columns)):
        v = columns[i]
        if v < low:
            out[i] = e.of_columns[v]
        elif v < high:
            out[i] = band[np.uint64(v - low)]
        else:
            out[i] = beyond_band


@inlined
def _raise_to(values: np.ndarray, others: np.ndarray, width: int) -> None:
    for v in range(width):
        values[v] = others[v] if others[v] > values[v] else values[v]


@inlined
def deterministic_row(
    out: np.ndarray, u: int, first: int, e: Bands, source: Actions, target: Columns, how: Recursion, space: np.ndarray
) -> None:
    """Fill ``out`` with the new row ``u`` from column ``first`` on, when every action has one outcome.

    ``space`` has three rows more than the target has actions. Each inner loop runs along the row and chooses by a
    conditional expression, because the compiler vectorises that, and not ``min`` or ``max``.
    """
    width = len(out)
    last = first + width
    n_actions = len(target.ends)
    between_successors = space[0]
    nearest_to_ours = space[1]  # the least x from one action of ours to any of theirs
    hausdorff = space[2]
    for v in range(width):
        hausdorff[v] = -np.inf
    for b in range(n_actions):
        nearest_to_theirs = space[3 + b]  # the least x from any action of ours to their action b
        for v in range(width):
            nearest_to_theirs[v] = np.inf

    for a in range(source.first[u + 1] - source.first[u]):
        reward = source.rewards[source.first[u] + a]
        for v in range(width):
            nearest_to_ours[v] = np.inf
        partners = range(a, a + 1) if how.matched else range(n_actions)
        for b in partners:
            _gather(between_successors, e, source.ends[source.first[u] + a], target.ends[b, first:last])
            their_rewards = target.rewards[b, first:last]
            nearest_to_theirs = space[3 + b]
            for v in range(width):
                x = how.weight * abs(reward - their_rewards[v]) + how.c * between_successors[v]
                nearest_to_ours[v] = x if x < nearest_to_ours[v] else nearest_to_ours[v]
                nearest_to_theirs[v] = x if x < nearest_to_theirs[v] else nearest_to_theirs[v]
        _raise_to(hausdorff, nearest_to_ours, width)

    for b in range(n_actions):
        _raise_to(hausdorff, space[3 + b], width)
    for v in range(width):
        out[v] = how.scale * hausdorff[v]


@kernel(_nrt=False)
def sweep_deterministic(
    tiles: np.ndarray,
    sweep: int,
    old: Bands,
    new: np.ndarray,
    stamps: np.ndarray,
    source: Actions,
    target: Columns,
    how: Recursion,
    space: np.ndarray,
) -> None:
    """Sweep when every action has one outcome. ``stamps`` has one for each row."""
    for tile in range(len(tiles)):
        first = tiles[tile, 2]
        last = tiles[tile, 3]
        for u in range(tiles[tile, 0], tiles[tile, 1]):
            if is_due(u, source, stamps, sweep):
                deterministic_row(new[u, first:last], u, first, old, source, target, how, space)


@kernel(_nrt=False)
def commit(
    tiles: np.ndarray, sweep: int, old: np.ndarray, new: np.ndarray, stamps: np.ndarray, atol: float, rtol: float
) -> bool:
    """Copy tiles from ``new`` to ``old``, stamp what changed, and return whether any entry passed the tolerance."""
    n_unstable = 0
    stamp = sweep & 255
    for tile in range(len(tiles)):
        first = tiles[tile, 2]
        last = tiles[tile, 3]
        for u in range(tiles[tile, 0], tiles[tile, 1]):
            before = old[u, first:last]
            after = new[u, first:last]
            n_different = 0
            for v in range(len(before)):
                n_different += after[v] != before[v]
                n_unstable += abs(after[v] - before[v]) > atol + rtol * abs(before[v])
            if n_different == 0:
                continue
            if stamps.shape[1] == 1:  # there is one stamp for the whole row
                stamps[u, 0] = stamp
            else:
                for v in range(len(before)):
                    stamps[u, first + v] = stamp if after[v] != before[v] else stamps[u, first + v]
            for v in range(len(before)):
                before[v] = after[v]
    return n_unstable > 0
