"""Holding a table of transitions against real steps."""

import math
from collections.abc import Hashable

import numpy as np
from scipy.special import bdtr, bdtrc

from gym_transfer import _graphs
from gym_transfer.data.counts import OutcomeCount, TransitionCounts
from gym_transfer.mdp.export.sandbox import ExportError, Sandbox
from gym_transfer.mdp.export.table import ExportTable

RESETS, _TOURS = 2_000, 48
ESTIMATED_STARTS = f"the initial distribution is estimated from {RESETS:,} resets"
_FALSE_ALARM = 1e-12  # for each outcome of a correct table


def is_plausible(count: int, tries: int, chance: float) -> bool:
    """Whether an event of that chance can have come ``count`` times."""
    return min(bdtr(count, tries, min(chance, 1)), bdtrc(count - 1, tries, min(chance, 1))) >= _FALSE_ALARM


def _could_pay(outcome: OutcomeCount, reward: float) -> bool:
    """Whether ``reward`` lies among those that the table lists for an outcome, give or take float32 rounding."""
    slack = 1e-6 * max(abs(outcome.lowest), abs(outcome.highest))
    return outcome.lowest - slack <= reward <= outcome.highest + slack


class Verifier:
    """Raises `ExportError` as soon as the environment does what ``tally`` says it cannot."""

    def __init__(self, box: Sandbox, tally: ExportTable) -> None:
        self.box, self.tally = box, tally
        self._rng, self._episodes = np.random.default_rng(box.seed), 0
        self._seen: TransitionCounts[tuple[Hashable, int], Hashable] = TransitionCounts()

    def step(self, key: Hashable, action: int) -> tuple[Hashable, bool]:
        """Take one real step from the state ``key``. Returns the next key, and whether the episode is over."""
        next_key, reward, terminated, truncated = self.box.step(action)
        cell = self.tally.table.get((key, action), {}).get((next_key, terminated))
        if cell is None or not _could_pay(cell, reward):
            raise ExportError(
                f"a real step from state {key!r} with action {action} gave state {next_key!r}, reward {reward:g} and "
                f"terminated={terminated}, which the table rules out; something random or hidden is at work"
            )
        self._seen.add((key, action), next_key, terminated, reward)
        return next_key, terminated or truncated

    def check_episodes(self, steps: int) -> None:
        """Check ``steps`` of random play, then some tours, and then how often each outcome came."""
        index = self.tally.states
        self._actions = [[a for a in range(self.box.n_actions) if (key, a) in self.tally.table] for key in index]
        while steps > 0:
            key, over, steps = self._begin(), False, steps - 1
            for _ in range(min(self.box.episode_limit, steps)):
                if over:
                    break
                (key, over), steps = self.step(key, self._any_action(key)), steps - 1
        self._tour()
        self._check_frequencies()

    def _begin(self) -> Hashable:
        key, self._episodes = self.box.reset(self._episodes), self._episodes + 1
        if key not in (self.tally.starts if self.tally.exact else self.tally.states):
            raise ExportError(f"a real episode began in state {key!r}, which the table rules out")
        return key

    def _any_action(self, key: Hashable) -> int:
        if not (choices := self._actions[self.tally.states[key]]):
            raise ExportError(f"a real episode goes on in state {key!r}, where the table has no actions")
        return choices[int(self._rng.random() * len(choices))]

    def _tour(self) -> None:
        """Walk by the table to a few random steps, and then to one that pays or ends the episode.

        Random play seldom gets that far, and state that the key hides shows only when the way there varies.
        """
        index, table, pairs = self.tally.states, self.tally.table, list(self.tally.table)
        links = [(index[end], index[key]) for (key, _), cells in table.items() for end, over in cells if not over]
        ends, origins = np.array(links).reshape(-1, 2).T
        backwards = _graphs.edge_matrix(ends, origins, len(index))
        events: dict[tuple[float, bool], list[tuple[Hashable, int]]] = {}
        for pair, cells in table.items():
            for (_, over), cell in cells.items():
                events.setdefault((cell.reward, over), []).append(pair)
        rarest = sorted(events.values(), key=len)
        for tour in range(_TOURS):
            key = self._begin()
            for among in [pairs] * (tour % 4) + [rarest[tour // 4 % len(rarest)]]:
                target, action = among[self._rng.integers(len(among))]
                hops = _graphs.hop_distances(backwards, index[target])
                key, over = self._walk(key, hops)
                if key == target and not over:
                    key, over = self.step(key, action)
                if over:
                    break

    def _walk(self, key: Hashable, hops: np.ndarray) -> tuple[Hashable, bool]:
        """Head for the state at 0 ``hops``, as long as there is a way and chance does not keep leading astray."""
        index, table, over = self.tally.states, self.tally.table, False

        def outlook(action: int) -> tuple[float, float]:
            ends = ((math.inf if last else hops[index[end]], -x.count) for (end, last), x in table[key, action].items())
            return min(ends)

        for _ in range(5 * int(np.nan_to_num(hops[index[key]], posinf=0))):
            if over or hops[index[key]] in (0, math.inf):
                break
            key, over = self.step(key, min(self._actions[index[key]], key=outlook))
        return key, over

    def _check_frequencies(self) -> None:
        for pair, seen in self._seen.items():
            listed = self.tally.table[pair]
            if len(listed) == 1:
                continue
            tries = self._seen.tries(pair)
            for outcome, entry in listed.items():
                count = seen[outcome].count if outcome in seen else 0
                if not is_plausible(count, tries, chance=entry.count):
                    key, action = pair
                    raise ExportError(
                        f"action {action} in state {key!r} led to {outcome[0]!r} in {count} of {tries} steps, "
                        f"but the table gives that a probability of {entry.count:.3g}"
                    )
