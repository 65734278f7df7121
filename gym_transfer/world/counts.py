"""What each action was seen to do, in this task and in earlier ones, between numbered states."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

from gym_transfer.data.counts import OutcomeCount, TransitionCounts
from gym_transfer.mdp.assemble import Steps

_CHANGED = math.log(1000)  # how much likelier a change must make this task's outcomes, for the carried ones to go
_MISLED, _FEW = 0.08, 3  # the share of the carried pairs tried that may be refuted, and a few more


def _log_chance(counts: Mapping[int, int], before: Mapping[int, int], novelty: float) -> float:
    """Of seeing ``counts`` after ``before``, if each outcome recurs by its count and a new one by ``novelty``."""
    n, log = sum(before.values()), 0.0
    for end, count in counts.items():
        had = before.get(end, 0)
        log += math.lgamma(had + count) - math.lgamma(had) if had else math.log(novelty / 4) + math.lgamma(count)
    return log - math.lgamma(n + novelty + sum(counts.values())) + math.lgamma(n + novelty)


class Counts:
    """Counts of (state, action, next state). A *pair* is ``state * n_actions + action``.

    Attributes:
        carried: For each pair, how often each next state followed in earlier tasks.
        task: For each pair, the outcomes that this task has seen.
        starts: How often this task's episodes began in each state.
        entered: The states that this task has been in.
        live: Those in which an episode went on.
        steps: Steps in this task.
        surprises: How many of those showed something that the counts did not lead one to expect.
        eventful: Whether this task has shown an ending or a gain.
        refuted: The carried pairs that this task has contradicted.
        blocked: The states to which such a pair led, and that this task has not entered. They may be walls now, so no
            carried way into them is believed.
        revised: The states whose believed ways on have changed, until a graph takes that in.
        varied_rewards: Whether one outcome has paid different rewards.
    """

    def __init__(self, n_actions: int, carried: dict[int, dict[int, int]] | None = None) -> None:
        self.n_actions, self.carried = n_actions, carried or {}
        self.task: TransitionCounts[int, int] = TransitionCounts()
        self.starts: Counter[int] = Counter()
        self.entered: set[int] = set()
        self.live: set[int] = set()
        self.steps = self.surprises = 0
        self.eventful = self.varied_rewards = False
        self.refuted: set[int] = set()
        self.blocked: set[int] = set()
        self.revised: set[int] = set()
        self._last_reward, self._checked = 0.0, 0
        # Noise shows where a pair is tried again within one task. Between tasks it could be a change.
        self._novel = sum(len(ends) - 1 for ends in self.carried.values())
        self._repeats = sum(_harmonic(sum(ends.values()) - 1) for ends in self.carried.values())

    # These depend on the order in which the steps came, so the counts alone cannot rebuild them.
    _HISTORY_SETS = ("refuted", "blocked", "revised")
    _HISTORY_VALUES = ("surprises", "eventful", "_last_reward", "_repeats")

    def history(self) -> dict[str, Any]:
        """Return what a file must hold beside the counts, for the loaded model to go on exactly as this one."""
        history = {name: getattr(self, name) for name in self._HISTORY_VALUES}
        for name in self._HISTORY_SETS:
            history[name] = sorted(getattr(self, name))
        return history

    def restore_history(self, history: dict[str, Any]) -> None:
        """Invert `history`."""
        for name in self._HISTORY_VALUES:
            setattr(self, name, history[name])
        for name in self._HISTORY_SETS:
            setattr(self, name, set(history[name]))

    @property
    def carried_steps(self) -> int:
        """How many steps of earlier tasks are carried."""
        return sum(sum(successors.values()) for successors in self.carried.values())

    @property
    def prior_holds(self) -> bool:
        """Whether this task has tried carried pairs, and refuted no more of them than a few changed walls explain."""
        return self._checked > 0 and len(self.refuted) <= _MISLED * self._checked

    @property
    def noisy(self) -> bool:
        """Whether an action has been seen to have several outcomes."""
        return self._novel > 0

    @property
    def uncertain(self) -> bool:
        """Whether one try does not tell all about an action."""
        return self._novel > 0 or self.varied_rewards

    def start(self, state: int, count: int = 1) -> None:
        """Count an episode's first state."""
        self.starts[state] += count
        self.entered.add(state)
        self.live.add(state)
        self._set_blocked(state, False)

    @property
    def misled(self) -> bool:
        """Whether so much that was carried has been refuted that the rest is no guide."""
        return len(self.refuted) > _MISLED * self._checked + _FEW

    @cached_property
    def _origins(self) -> dict[int, set[int]]:
        origins = defaultdict(set)
        for pair, ends in self.carried.items():
            for end in ends:
                origins[end].add(pair // self.n_actions)
        return origins

    def _set_blocked(self, state: int, blocked: bool) -> None:
        if blocked != (state in self.blocked):
            self.blocked ^= {state}
            self.revised |= {state, *self._origins[state]}

    def _review(self, pair: int, end: int) -> None:
        """Judge what was carried of a pair that has just led to ``end``."""
        if self.blocked:
            self._set_blocked(end, False)
            self._set_blocked(pair // self.n_actions, False)
        if pair in self.carried and (refuted := not self.believed(pair)) != (pair in self.refuted):
            self.refuted ^= {pair}
            self.revised.add(pair // self.n_actions)
            self._set_blocked(usual := likeliest(self.carried[pair]), refuted and usual not in self.entered)

    def add(self, pair: int, end: int, terminated: bool, reward: float, count: int = 1) -> None:
        """Count a step of this task."""
        tries = self.task.tries(pair)
        if tries:
            self._repeats += _harmonic(tries + count - 1) - _harmonic(tries - 1)
        else:
            self._repeats += _harmonic(count - 1)
            self._checked += pair in self.carried

        known = self.task[pair].get((end, terminated)) if tries else None
        if known is None:
            self._note_new_outcome(pair, end, terminated, reward)
        elif reward != known.reward:
            self.varied_rewards = True

        self.task.add(pair, end, terminated, reward, count)
        self.steps += count
        if not terminated:
            self._last_reward = reward
        if terminated or reward > 0:
            self.eventful = True
        if self.carried:
            self._review(pair, end)

    def _note_new_outcome(self, pair: int, end: int, terminated: bool, reward: float) -> None:
        state = pair // self.n_actions
        if pair in self.task:
            self._novel += 1
        expected = end in self.carried.get(pair, ()) and reward == self._last_reward and not terminated
        if not expected:
            self.surprises += 1
        self.entered.update((state, end))
        self.live.add(state)
        if not terminated:
            self.live.add(end)

    def tries(self, pair: int) -> int:
        """How often a pair was tried in this task."""
        return self.task.tries(pair)

    def _here(self, pair: int) -> Counter[int]:
        counts: Counter[int] = Counter()
        for (end, _), seen in self.task.get(pair, {}).items():
            counts[end] += seen.count
        return counts

    def believed(self, pair: int) -> Mapping[int, int]:
        """A pair's carried counts, unless this task's contradict them.

        They do if they are far likelier as a fresh start than as more of the same, at the rate at which this world
        shows new outcomes. So without noise one step overrules any number, and slip is not taken for a change.
        """
        before = self.carried.get(pair, {})
        if not before or pair not in self.task or (len(before) == 1 and all(e in before for e, _ in self.task[pair])):
            return before
        here, novelty = self._here(pair), max(self._novel / max(self._repeats, 1), 1e-9)
        return {} if _log_chance(here, {}, novelty) - _log_chance(here, before, novelty) > _CHANGED else before

    def dynamics(self, pair: int) -> Mapping[int, int]:
        """How often each next state followed a pair, over all tasks that still count."""
        before = self.believed(pair)
        if self.blocked and not self.blocked.isdisjoint(before):
            meant = likeliest(before) in self.blocked  # or it only slipped there
            before = {} if meant else {end: count for end, count in before.items() if end not in self.blocked}
        if pair not in self.task:
            return before
        counts = self._here(pair)
        counts.update(before)
        return counts

    def pairs(self) -> Collection[int]:
        """Every pair that was tried in any task."""
        return self.carried | self.task

    def next_task(self) -> "Counts":
        """The counts with which a new task begins."""
        return Counts(self.n_actions, {pair: dict(ends) for pair in self.pairs() if (ends := self.dynamics(pair))})

    def seen(self) -> Steps:
        """This task's own counts."""
        return Steps.from_rows(
            (pair, *ending, seen.count, seen.reward) for pair in self.task for ending, seen in self.task[pair].items()
        )

    def usual_reward(self) -> float:
        """The median reward of the outcomes that do not end an episode."""
        rewards = [seen.reward for one in self.task.values() for (_, over), seen in one.items() if not over]
        return statistics.median_low(rewards or [0.0])

    def estimate(self) -> Steps:
        """Every outcome that is believed in, with this task's reward and ending.

        A carried step that this task has not taken is guessed from the other ways into its state, where staying put
        is a way of its own. A state not yet entered is taken to pay the usual reward and to end nothing.
        """
        ways: dict[tuple[int, bool], dict[bool, OutcomeCount]] = defaultdict(lambda: defaultdict(OutcomeCount))
        for pair, endings in self.task.items() if self.carried else ():
            for (end, terminated), seen in endings.items():
                ways[end, end == pair // self.n_actions][terminated].add(seen.reward, seen.count)
        unseen = {False: OutcomeCount()}
        unseen[False].add(self.usual_reward())

        def rows() -> Iterator[tuple[int, int, bool, float, float]]:
            for pair in self.pairs():
                endings = self.task.get(pair, {})
                for end, count in self.dynamics(pair).items():
                    own = {over: endings[end, over] for over in (False, True) if (end, over) in endings}
                    like = own or ways.get((end, end == pair // self.n_actions), unseen)
                    total = sum([seen.count for seen in like.values()])
                    for terminated, seen in like.items():
                        yield pair, end, terminated, count * seen.count / total, seen.reward

        return Steps.from_rows(rows())


def likeliest(ends: Mapping[int, int]) -> int:
    """The next state with the highest count."""
    return max(ends, key=ends.__getitem__)


def _harmonic(n: int) -> float:
    """About ``1 + 1/2 + ... + 1/n``: the new outcomes to expect in n further tries, for each unit of novelty."""
    return math.log(n + 0.5) + 0.5772 if n > 0 else 0.0
