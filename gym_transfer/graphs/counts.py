"""What each action was seen to do, in this task and in earlier ones, between numbered states."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from gym_transfer.data.counts import OutcomeCount, TransitionCounts
from gym_transfer.mdp.assemble import Steps

# A pair's carried counts are dropped if a change makes this task's outcomes so much likelier.
_CHANGE_LOG_ODDS = math.log(1000)
# The carried world is no guide once more than this share of its pairs tried, and a few more, have been refuted.
_MISLEADING_SHARE = 0.08
_FEW_REFUTED = 3


def _log_chance(counts: Mapping[int, int], before: Mapping[int, int], novelty: float) -> float:
    """The log-probability of seeing ``counts`` after ``before``, in a Chinese restaurant process.

    Each successor recurs in proportion to its count so far, and a new one appears in proportion to ``novelty``.
    """
    total_before = sum(before.values())
    log_chance = 0.0
    for successor, count in counts.items():
        earlier = before.get(successor, 0)
        if earlier:
            log_chance += math.lgamma(earlier + count) - math.lgamma(earlier)
        else:  # it is taken to be one of about four that could have appeared
            log_chance += math.log(novelty / 4) + math.lgamma(count)
    total = total_before + novelty + sum(counts.values())
    return log_chance - math.lgamma(total) + math.lgamma(total_before + novelty)


class Counts:
    """Counts of (state, action, next state). A *pair* is ``state * n_actions + action``.

    Attributes:
        carried: For each pair, how often each next state followed in earlier tasks.
        task: For each pair, the outcomes that this task has seen.
        unseen_ends: For each pair, how often it terminated in a state that the data does not show, and what it paid.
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
        missing_rewards: Whether some of this task's steps came without a reward, and count as paying 0.
    """

    def __init__(self, n_actions: int, carried: dict[int, dict[int, int]] | None = None) -> None:
        self.n_actions = n_actions
        self.carried = carried or {}
        self.task: TransitionCounts[int, int] = TransitionCounts()
        self.unseen_ends: dict[int, OutcomeCount] = {}
        self.starts: Counter[int] = Counter()
        self.entered: set[int] = set()
        self.live: set[int] = set()
        self.steps = 0
        self.surprises = 0
        self.eventful = False
        self.varied_rewards = False
        self.missing_rewards = False
        self.refuted: set[int] = set()
        self.blocked: set[int] = set()
        self.revised: set[int] = set()
        self._last_reward = 0.0
        self._carried_pairs_tried = 0
        # The world's noise is the outcomes beyond each pair's first, over the repeated tries that could have shown one.
        # Only tries within one task count, because between two tasks a new outcome could be a change.
        self._further_outcomes = sum(len(successors) - 1 for successors in self.carried.values())
        self._repeats = sum(_harmonic(sum(successors.values()) - 1) for successors in self.carried.values())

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
        return self._carried_pairs_tried > 0 and len(self.refuted) <= _MISLEADING_SHARE * self._carried_pairs_tried

    @property
    def noisy(self) -> bool:
        """Whether an action has been seen to have several outcomes."""
        return self._further_outcomes > 0

    @property
    def uncertain(self) -> bool:
        """Whether one try does not tell all about an action."""
        return self._further_outcomes > 0 or self.varied_rewards

    def start(self, state: int, count: int = 1) -> None:
        """Count an episode's first state."""
        self.starts[state] += count
        self.entered.add(state)
        self.live.add(state)
        self._set_blocked(state, False)

    @property
    def misled(self) -> bool:
        """Whether so much that was carried has been refuted that the rest is no guide."""
        return len(self.refuted) > _MISLEADING_SHARE * self._carried_pairs_tried + _FEW_REFUTED

    @cached_property
    def _carried_predecessors(self) -> dict[int, set[int]]:
        origins = defaultdict(set)
        for pair, ends in self.carried.items():
            for end in ends:
                origins[end].add(pair // self.n_actions)
        return origins

    def _set_blocked(self, state: int, blocked: bool) -> None:
        if blocked == (state in self.blocked):
            return
        if blocked:
            self.blocked.add(state)
        else:
            self.blocked.remove(state)
        self.revised.add(state)
        self.revised.update(self._carried_predecessors[state])

    def _review(self, pair: int, end: int) -> None:
        """Judge what was carried of a pair that has just led to ``end``."""
        state = pair // self.n_actions
        if self.blocked:
            self._set_blocked(end, False)
            self._set_blocked(state, False)
        if pair not in self.carried:
            return
        is_refuted = not self.believed(pair)
        if is_refuted == (pair in self.refuted):
            return
        if is_refuted:
            self.refuted.add(pair)
        else:
            self.refuted.remove(pair)
        self.revised.add(state)
        usual_successor = likeliest(self.carried[pair])
        self._set_blocked(usual_successor, is_refuted and usual_successor not in self.entered)

    def add(self, pair: int, end: int, terminated: bool, reward: float, count: int = 1) -> None:
        """Count a step of this task."""
        task = self.task
        tries = task.tries(pair)
        if tries:
            self._repeats += _harmonic(tries + count - 1) - _harmonic(tries - 1)
        else:
            self._repeats += _harmonic(count - 1)
            if pair in self.carried:
                self._carried_pairs_tried += 1

        known = task[pair].get((end, terminated)) if tries else None
        if known is None:
            self._note_new_outcome(pair, end, terminated, reward)
        elif reward != known.reward:
            self.varied_rewards = True

        task.add(pair, end, terminated, reward, count)
        self.steps += count
        if not terminated:
            self._last_reward = reward
        if terminated or reward > 0:
            self.eventful = True
        if self.carried:
            self._review(pair, end)

    def add_unseen_end(self, pair: int, reward: float, count: int = 1) -> None:
        """Count a step of this task that terminated, and whose next state is not known."""
        state = pair // self.n_actions
        self.unseen_ends.setdefault(pair, OutcomeCount()).add(reward, count)
        self.steps += count
        self.eventful = True
        self.entered.add(state)
        self.live.add(state)

    def _note_new_outcome(self, pair: int, end: int, terminated: bool, reward: float) -> None:
        state = pair // self.n_actions
        if pair in self.task:
            self._further_outcomes += 1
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

    def _task_successors(self, pair: int) -> Counter[int]:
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
        if not before or pair not in self.task:
            return before
        if len(before) == 1 and all(successor in before for successor, _ in self.task[pair]):
            return before  # the common case needs no test
        now = self._task_successors(pair)
        novelty = max(self._further_outcomes / max(self._repeats, 1), 1e-9)
        log_odds_of_change = _log_chance(now, {}, novelty) - _log_chance(now, before, novelty)
        if log_odds_of_change > _CHANGE_LOG_ODDS:
            return {}
        return before

    def dynamics(self, pair: int) -> Mapping[int, int]:
        """How often each next state followed a pair, over all tasks that still count."""
        before = self.believed(pair)
        if self.blocked and not self.blocked.isdisjoint(before):
            before = self._without_blocked(before)
        if pair not in self.task:
            return before
        counts = self._task_successors(pair)
        counts.update(before)
        return counts

    def _without_blocked(self, successors: Mapping[int, int]) -> Mapping[int, int]:
        """An action that aimed at a blocked state is unknown again. One that only slipped there keeps the rest."""
        if likeliest(successors) in self.blocked:
            return {}
        return {successor: count for successor, count in successors.items() if successor not in self.blocked}

    def pairs(self) -> Collection[int]:
        """Every pair that was tried in any task."""
        return self.carried | self.task

    def next_task(self) -> "Counts":
        """The counts with which a new task begins."""
        carried = {}
        for pair in self.pairs():
            # Where some outcomes were not seen, those that were would pass for all that can happen.
            successors = self.believed(pair) if pair in self.unseen_ends else self.dynamics(pair)
            if successors:
                carried[pair] = dict(successors)
        return Counts(self.n_actions, carried)

    def seen(self) -> Steps:
        """This task's own counts."""
        rows = []
        for pair, outcomes in self.task.items():
            for (successor, terminated), outcome in outcomes.items():
                rows.append((pair, successor, terminated, outcome.count, outcome.reward))
        return Steps.from_rows(rows)

    def usual_reward(self) -> float:
        """The median reward of the outcomes that do not end an episode."""
        rewards = []
        for outcomes in self.task.values():
            for (_, terminated), outcome in outcomes.items():
                if not terminated:
                    rewards.append(outcome.reward)
        return statistics.median_low(rewards or [0.0])

    def _arrivals(self) -> dict[tuple[int, bool], dict[bool, OutcomeCount]]:
        """What entering each state has paid in this task, with and without an ending. Staying put counts apart."""
        arrivals: dict[tuple[int, bool], dict[bool, OutcomeCount]] = defaultdict(lambda: defaultdict(OutcomeCount))
        for pair, outcomes in self.task.items():
            for (successor, terminated), outcome in outcomes.items():
                stayed = successor == pair // self.n_actions
                arrivals[successor, stayed][terminated].add(outcome.reward, outcome.count)
        return arrivals

    def estimate(self) -> Steps:
        """Return every outcome that is believed in, with this task's reward and ending.

        For a carried step that this task has not taken, those are guessed from the other steps into the same state.
        A state that was not entered yet is taken to pay the usual reward and to end nothing. The unseen ends come last,
        as endings in the state that was left.
        """
        if not self.carried and not self.unseen_ends:
            return self.seen()
        arrivals = self._arrivals() if self.carried else {}
        usual = OutcomeCount()
        usual.add(self.usual_reward())
        never_entered = {False: usual}

        rows = []
        for pair in self.pairs():
            outcomes = self.task.get(pair, {})
            # The carried counts cannot be added to outcomes of which some have no state.
            successors = self._task_successors(pair) if pair in self.unseen_ends else self.dynamics(pair)
            for successor, count in successors.items():
                by_ending = {end: outcomes[successor, end] for end in (False, True) if (successor, end) in outcomes}
                if not by_ending:
                    stayed = successor == pair // self.n_actions
                    by_ending = arrivals.get((successor, stayed), never_entered)
                total = sum([outcome.count for outcome in by_ending.values()])
                for terminated, outcome in by_ending.items():
                    rows.append((pair, successor, terminated, count * outcome.count / total, outcome.reward))
        for pair, outcome in self.unseen_ends.items():
            rows.append((pair, pair // self.n_actions, True, outcome.count, outcome.reward))
        return Steps.from_rows(rows)


def likeliest(ends: Mapping[int, int]) -> int:
    """The next state with the highest count."""
    return max(ends, key=ends.__getitem__)


def _harmonic(n: int) -> float:
    """About ``1 + 1/2 + ... + 1/n``: the new outcomes to expect in n further tries, for each unit of novelty."""
    if n <= 0:
        return 0.0
    return math.log(n + 0.5) + 0.5772
