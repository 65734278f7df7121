"""Sweeping until the distances stand still: threads, skipped rows, progress and warnings."""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gym_transfer import _checks
from gym_transfer.similarity import simplex
from gym_transfer.similarity.actions import Actions, action_costs
from gym_transfer.similarity.sweeps import (
    NO_PLAN,
    Memory,
    Recursion,
    compare_rows,
    sweep_deterministic,
    sweep_stochastic,
)

MAX_PLAN_BYTES = 2**31
"""Transport plans are kept between sweeps if they fit in this; otherwise each sweep starts them anew."""

_BLOCK_WORK = 4e6  # action pairs in a kernel call: few enough for Ctrl-C to be felt at once, enough to pay for a thread
_UNDERFLOW = 1e-290


class Limits(NamedTuple):
    """When to stop, and how to run."""

    atol: float
    rtol: float
    max_sweeps: int
    n_jobs: int
    progress: bool


def _widest(actions: Actions) -> np.ndarray:
    """The most outcomes of any one action, for each state."""
    states = np.repeat(np.arange(len(actions.first) - 1), np.diff(actions.first))
    widest = np.zeros(len(actions.first) - 1, dtype=np.int64)
    np.maximum.at(widest, states, np.diff(actions.start))
    return widest


def _new_memory(n_pairs: int, n_cells: int) -> Memory:
    rows, columns = (np.empty((n_pairs, n_cells), dtype=np.uint8) for _ in range(2))
    return Memory(np.full(n_pairs, NO_PLAN), rows, columns, np.empty((n_pairs, n_cells)))


class _Sweeper:
    """Picks the kernel for a pair of MDPs, and holds what it needs."""

    def __init__(self, source: Actions, target: Actions, how: Recursion, slack: float) -> None:
        self.source, self.target, self.how, self.slack = source, target, how, slack
        widths = _widest(source), _widest(target)
        self.live = widths[1] > 0
        self.deterministic = max(width.max() for width in widths) == 1
        needs_plans = min(width.max() for width in widths) > 1
        self.wide = [needs_plans & (width > simplex.MAX_SUPPORT) for width in widths]
        self.has_wide = any(wide.any() for wide in self.wide)
        self.n_cells = int(sum(min(width.max(), simplex.MAX_SUPPORT) for width in widths)) if needs_plans else 0
        n_pairs, (n, m) = len(source.rewards) * len(target.rewards), map(len, widths)
        plan_bytes = n_pairs * (8 + 10 * self.n_cells)
        remember = needs_plans and plan_bytes <= MAX_PLAN_BYTES
        _checks.fits_in_memory(
            f"comparing {n:,} with {m:,} states", 16.0 * n * m + remember * plan_bytes, "use smaller MDPs"
        )
        self.memory = _new_memory(n_pairs, self.n_cells) if remember else None
        counts = np.diff(target.first)
        self.most_pairs = int(np.diff(source.first).max() * counts.max())
        work = m * self.most_pairs * (1 if self.deterministic else 4 + self.n_cells**2 // 2)
        self.block = 1 if self.has_wide else max(1, int(_BLOCK_WORK / work))
        if self.deterministic:  # repeating a state's last action fills the table and changes no Hausdorff distance
            picks = target.first[:-1] + np.minimum(np.arange(counts.max())[:, None], counts - 1)
            self.tables = target.ends[picks], target.rewards[picks]

    def __call__(self, states: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
        if self.deterministic:
            sweep_deterministic(states, old, new, self.source, *self.tables, self.live, self.how)
            return
        compiled = self.live & ~(self.wide[1] | self.wide[0][states].any())  # with wide states, a block is one row
        memory = self.memory or _new_memory(self.most_pairs, self.n_cells)
        scratch = np.empty(self.most_pairs, dtype=bool), simplex.workspace()
        sweep_stochastic(
            states,
            old,
            new,
            self.source,
            self.target,
            compiled,
            self.how,
            memory,
            self.memory is not None,
            self.slack,
            *scratch,
        )
        for v in np.flatnonzero(self.live & ~compiled).tolist():
            x = action_costs(self.source, self.target, states[0], v, old, self.how.weight, self.how.c)
            farthest = x.diagonal().max() if self.how.matched else max(x.min(axis=0).max(), x.min(axis=1).max())
            new[states[0], v] = max(old[states[0], v], self.how.scale * farthest)


def _progress_bar(stack: ExitStack, sweeps: int) -> Any:
    from tqdm.auto import tqdm

    return stack.enter_context(tqdm(desc="comparing states", unit=" sweeps", initial=sweeps, leave=False, miniters=0))


def fixed_point(
    source: Actions, target: Actions, how: Recursion, start: Callable[[], np.ndarray], limits: Limits
) -> tuple[np.ndarray, int, bool]:
    """Iterate from ``start()``, which no sweep may lower. Returns the distances, the sweeps, and if they settled."""
    sweep = _Sweeper(source, target, how, slack=limits.rtol / 10)
    old = start()
    new = old.copy()
    live = np.flatnonzero(np.diff(source.first))
    first_outcomes = source.start[source.first[live]]
    changed, active = np.zeros(len(old), dtype=bool), live
    began, bar, sweeps, unstable = time.monotonic(), None, 0, True

    def run(states: np.ndarray, old: np.ndarray, new: np.ndarray) -> bool:
        sweep(states, old, new)
        return compare_rows(states, old, new, limits.atol, limits.rtol, changed)

    with ExitStack() as stack:
        pool = ThreadPoolExecutor(limits.n_jobs)  # made for each call, so a forked child never inherits dead threads
        stack.callback(pool.shutdown, cancel_futures=True)
        while unstable and sweeps < limits.max_sweeps:
            changed[active] = False
            for u in np.flatnonzero(changed):  # a row that is skipped now must be the same in both buffers
                new[u] = old[u]
            changed[:] = False
            blocks = [active[i : i + sweep.block] for i in range(0, len(active), sweep.block)]
            threads = limits.n_jobs > 1 and len(blocks) > 1 and not sweep.has_wide
            unstable = False
            for moved in (pool.map if threads else map)(partial(run, old=old, new=new), blocks):
                unstable |= moved
                if bar is not None:
                    bar.update(sweeps - bar.n)
                elif limits.progress and time.monotonic() - began > 2:
                    bar = _progress_bar(stack, sweeps)
            old, new, sweeps = new, old, sweeps + 1
            active = live[np.logical_or.reduceat(changed[source.ends], first_outcomes)]
    del new
    if unstable:
        warnings.warn(
            f"the distances had not converged after {sweeps} sweeps; raise max_sweeps", RuntimeWarning, stacklevel=3
        )
    if np.any((old != 0) & (old < _UNDERFLOW) & (old > -_UNDERFLOW)):
        horizon = np.log(_UNDERFLOW) / np.log(how.c * how.scale)
        warnings.warn(
            f"float64 has run out: states more than about {horizon:.0f} steps from any reward cannot be told apart; "
            "a larger c_a (or c) reaches farther",
            RuntimeWarning,
            stacklevel=3,
        )
    return old, sweeps, not unstable
