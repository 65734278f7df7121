"""The experience from which a world is fitted, within a bound on memory."""

import warnings
from collections.abc import Hashable, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_transfer import storage
from gym_transfer.states import batches
from gym_transfer.worlds.experience import segments
from gym_transfer.worlds.experience.segments import LONGEST_SEGMENT, Segment

# Thinning goes this far beneath the bound, so that it is not needed again at once.
_SHARE_AFTER_THINNING = 0.9
_SPARED_SEGMENTS = 20


@dataclass
class _Running:
    """The steps of an episode that is still going on."""

    observations: list[Any]
    begins_at_reset: bool
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)


class _Kept(NamedTuple):
    serial: int
    segment: Segment


class Experience:
    """Segments of steps, numbered in the order in which they were closed.

    Beyond ``max_bytes`` it keeps a uniform sample of all segments so far, and the latest few of the present task in
    which a reward stood out.

    Attributes:
        task: The number of the present task.
        n_steps: All steps that it was ever given.
        steps_in_task: Those of the present task.
        n_closed: The number of segments that were ever closed.
    """

    def __init__(self, observation_space: gym.Space, action_space: gym.Space, max_bytes: int, seed: int) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.max_bytes = max_bytes
        self.seed = seed
        self.task = 0
        self.n_steps = 0
        self.steps_in_task = 0
        self.n_closed = 0
        self.n_bytes = 0
        self._has_thinned = False
        self._kept: list[_Kept] = []
        self._running: dict[Hashable, _Running] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Experience":
        """The copy shares the closed segments, which never change."""
        twin = copy(self)
        twin._kept = list(self._kept)
        twin._running = {}
        for env, running in self._running.items():
            lists = (list(running.actions), list(running.rewards))
            twin._running[env] = _Running(list(running.observations), running.begins_at_reset, *lists)
        return twin

    def space_of(self, observation: Any) -> gym.Space:
        """Return the space of one observation."""
        return self.observation_space

    # Adding

    def begin(self, env: Hashable, observation: Any) -> None:
        """An episode starts."""
        self._close(env)
        self._running[env] = _Running([observation], begins_at_reset=True)

    def continues(self, env: Hashable, observation: Any) -> bool:
        """Whether ``observation`` is the very object in which the environment's running segment ends."""
        return env in self._running and self._running[env].observations[-1] is observation

    def equal_to_latest(self, env: Hashable, observation: Any) -> Any:
        """Return the object in which the environment's running segment ends if it equals this one, or else a copy."""
        if env in self._running:
            latest = self._running[env].observations[-1]
            if batches.are_equal(*[batches.stack([each], self.space_of(each)) for each in (latest, observation)]):
                return latest
        return deepcopy(observation)

    def step(self, env: Hashable, observation: Any, action: Any, reward: float, next_observation: Any) -> None:
        """Add a step, to the environment's segment if it `continues` that."""
        if not self.continues(env, observation) or len(self._running[env].actions) == LONGEST_SEGMENT:
            self._close(env)
            self._running[env] = _Running([observation], begins_at_reset=False)
        running = self._running[env]
        running.observations.append(next_observation)
        running.actions.append(action)
        running.rewards.append(reward)
        self.n_steps += 1
        self.steps_in_task += 1

    def end(self, env: Hashable, terminated: bool) -> None:
        """The latest step was its episode's last."""
        self._close(env, terminated)

    def add(self, segment: Segment) -> None:
        """Add recorded steps of the present task. They are not copied, and nothing is dropped, until `settle`."""
        self._keep(segment)
        self.n_steps += segment.n_steps
        self.steps_in_task += segment.n_steps

    def settle(self, first_serial: int) -> None:
        """Come back within the bound, and copy what is left of the segments from this number on."""
        self._thin()
        for position, kept in enumerate(self._kept):
            if kept.serial >= first_serial:
                self._kept[position] = kept._replace(segment=kept.segment.copy())

    def new_task(self) -> None:
        """Count all further steps towards the next task."""
        self.close_all()
        self.task += 1
        self.steps_in_task = 0

    def close_all(self) -> None:
        """Close the segment of each running episode that has a step."""
        for env in [env for env, running in self._running.items() if running.actions]:
            self._close(env)

    def n_running(self, env: Hashable) -> int:
        """Return the steps in an environment's running segment."""
        return len(self._running[env].actions) if env in self._running else 0

    def resume(self, env: Hashable, latest: Any, n_steps: int) -> None:
        """Let a segment of so many steps, which a file has cut off, run on from this object of its last observation."""
        if n_steps and env not in self._running and self._kept and self._kept[-1].segment.n_steps == n_steps:
            _, segment = self._kept.pop()
            self.n_closed -= 1
            self.n_bytes -= segment.n_bytes
            seen = [batches.value_at(segment.observations, row) for row in range(n_steps + 1)]
            self._running[env] = _Running(seen, segment.begins_at_reset, list(segment.actions), list(segment.rewards))
        if env in self._running:
            self._running[env].observations[-1] = latest

    def _close(self, env: Hashable, terminated: bool = False) -> None:
        running = self._running.pop(env, None)
        if running is not None and running.actions:
            self._keep(self._segment_of(running, terminated))
            self._thin()

    def _segment_of(self, running: _Running, terminated: bool) -> Segment:
        return Segment(
            observations=batches.stack(running.observations, self.space_of(running.observations[0])),
            actions=batches.stack(running.actions, self.action_space),
            rewards=np.array(running.rewards),
            terminated=terminated,
            begins_at_reset=running.begins_at_reset,
            end_is_seen=True,
            has_rewards=True,
            task=self.task,
        )

    def _keep(self, segment: Segment) -> None:
        self._kept.append(_Kept(self.n_closed, segment))
        self.n_closed += 1
        self.n_bytes += segment.n_bytes

    def _thin(self) -> None:
        if self.n_bytes <= self.max_bytes:
            return
        # A segment draws the same lot at each thinning, so that old and new ones are equally likely to be left.
        lots = np.random.default_rng([self.seed, 2]).random(self.n_closed)
        priorities = lots[[kept.serial for kept in self._kept]]
        priorities[self._remarkable()[-_SPARED_SEGMENTS:]] += 1
        order = np.argsort(-priorities)
        sizes = np.array([kept.segment.n_bytes for kept in self._kept])
        fitting = order[np.cumsum(sizes[order]) <= _SHARE_AFTER_THINNING * self.max_bytes]
        self._kept = [self._kept[position] for position in np.sort(fitting)]
        self.n_bytes = int(sizes[fitting].sum())
        if not self._has_thinned:
            self._has_thinned = True
            warnings.warn(
                f"this world's experience has outgrown memory={self.max_bytes:,} bytes. From now on it keeps a random "
                "sample of its episodes, and later fits learn from that",
                stacklevel=4,
            )

    def _remarkable(self) -> list[int]:
        """Return the positions of the present task's segments that hold a reward above the others, or an ending."""
        paying = []
        ending = []
        for position, (_, segment) in enumerate(self._kept):
            if segment.task != self.task:
                continue
            if segment.rewards.max() > max(segment.rewards.min(), 0):
                paying.append(position)
            elif segment.terminated:
                ending.append(position)
        return ending + paying

    # Reading

    def closed(self, first_serial: int = 0) -> list[Segment]:
        """Return the closed segments that are still kept, from this number on."""
        return [kept.segment for kept in self._kept if kept.serial >= first_serial]

    def serials(self) -> list[int]:
        """Return the number of each of `all` segments. The running ones share the next free one."""
        n_running = sum(bool(running.actions) for running in self._running.values())
        return [kept.serial for kept in self._kept] + [self.n_closed] * n_running

    def running(self) -> list[Segment]:
        """Return the steps of the running episodes so far."""
        return [self._segment_of(running, False) for running in self._running.values() if running.actions]

    def all(self) -> list[Segment]:
        """Return the closed segments, and then the running ones."""
        return self.closed() + self.running()

    # Storing

    def pack(self, kept: Sequence[Segment]) -> storage.Parts:
        """Return what a file holds of some segments."""
        return segments.to_parts(kept)

    def unpack(self, header: dict[str, Any], arrays: storage.Arrays) -> list[Segment]:
        """Invert `pack`."""
        return segments.from_parts(header, arrays)

    def to_parts(self, first_serial: int = 0) -> storage.Parts:
        """Return what a file holds, with the segments from this number on. Running episodes count as cut off."""
        kept: Sequence[_Kept] = [kept for kept in self._kept if kept.serial >= first_serial]
        running = self.running()
        n_closed = self.n_closed + len(running)
        header, arrays = self.pack([segment for _, segment in kept] + running)
        header |= {"task": self.task, "n_steps": self.n_steps, "steps_in_task": self.steps_in_task}
        header |= {"n_closed": n_closed, "has_thinned": self._has_thinned}
        serials = [serial for serial, _ in kept] + list(range(self.n_closed, n_closed))
        arrays["stretch.serials"] = np.array(serials, dtype=np.int64)
        return storage.Parts(header, arrays)

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        """Invert `to_parts`."""
        self.task = header["task"]
        self.n_steps = header["n_steps"]
        self.steps_in_task = header["steps_in_task"]
        self.n_closed = header["n_closed"]
        self._has_thinned = header["has_thinned"]
        pairs = zip(arrays["stretch.serials"].tolist(), self.unpack(header, arrays), strict=True)
        self._kept = [_Kept(*pair) for pair in pairs]
        self.n_bytes = sum(segment.n_bytes for _, segment in self._kept)
