"""Sweeping until the distances stand still."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from gym_transfer.similarity.actions import Recursion

BLOCK_WORK = 4e6
"""Pairs of actions in a kernel call: few enough for Ctrl-C to be felt at once, and enough to pay for a thread."""

_UNDERFLOW = 1e-290


class Limits(NamedTuple):
    """When to stop, and how to run."""

    atol: float
    rtol: float
    max_sweeps: int
    n_jobs: int
    progress: bool


class Convergence(NamedTuple):
    """How an iteration ended."""

    converged: bool
    sweeps: int


def _progress_bar(stack: ExitStack, sweeps: int) -> Any:
    from tqdm.auto import tqdm

    bar = tqdm(desc="comparing states", unit=" sweeps", initial=sweeps, leave=False, miniters=0, disable=None)
    return stack.enter_context(bar)


def iterate(sweep: Callable[[int], Iterable[bool]], limits: Limits) -> Convergence:
    """Call ``sweep`` with 1, 2, ... until none of the parts that it yields reports a change."""
    began = time.monotonic()
    bar = None
    sweeps = 0
    unstable = True
    with ExitStack() as stack:
        while unstable and sweeps < limits.max_sweeps:
            unstable = False
            for moved in sweep(sweeps + 1):
                unstable |= moved
                if bar is not None:
                    bar.update(sweeps - bar.n)
                elif limits.progress and time.monotonic() - began > 2:
                    bar = _progress_bar(stack, sweeps)
            sweeps += 1
    if unstable:
        raise ValueError(f"the distances had not converged after {sweeps} sweeps; raise max_sweeps, or tol")
    return Convergence(True, sweeps)


def check_underflow(how: Recursion, *distances: np.ndarray) -> None:
    """Refuse distances of which some are too small for float64 to tell apart."""
    if any(((e != 0) & (e < _UNDERFLOW) & (e > -_UNDERFLOW)).any() for e in distances):
        horizon = np.log(_UNDERFLOW) / np.log(how.c * how.scale)
        raise ValueError(
            f"float64 has run out: states more than about {horizon:.0f} steps from any reward cannot be told apart; "
            "a larger c_a (or c) reaches farther"
        )
