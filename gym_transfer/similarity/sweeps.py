"""One sweep of the recursion that SS2 and Song share, over some rows of the distance matrix.

    x(α, β) = weight |r_α − r_β| + c EMD(p_α, p_β; old)
    new(u, v) = scale Hausdorff(actions of u, actions of v; x)

With ``matched``, only actions of the same index are compared, and the Hausdorff distance is their largest x.
Entries of states without actions are left as they are. Each entry depends on ``old`` alone, so rows can be shared
out among threads in any way without changing a bit of the result.
"""

from typing import NamedTuple

import numpy as np

from gym_transfer._jit import kernel
from gym_transfer.similarity.actions import Actions
from gym_transfer.similarity.simplex import first_plan, solve

NO_PLAN, NO_BOUND = -2.0, -1.0
"""Stand-ins for a pair of actions' last x, below any real one."""


class Recursion(NamedTuple):
    """The constants of the recursion."""

    weight: float
    c: float
    scale: float
    matched: bool


class Memory(NamedTuple):
    """For each pair of actions, its last exact x and its last transport plan."""

    bounds: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    flows: np.ndarray


@kernel()
def sweep_deterministic(
    states: np.ndarray,
    old: np.ndarray,
    new: np.ndarray,
    source: Actions,
    ends: np.ndarray,
    rewards: np.ndarray,
    live: np.ndarray,
    how: Recursion,
) -> None:
    """Sweep when every action has one outcome. The target comes as (actions, states) tables, so loops vectorise."""
    n_actions, m = ends.shape
    x, nearest, farthest, by_column = np.empty(m), np.empty(m), np.empty(m), np.empty((n_actions, m))
    weight, c = how.weight, how.c
    for u in states:
        farthest[:] = -np.inf
        by_column[:] = np.inf
        for a in range(source.first[u + 1] - source.first[u]):
            row, reward = old[source.ends[source.first[u] + a]], source.rewards[source.first[u] + a]
            nearest[:] = np.inf
            for b in range(a, a + 1) if how.matched else range(n_actions):
                successors, paid, column = ends[b], rewards[b], by_column[b]
                for v in range(m):
                    x[v] = row[successors[v]]
                for v in range(m):
                    cost = weight * abs(reward - paid[v]) + c * x[v]
                    nearest[v] = cost if cost < nearest[v] else nearest[v]
                    column[v] = cost if cost < column[v] else column[v]
            for v in range(m):
                farthest[v] = nearest[v] if nearest[v] > farthest[v] else farthest[v]
        for b in range(n_actions):
            column = by_column[b]
            for v in range(m):
                farthest[v] = column[v] if column[v] > farthest[v] else farthest[v]
        out, before = new[u], old[u]
        for v in range(m):
            out[v] = how.scale * farthest[v] if live[v] else before[v]


@kernel(_nrt=False)
def sweep_stochastic(
    states: np.ndarray,
    old: np.ndarray,
    new: np.ndarray,
    source: Actions,
    target: Actions,
    live: np.ndarray,
    how: Recursion,
    memory: Memory,
    remember: bool,
    slack: float,
    solved: np.ndarray,
    space: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Sweep, solving only the transport problems that can matter.

    Distances only rise from sweep to sweep. So an old x is a lower bound, and the old plan at today's costs is an upper
    bound. An action whose most promising partner is no farther than the distance so far cannot raise it;
    a rise of less than ``slack``, relative to the distance, waits until it has grown.
    Without ``remember``, ``memory`` has room for one pair of states and starts empty for each.
    """
    cost, duals, tree = space
    bounds, rows, columns, flows = memory
    for u in states:
        alpha0, n_a = source.first[u], source.first[u + 1] - source.first[u]
        for v in range(len(live)):
            best = old[u, v]
            beta0, n_b = target.first[v], target.first[v + 1] - target.first[v]
            base = alpha0 * len(target.rewards) + n_a * beta0 if remember else 0
            for pair in range(n_a * n_b if live[v] else 0):
                solved[pair] = False
                if not remember:
                    bounds[pair] = NO_PLAN
            for line in range(0 if not live[v] else n_a if how.matched else n_a + n_b):
                while True:
                    if line < n_a:
                        a, b = line, line if how.matched else 0
                        for other in range(1, 0 if how.matched else n_b):
                            b = other if bounds[base + a * n_b + other] < bounds[base + a * n_b + b] else b
                    else:
                        a, b = 0, line - n_a
                        for other in range(1, n_a):
                            a = other if bounds[base + other * n_b + b] < bounds[base + a * n_b + b] else a
                    slot = base + a * n_b + b
                    if solved[slot - base]:
                        best = max(best, bounds[slot])
                        break
                    p, q = source.start[alpha0 + a], target.start[beta0 + b]
                    k, m = source.start[alpha0 + a + 1] - p, target.start[beta0 + b + 1] - q
                    gap = how.weight * abs(source.rewards[alpha0 + a] - target.rewards[beta0 + b])
                    moved = 0.0
                    if k == 1 or m == 1:
                        for i in range(p, p + k):
                            for j in range(q, q + m):
                                moved += source.chances[i] * target.chances[j] * old[source.ends[i], target.ends[j]]
                    else:
                        if bounds[slot] == NO_PLAN:
                            first_plan(
                                source.chances[p : p + k],
                                target.chances[q : q + m],
                                rows[slot],
                                columns[slot],
                                flows[slot],
                            )
                            bounds[slot] = NO_BOUND
                        for cell in range(k + m - 1):
                            there = old[
                                source.ends[np.uint64(p + rows[slot, cell])],
                                target.ends[np.uint64(q + columns[slot, cell])],
                            ]
                            moved += flows[slot, cell] * there
                    if how.scale * (gap + how.c * moved) <= best + slack * abs(best):
                        break
                    if k > 1 and m > 1:
                        for i in range(k):
                            row = old[source.ends[p + i]]
                            for j in range(m):
                                cost[i, j] = row[target.ends[np.uint64(q + j)]]
                        moved = solve(cost, k, m, rows[slot], columns[slot], flows[slot], duals, tree)
                    bounds[slot], solved[slot - base] = how.scale * (gap + how.c * moved), True
            new[u, v] = best


@kernel()
def compare_rows(
    states: np.ndarray, old: np.ndarray, new: np.ndarray, atol: float, rtol: float, changed: np.ndarray
) -> bool:
    """Mark the rows that changed at all, and return whether any entry changed by more than the tolerance."""
    unstable = 0
    for u in states:
        before, after, different = old[u], new[u], 0
        for v in range(len(before)):
            different += after[v] != before[v]
            unstable += abs(after[v] - before[v]) > atol + rtol * abs(before[v])
        changed[u] = different > 0
    return unstable > 0
