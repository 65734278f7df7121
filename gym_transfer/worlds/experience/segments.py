"""The unit in which a world keeps its experience."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_transfer import storage
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch

LONGEST_SEGMENT = 1000

# What Python and NumPy need beside the numbers themselves.
_BYTES_OF_AN_ARRAY = 200
# Files call a segment a stretch.
_SINGLE_VALUES = ("terminated", "begins_at_reset", "end_is_seen", "has_rewards", "task")


class Segment(NamedTuple):
    """Up to `LONGEST_SEGMENT` consecutive steps of one episode. Its arrays are never written to.

    Attributes:
        observations: One more than there are steps.
        actions: The action of each step.
        rewards: The reward of each step.
        terminated: Whether the last step ended the episode for good.
        begins_at_reset: Whether the first observation came from a reset.
        end_is_seen: Whether the last observation was recorded. If not, it repeats the one before.
        has_rewards: Whether rewards were recorded. If not, they are zeros.
        task: The number of the task, counted from the world's first.
    """

    observations: Batch
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    begins_at_reset: bool
    end_is_seen: bool
    has_rewards: bool
    task: int

    @property
    def n_steps(self) -> int:
        """The number of steps."""
        return len(self.actions)

    @property
    def n_bytes(self) -> int:
        """The memory that it takes."""
        arrays = [*batches.arrays_of(self.observations), self.actions, self.rewards]
        return sum(array.nbytes + _BYTES_OF_AN_ARRAY for array in arrays)

    def copy(self) -> "Segment":
        """Return the same segment with arrays of its own, which keep no larger ones alive."""
        observations = batches.map_arrays(np.copy, self.observations)
        return self._replace(observations=observations, actions=self.actions.copy(), rewards=self.rewards.copy())


def count_steps(segments: Sequence[Segment]) -> int:
    """Return the number of steps in all of them."""
    return sum(segment.n_steps for segment in segments)


def draw_segments(segments: Sequence[Segment], n_rows: int, rng: np.random.Generator) -> list[Segment]:
    """Return random segments that have about so many observations together, or all of them."""
    drawn = []
    for number in rng.permutation(len(segments)):
        if n_rows <= 0:
            break
        drawn.append(segments[number])
        n_rows -= segments[number].n_steps + 1
    return drawn


def cut(data: Trajectories, task: int) -> Iterator[Segment]:
    """Yield the steps of one task as segments, which share their arrays with ``data``."""
    rewards = np.zeros(len(data)) if data.rewards is None else data.rewards
    first_step = 0
    for episode, length in enumerate(data.lengths.tolist()):
        end = first_step + length
        for start in range(first_step, end, LONGEST_SEGMENT):
            stop = min(start + LONGEST_SEGMENT, end)
            yield Segment(
                observations=batches.select(data.observations, slice(start + episode, stop + episode + 1)),
                actions=data.actions[start:stop],
                rewards=rewards[start:stop],
                terminated=bool(data.terminated[stop - 1]),
                begins_at_reset=start == first_step and bool(data.begins_at_reset[episode]),
                end_is_seen=stop < end or bool(data.end_is_seen[episode]),
                has_rewards=data.rewards is not None,
                task=task,
            )
        first_step = end


def _goes_on(earlier: Segment, later: Segment) -> bool:
    """Whether a segment continues the episode of the one before it."""
    if later.begins_at_reset or earlier.terminated or earlier.task != later.task:
        return False
    return batches.are_equal(batches.select(earlier.observations, [-1]), batches.select(later.observations, [0]))


def joined(
    segments: Sequence[Segment], goals: Mapping[int, Hashable], observation_space: gym.Space, action_space: gym.Space
) -> Trajectories:
    """Invert `cut`. ``goals`` has the label of each task."""
    episodes: list[list[Segment]] = []
    observations = []
    for segment in segments:
        if episodes and _goes_on(episodes[-1][-1], segment):
            episodes[-1].append(segment)
            observations.append(batches.select(segment.observations, slice(1, None)))
        else:
            episodes.append([segment])
            observations.append(segment.observations)

    lengths = np.array([count_steps(episode) for episode in episodes])
    terminated = np.zeros(lengths.sum(), dtype=bool)
    terminated[np.cumsum(lengths) - 1] = [episode[-1].terminated for episode in episodes]
    rewards = None
    if all(segment.has_rewards for segment in segments):
        rewards = np.concatenate([segment.rewards for segment in segments])
    return Trajectories(
        observations=batches.concatenate(observations),
        actions=np.concatenate([segment.actions for segment in segments]),
        rewards=rewards,
        terminated=terminated,
        lengths=lengths,
        begins_at_reset=np.array([episode[0].begins_at_reset for episode in episodes]),
        end_is_seen=np.array([episode[-1].end_is_seen for episode in episodes]),
        goals=tuple(goals[episode[0].task] for episode in episodes),
        observation_space=observation_space,
        action_space=action_space,
    )


def to_parts(segments: Sequence[Segment]) -> storage.Parts:
    """Return what a file holds of some segments."""
    arrays = {"stretch.lengths": np.array([segment.n_steps for segment in segments], dtype=np.int64)}
    if not segments:
        return storage.Parts({}, arrays)
    for name in _SINGLE_VALUES:
        arrays[f"stretch.{name}"] = np.array([getattr(segment, name) for segment in segments])
    arrays["stretch.actions"] = np.concatenate([segment.actions for segment in segments])
    arrays["stretch.rewards"] = np.concatenate([segment.rewards for segment in segments])
    observations = batches.concatenate([segment.observations for segment in segments])
    return storage.Parts({"observations": batches.pack(observations, "stretch.observations", arrays)}, arrays)


def from_parts(header: dict[str, Any], arrays: storage.Arrays) -> list[Segment]:
    """Invert `to_parts`."""
    segments = []
    start = 0
    for number, length in enumerate(arrays["stretch.lengths"].tolist()):
        stop = start + length
        observations = batches.unpack(header["observations"], arrays)
        segment = Segment(
            observations=batches.select(observations, slice(start + number, stop + number + 1)),
            actions=arrays["stretch.actions"][start:stop],
            rewards=arrays["stretch.rewards"][start:stop],
            **{name: arrays[f"stretch.{name}"][number].item() for name in _SINGLE_VALUES},
        )
        if batches.length(segment.observations) != length + 1 or segment.n_steps != length:
            raise ValueError("its episodes are longer than its arrays")
        segments.append(segment.copy())
        start = stop
    return segments
