"""The dense solver: every pair of states, for any two MDPs.

States are numbered by their steps to anything unusual, and a *shell* holds the pairs whose nearer state is a given
number of steps away. Shells are swept outwards and in place, so one sweep carries a reward to the farthest pair. Within
a shell each entry depends on the old distances alone, so threads can share it in any way without changing a bit.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from gym_transfer import _checks
from gym_transfer.mdp.reach import endings, steps_to, usual_reward
from gym_transfer.similarity import bounds, fixed_point, simplex
from gym_transfer.similarity.actions import Actions, ComparedMDP, Recursion, as_columns, read_actions
from gym_transfer.similarity.fixed_point import Convergence, Limits
from gym_transfer.similarity.stochastic import Memory, Problem, sweep_stochastic
from gym_transfer.similarity.sweeps import Bands, commit, sweep_deterministic

MAX_PLAN_BYTES = 2**31
"""Transport plans are kept between sweeps if they fit in this; otherwise each sweep starts them anew."""


def _shells(ours: np.ndarray, theirs: np.ndarray, most_pairs: float, n_jobs: int) -> Iterator[list[np.ndarray]]:
    """For sorted steps, each shell as blocks of tiles. A block has at most about ``most_pairs``."""
    levels = np.union1d(ours, theirs)
    rows, columns = (np.searchsorted(steps, [0, *levels[levels > 0]], "right").tolist() for steps in (ours, theirs))
    for top, bottom, left, right in zip(rows, rows[1:], columns, columns[1:], strict=False):
        arms = [(top, bottom, left, len(theirs)), (bottom, len(ours), left, right)]
        arms = [arm for arm in arms if arm[0] < arm[1] and arm[2] < arm[3]]
        size = sum((end - start) * (last - first) for start, end, first, last in arms)
        if 0 < size <= most_pairs / (8 if n_jobs > 1 else 1):
            yield [np.array(arms)]
        elif size:
            share, tiles = max(1, int(min(most_pairs, max(size / (2 * n_jobs), most_pairs / 16)))), []
            for start, end, first, last in arms:
                width, height = min(share, last - first), max(1, share // (last - first))
                for u in range(start, end, height):
                    tiles += [(u, min(u + height, end), v, min(v + width, last)) for v in range(first, last, width)]
            yield list(np.array(tiles)[:, None])


class _Deterministic:
    """Sweeps tiles when every action has one outcome."""

    extra_bytes = 0.0

    def __init__(self, source: Actions, target: Actions, how: Recursion) -> None:
        self.source, self.target, self.how = source, as_columns(target), how
        self.work = np.diff(source.first).max() * len(self.target.ends)

    def begin(self, old: np.ndarray, new: np.ndarray) -> None:
        n, m = old.shape
        self.old = Bands(old.ravel(), m * np.arange(n), np.zeros(n, np.int64), np.full(n, m), np.zeros(n), np.zeros(m))
        self.new, self.stamps = new, np.zeros((n, 1), dtype=np.uint8)

    def __call__(self, tiles: np.ndarray, sweep: int) -> None:
        sweep_deterministic(tiles, sweep, self.old, self.new, self.stamps.ravel(), self.source, self.target, self.how)


class _Stochastic:
    """Sweeps tiles of any MDPs, and keeps the transport plans."""

    def __init__(self, problem: Problem) -> None:
        self.problem, sides = problem, (problem.source, problem.target)
        (n, alphas, ours), (m, betas, theirs) = ((len(s.first) - 1, len(s.rewards), len(s.ends)) for s in sides)
        widths, counts = [int(np.diff(s.start).max()) for s in sides], [int(np.diff(s.first).max()) for s in sides]
        self.widths = widths if min(widths) > 1 else [0, 0]  # one outcome needs no plan
        self.for_one = counts[0] * counts[1], counts[0] * counts[1] * sum(self.widths), sum(counts)
        edges = (ours * betas + theirs * alphas - alphas * betas) * any(self.widths)
        self.for_all = alphas * betas, edges, alphas * m + betas * n
        size = 8 * (self.for_all[0] + self.for_all[2]) + edges * simplex.empty_plans(1, sum(widths)).nbytes
        self.keep, self.work = size <= MAX_PLAN_BYTES, 4 * ours / n * theirs / m
        self.extra_bytes = self.keep * size + 8.0 * self.widths[0] * self.widths[1] + n * m

    def _memory(self, n_pairs: int, n_edges: int, n_lines: int) -> Memory:
        return Memory(self.keep, np.empty(n_pairs), simplex.empty_plans(n_edges, sum(self.widths)), np.empty(n_lines))

    def begin(self, old: np.ndarray, new: np.ndarray) -> None:
        self.old, self.new, self.stamps = old, new, np.zeros(old.shape, dtype=np.uint8)
        self.memory = self._memory(*self.for_all) if self.keep else None

    def __call__(self, tiles: np.ndarray, sweep: int) -> None:
        memory = self.memory or self._memory(*self.for_one)
        scratch = np.empty(self.for_one[0], dtype=bool), simplex.workspace(*self.widths)
        sweep_stochastic(tiles, sweep, self.old, self.new, self.stamps, self.problem, memory, *scratch)


def _side(
    task: ComparedMDP, how: Recursion, ends: bounds.Ends, lowest_reward: float, plain: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order of a task's states, and in that order their steps and their part in the lower bounds."""
    mdp = task.mdp
    steps = steps_to(mdp, endings(mdp) | (mdp.outcome_rewards != usual_reward(mdp)))
    worth = np.tile([[0], [np.inf]], mdp.n_states) if plain else bounds.worth(task, steps, how, ends, lowest_reward)
    parts = np.vstack([worth, bounds.ending_chance(task, steps, how)])
    order = np.lexsort((-worth[0], steps))
    return order, np.minimum(steps[order], 1) if plain else steps[order], parts.take(order, axis=1)


def solve(
    source: ComparedMDP,
    target: ComparedMDP,
    how: Recursion,
    ends: bounds.Ends,
    limits: Limits,
    plain: bool,
    advice: str,
) -> tuple[np.ndarray, Convergence]:
    """The distances. ``plain`` sweeps all pairs at once, from a start that knows nothing of the rewards.

    ``advice`` ends the message if they do not fit in memory.
    """
    lowest = min(task.rewards[task.mdp.action_mask].min() for task in (source, target))
    (rows, our_steps, our_parts), (columns, their_steps, their_parts) = (
        _side(task, how, ends, lowest, plain) for task in (source, target)
    )
    ours, theirs = read_actions(source, rows, how.matched), read_actions(target, columns, how.matched)
    sweeper: _Deterministic | _Stochastic
    if source.mdp.deterministic and target.mdp.deterministic:
        sweeper = _Deterministic(ours, theirs, how)
    else:
        our_worth = bounds.action_worth(ours, our_parts[:2], how, lowest)
        their_worth = bounds.action_worth(theirs, their_parts[:2], how, lowest)
        sweeper = _Stochastic(Problem(ours, theirs, our_worth, their_worth, how, limits.rtol / 10))
    n, m = len(rows), len(columns)
    _checks.fits_in_memory(f"comparing {n:,} with {m:,} states", 16.0 * n * m + sweeper.extra_bytes, advice)
    old = np.empty((n, m))
    bounds.fill_lower_bounds(old, our_parts, their_parts, ends.both)
    top, left = np.count_nonzero(our_steps == 0), np.count_nonzero(their_steps == 0)
    old[:top], old[:, :left], old[:top, :left] = ends.one, ends.one, ends.both
    sweeper.begin(old, new := old.copy())
    n_jobs = _checks.workers(limits.n_jobs)
    shells = list(_shells(our_steps, their_steps, fixed_point.BLOCK_WORK / sweeper.work, n_jobs))

    def sweep(number: int) -> Iterator[bool]:
        arguments = number, old, new, sweeper.stamps, limits.atol, limits.rtol
        for blocks in shells:
            each = pool.map if n_jobs > 1 and len(blocks) > 1 else map
            yield from map(bool, each(partial(sweeper, sweep=number), blocks))
            yield from each(lambda tiles: commit(tiles, *arguments), blocks)

    pool = ThreadPoolExecutor(n_jobs)  # made for each call, so a forked child never inherits dead threads
    try:
        outcome = fixed_point.iterate(sweep, limits)
    finally:
        pool.shutdown(cancel_futures=True)
    old.take(np.argsort(rows), axis=0, out=new, mode="clip").take(np.argsort(columns), axis=1, out=old, mode="clip")
    fixed_point.warn_of_underflow(how, *np.array_split(old, old.size // 2**20 + 1))
    return old, outcome
