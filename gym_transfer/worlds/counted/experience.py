"""A counted world's steps, given back as `Trajectories`."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from gym_transfer import _checks
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.graphs.counts import Counts
from gym_transfer.states import Codec, batches
from gym_transfer.worlds.counted.counting import CountingWorld
from gym_transfer.worlds.experience.labels import task_label

# A step takes about so many bytes beside its two observations.
_BYTES_OF_A_STEP = 100


class _Row(NamedTuple):
    pair: int
    end: int
    times: int
    reward: float = 0.0
    terminated: bool = False
    end_is_seen: bool = True
    is_present: bool = True


def observation_at(codec: Codec, key: Hashable) -> Any:
    """Return an observation of the state that has this key, or None if none is known."""
    space: Any = codec.observation_space
    return None if codec.hidden else codec.observation_of(key, space)


def _rows(counts: Counts, with_carried: bool) -> list[_Row]:
    rows = []
    if with_carried:
        for pair, successors in counts.carried.items():
            rows += [_Row(pair, end, times, is_present=False) for end, times in successors.items()]
    for pair, outcomes in counts.task.items():
        for (end, terminated), outcome in outcomes.items():
            rows.append(_Row(pair, end, outcome.count, outcome.reward, terminated))
    for pair, outcome in counts.unseen_ends.items():
        rows.append(_Row(pair, pair // counts.n_actions, outcome.count, outcome.reward, True, end_is_seen=False))
    return rows


def _begins_at_reset(counts: Counts, origins: np.ndarray, is_present: np.ndarray) -> np.ndarray:
    """Mark as many of the present task's steps out of each state as episodes have begun there."""
    present = np.flatnonzero(is_present)
    present = present[np.argsort(origins[present], kind="stable")]
    ranks = np.arange(len(present)) - np.searchsorted(origins[present], origins[present])
    n_starts = np.bincount(np.array(list(counts.starts), dtype=int), list(counts.starts.values()), origins.max() + 1)
    begins = np.zeros(len(origins), dtype=bool)
    begins[present] = ranks < n_starts[origins[present]]
    return begins


def counted_steps(world: CountingWorld, with_carried: bool) -> Trajectories:
    """Do the work of `WorldModel.experience`."""
    counts = world.counts
    rows = _rows(counts, with_carried)
    if not rows:
        raise ValueError("the counted world holds no such steps; let an agent run, or call fit() or observe()")
    seen = [observation_at(world.codec, key) for key in world.graph.keys]
    if any(observation is None for observation in seen):
        raise ValueError("this world holds no observations of its states, as when they were read from MiniGrid")
    observations = batches.stack(seen, world.observation_space)

    times = np.array([row.times for row in rows])
    observation_bytes = sum(array[:1].nbytes for array in batches.arrays_of(observations))
    _checks.fits_in_memory(
        "the experience", int(times.sum()) * (2 * observation_bytes + _BYTES_OF_A_STEP), "use to_mdp()"
    )
    pairs, ends, _, rewards, terminated, end_is_seen, is_present = (
        np.repeat(each, times) for each in zip(*rows, strict=True)
    )
    origins, columns = np.divmod(pairs, counts.n_actions)
    present_task = int(not is_present.all())
    labels = {False: task_label(0, 1, None), True: task_label(present_task, present_task, world.known_goal)}
    return Trajectories(
        observations=batches.select(observations, np.column_stack([origins, ends]).ravel()),
        actions=world.codec.action(columns),
        rewards=rewards if is_present.all() and not counts.missing_rewards else None,
        terminated=terminated,
        lengths=np.ones(len(pairs), dtype=np.int64),
        begins_at_reset=_begins_at_reset(counts, origins, is_present),
        end_is_seen=end_is_seen,
        goals=tuple(labels[each] for each in is_present.tolist()),
        observation_space=world.observation_space,
        action_space=world.action_space,
    )
