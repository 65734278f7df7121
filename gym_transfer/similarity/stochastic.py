"""The kernel of `sweeps` for any MDPs. It solves only the transport problems that can matter.

A *line* is one action against all those of the other state: the distance is the largest of the lines' least x.
Distances only rise from sweep to sweep. So an old x is a lower bound, and an old plan at today's costs is an upper
bound. A line whose upper bound is no more than the distance so far cannot raise it.
"""

from typing import NamedTuple

import numpy as np

from gym_transfer._jit import inlined, kernel
from gym_transfer.similarity.actions import Actions, Recursion
from gym_transfer.similarity.simplex import Workspace, first_plan, plan_cost, solve
from gym_transfer.similarity.sweeps import is_fresh


class Problem(NamedTuple):
    """What a sweep reads.

    Attributes:
        source: The source's actions.
        target: The target's actions.
        our_values: Two rows of Q-values of the source's actions, from `bounds.action_value_bounds`.
        their_values: The same for the target's.
        how: The constants of the recursion.
        slack: A rise of less than this, relative to the distance, waits until it has grown.
    """

    source: Actions
    target: Actions
    our_values: np.ndarray
    their_values: np.ndarray
    how: Recursion
    slack: float


class Memory(NamedTuple):
    """What is ``kept`` between sweeps, or else room for one pair of states. Each x is times the recursion's scale.

    Attributes:
        floors: For each pair of actions, a lower bound on x.
        plans: For each pair of actions, its last transport plan.
        ceilings: For each line, an upper bound, less the discounted sum of the distances that it read. No x can have
            risen by more than that sum has.
    """

    kept: bool
    floors: np.ndarray
    plans: np.ndarray
    ceilings: np.ndarray


@kernel(_nrt=False, inline="always")
def _plan(alpha: int, beta: int, u: int, v: int, problem: Problem, memory: Memory) -> np.ndarray:
    """The transport plan of two actions.

    Plans lie in the order of (α, β). Each has one edge less than there are outcomes on both sides together.
    """
    ours = problem.source.start
    theirs = problem.target.start
    # The memory holds the plans of the actions from `top` on, against those from `left` up to `right`.
    top = 0
    left = 0
    right = len(theirs) - 1
    if not memory.kept:
        top = problem.source.first[u]
        left = problem.target.first[v]
        right = problem.target.first[v + 1]

    earlier_rows = alpha - top
    our_edges_in_earlier_rows = (ours[alpha] - ours[top] - earlier_rows) * (right - left)
    their_edges_in_earlier_rows = earlier_rows * (theirs[right] - theirs[left])
    our_edges = ours[alpha + 1] - ours[alpha] - 1
    edges_earlier_in_row = (beta - left) * our_edges + theirs[beta] - theirs[left]
    first_edge = our_edges_in_earlier_rows + their_edges_in_earlier_rows + edges_earlier_in_row
    return memory.plans[first_edge : first_edge + our_edges + theirs[beta + 1] - theirs[beta]]


@inlined
def _compare(
    alpha: int,
    beta: int,
    u: int,
    v: int,
    enough: float,
    e: np.ndarray,
    problem: Problem,
    memory: Memory,
    space: Workspace,
) -> tuple[float, bool]:
    """Return the scaled x of two actions, and True. If an upper bound is at most ``enough``, return that and False."""
    source = problem.source
    target = problem.target
    how = problem.how
    ours = source.ends[source.start[alpha] :]
    theirs = target.ends[target.start[beta] :]
    p = source.chances[source.start[alpha] : source.start[alpha + 1]]
    q = target.chances[target.start[beta] : target.start[beta + 1]]
    gap = how.weight * abs(source.rewards[alpha] - target.rewards[beta])
    moved = 0.0
    if len(p) == 1 or len(q) == 1:  # there is only one plan
        for i in range(len(p)):
            for j in range(len(q)):
                moved += p[i] * q[j] * e[ours[i], theirs[j]]
        return how.scale * (gap + how.c * moved), True
    for i in range(len(p)):
        row = e[ours[i]]
        for j in range(len(q)):
            space.cost[i, j] = row[theirs[j]]
    plan = _plan(alpha, beta, u, v, problem, memory)
    is_new = plan[0, 0] == 0
    if is_new or not memory.kept:
        first_plan(p, q, plan)
    x = how.scale * (gap + how.c * plan_cost(p, q, plan, space.cost, space.flows))
    if x <= enough:
        return x, False
    return how.scale * (gap + how.c * solve(p, q, plan, space)), True


@inlined
def _sum_over_successors(u: int, v: int, e: np.ndarray, source: Actions, target: Actions) -> tuple[float, float]:
    """The sum of the distances between the successors of two states, and the sum of their sizes."""
    theirs = target.successors[target.first_successor[v] : target.first_successor[v + 1]]
    total = 0.0
    total_size = 0.0
    for i in range(source.first_successor[u], source.first_successor[u + 1]):
        row = e[source.successors[i]]
        for j in range(len(theirs)):
            total += row[theirs[j]]
            total_size += abs(row[theirs[j]])
    return total, total_size


@inlined
def _most_promising(line: int, n_ours: int, n_theirs: int, floors: np.ndarray, matched: bool) -> tuple[int, int]:
    """The pair of actions on a line that has the lowest floor. The source's actions are the first lines."""
    if matched:
        return line, line
    best = 0
    if line < n_ours:
        for other in range(1, n_theirs):
            if floors[line * n_theirs + other] < floors[line * n_theirs + best]:
                best = other
        return line, best
    column = line - n_ours
    for other in range(1, n_ours):
        if floors[other * n_theirs + column] < floors[best * n_theirs + column]:
            best = other
    return best, column


@inlined
def _distance(
    u: int, v: int, first: bool, e: np.ndarray, problem: Problem, memory: Memory, solved: np.ndarray, space: Workspace
) -> float:
    """The new ``e[u, v]``. Each line tries its most promising partner until one settles it."""
    source, target, our_values, their_values, how, slack = problem
    first_alpha = source.first[u]
    first_beta = target.first[v]
    n_ours = source.first[u + 1] - first_alpha
    n_theirs = target.first[v + 1] - first_beta
    first_floor = 0
    first_ceiling = 0
    if memory.kept:
        first_floor = first_alpha * len(target.rewards) + n_ours * first_beta
        first_ceiling = first_alpha * (len(target.first) - 1) + u * len(target.rewards) + n_ours * v + first_beta
    floors = memory.floors[first_floor:]
    ceilings = memory.ceilings[first_ceiling:]

    inputs, input_size = _sum_over_successors(u, v, e, source, target)
    inputs *= how.scale * how.c
    rounding = 1e-11 * input_size
    if first:
        for a in range(n_ours):
            for b in range(n_theirs):
                our_lead = our_values[0, first_alpha + a] - their_values[1, first_beta + b]
                their_lead = their_values[0, first_beta + b] - our_values[1, first_alpha + a]
                floors[a * n_theirs + b] = max(our_lead, their_lead)
    for pair in range(n_ours * n_theirs):
        solved[pair] = False

    distance = e[u, v]
    n_lines = n_ours if how.matched else n_ours + n_theirs
    for line in range(n_lines):
        enough = distance + slack * abs(distance)
        if not first and ceilings[line] + inputs + rounding <= enough:
            continue
        while True:
            a, b = _most_promising(line, n_ours, n_theirs, floors, how.matched)
            pair = a * n_theirs + b
            if solved[pair]:  # no other pair on the line can lie lower, so this is the line's least x
                x = floors[pair]
                distance = max(distance, x)
                break
            x, is_exact = _compare(first_alpha + a, first_beta + b, u, v, enough, e, problem, memory, space)
            if is_exact:
                solved[pair] = True
                floors[pair] = x
            if x <= enough:  # the line cannot raise the distance
                break
        ceilings[line] = x - inputs
    return distance


@inlined
def _has_fresh_input(ours: np.ndarray, theirs: np.ndarray, stamps: np.ndarray, sweep: int) -> bool:
    """Whether the distance between any two of these successors has just changed."""
    for i in range(len(ours)):
        for j in range(len(theirs)):
            if is_fresh(stamps[ours[i], theirs[j]], sweep):
                return True
    return False


@kernel(_nrt=False)
def sweep_stochastic(
    tiles: np.ndarray,
    sweep: int,
    old: np.ndarray,
    new: np.ndarray,
    stamps: np.ndarray,
    problem: Problem,
    memory: Memory,
    solved: np.ndarray,
    space: Workspace,
) -> None:
    """Sweep the tiles. ``stamps`` has one for each pair of states."""
    source = problem.source
    target = problem.target
    first = sweep == 1 or not memory.kept
    for tile in range(len(tiles)):
        for u in range(tiles[tile, 0], tiles[tile, 1]):
            ours = source.successors[source.first_successor[u] : source.first_successor[u + 1]]
            for v in range(tiles[tile, 2], tiles[tile, 3]):
                theirs = target.successors[target.first_successor[v] : target.first_successor[v + 1]]
                if _has_fresh_input(ours, theirs, stamps, sweep):
                    new[u, v] = _distance(u, v, first, old, problem, memory, solved, space)
