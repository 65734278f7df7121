"""Holding a log's flags against its observations. What is certain is put right, and any other doubt is refused."""

import math
import warnings

import numpy as np

from gym_transfer.data.readers.episodes import StepRows, differing_rows, episode_lengths
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch

# A pattern at the borders of episodes counts only if it holds at so many of them.
FEWEST_BORDERS = 3

_ROWS_IN_A_SAMPLE = 2000
_ROWS_TO_SEARCH = 20_000
_LEAPS_TO_LOOK_AT = 10
# Episodes of equal length that are shorter than this may simply have been won equally fast.
_SHORTEST_SURE_LIMIT = 20
_SHORTEST_HIDDEN_LIMIT = 5


def as_matrix(observations: Batch, rows: np.ndarray) -> np.ndarray:
    """Return the numbers of some observations, as a matrix of floats."""
    arrays = [
        array[rows].reshape(len(rows), math.prod(array.shape[1:]))
        for array in batches.arrays_of(observations)
        if array.dtype.kind != "U"
    ]
    return np.hstack([np.zeros((len(rows), 0)), *arrays])


def evenly(rows: np.ndarray, count: int = _ROWS_IN_A_SAMPLE) -> np.ndarray:
    """Return at most so many of the rows."""
    return rows[:: math.ceil(len(rows) / count) or 1]


class _Leaps:
    """Measures how far it is from a row to the next, where an entry's usual step counts as 1."""

    def __init__(self, observations: Batch, inner_rows: np.ndarray) -> None:
        self.observations = observations
        sample = evenly(inner_rows)
        self._scales = np.abs(self._steps(sample)).mean(axis=0) + 1e-12
        self.usual = np.quantile(self.sizes(sample), 0.9)

    def _steps(self, rows: np.ndarray) -> np.ndarray:
        return as_matrix(self.observations, rows + 1) - as_matrix(self.observations, rows)

    def sizes(self, rows: np.ndarray) -> np.ndarray:
        """Return the distance from each of these rows to the next."""
        parts = np.array_split(rows, 1 + len(rows) // _ROWS_IN_A_SAMPLE)
        return np.concatenate([np.abs(self._steps(part) / self._scales).sum(axis=1) for part in parts])

    def share(self, rows: np.ndarray) -> float:
        """Return the share of these rows after which the observations leap."""
        return float(np.mean(self.sizes(evenly(rows, _ROWS_IN_A_SAMPLE // 10)) > 1.01 * self.usual))


def put_late_flags_right(flags: dict[str, np.ndarray], observations: Batch, is_break: np.ndarray | None) -> None:
    """Move a column of flags up if it marks the first row of each next episode, as CleanRL's ``dones`` do.

    ``is_break`` tells where a row's successor differs from the next row, if successors were given.
    """
    is_marked = np.logical_or.reduce(list(flags.values()))
    inner_rows = np.flatnonzero(~(is_marked[:-1] | is_marked[1:]))
    leaps = _Leaps(observations, inner_rows) if is_break is None and len(inner_rows) else None
    for name, column in flags.items():
        rows = 1 + np.flatnonzero(column[1:-1])
        if len(rows) < FEWEST_BORDERS or len(inner_rows) < len(rows):
            continue
        if leaps is not None:
            # A step into a goal may leap too, but then the reset after it does as well.
            is_late = leaps.share(rows - 1) > 0.6 and leaps.share(rows) < 0.25 and _are_resets(observations, rows)
        else:
            is_late = is_break is not None and is_break[rows - 1].mean() > 0.6 and not is_break[rows].any()
        if is_late:
            flags[name] = np.append(column[1:], False)
            warnings.warn(
                f"{name} is one row late: it marks the first row after each of {len(rows):,} resets, the first in row "
                f"{rows[0]}. Each flag is moved to the last row of its episode",
                stacklevel=4,
            )


def _are_resets(observations: Batch, rows: np.ndarray) -> bool:
    """Whether these rows look like first ones: they spread out, or else are all like the very first."""
    seen = as_matrix(observations, np.append(0, evenly(rows, _ROWS_IN_A_SAMPLE // 10)))
    return bool(_is_within(seen[:1], seen[1:]).all())


def _is_within(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return whether each row lies in the box around the others, with a margin."""
    margin = np.ptp(others, axis=0) / 2
    return np.all((rows >= others.min(axis=0) - margin) & (rows <= others.max(axis=0) + margin), axis=1)


def refuse_recorded_resets(
    observations: Batch, next_observations: Batch, terminated: np.ndarray, is_break: np.ndarray
) -> None:
    """Refuse a log whose rows run on through every termination, as they do straight from a vector environment."""
    endings = np.flatnonzero(terminated[:-1])
    if len(endings) < FEWEST_BORDERS or is_break[endings].any():
        return
    moved = differing_rows(batches.select(observations, endings), batches.select(next_observations, endings))
    if moved.any():
        raise ValueError(
            f"after every termination, the first in row {endings[0]}, the next row of observations equals that row of "
            "next_observations, so a step would join two episodes. Either the next row is a reset, as under "
            "Gymnasium's next-step autoreset, and must be dropped; or next_observations holds the next episode's "
            "start, and must be left out; or the agent went on, and the flags belong in truncated"
        )


def take_out_time_limits(steps: StepRows, may_hold_limits: bool) -> None:
    """Where ``terminated`` marks time limits too, clear it there.

    A time limit shows as several longest episodes that end at a usual reward, and not all in the same place. That is
    proof enough if the flags ``may_hold_limits`` by their name, or if they end in many places, and are long
    or stand beside shorter ones.
    """
    last_rows = np.flatnonzero(steps.is_last)
    lengths = episode_lengths(steps.is_last)
    rows = last_rows[(lengths == lengths.max()) & steps.terminated[last_rows]]
    if steps.rewards is not None and len(rows):
        going_on = steps.rewards[~steps.is_last]
        is_usual = (steps.rewards[rows] >= going_on.min(initial=np.inf)) & (
            steps.rewards[rows] <= going_on.max(initial=-np.inf)
        )
        rows = rows[is_usual]
    places = steps.observations if steps.next_observations is None else steps.next_observations
    n_places = len(np.unique(as_matrix(places, evenly(rows, 100)), axis=0)) if len(rows) >= FEWEST_BORDERS else 0
    if n_places < 2:
        return
    found = (
        f"terminated marks the end of {len(rows):,} episodes of exactly {lengths.max():,} rows, the first in row "
        f"{rows[0]}, and none is longer"
    )
    may_be_won_alike = lengths.max() < _SHORTEST_SURE_LIMIT and (lengths[:-1] == lengths.max()).all()
    if not may_hold_limits and (may_be_won_alike or n_places < FEWEST_BORDERS):
        raise ValueError(
            f"{found}. They may have ended, or met a time limit; pass truncated, as all zeros if there was none"
        )
    steps.terminated[rows] = False
    warnings.warn(
        f"{found}. That looks like a time limit, so they are taken as cut off and not as endings. Pass truncated to "
        "decide it yourself",
        stacklevel=4,
    )


def cut_at_hidden_resets(steps: StepRows) -> None:
    """Find the resets that no flag marks, in a log without successors.

    They show as the farthest leaps among the first rows, which land where episodes begin.
    If those come at multiples of one length, that is the time limit.
    """
    inner_rows = np.flatnonzero(~steps.is_last[:_ROWS_TO_SEARCH])
    if len(inner_rows) < _LEAPS_TO_LOOK_AT * 2:
        return
    leaps = _Leaps(steps.observations, inner_rows)
    sizes = leaps.sizes(inner_rows)
    farthest = np.argsort(-sizes, kind="stable")[:_LEAPS_TO_LOOK_AT]
    first_rows = np.flatnonzero(np.append(True, steps.is_last[:-1]))
    starts = as_matrix(steps.observations, evenly(first_rows))
    rows = inner_rows[farthest[sizes[farthest] > 1.5 * leaps.usual]]
    rows = rows[_is_within(as_matrix(steps.observations, rows + 1), starts)]
    if not len(rows):
        return

    ages = np.arange(len(steps.is_last)) + 1 - np.repeat(first_rows, episode_lengths(steps.is_last))
    limit = int(np.gcd.reduce(ages[rows]))
    if len(rows) >= FEWEST_BORDERS and limit >= _SHORTEST_HIDDEN_LIMIT:
        is_cut = (ages % limit == 0) & ~steps.is_last
        steps.is_last |= is_cut
        steps.has_successor &= ~is_cut
        warnings.warn(
            f"no flag marks {is_cut.sum():,} resets, which come after every {limit:,} steps, the first after row "
            f"{is_cut.argmax()}. They are taken as a time limit",
            stacklevel=4,
        )
    elif leaps.sizes(rows).max() > 3 * np.quantile(sizes, 0.98):
        raise ValueError(
            f"after row {rows[0]} the observations leap to where episodes begin, but no flag marks a border there. "
            "Pass truncated, as all zeros if that is a true step, or next_observations"
        )
