"""Finding the conditions under which something happens, by a beam search as in FOIL (Quinlan, 1990)."""

from collections.abc import Iterable, Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.rules.learning.kinds import Kinds
from gym_transfer.worlds.rules.rule import Condition, all_hold
from gym_transfer.worlds.rules.scenes import hashed
from gym_transfer.worlds.rules.windows import AHEAD, HERE, PLACES, Window

_BEAM = 12
_MOST_CONDITIONS = 8
# A condition costs about 1. Facts about the whole level cost more than two, since they can tell levels apart by chance.
_COST_OF_A_FACT = 2.1
_COST_OF_THE_TASK = 2.5
# Without noise, each unit of cost must buy about a tenth more cases.
_KEPT_PER_COST = 0.9
# With noise, an explained step is worth 1. A step against a rule may have slipped, so it weighs less.
_WEIGHT_OF_A_MISS = 0.3
_WEIGHT_OF_A_FIRM_MISS = 3.0
_WEIGHT_OF_COST = 0.5
_BAD_LUCK = 1e-4
# Far cells can tell any single step from the rest, so a rule that needs them must explain more than that.
_CASES_OF_A_FAR_RULE = 3
# Two slots that were equal in so many cases, and with more than one value beside the blank, are not so by chance.
_CASES_OF_AN_EQUALITY = 4

Conditions = tuple[Condition, ...]


class Cases(NamedTuple):
    """Windows, with how often each was seen, and whether something happened there or failed to.

    Attributes:
        is_firm: Whether a failure there cannot be put down to slip.
    """

    windows: np.ndarray
    counts: np.ndarray
    happened: np.ndarray
    failed: np.ndarray
    is_firm: np.ndarray


def _fails_too_often(cases: Cases, slots: list[int]) -> np.ndarray:
    """Return the cases in which a slot has a value, such as a wall, at which it has failed too often for slip."""
    hits = cases.counts * cases.happened
    misses = cases.counts * cases.failed
    is_hopeless = np.zeros(len(hits), dtype=bool)
    for slot in slots if hits.any() else []:
        _, values = np.unique(cases.windows[:, slot], return_inverse=True)
        has_happened = np.bincount(values, hits) > 0
        misses_of_value = np.bincount(values, misses)
        slipped = misses_of_value[has_happened].sum()
        chance_of_slip = (slipped + 1) / (slipped + hits.sum() + 2)
        is_hopeless |= (~has_happened & (chance_of_slip**misses_of_value < _BAD_LUCK))[values]
    return is_hopeless


class ConditionFinder:
    """Finds conditions that hold where something has happened, and nowhere that it has failed to.

    A cell is only ever tested for being something, and never for not being so. A rule therefore says nothing of
    things that it has not met.
    """

    def __init__(self, window: Window, kinds: Kinds, has_heading: bool, is_noisy: bool) -> None:
        self.window = window
        self.kinds = kinds
        self.is_noisy = is_noisy
        self._facts = [window.direction, window.is_present, *window.census.tolist()]
        if has_heading:
            self._facts.append(window.heading)

    def near_slots(self, places: Iterable[int]) -> list[int]:
        """Return the slots of these places, of the avatar's own and the one ahead, and of the extras."""
        cells = self.window.cells[sorted({HERE, AHEAD, *places})]
        return [*cells.ravel().tolist(), *self.window.extras.tolist()]

    def find(self, cases: Cases, places: Iterable[int]) -> Conditions | None:
        """Return the best conditions on the near slots. Facts and far cells are tried only where those fall short."""
        near = self.near_slots(places)
        needs_more = self._has_twins(cases, near)
        if self.is_noisy:
            is_firm = cases.failed & (cases.is_firm | _fails_too_often(cases, near))
            weights = np.where(is_firm, _WEIGHT_OF_A_FIRM_MISS / _WEIGHT_OF_A_MISS, 1)
            cases = cases._replace(counts=cases.counts * weights)
        found = None
        if needs_more:
            found = self._search(cases, self.near_slots(range(len(PLACES))) + self._facts, near, _CASES_OF_A_FAR_RULE)
        if found is None:
            found = self._search(cases, near + self._facts if needs_more else near, near, 1)
        if found is None:
            return None
        covered = cases.windows[cases.happened & all_hold(found, cases.windows)]
        for equality in self._equalities(covered, combinations(near, 2)):
            values = set(covered[:, equality.slot].tolist()) - {self.kinds.blanks[equality.slot]}
            is_telling = len(covered) >= _CASES_OF_AN_EQUALITY and len(values) > 1
            if equality not in found and is_telling and equality.holds(covered).all():
                found += (equality,)
        return found

    def _has_twins(self, cases: Cases, near: list[int]) -> bool:
        """Whether it has both happened and failed with the very same near slots, and not by slip."""
        hashes = hashed(cases.windows[:, near])
        has_twin = cases.failed & np.isin(hashes, hashes[cases.happened])
        if self.is_noisy:
            has_twin &= cases.is_firm | _fails_too_often(cases._replace(failed=has_twin), self._facts)
        return bool(has_twin.any())

    def _equalities(self, windows: np.ndarray, pairs: Iterable[tuple[int, int]]) -> Iterator[Condition]:
        labels, blanks, _ = self.kinds
        for first, second in pairs:
            if labels[first] == labels[second] and self.window.high[first] - self.window.low[first] > 1:
                values = windows[:, first]
                if ((values == windows[:, second]) & (values != blanks[first])).any():
                    yield Condition(first, other=second)

    def _candidates(self, windows: np.ndarray, slots: list[int], near: list[int]) -> dict[Condition, float]:
        """Return the conditions that hold in some of these windows, with their costs. The small terms break ties."""
        window = self.window
        costs: dict[Condition, float] = {}
        for slot in slots:
            values = np.unique(windows[:, slot]).tolist()
            cost = self._cost(slot, slot in near)
            costs |= {Condition(slot, value, value): cost for value in values}
            if slot not in window.extras:
                continue
            low = int(window.low[slot])
            high = int(window.high[slot])
            if self.kinds.is_counter[slot]:
                costs |= {Condition(slot, value, high): cost - 0.001 for value in values if low < value < high}
                costs |= {Condition(slot, low, value): cost + 0.001 for value in values if low < value < high}
            elif self.kinds.blanks[slot] + 1 < high:
                costs[Condition(slot, int(self.kinds.blanks[slot]) + 1, high)] = cost + 0.1
        far = [slot for slot in slots if slot < window.cells.size and slot not in near]
        for equality in self._equalities(windows, [*combinations(near, 2), *product(far, window.extras.tolist())]):
            costs[equality] = self._cost(equality.slot, equality.slot in near) + 0.08
        return costs

    def _cost(self, slot: int, is_near: bool) -> float:
        if slot == self.window.is_present:
            return _COST_OF_THE_TASK
        if slot in self._facts:
            return _COST_OF_A_FACT
        place = self.window.place_of(slot)
        cost = 1 + self.window.variables[slot] / 1000
        if place is None or place == HERE:
            return cost + 0.04
        return cost if is_near else cost + sum(map(abs, PLACES[place])) / 2

    def _scores(self, hits: np.ndarray, misses: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Return the worth of some rules, which is -inf for those that cannot stand."""
        if not self.is_noisy:
            return np.where((hits > 0) & (misses == 0), hits * _KEPT_PER_COST**costs, -np.inf)
        net = hits - _WEIGHT_OF_A_MISS * misses
        return np.where(net > 0, net - _WEIGHT_OF_COST * costs, -np.inf)

    def _distinct(self, cases: Cases, slots: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the windows that differ in these slots, with their hits and misses. Only noise makes repeats count."""
        rows = np.flatnonzero(cases.happened | cases.failed)
        hashes = hashed(cases.windows[rows][:, slots])
        _, firsts, numbers = np.unique(hashes, return_index=True, return_inverse=True)
        hits, misses = (np.bincount(numbers, (cases.counts * flags)[rows]) for flags in (cases.happened, cases.failed))
        if not self.is_noisy:
            hits = np.minimum(hits, 1)
        return cases.windows[rows[firsts]], hits.astype(np.float32), misses.astype(np.float32)

    def _search(self, cases: Cases, slots: list[int], near: list[int], fewest_hits: int) -> Conditions | None:
        windows, hits, misses = self._distinct(cases, slots)
        if hits.sum() < fewest_hits:
            return None
        candidates = self._candidates(windows[hits > 0], slots, near)
        conditions = list(candidates)
        costs = np.array(list(candidates.values()))
        holds = np.array([condition.holds(windows) for condition in conditions], dtype=np.float32)

        best_score = float(self._scores(hits.sum(), misses.sum(), np.zeros(())))
        best: tuple[int, ...] | None = () if best_score > -np.inf else None
        precision_at_first = hits.sum() / (hits.sum() + misses.sum())
        beam: list[tuple[int, ...]] = [()]
        for _ in range(_MOST_CONDITIONS):
            covers = np.array([holds[list(chosen)].prod(axis=0) for chosen in beam])
            with np.errstate(invalid="ignore"):  # OpenBLAS can set this flag for small matrices of finite numbers
                new_hits, new_misses = (((covers * each) @ holds.T).astype(float) for each in (hits, misses))
            new_costs = np.array([costs[list(chosen)].sum() for chosen in beam])[:, None] + costs
            is_useful = (new_hits >= fewest_hits) & (new_misses < (covers @ misses)[:, None])
            scores = np.where(is_useful, self._scores(new_hits, new_misses, new_costs), -np.inf)
            row, column = np.unravel_index(scores.argmax(), scores.shape)
            if scores[row, column] > best_score:
                best_score = scores[row, column]
                best = (*beam[row], int(column))

            at_best = self._scores(new_hits, np.zeros_like(new_misses), new_costs + 1)
            rows, columns = np.nonzero(is_useful & (new_misses > 0) & (at_best > best_score))
            kept = new_hits[rows, columns]
            precisions = kept / (kept + new_misses[rows, columns])
            gains = kept * np.log(precisions / precision_at_first) * _KEPT_PER_COST ** new_costs[rows, columns]
            order = np.argsort(-gains, kind="stable")[: 4 * _BEAM]
            grown = [tuple(sorted((*beam[rows[each]], int(columns[each])))) for each in order]
            beam = list(dict.fromkeys(grown))[:_BEAM]
            if not beam:
                break
        return None if best is None else tuple(conditions[number] for number in best)
