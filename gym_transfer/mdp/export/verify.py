"""Holding a table of transitions against real steps."""

import math
from collections.abc import Hashable

import numpy as np
from scipy.special import bdtr, bdtrc

from gym_transfer import _graphs
from gym_transfer.data.counts import OutcomeCount, TransitionCounts
from gym_transfer.mdp.export.sandbox import ExportError, Sandbox
from gym_transfer.mdp.export.table import ExportTable

RESETS = 2_000
ESTIMATED_STARTS = f"the initial distribution is estimated from {RESETS:,} resets"

_TOURS = 48
# This is the chance that one outcome of a correct table is refused for its frequency.
_FALSE_ALARM = 1e-12


def is_plausible(count: int, tries: int, chance: float) -> bool:
    """Whether an event of that chance can have come ``count`` times."""
    chance = min(chance, 1)
    at_most = bdtr(count, tries, chance)
    at_least = bdtrc(count - 1, tries, chance)
    return min(at_most, at_least) >= _FALSE_ALARM


def _could_pay(outcome: OutcomeCount, reward: float) -> bool:
    """Whether ``reward`` lies among those that the table lists for an outcome, give or take float32 rounding."""
    slack = 1e-6 * max(abs(outcome.lowest), abs(outcome.highest))
    return outcome.lowest - slack <= reward <= outcome.highest + slack


class Verifier:
    """Raises `ExportError` as soon as the environment does what ``table`` says it cannot."""

    def __init__(self, sandbox: Sandbox, table: ExportTable) -> None:
        self.sandbox = sandbox
        self.table = table
        self._rng = np.random.default_rng(sandbox.seed)
        self._episodes = 0
        self._seen: TransitionCounts[tuple[Hashable, int], Hashable] = TransitionCounts()

    def step(self, key: Hashable, action: int) -> tuple[Hashable, bool]:
        """Take one real step from the state ``key``. Returns the next key, and whether the episode is over."""
        next_key, reward, terminated, truncated = self.sandbox.step(action)
        outcome = self.table.outcomes.get((key, action), {}).get((next_key, terminated))
        if outcome is None or not _could_pay(outcome, reward):
            raise ExportError(
                f"a real step from state {key!r} with action {action} gave state {next_key!r}, reward {reward:g} and "
                f"terminated={terminated}, which the table rules out; something random or hidden is at work"
            )
        self._seen.add((key, action), next_key, terminated, reward)
        return next_key, terminated or truncated

    def check_episodes(self, steps: int) -> None:
        """Check ``steps`` of random play, then some tours, and then how often each outcome came."""
        self._actions = {key: self.table.actions(key, self.sandbox.n_actions) for key in self.table.states}
        while steps > 0:
            key = self._begin()
            steps -= 1  # a reset counts too, so the loop ends even if every episode is empty
            for _ in range(min(self.sandbox.episode_limit, steps)):
                key, is_over = self.step(key, self._any_action(key))
                steps -= 1
                if is_over:
                    break
        self._tour()
        self._check_frequencies()

    def _begin(self) -> Hashable:
        key = self.sandbox.reset(self._episodes)
        self._episodes += 1
        possible = self.table.starts if self.table.exact else self.table.states
        if key not in possible:
            raise ExportError(f"a real episode began in state {key!r}, which the table rules out")
        return key

    def _any_action(self, key: Hashable) -> int:
        actions = self._actions[key]
        if not actions:
            raise ExportError(f"a real episode goes on in state {key!r}, where the table has no actions")
        return actions[int(self._rng.random() * len(actions))]

    def _tour(self) -> None:
        """Walk by the table to a few random steps, and then to one that pays or ends the episode.

        Random play seldom gets that far, and state that the key hides shows only when the way there varies.
        """
        index = self.table.states
        origins = []
        ends = []
        pairs_by_event: dict[tuple[float, bool], list[tuple[Hashable, int]]] = {}
        for (key, action), outcomes in self.table.outcomes.items():
            for (next_key, terminated), outcome in outcomes.items():
                pairs_by_event.setdefault((outcome.reward, terminated), []).append((key, action))
                if not terminated:
                    origins.append(index[key])
                    ends.append(index[next_key])
        backwards = _graphs.edge_matrix(ends, origins, len(index))
        all_pairs = list(self.table.outcomes)
        rarest_first = sorted(pairs_by_event.values(), key=len)

        for tour in range(_TOURS):
            event, n_detours = divmod(tour, 4)
            legs = [all_pairs] * n_detours + [rarest_first[event % len(rarest_first)]]
            key = self._begin()
            for pairs in legs:
                target, action = pairs[self._rng.integers(len(pairs))]
                key, is_over = self._walk(key, _graphs.hop_distances(backwards, index[target]))
                if key == target and not is_over:
                    key, is_over = self.step(key, action)
                if is_over:
                    break

    def _walk(self, key: Hashable, hops: np.ndarray) -> tuple[Hashable, bool]:
        """Head for the state at 0 ``hops``, as long as there is a way and chance does not keep leading astray."""
        index = self.table.states

        def best_case(action: int) -> tuple[float, float]:
            """The fewest hops that the action may leave. Of equal ones, the likelier sorts first."""
            cases = []
            for (next_key, terminated), outcome in self.table.outcomes[key, action].items():
                hops_left = math.inf if terminated else hops[index[next_key]]
                cases.append((hops_left, -outcome.count))
            return min(cases)

        is_over = False
        most_steps = 5 * int(np.nan_to_num(hops[index[key]], posinf=0))
        for _ in range(most_steps):
            if is_over or hops[index[key]] in (0, math.inf):
                break
            key, is_over = self.step(key, min(self._actions[key], key=best_case))
        return key, is_over

    def _check_frequencies(self) -> None:
        for pair, seen in self._seen.items():
            listed = self.table.outcomes[pair]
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
