"""`Counts` as arrays, the form in which they are stored, merged and rebuilt.

``carried`` has rows of (pair, next state, count), and ``starts`` has rows of (state, count). ``task`` has rows of
(pair, next state, terminated, count), and ``rewards`` has the mean reward of each.
"""

from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.world.counts import Counts


def _to_records(counts: Counts) -> dict[str, np.ndarray]:
    carried = []
    for pair, successors in counts.carried.items():
        for successor, count in successors.items():
            carried.append((pair, successor, count))
    seen = counts.seen()
    return {
        "carried": np.array(carried, dtype=np.int64).reshape(-1, 3),
        "task": np.column_stack([seen.pairs, seen.next_states, seen.terminated, seen.weights]).astype(np.int64),
        "rewards": seen.rewards,
        "starts": np.array(list(counts.starts.items()), dtype=np.int64).reshape(-1, 2),
    }


def _from_records(records: storage.Arrays, n_actions: int, varied_rewards: bool) -> Counts:
    """Invert `_to_records`. Rows that repeat add up."""
    carried: dict[int, dict[int, int]] = {}
    for pair, successor, count in records["carried"].tolist():
        successors = carried.setdefault(pair, {})
        successors[successor] = successors.get(successor, 0) + count

    counts = Counts(n_actions, carried)
    for row, reward in zip(records["task"].tolist(), records["rewards"].tolist(), strict=True):
        pair, successor, terminated, count = row
        counts.add(pair, successor, bool(terminated), reward, count)
    for state, count in records["starts"].tolist():
        counts.start(state, count)
    if varied_rewards:
        counts.varied_rewards = True
    return counts


def to_parts(counts: Counts) -> storage.Parts:
    """Return what a file holds of the counts."""
    header = {"varied_rewards": counts.varied_rewards, "history": counts.history()}
    return storage.Parts(header, _to_records(counts))


def from_parts(header: dict[str, Any], arrays: storage.Arrays, n_states: int, n_actions: int) -> Counts:
    """Invert `to_parts`. It refuses arrays that name states which the file lacks, or that count nothing."""
    step_limits = [n_states * n_actions, n_states]
    for name, limits in (("carried", step_limits), ("task", step_limits), ("starts", [n_states])):
        rows = arrays[name]
        in_range = (rows >= 0).all() and (rows[:, : len(limits)] < limits).all()
        if not in_range or not rows[:, -1].all():
            raise ValueError(f"its {name} counts do not fit its states")

    counts = _from_records(arrays, n_actions, header["varied_rewards"])
    if "history" in header:  # version 1 lacks it, and is judged anew from the counts alone
        counts.restore_history(header["history"])
    return counts


def with_carried(counts: Counts, carried: list[tuple[int, int, int]]) -> Counts:
    """Return counts with the same task, and other rows of (pair, next state, count) from earlier tasks."""
    records = _to_records(counts)
    records["carried"] = np.array(carried, np.int64).reshape(-1, 3)
    return _from_records(records, counts.n_actions, counts.varied_rewards)


def merged(ours: Counts, theirs: Counts, nodes: np.ndarray) -> Counts:
    """Return the sum of two counts, where their state i is our ``nodes[i]``."""
    n_actions = ours.n_actions
    first = _to_records(ours)
    second = _to_records(theirs)
    for name in ("carried", "task"):
        rows = second[name]
        states, columns = np.divmod(rows[:, 0], n_actions)
        rows[:, 0] = nodes[states] * n_actions + columns
        rows[:, 1] = nodes[rows[:, 1]]
    second["starts"][:, 0] = nodes[second["starts"][:, 0]]

    both = {name: np.concatenate([first[name], second[name]]) for name in first}
    return _from_records(both, n_actions, ours.varied_rewards or theirs.varied_rewards)
