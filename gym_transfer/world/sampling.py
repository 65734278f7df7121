"""Filling a world model with steps of our own, for an estimated export."""

import heapq
from collections.abc import Hashable
from itertools import count

import numpy as np
from tqdm.auto import tqdm

from gym_transfer.mdp.export.sandbox import Sandbox
from gym_transfer.mdp.export.table import check_state_limit
from gym_transfer.world.model import WorldModel

_AFTER_ARRIVAL = 10  # steps, in an episode that was led to a state


class _Ways:
    """The shortest way seen from a start to each state, and how often each was acted in or headed for."""

    def __init__(self) -> None:
        self.attention: dict[Hashable, int] = {}
        self._last_step: dict[Hashable, tuple[int, Hashable, int]] = {}  # depth, and the state and action before
        self._queue: list[tuple[int, int, Hashable]] = []
        self._order = count()

    def reach(self, key: Hashable, before: Hashable = None, action: int | None = None) -> None:
        """Note that an episode goes on in ``key``; without an ``action``, that it starts there."""
        depth = 0 if action is None else self._last_step[before][0] + 1
        if key not in self.attention:
            self.attention[key] = 0
            heapq.heappush(self._queue, (0, next(self._order), key))
        if key not in self._last_step or depth < self._last_step[key][0]:
            self._last_step[key] = depth, before, action or 0

    def to_the_most_neglected(self) -> dict[Hashable, int]:
        """The action to take in each state on the way."""
        while (first := self._queue[0])[0] != self.attention[first[2]]:
            heapq.heapreplace(self._queue, (self.attention[first[2]], *first[1:]))
        key, way = first[2], {}
        self.attention[key] += 1  # chance may never lead there again
        while self._last_step[key][0]:
            _, key, action = self._last_step[key]
            way[key] = action
        return way


def sample(box: Sandbox, world: WorldModel, steps: int, max_states: int, progress: bool) -> None:
    """Add ``steps`` transitions of real episodes to ``world``, taking in each state the action tried least there.

    That alone would never get deep into a task with setbacks, so half of the steps go to episodes that first walk to
    the most neglected state.
    """
    rng, ways, led_steps = np.random.default_rng(box.seed), _Ways(), 0
    tries: dict[Hashable, np.ndarray] = {}
    with tqdm(total=steps, desc="sampling", unit=" steps", delay=2, disable=not progress or None, leave=False) as bar:
        taken = 0
        for episode in count():
            world.begin(0, key := box.reset(episode, reseed=episode == 0))
            ways.reach(key)
            led = 2 * led_steps < taken
            way = ways.to_the_most_neglected() if led else {}
            for _ in range(min(2 * len(way) + _AFTER_ARRIVAL if led else box.episode_limit, steps - taken)):
                tried = tries.setdefault(key, np.zeros(box.n_actions))
                action = way.pop(key) if key in way else int(np.argmin(tried + rng.random(box.n_actions)))
                next_key, reward, terminated, truncated = box.step(action)
                world.observe(key, action + box.first_action, reward, next_key, terminated)
                check_state_limit(world.n_states, max_states)
                tried[action] += 1
                ways.attention[key] += 1
                taken, led_steps = taken + 1, led_steps + led
                bar.update()
                if terminated or truncated:
                    break
                ways.reach(next_key, key, action)
                key = next_key
            if taken == steps:
                return
