"""Filling a counted world with steps of our own, for an estimated export."""

import heapq
import itertools
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from gym_transfer.mdp.export.sandbox import Sandbox
from gym_transfer.mdp.export.table import check_state_limit
from gym_transfer.worlds.counted.counting import CountingWorld

# An episode that was led to a state goes on for so many steps beyond twice the way there.
_STEPS_AFTER_ARRIVAL = 10


class _Arrival(NamedTuple):
    """The last step of the shortest way seen from a start to a state."""

    depth: int
    previous: Hashable = None
    action: int = 0


class _NeglectedStates:
    """Finds the state that has had the least attention, and the way there from a start.

    Attributes:
        attention: How often each state was acted in or headed for.
    """

    def __init__(self) -> None:
        self.attention: dict[Hashable, int] = {}
        self._arrivals: dict[Hashable, _Arrival] = {}
        self._queue: list[tuple[int, int, Hashable]] = []  # attention, order of discovery, and key

    def start(self, key: Hashable) -> None:
        """Note that an episode starts in ``key``."""
        self._arrive(key, _Arrival(depth=0))

    def step(self, key: Hashable, action: int, next_key: Hashable) -> None:
        """Note a step after which the episode goes on."""
        self._arrive(next_key, _Arrival(self._arrivals[key].depth + 1, key, action))

    def _arrive(self, key: Hashable, arrival: _Arrival) -> None:
        if key not in self.attention:
            heapq.heappush(self._queue, (0, len(self.attention), key))
            self.attention[key] = 0
        if key not in self._arrivals or arrival.depth < self._arrivals[key].depth:
            self._arrivals[key] = arrival

    def _most_neglected(self) -> Hashable:
        # The queue's entries are brought up to date only when they come to the top.
        while True:
            queued_attention, order, key = self._queue[0]
            if queued_attention == self.attention[key]:
                return key
            heapq.heapreplace(self._queue, (self.attention[key], order, key))

    def next_way(self) -> dict[Hashable, int]:
        """Return the action to take in each state on the way to the most neglected one."""
        key = self._most_neglected()
        self.attention[key] += 1  # chance may never lead there again, so heading for it must count too
        way = {}
        arrival = self._arrivals[key]
        while arrival.depth:
            way[arrival.previous] = arrival.action
            arrival = self._arrivals[arrival.previous]
        return way


def sample(sandbox: Sandbox, world: CountingWorld, steps: int, max_states: int, progress: bool) -> None:
    """Add ``steps`` transitions of real episodes to ``world``, taking in each state the action tried least there.

    That alone would never get deep into a task with setbacks, so half of the steps go to episodes that first walk to
    the most neglected state.
    """
    rng = np.random.default_rng(sandbox.seed)
    states = _NeglectedStates()
    tries: dict[Hashable, np.ndarray] = {}
    taken = 0
    led_steps = 0
    with tqdm(total=steps, desc="sampling", unit=" steps", delay=2, disable=not progress or None, leave=False) as bar:
        for episode in itertools.count():
            key = sandbox.reset(episode, reseed=episode == 0)
            world.begin(0, key)
            states.start(key)
            is_led = 2 * led_steps < taken
            way = {}
            length = sandbox.episode_limit
            if is_led:
                way = states.next_way()
                length = 2 * len(way) + _STEPS_AFTER_ARRIVAL

            for _ in range(min(length, steps - taken)):
                tried = tries.setdefault(key, np.zeros(sandbox.n_actions))
                action = way.pop(key, None)
                if action is None:
                    action = int(np.argmin(tried + rng.random(sandbox.n_actions)))  # the noise only breaks ties
                next_key, reward, terminated, truncated = sandbox.step(action)
                world.observe(key, action + sandbox.first_action, reward, next_key, terminated)
                check_state_limit(world.n_states, max_states)

                tried[action] += 1
                states.attention[key] += 1
                taken += 1
                if is_led:
                    led_steps += 1
                bar.update()
                if terminated or truncated:
                    break
                states.step(key, action, next_key)
                key = next_key
            if taken == steps:
                return
