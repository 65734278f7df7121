"""A transport solver for the small problems of the inner loop.

A *plan* for k origins and l destinations is a spanning tree of k + l - 1 cells, held as ``rows``, ``columns`` and
``flows``. It stays feasible when the costs change, so the next sweep starts from it and rarely has to pivot.
These kernels allocate nothing, which lets them run without reference counting.
"""

import numpy as np

from gym_transfer._jit import kernel

MAX_SUPPORT = 32
"""Both supports together must fit the bits of one integer."""

NEGLIGIBLE = 1e-14
"""A smaller flow is what rounding leaves of two equal probabilities."""


@kernel(_nrt=False)
def first_plan(p: np.ndarray, q: np.ndarray, rows: np.ndarray, columns: np.ndarray, flows: np.ndarray) -> None:
    """Fill in the north-west corner plan."""
    i, j, supply, demand = 0, 0, p[0], q[0]
    for cell in range(len(p) + len(q) - 1):
        flow = min(supply, demand)
        rows[cell], columns[cell], flows[cell] = i, j, flow if flow > NEGLIGIBLE else 0.0
        supply, demand = supply - flow, demand - flow
        if i + 1 < len(p) and (supply <= demand or j + 1 == len(q)):
            i += 1
            supply = p[i]
        elif j + 1 < len(q):
            j += 1
            demand = q[j]


@kernel(_nrt=False, inline="always")
def _pivot(k: int, i: int, j: int, rows: np.ndarray, columns: np.ndarray, flows: np.ndarray, tree: np.ndarray) -> None:
    """Bring cell (i, j) into the plan, moving as much as possible around the cycle that it closes."""
    moved, leaving = np.inf, 0
    for apply in range(2):
        a, b = i, k + j
        while a != b:
            if tree[a, 2] >= tree[b, 2]:
                cell, shrinks, a = tree[a, 1], a < k, tree[a, 0]
            else:
                cell, shrinks, b = tree[b, 1], b >= k, tree[b, 0]
            if apply:
                flow = flows[cell] - moved if shrinks else flows[cell] + moved
                flows[cell] = flow if flow > NEGLIGIBLE else 0.0
            elif shrinks and (flows[cell], rows[cell], columns[cell]) < (moved, rows[leaving], columns[leaving]):
                moved, leaving = flows[cell], cell
    rows[leaving], columns[leaving], flows[leaving] = i, j, moved


@kernel(_nrt=False, inline="always")
def _optimize(
    cost: np.ndarray,
    k: int,
    m: int,
    cap: float,
    rows: np.ndarray,
    columns: np.ndarray,
    flows: np.ndarray,
    duals: np.ndarray,
    tree: np.ndarray,
) -> float:
    """Make the plan optimal for the costs cut off at ``cap``, and return its true cost."""
    for pivots in range(100_000):
        # Put the cells in an order in which each hangs a new node on the tree; `tree` holds parent, cell and depth.
        known, duals[0], tree[0, 2], value = 1, 0.0, 0, 0.0
        for cell in range(k + m - 1):
            other = cell
            while not ((known >> np.int64(rows[other])) ^ (known >> (k + columns[other]))) & 1:
                other += 1
            if other != cell:
                rows[cell], rows[other] = rows[other], rows[cell]
                columns[cell], columns[other] = columns[other], columns[cell]
                flows[cell], flows[other] = flows[other], flows[cell]
            i, j = rows[cell] + 0, columns[cell] + 0  # widens the bytes
            parent, child = (i, k + j) if (known >> i) & 1 else (k + j, i)
            duals[child] = min(cost[i, j], cap) - duals[parent]
            tree[child, 0], tree[child, 1], tree[child, 2] = parent, cell, tree[parent, 2] + 1
            known |= 1 << child
            value += flows[cell] * cost[i, j]
        best, enter_i, enter_j = -1e-13 * cap, -1, -1
        for row in range(k):
            for column in range(m):
                reduced = min(cost[row, column], cap) - duals[row] - duals[k + column]
                if reduced < best:  # after many pivots take the first: Bland's rule cannot cycle
                    best, enter_i, enter_j = reduced if pivots < 200 else -np.inf, row, column
        if enter_i < 0:
            return value
        _pivot(k, enter_i, enter_j, rows, columns, flows, tree)
    raise RuntimeError("the transport solver did not finish")


@kernel(_nrt=False, inline="always")
def lower_cap(cap: float, best: float, deepest: float) -> float:
    """Where to cut off the costs next, given the least total so far and the most negative cost; 0 if it is no use."""
    lower = max(1e3 * abs(best), deepest)
    return lower if 1e-290 < lower < cap / 10 else 0.0


@kernel(_nrt=False)
def solve(
    cost: np.ndarray,
    k: int,
    m: int,
    rows: np.ndarray,
    columns: np.ndarray,
    flows: np.ndarray,
    duals: np.ndarray,
    tree: np.ndarray,
) -> float:
    """The least cost for ``cost[:k, :m]``, starting from a plan and improving it.

    The result is accurate relative to itself. Costs that dwarf it would drown the ones that matter in rounding, so
    they are cut off and the problem is solved again.
    """
    best, cap, deepest = np.inf, 0.0, 0.0
    for i in range(k):
        for j in range(m):
            cap, deepest = max(cap, abs(cost[i, j])), max(deepest, -cost[i, j])
    while True:
        best = min(best, _optimize(cost, k, m, cap, rows, columns, flows, duals, tree))
        cap = lower_cap(cap, best, deepest)
        if cap == 0:
            return best


@kernel()
def workspace() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ``cost``, ``duals`` and ``tree`` that `solve` works in."""
    return (
        np.empty((MAX_SUPPORT, MAX_SUPPORT)),
        np.empty(2 * MAX_SUPPORT),
        np.empty((2 * MAX_SUPPORT, 3), dtype=np.int64),
    )


@kernel()
def solve_once(p: np.ndarray, q: np.ndarray, cost: np.ndarray) -> float:
    """The least cost of moving ``p`` to ``q``."""
    size = len(p) + len(q) - 1
    rows, columns, flows = np.empty(size, dtype=np.uint8), np.empty(size, dtype=np.uint8), np.empty(size)
    _, duals, tree = workspace()
    first_plan(p, q, rows, columns, flows)
    return solve(cost, len(p), len(q), rows, columns, flows, duals, tree)
