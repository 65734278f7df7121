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

# A wide problem pivots on the best cell of a few rows, because pricing them all costs more than it saves.
_PRICED_ROWS = 6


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
    k = len(p)
    i = 0
    j = 0
    supply = p[0]
    demand = q[0]
    plan[0, 0] = k
    plan[0, 1] = 0
    for edge in range(1, len(plan)):
        if i + 1 < k and (supply <= demand or j + 1 == len(q)):  # the origin has run dry, so the next one joins
            demand -= supply
            i += 1
            supply = p[i]
            plan[edge, 0] = i
            plan[edge, 1] = k + j
        else:  # the destination is full, so the next one joins
            supply -= demand
            j += 1
            demand = q[j]
            plan[edge, 0] = k + j
            plan[edge, 1] = i


@inlined
def _edge_cost(node: int, parent: int, k: int, cost: np.ndarray) -> float:
    """The cost between an origin and a destination, whichever of the two is the parent."""
    return cost[min(node, parent), np.uint64(max(node, parent) - k)]  # unsigned, so there is no check for negatives


@inlined
def plan_cost(p: np.ndarray, q: np.ndarray, plan: np.ndarray, cost: np.ndarray, flows: np.ndarray) -> float:
    """Work out the flows from the leaves up, and return what they cost."""
    k = len(p)
    total = 0.0
    for i in range(k):
        flows[i] = p[i]
    for j in range(len(q)):
        flows[k + j] = q[j]
    for edge in range(len(plan) - 1, -1, -1):
        node = plan[edge, 0]
        parent = plan[edge, 1]
        flows[parent] -= flows[node]
        flow = flows[node] if flows[node] > NEGLIGIBLE else 0.0
        flows[node] = flow
        total += flow * _edge_cost(node, parent, k, cost)
    return total


@inlined
def _leaving_edge(k: int, origin: int, destination: int, space: Workspace) -> tuple[int, float]:
    """Find the first edge to run dry on the cycle that a new edge closes. Returns its lower node, and its flow."""
    parents = space.parents
    least_flow = np.inf
    leaving = 0
    leaving_rank = 0
    # Climb from both ends of the new edge until the two ways meet.
    a = origin
    b = destination
    while a != b:
        if space.depths[a] >= space.depths[b]:
            node = a
            shrinks = a < k
            a = parents[a]
        else:
            node = b
            shrinks = b >= k
            b = parents[b]
        # Ties go to the edge that comes first in a fixed order, as Bland's rule needs.
        rank = min(node, parents[node]) * len(parents) + max(node, parents[node])
        flow = space.flows[node]
        if shrinks and (flow < least_flow or (flow == least_flow and rank < leaving_rank)):
            least_flow = flow
            leaving = node
            leaving_rank = rank
    return leaving, least_flow


@inlined
def _write_plan(plan: np.ndarray, space: Workspace) -> None:
    """List the tree that ``space.parents`` holds, with each parent before its children."""
    parents = space.parents
    depths = space.depths  # here a negative depth only marks a node that is not listed yet
    for node in range(1, len(plan) + 1):
        depths[node] = -1
    edge = 0
    for lowest in range(1, len(plan) + 1):
        node = lowest
        height = 0
        while depths[node] < 0:
            depths[node] = 0
            space.stack[height] = node
            height += 1
            node = parents[node]
        for step in range(height - 1, -1, -1):
            plan[edge, 0] = space.stack[step]
            plan[edge, 1] = parents[space.stack[step]]
            edge += 1


@inlined
def _pivot(k: int, origin: int, destination: int, plan: np.ndarray, space: Workspace) -> float:
    """Bring an edge into the plan, in place of the first to run dry on the cycle that it closes; return its flow."""
    leaving, flow = _leaving_edge(k, origin, destination, space)
    if leaving < k:
        node = origin
        parent = destination
    else:
        node = destination
        parent = origin
    # The part that is cut off now hangs from the new edge, so the way up to the cut turns round.
    while parent != leaving:
        above = space.parents[node]
        space.parents[node] = parent
        parent = node
        node = above
    _write_plan(plan, space)
    return flow


@inlined
def _find_duals(k: int, cap: float, plan: np.ndarray, space: Workspace) -> None:
    """Give each node its parent, its depth, and the dual at which each edge of the plan breaks even."""
    space.duals[0] = 0.0
    space.depths[0] = 0
    for edge in range(len(plan)):
        node = plan[edge, 0]
        parent = plan[edge, 1]
        cost = _edge_cost(node, parent, k, space.cost)
        space.duals[node] = (cost if cost < cap else cap) - space.duals[parent]
        space.parents[node] = parent
        space.depths[node] = space.depths[parent] + 1


@inlined
def _optimize(p: np.ndarray, q: np.ndarray, cap: float, plan: np.ndarray, space: Workspace) -> float:
    """Make the plan optimal for the costs cut off at ``cap``, and return its true cost."""
    k = len(p)
    m = len(q)
    column_duals = space.duals[k:]
    row = 0
    stalled_pivots = 0
    for _ in range(100_000 + 100 * k * m):
        total = plan_cost(p, q, plan, space.cost, space.flows)
        _find_duals(k, cap, plan, space)
        # After many pivots that move nothing, take the first edge that improves. That is Bland's rule, which ends.
        may_be_cycling = stalled_pivots > 20 * (k + m)
        if may_be_cycling:
            row = 0

        best = -1e-13 * cap * (1 + (k + m) // 64)  # a smaller gain is rounding
        origin = -1
        destination = -1
        for priced in range(k):
            costs = space.cost[row]
            row_dual = space.duals[row]
            for column in range(m):
                reduced_cost = (costs[column] if costs[column] < cap else cap) - row_dual - column_duals[column]
                if reduced_cost < best:
                    best = -np.inf if may_be_cycling else reduced_cost
                    origin = row
                    destination = k + column
            row += 1
            if row == k:
                row = 0
            if origin >= 0 and priced + 1 >= _PRICED_ROWS:
                break
        if origin < 0:
            return total

        if _pivot(k, origin, destination, plan, space) > 0:
            stalled_pivots = 0
        else:
            stalled_pivots += 1
    raise RuntimeError("the transport solver did not finish")


@kernel(_nrt=False)
def solve(p: np.ndarray, q: np.ndarray, plan: np.ndarray, space: Workspace) -> float:
    """The least cost of moving ``p`` to ``q`` at the workspace's costs, starting from a plan and improving it.

    The result is accurate relative to itself. Costs that dwarf it would drown the ones that matter in rounding, so
    they are cut off and the problem is solved again.
    """
    highest = 0.0
    deepest = 0.0  # the size of the most negative cost
    for i in range(len(p)):
        for j in range(len(q)):
            cost = space.cost[i, j]
            if cost > highest:
                highest = cost
            if -cost > deepest:
                deepest = -cost
    cap = max(highest, deepest)
    best = np.inf
    while True:
        best = min(best, _optimize(p, q, cap, plan, space))
        lower_cap = max(1e3 * abs(best), deepest)
        if not 1e-290 < lower_cap < cap / 10:
            return best
        cap = lower_cap
