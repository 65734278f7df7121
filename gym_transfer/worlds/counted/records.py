"""`Counts` as arrays, the form in which they are stored, merged and rebuilt.

``carried`` has rows of (pair, next state, count), and ``starts`` has rows of (state, count). ``task`` has rows of
(pair, next state, terminated, count), and ``rewards`` has the mean reward of each. ``unseen_ends`` has rows of
(pair, count), and ``unseen_rewards`` has the mean reward of each.
"""

from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.graphs.counts import Counts

_FLAGS = ("varied_rewards", "missing_rewards")
_NO_UNSEEN_ENDS = {"unseen_ends": np.zeros((0, 2), dtype=np.int64), "unseen_rewards": np.zeros(0)}


def _flags(*counts: Counts) -> dict[str, bool]:
    """Return whether each flag is set in any of the counts."""
    return {name: any(getattr(one, name) for one in counts) for name in _FLAGS}


def _to_records(counts: Counts) -> dict[str, np.ndarray]:
    carried = []
    for pair, successors in counts.carried.items():
        for successor, count in successors.items():
            carried.append((pair, successor, count))
    seen = counts.seen()
    unseen_ends = [(pair, outcome.count) for pair, outcome in counts.unseen_ends.items()]
    return {
        "carried": np.array(carried, dtype=np.int64).reshape(-1, 3),
        "task": np.column_stack([seen.pairs, seen.next_states, seen.terminated, seen.weights]).astype(np.int64),
        "rewards": seen.rewards,
        "unseen_ends": np.array(unseen_ends, dtype=np.int64).reshape(-1, 2),
        "unseen_rewards": np.array([outcome.reward for outcome in counts.unseen_ends.values()]),
        "starts": np.array(list(counts.starts.items()), dtype=np.int64).reshape(-1, 2),
    }


def _from_records(records: storage.Arrays, n_actions: int, flags: dict[str, Any]) -> Counts:
    """Invert `_to_records`. Rows that repeat add up."""
    carried: dict[int, dict[int, int]] = {}
    for pair, successor, count in records["carried"].tolist():
        successors = carried.setdefault(pair, {})
        successors[successor] = successors.get(successor, 0) + count

    counts = Counts(n_actions, carried)
    for row, reward in zip(records["task"].tolist(), records["rewards"].tolist(), strict=True):
        pair, successor, terminated, count = row
        counts.add(pair, successor, bool(terminated), reward, count)
    for (pair, count), reward in zip(records["unseen_ends"].tolist(), records["unseen_rewards"].tolist(), strict=True):
        counts.add_unseen_end(pair, reward, count)
    for state, count in records["starts"].tolist():
        counts.start(state, count)
    for name in _FLAGS:
        if flags.get(name):
            setattr(counts, name, True)
    return counts


def to_parts(counts: Counts) -> storage.Parts:
    """Return what a file holds of the counts."""
    header = {**_flags(counts), "history": counts.history()}
    return storage.Parts(header, _to_records(counts))


def from_parts(header: dict[str, Any], arrays: storage.Arrays, n_states: int, n_actions: int) -> Counts:
    """Invert `to_parts`. It refuses arrays that name states which the file lacks, or that count nothing."""
    step_limits = [n_states * n_actions, n_states]
    arrays = {**_NO_UNSEEN_ENDS, **arrays}  # version 1 has none
    all_limits = {"carried": step_limits, "task": step_limits, "unseen_ends": step_limits[:1], "starts": [n_states]}
    for name, limits in all_limits.items():
        rows = arrays[name]
        in_range = (rows >= 0).all() and (rows[:, : len(limits)] < limits).all()
        if not in_range or not rows[:, -1].all():
            raise ValueError(f"its {name} counts do not fit its states")

    counts = _from_records(arrays, n_actions, header)
    if "history" in header:  # version 1 lacks it, and is judged anew from the counts alone
        counts.restore_history(header["history"])
    return counts


def with_carried(counts: Counts, carried: list[tuple[int, int, int]]) -> Counts:
    """Return counts with the same task, and other rows of (pair, next state, count) from earlier tasks."""
    records = _to_records(counts)
    records["carried"] = np.array(carried, np.int64).reshape(-1, 3)
    return _from_records(records, counts.n_actions, _flags(counts))


def merged(ours: Counts, theirs: Counts, nodes: np.ndarray) -> Counts:
    """Return the sum of two counts, where their state i is our ``nodes[i]``."""
    n_actions = ours.n_actions
    first = _to_records(ours)
    second = _to_records(theirs)
    for name in ("carried", "task", "unseen_ends"):
        states, columns = np.divmod(second[name][:, 0], n_actions)
        second[name][:, 0] = nodes[states] * n_actions + columns
    for name in ("carried", "task"):
        second[name][:, 1] = nodes[second[name][:, 1]]
    second["starts"][:, 0] = nodes[second["starts"][:, 0]]

    both = {name: np.concatenate([first[name], second[name]]) for name in first}
    return _from_records(both, n_actions, _flags(ours, theirs))
