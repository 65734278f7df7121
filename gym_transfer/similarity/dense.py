"""The dense solver: every pair of states, for any two MDPs.

States are numbered by their steps to anything unusual, and a *shell* holds the pairs whose nearer state is a given
number of steps away. Shells are swept outwards and in place, so one sweep carries a reward to the farthest pair. Within
a shell each entry depends on the old distances alone, so threads can share it in any way without changing a bit.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import NamedTuple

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


Tile = tuple[int, int, int, int]
"""A rectangle of pairs of states: its first row, the row after its last, and the same for its columns."""


def _area(tile: Tile) -> int:
    top, bottom, left, right = tile
    return (bottom - top) * (right - left)


def _cut(tile: Tile, most_pairs: int) -> Iterator[Tile]:
    """Cut a tile into smaller ones, of whole rows where those fit."""
    top, bottom, left, right = tile
    width = min(most_pairs, right - left)
    height = max(1, most_pairs // (right - left))
    for u in range(top, bottom, height):
        for v in range(left, right, width):
            yield u, min(u + height, bottom), v, min(v + width, right)


def _shells(ours: np.ndarray, theirs: np.ndarray, most_pairs: float, n_jobs: int) -> Iterator[list[np.ndarray]]:
    """Yield each shell as a list of blocks, given both sides' sorted steps.

    A block is an array of tiles for one kernel call, with at most about ``most_pairs`` pairs of states.
    """
    levels = np.union1d(ours, theirs)
    borders = [0, *levels[levels > 0]]
    rows = np.searchsorted(ours, borders, "right").tolist()
    columns = np.searchsorted(theirs, borders, "right").tolist()
    worth_sharing = most_pairs / 8 if n_jobs > 1 else most_pairs
    for (top, bottom), (left, right) in zip(pairwise(rows), pairwise(columns), strict=True):
        # A shell has the shape of an L.
        across = (top, bottom, left, len(theirs))
        down = (bottom, len(ours), left, right)
        arms = [arm for arm in (across, down) if _area(arm) > 0]
        size = sum(map(_area, arms))
        if size == 0:
            continue
        if size <= worth_sharing:
            yield [np.array(arms)]
            continue
        # Each thread gets about two blocks, unless those would be tiny.
        block_size = min(most_pairs, max(size / (2 * n_jobs), most_pairs / 16))
        yield [np.array([tile]) for arm in arms for tile in _cut(arm, max(1, int(block_size)))]


class _DeterministicSweeper:
    """Sweeps tiles when every action has one outcome."""

    extra_bytes = 0.0

    def __init__(self, source: Actions, target: Actions, how: Recursion) -> None:
        self.source = source
        self.target = as_columns(target)
        self.how = how
        self.work = np.diff(source.first).max() * len(self.target.ends)

    def begin(self, old: np.ndarray, new: np.ndarray) -> None:
        n, m = old.shape
        # The kernel reads bands, and a whole matrix is the case in which each row's band has all columns.
        self.old = Bands(
            values=old.ravel(),
            offsets=m * np.arange(n),
            low=np.zeros(n, np.int64),
            high=np.full(n, m),
            of_rows=np.zeros(n),
            of_columns=np.zeros(m),
        )
        self.new = new
        self.stamps = np.zeros((n, 1), dtype=np.uint8)

    def __call__(self, tiles: np.ndarray, sweep: int) -> None:
        space = np.empty((3 + len(self.target.ends), self.new.shape[1]))
        stamps = self.stamps.ravel()
        sweep_deterministic(tiles, sweep, self.old, self.new, stamps, self.source, self.target, self.how, space)


class _Sizes(NamedTuple):
    """How large one side of a problem is."""

    states: int
    actions: int
    outcomes: int
    most_actions: int
    most_outcomes: int

    @classmethod
    def of(cls, side: Actions) -> "_Sizes":
        most_actions = int(np.diff(side.first).max())
        most_outcomes = int(np.diff(side.start).max())
        return cls(len(side.first) - 1, len(side.rewards), len(side.ends), most_actions, most_outcomes)


class _Room(NamedTuple):
    """The lengths of the arrays in a `Memory`."""

    action_pairs: int
    plan_edges: int
    lines: int


class _StochasticSweeper:
    """Sweeps tiles of any MDPs, and keeps the transport plans between sweeps if they fit."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        ours = _Sizes.of(problem.source)
        theirs = _Sizes.of(problem.target)
        # Where one side is deterministic, all mass has one way to go, and no plan is needed.
        self.widths = (0, 0)
        all_edges = 0
        if ours.most_outcomes > 1 and theirs.most_outcomes > 1:
            self.widths = (ours.most_outcomes, theirs.most_outcomes)
            all_edges = ours.outcomes * theirs.actions + theirs.outcomes * ours.actions - ours.actions * theirs.actions

        most_pairs = ours.most_actions * theirs.most_actions
        self.room_for_one = _Room(most_pairs, most_pairs * sum(self.widths), ours.most_actions + theirs.most_actions)
        all_lines = ours.actions * theirs.states + theirs.actions * ours.states
        self.room_for_all = _Room(ours.actions * theirs.actions, all_edges, all_lines)

        bytes_per_edge = simplex.empty_plans(1, sum(self.widths)).nbytes
        kept_bytes = 8 * (self.room_for_all.action_pairs + all_lines) + all_edges * bytes_per_edge
        self.keeps_plans = kept_bytes <= MAX_PLAN_BYTES
        self.extra_bytes = 8.0 * self.widths[0] * self.widths[1] + ours.states * theirs.states
        if self.keeps_plans:
            self.extra_bytes += kept_bytes
        self.work = 4 * ours.outcomes / ours.states * theirs.outcomes / theirs.states

    def _memory(self, room: _Room) -> Memory:
        plans = simplex.empty_plans(room.plan_edges, sum(self.widths))
        return Memory(self.keeps_plans, np.empty(room.action_pairs), plans, np.empty(room.lines))

    def begin(self, old: np.ndarray, new: np.ndarray) -> None:
        self.old = old
        self.new = new
        self.stamps = np.zeros(old.shape, dtype=np.uint8)
        self.memory = self._memory(self.room_for_all) if self.keeps_plans else None

    def __call__(self, tiles: np.ndarray, sweep: int) -> None:
        memory = self.memory or self._memory(self.room_for_one)
        solved = np.empty(self.room_for_one.action_pairs, dtype=bool)
        workspace = simplex.workspace(*self.widths)
        sweep_stochastic(tiles, sweep, self.old, self.new, self.stamps, self.problem, memory, solved, workspace)


class _SortedSide(NamedTuple):
    """An MDP with its states in the order of their shells.

    Attributes:
        order: The MDP's own number of each state.
        steps: Each state's steps to anything unusual.
        bounds: The rows V, V' and the chance of an ending, from which the lower bounds follow.
        actions: The actions, between the sorted states.
    """

    order: np.ndarray
    steps: np.ndarray
    bounds: np.ndarray
    actions: Actions


def _sort_side(task: ComparedMDP, how: Recursion, ends: bounds.Ends, lowest_reward: float, plain: bool) -> _SortedSide:
    mdp = task.mdp
    is_unusual = endings(mdp) | (mdp.outcome_rewards != usual_reward(mdp))
    steps = steps_to(mdp, is_unusual)
    if plain:  # these values bound nothing
        values = np.tile([[0], [np.inf]], mdp.n_states)
    else:
        values = bounds.value_bounds(task, steps, how, ends, lowest_reward)
    rows = np.vstack([values, bounds.ending_chance(task, steps, how)])
    order = np.lexsort((-values[0], steps))
    if plain:  # all states with actions form one shell
        steps = np.minimum(steps, 1)
    return _SortedSide(order, steps[order], rows.take(order, axis=1), read_actions(task, order, how.matched))


def _first_distances(ours: _SortedSide, theirs: _SortedSide, ends: bounds.Ends) -> np.ndarray:
    """The lower bounds, and the fixed distances of the states without actions, which come first."""
    distances = np.empty((len(ours.order), len(theirs.order)))
    bounds.fill_lower_bounds(distances, ours.bounds, theirs.bounds, ends.both)
    n_our_ends = np.count_nonzero(ours.steps == 0)
    n_their_ends = np.count_nonzero(theirs.steps == 0)
    distances[:n_our_ends] = ends.one
    distances[:, :n_their_ends] = ends.one
    distances[:n_our_ends, :n_their_ends] = ends.both
    return distances


def solve(
    source: ComparedMDP,
    target: ComparedMDP,
    how: Recursion,
    ends: bounds.Ends,
    limits: Limits,
    plain: bool,
    advice: str,
) -> tuple[np.ndarray, Convergence]:
    """Return the distances, and how the iteration ended.

    With ``plain`` it sweeps all pairs at once, from a start that knows nothing of the rewards. ``advice`` ends the
    message if the distances do not fit in memory.
    """
    lowest_reward = min(task.rewards[task.mdp.action_mask].min() for task in (source, target))
    ours = _sort_side(source, how, ends, lowest_reward, plain)
    theirs = _sort_side(target, how, ends, lowest_reward, plain)
    sweeper: _DeterministicSweeper | _StochasticSweeper
    if source.mdp.deterministic and target.mdp.deterministic:
        sweeper = _DeterministicSweeper(ours.actions, theirs.actions, how)
    else:
        our_values = bounds.action_value_bounds(ours.actions, ours.bounds[:2], how, lowest_reward)
        their_values = bounds.action_value_bounds(theirs.actions, theirs.bounds[:2], how, lowest_reward)
        problem = Problem(ours.actions, theirs.actions, our_values, their_values, how, slack=limits.rtol / 10)
        sweeper = _StochasticSweeper(problem)

    n = len(ours.order)
    m = len(theirs.order)
    _checks.fits_in_memory(f"comparing {n:,} with {m:,} states", 16.0 * n * m + sweeper.extra_bytes, advice)
    old = _first_distances(ours, theirs, ends)
    new = old.copy()
    sweeper.begin(old, new)
    n_jobs = _checks.workers(limits.n_jobs)
    shells = list(_shells(ours.steps, theirs.steps, fixed_point.BLOCK_WORK / sweeper.work, n_jobs))

    def sweep(number: int) -> Iterator[bool]:
        def commit_block(tiles: np.ndarray) -> bool:
            return commit(tiles, number, old, new, sweeper.stamps, limits.atol, limits.rtol)

        for blocks in shells:
            for_each = pool.map if n_jobs > 1 and len(blocks) > 1 else map
            for _ in for_each(partial(sweeper, sweep=number), blocks):
                yield False  # nothing has changed yet, but the progress bar gets its turn
            yield from for_each(commit_block, blocks)

    pool = ThreadPoolExecutor(n_jobs)  # made for each call, so a forked child never inherits dead threads
    try:
        convergence = fixed_point.iterate(sweep, limits)
    finally:
        pool.shutdown(cancel_futures=True)

    # Put the states back in their own order. Going through `new`, and clipping, avoids a third matrix.
    old.take(np.argsort(ours.order), axis=0, out=new, mode="clip")
    new.take(np.argsort(theirs.order), axis=1, out=old, mode="clip")
    fixed_point.check_underflow(how, *np.array_split(old, old.size // 2**20 + 1))
    return old, convergence
