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
    """What a sweep reads. A rise of less than ``slack``, relative to the distance, waits until it has grown."""

    source: Actions
    target: Actions
    our_worth: np.ndarray
    their_worth: np.ndarray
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
    """Plans lie in the order of (α, β), each with as many edges as there are outcomes on both sides, less one."""
    ours, theirs, first = problem.source.start, problem.target.start, problem.target.first
    top, left, right = (0, 0, len(theirs) - 1) if memory.kept else (problem.source.first[u], first[v], first[v + 1])
    extra = ours[alpha + 1] - ours[alpha] - 1
    at = (ours[alpha] - ours[top] - alpha + top) * (right - left) + (alpha - top) * (theirs[right] - theirs[left])
    at += (beta - left) * extra + theirs[beta] - theirs[left]
    return memory.plans[at : at + extra + theirs[beta + 1] - theirs[beta]]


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
    """The scaled x and True; or an upper bound and False, if that is no more than ``enough``."""
    source, target, _, _, how, _ = problem
    ours, theirs = source.ends[source.start[alpha] :], target.ends[target.start[beta] :]
    p = source.chances[source.start[alpha] : source.start[alpha + 1]]
    q = target.chances[target.start[beta] : target.start[beta + 1]]
    gap, moved = how.weight * abs(source.rewards[alpha] - target.rewards[beta]), 0.0
    if len(p) == 1 or len(q) == 1:
        for i in range(len(p)):
            for j in range(len(q)):
                moved += p[i] * q[j] * e[ours[i], theirs[j]]
        return how.scale * (gap + how.c * moved), True
    for i in range(len(p)):
        row = e[ours[i]]
        for j in range(len(q)):
            space.cost[i, j] = row[theirs[j]]
    plan = _plan(alpha, beta, u, v, problem, memory)
    if plan[0, 0] == 0 or not memory.kept:
        first_plan(p, q, plan)
    x = how.scale * (gap + how.c * plan_cost(p, q, plan, space.cost, space.flows))
    if x <= enough:
        return x, False
    return how.scale * (gap + how.c * solve(p, q, plan, space)), True


@inlined
def _distance(
    u: int, v: int, first: bool, e: np.ndarray, problem: Problem, memory: Memory, solved: np.ndarray, space: Workspace
) -> float:
    """The new ``e[u, v]``. Each line tries its most promising partner until one settles it."""
    source, target, our_worth, their_worth, how, slack = problem
    alpha0, beta0, best, read, size = source.first[u], target.first[v], e[u, v], 0.0, 0.0
    n_a, n_b = source.first[u + 1] - alpha0, target.first[v + 1] - beta0
    floors = memory.floors[memory.kept * (alpha0 * len(target.rewards) + n_a * beta0) :]
    at = alpha0 * (len(target.first) - 1) + u * len(target.rewards) + n_a * v + beta0
    ceilings, theirs = memory.ceilings[memory.kept * at :], target.successors[target.first_successor[v] :]
    for i in range(source.first_successor[u], source.first_successor[u + 1]):
        row = e[source.successors[i]]
        for j in range(target.first_successor[v + 1] - target.first_successor[v]):
            read, size = read + row[theirs[j]], size + abs(row[theirs[j]])
    read *= how.scale * how.c
    for a in range(n_a if first else 0):
        for b in range(n_b):
            ahead = our_worth[0, alpha0 + a] - their_worth[1, beta0 + b]
            floors[a * n_b + b] = max(ahead, their_worth[0, beta0 + b] - our_worth[1, alpha0 + a])
    for pair in range(n_a * n_b):
        solved[pair] = False
    for line in range(n_a if how.matched else n_a + n_b):
        enough = best + slack * abs(best)
        if not first and ceilings[line] + read + 1e-11 * size <= enough:  # the last term covers the sums' rounding
            continue
        while True:
            if line < n_a:
                a, b = line, line if how.matched else 0
                for other in range(1, 0 if how.matched else n_b):
                    b = other if floors[a * n_b + other] < floors[a * n_b + b] else b
            else:
                a, b = 0, line - n_a
                for other in range(1, n_a):
                    a = other if floors[other * n_b + b] < floors[a * n_b + b] else a
            pair = a * n_b + b
            if solved[pair]:
                x = floors[pair]
                best = max(best, x)
                break
            x, solved[pair] = _compare(alpha0 + a, beta0 + b, u, v, enough, e, problem, memory, space)
            if not solved[pair]:
                break
            floors[pair] = x
            if x <= enough:
                break
        ceilings[line] = x - read
    return best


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
    source, target, first = problem.source, problem.target, sweep == 1 or not memory.kept
    for tile in range(len(tiles)):
        for u in range(tiles[tile, 0], tiles[tile, 1]):
            ours = source.successors[source.first_successor[u] : source.first_successor[u + 1]]
            for v in range(tiles[tile, 2], tiles[tile, 3]):
                theirs, due = target.successors[target.first_successor[v] : target.first_successor[v + 1]], False
                for i in range(len(ours)):
                    for j in range(0 if due else len(theirs)):
                        due |= is_fresh(stamps[ours[i], theirs[j]], sweep)
                if due:
                    new[u, v] = _distance(u, v, first, old, problem, memory, solved, space)
