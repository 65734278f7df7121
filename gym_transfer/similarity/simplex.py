"""A network simplex for the transport problems of the inner loop.

With k origins and m destinations, nodes 0 to k − 1 are the origins and the rest the destinations. A *plan* is a tree
that spans them, rooted in node 0: k + m − 1 rows of (node, parent), each parent before its children. The flows follow
from the tree, so a plan takes two bytes an edge. It stays feasible when the costs change, so the next sweep starts
from it and rarely has to pivot. These kernels allocate nothing, which lets them run without reference counting.
"""

from typing import NamedTuple

import numpy as np

from gym_transfer._jit import inlined, kernel

NEGLIGIBLE = 1e-14
"""A smaller flow is what rounding leaves of two equal probabilities."""

_PRICED_ROWS = 6  # a wide problem pivots on the best cell of a few rows: pricing them all costs more than it saves


class Workspace(NamedTuple):
    """The costs, and for each node its dual, the flow to its parent, that parent, its depth, and a stack."""

    cost: np.ndarray
    duals: np.ndarray
    flows: np.ndarray
    parents: np.ndarray
    depths: np.ndarray
    stack: np.ndarray


def workspace(k: int, m: int) -> Workspace:
    """Room for problems of up to k by m."""
    return Workspace(np.empty((k, m)), *np.empty((2, k + m)), *np.empty((3, k + m), dtype=np.int64))


def empty_plans(n_edges: int, n_nodes: int) -> np.ndarray:
    """Room for plans. One that is not made yet starts with the root, as no real one does."""
    return np.zeros((n_edges, 2), dtype=np.min_scalar_type(n_nodes))


@kernel(_nrt=False)
def first_plan(p: np.ndarray, q: np.ndarray, plan: np.ndarray) -> None:
    """Fill in the north-west corner plan."""
    i, j, supply, demand, k = 0, 0, p[0], q[0], len(p)
    plan[0, 0], plan[0, 1] = k, 0
    for edge in range(1, len(plan)):
        if i + 1 < k and (supply <= demand or j + 1 == len(q)):
            i, supply, demand = i + 1, p[i + 1], demand - supply
            plan[edge, 0], plan[edge, 1] = i, k + j
        else:
            j, supply, demand = j + 1, supply - demand, q[j + 1]
            plan[edge, 0], plan[edge, 1] = k + j, i


@inlined
def plan_cost(p: np.ndarray, q: np.ndarray, plan: np.ndarray, cost: np.ndarray, flows: np.ndarray) -> float:
    """Work out the flows from the leaves up, and return what they cost."""
    k, total = len(p), 0.0
    for i in range(k):
        flows[i] = p[i]
    for j in range(len(q)):
        flows[k + j] = q[j]
    for edge in range(len(plan) - 1, -1, -1):
        node, parent = plan[edge, 0], plan[edge, 1]
        flows[parent] -= flows[node]
        flows[node] = flow = flows[node] if flows[node] > NEGLIGIBLE else 0.0
        total += flow * cost[min(node, parent), np.uint64(max(node, parent) - k)]
    return total


@inlined
def _pivot(k: int, origin: int, destination: int, plan: np.ndarray, space: Workspace) -> float:
    """Bring an edge into the plan, in place of the first to run dry on the cycle that it closes; return its flow."""
    _, _, flows, parents, depths, stack = space
    a, b, moved, rank, leaving = origin, destination, np.inf, 0, 0
    while a != b:
        if depths[a] >= depths[b]:
            node, shrinks, a = a, a < k, parents[a]
        else:
            node, shrinks, b = b, b >= k, parents[b]
        place = min(node, parents[node]) * len(parents) + max(node, parents[node])
        if shrinks and (flows[node] < moved or (flows[node] == moved and place < rank)):
            moved, rank, leaving = flows[node], place, node
    node, parent = (origin, destination) if leaving < k else (destination, origin)
    while parent != leaving:  # the part that is cut off hangs from the new edge, so the way up to the cut turns round
        above = parents[node]
        parents[node], parent, node = parent, node, above
    edge = 0
    for node in range(1, len(plan) + 1):
        depths[node] = -1
    for lowest in range(1, len(plan) + 1):
        node, height = lowest, 0
        while depths[node] < 0:
            stack[height], depths[node], height, node = node, 0, height + 1, parents[node]
        for step in range(height - 1, -1, -1):
            plan[edge, 0], plan[edge, 1], edge = stack[step], parents[stack[step]], edge + 1
    return moved


@inlined
def _optimize(p: np.ndarray, q: np.ndarray, cap: float, plan: np.ndarray, space: Workspace) -> float:
    """Make the plan optimal for the costs cut off at ``cap``, and return its true cost."""
    cost, duals, flows, parents, depths, _ = space
    k, m, row, stalled = len(p), len(q), 0, 0
    for _ in range(100_000 + 100 * k * m):
        total, duals[0], depths[0] = plan_cost(p, q, plan, cost, flows), 0.0, 0
        for edge in range(len(plan)):
            node, parent = plan[edge, 0], plan[edge, 1]
            own = cost[min(node, parent), np.uint64(max(node, parent) - k)]
            duals[node] = (own if own < cap else cap) - duals[parent]
            parents[node], depths[node] = parent, depths[parent] + 1
        cycling = stalled > 20 * (k + m)  # then take the first edge that improves: Bland's rule cannot cycle
        best, origin, destination, row = -1e-13 * cap * (1 + (k + m) // 64), -1, -1, 0 if cycling else row
        for priced in range(k):
            costs, own, theirs = cost[row], duals[row], duals[k:]
            for column in range(m):
                reduced = (costs[column] if costs[column] < cap else cap) - own - theirs[column]
                if reduced < best:
                    best, origin, destination = -np.inf if cycling else reduced, row, k + column
            row = row + 1 if row + 1 < k else 0
            if origin >= 0 and priced + 1 >= _PRICED_ROWS:
                break
        if origin < 0:
            return total
        stalled = 0 if _pivot(k, origin, destination, plan, space) > 0 else stalled + 1
    raise RuntimeError("the transport solver did not finish")


@kernel(_nrt=False)
def solve(p: np.ndarray, q: np.ndarray, plan: np.ndarray, space: Workspace) -> float:
    """The least cost of moving ``p`` to ``q`` at the workspace's costs, starting from a plan and improving it.

    The result is accurate relative to itself. Costs that dwarf it would drown the ones that matter in rounding, so
    they are cut off and the problem is solved again.
    """
    best, cap, deepest = np.inf, 0.0, 0.0
    for i in range(len(p)):
        for j in range(len(q)):
            cost = space.cost[i, j]
            cap, deepest = cost if cost > cap else cap, -cost if -cost > deepest else deepest
    cap = max(cap, deepest)
    while True:
        best = min(best, _optimize(p, q, cap, plan, space))
        lower = max(1e3 * abs(best), deepest)
        if not 1e-290 < lower < cap / 10:
            return best
        cap = lower
