"""`Counts` as arrays, the form in which they are stored, merged and rebuilt.

``carried`` has rows of (pair, next state, count), ``task`` of (pair, next state, terminated, count) with a mean in
``rewards`` for each, and ``starts`` of (state, count).
"""

import numpy as np

from gym_transfer import storage
from gym_transfer.world.counts import Counts


def to_records(counts: Counts) -> dict[str, np.ndarray]:
    """New arrays that hold the counts."""
    seen = counts.seen()
    carried = [(pair, *outcome) for pair, ends in counts.carried.items() for outcome in ends.items()]
    return {
        "carried": np.array(carried, dtype=np.int64).reshape(-1, 3),
        "task": np.column_stack(seen[:4]).astype(np.int64),
        "rewards": seen.rewards,
        "starts": np.array(list(counts.starts.items()), dtype=np.int64).reshape(-1, 2),
    }


def from_records(records: storage.Arrays, n_actions: int, varied_rewards: bool) -> Counts:
    """Invert `to_records`. Rows that repeat add up."""
    carried: dict[int, dict[int, int]] = {}
    for pair, end, count in records["carried"].tolist():
        carried[pair][end] = carried.setdefault(pair, {}).get(end, 0) + count
    counts = Counts(n_actions, carried)
    for (pair, end, over, count), reward in zip(records["task"].tolist(), records["rewards"].tolist(), strict=True):
        counts.add(pair, end, bool(over), reward, count)
    for state, count in records["starts"].tolist():
        counts.start(state, count)
    counts.varied_rewards |= varied_rewards
    return counts


def check_records(records: storage.Arrays, n_states: int, n_actions: int) -> None:
    """Refuse a file's arrays if they name states that it lacks, or count nothing."""
    steps = [n_states * n_actions, n_states]
    for name, limits in (("carried", steps), ("task", steps), ("starts", [n_states])):
        rows = records[name]
        if (rows < 0).any() or (rows[:, : len(limits)] >= limits).any() or not rows[:, -1].all():
            raise ValueError(f"its {name} counts do not fit its states")


def merged(ours: Counts, theirs: Counts, nodes: np.ndarray) -> Counts:
    """The sum of two counts, where their state i is our ``nodes[i]``."""
    first, second, width = to_records(ours), to_records(theirs), ours.n_actions
    for name in ("carried", "task"):
        pairs, ends = second[name].T[:2]
        second[name][:, :2] = np.transpose([nodes[pairs // width] * width + pairs % width, nodes[ends]])
    second["starts"][:, 0] = nodes[second["starts"][:, 0]]
    both = {name: np.concatenate([first[name], second[name]]) for name in first}
    return from_records(both, width, ours.varied_rewards or theirs.varied_rewards)
