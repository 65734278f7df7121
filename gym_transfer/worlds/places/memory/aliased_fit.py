"""Fitting `Clones`: expectation-maximisation with clones to spare, and then merging those that behave alike.

Spare clones keep the fit from settling with two states in one. Left unmerged, they would divide each state's counts.
"""

import itertools
import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.places.memory.aliased_kernel import expected_counts
from gym_transfer.worlds.places.memory.aliased_states import Clones

_MOST_CLONES_OF_A_LOOK = 48
_CLONES_PER_USUAL_COUNT = 6
_FIRST_ITERATIONS = 60
_LATER_ITERATIONS = 30
_LATER_ROUNDS = 2
_PSEUDOCOUNT = 1e-5
_WEIGHT_OF_NOISE = 0.05
_LEAST_COUNT = 0.5
# The concentration of the Dirichlet process from which an action's outcomes are taken to be drawn.
_CONCENTRATION = 0.3


class _Walk(NamedTuple):
    """The rows of a series, without the steps that are idle.

    Attributes:
        looks: The look of each row.
        columns: Its action.
        steps: The rows that are trained on. The next row is the successor of each.
        is_idle: As in `Clones`.
    """

    looks: np.ndarray
    columns: np.ndarray
    steps: np.ndarray
    is_idle: np.ndarray

    @classmethod
    def of(cls, looks: np.ndarray, columns: np.ndarray, is_step: np.ndarray, n_actions: int) -> "_Walk":
        steps = np.flatnonzero(is_step)
        changing = steps[looks[steps] != looks[steps + 1]]
        is_idle = np.ones((looks.max() + 1, n_actions), dtype=bool)
        is_idle[looks[changing], columns[changing]] = False
        is_kept = ~(is_step & is_idle[looks, columns])
        return cls(looks[is_kept], columns[is_kept], np.flatnonzero(is_step[is_kept]), is_idle)

    def places(self, clones: Clones) -> np.ndarray:
        """Return each row's clone. The clones that no row has are not numbered."""
        follows_a_step = np.zeros(len(self.looks), dtype=np.int64)
        follows_a_step[self.steps + 1] = 1
        return np.unique(clones.follow(self.looks, self.columns, follows_a_step), return_inverse=True)[1]

    def look_of_each(self, places: np.ndarray) -> np.ndarray:
        looks = np.zeros(places.max() + 1, dtype=np.int64)
        looks[places] = self.looks
        return looks

    def moves(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct origins, columns and ends as three rows, and how often each occurs."""
        return np.unique(
            [places[self.steps], self.columns[self.steps], places[self.steps + 1]], axis=1, return_counts=True
        )


def _maximized(walk: _Walk, sizes: np.ndarray, guesses: np.ndarray | None, rng: np.random.Generator) -> Clones:
    """Return so many clones of each look. ``guesses`` tells which of its look's clones each row is thought to be."""
    steps = walk.steps
    firsts = np.append(0, np.cumsum(sizes))
    # Each distinct look, action and next look has a block of chances, from the clones of one to those of the other.
    triples, block_of_step = np.unique(
        [walk.looks[steps], walk.columns[steps], walk.looks[steps + 1]], axis=1, return_inverse=True
    )
    block_of_step = block_of_step.ravel()
    heights = sizes[triples[0]]
    widths = sizes[triples[2]]
    offsets = np.append(0, np.cumsum(heights * widths))
    blocks = np.repeat(np.arange(len(heights)), heights * widths)
    origins, ends = np.divmod(np.arange(offsets[-1]) - offsets[blocks], widths[blocks])
    origins += firsts[triples[0, blocks]]
    ends += firsts[triples[2, blocks]]
    columns = triples[1, blocks]

    counts = rng.random(len(blocks)) * (np.bincount(block_of_step) / (heights * widths))[blocks]
    if guesses is not None:
        counts *= _WEIGHT_OF_NOISE
        np.add.at(counts, offsets[block_of_step] + guesses[steps] * widths[block_of_step] + guesses[steps + 1], 1)
    run_starts = np.append(np.flatnonzero(np.diff(steps, prepend=-2) != 1), len(steps))
    for _ in range(_FIRST_ITERATIONS if guesses is None else _LATER_ITERATIONS):
        chances = _chances(origins, columns, counts + _PSEUDOCOUNT)
        counts = expected_counts(chances, offsets, heights, widths, block_of_step, run_starts)

    kept = np.flatnonzero(counts >= _LEAST_COUNT)
    kept = kept[np.argsort(origins[kept], kind="stable")]
    return _clones(walk, firsts, np.array([origins[kept], columns[kept], ends[kept]]), counts[kept])


def _chances(origins: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> np.ndarray:
    pairs = origins * (columns.max(initial=0) + 1) + columns
    return counts / np.bincount(pairs, counts)[pairs]


def _clones(walk: _Walk, firsts: np.ndarray, moves: np.ndarray, counts: np.ndarray) -> Clones:
    origins, columns, ends = moves
    visits = np.bincount(ends, counts, firsts[-1]) + _PSEUDOCOUNT
    return Clones(firsts, visits, origins, columns, ends, _chances(origins, columns, counts), walk.is_idle)


def _log_evidence(outcomes: Counter[int], n_places: int) -> float:
    """Return the log of the chance of these counts, if an action has few outcomes, and any place may be one."""
    total = math.lgamma(_CONCENTRATION) - math.lgamma(_CONCENTRATION + outcomes.total())
    return total + sum(math.log(_CONCENTRATION / n_places) + math.lgamma(count) for count in outcomes.values())


def _merges(walk: _Walk, places: np.ndarray) -> list[tuple[float, int, int]]:
    """Return the pairs of clones whose outcomes are better explained together than apart, and by how much."""
    looks = walk.look_of_each(places)
    outcomes: dict[int, dict[int, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))
    moves, counts = walk.moves(places)
    for (origin, column, end), count in zip(moves.T.tolist(), counts.tolist(), strict=True):
        outcomes[origin][column][end] = count

    merges = []
    for _, clones in itertools.groupby(sorted(outcomes), key=looks.__getitem__):
        for first, second in itertools.combinations(clones, 2):
            gain = 0.0
            for column in outcomes[first].keys() & outcomes[second].keys():
                ones = outcomes[first][column]
                others = outcomes[second][column]
                gain += _log_evidence(ones + others, len(looks))
                gain -= _log_evidence(ones, len(looks)) + _log_evidence(others, len(looks))
            if gain > 0:
                merges.append((gain, first, second))
    return merges


def _merged(walk: _Walk, places: np.ndarray) -> np.ndarray:
    """Merge until nothing is gained. One merge often shows that the clones which lead into it are alike too."""
    while True:
        merges = _merges(walk, places)
        if not merges:
            return places
        numbers = np.arange(places.max() + 1)
        taken: set[int] = set()
        for _, first, second in sorted(merges, reverse=True):
            if not taken & {first, second}:
                taken |= {first, second}
                numbers[second] = first
        places = np.unique(numbers[places], return_inverse=True)[1]


def _within(most_places: int, sizes: np.ndarray, spares: np.ndarray) -> np.ndarray:
    """Return the sizes with as many of the spare clones as there is room for."""
    spares = np.minimum(spares, _MOST_CLONES_OF_A_LOOK - sizes)
    share = min(1.0, (most_places - sizes.sum()) / max(spares.sum(), 1))
    return sizes + (share * spares).astype(np.int64)


def fit_clones(
    looks: np.ndarray,
    columns: np.ndarray,
    is_step: np.ndarray,
    n_actions: int,
    most_places: int,
    rng: np.random.Generator,
) -> Clones:
    """Fit to a series whose rows have these looks and actions. ``is_step`` marks the rows that are trained on."""
    walk = _Walk.of(looks, columns, is_step, n_actions)
    counts = np.bincount(walk.looks)
    places = walk.looks
    if len(walk.steps):
        # A look that was seen several times as often as most may stand for as many states.
        spares = np.ceil(_CLONES_PER_USUAL_COUNT * counts / np.median(counts)).clip(min=2) - 1
        clones = _maximized(walk, _within(most_places, np.ones_like(counts), spares), None, rng)
        places = _merged(walk, walk.places(clones))
        for _ in range(_LATER_ROUNDS):
            look_of_place = walk.look_of_each(places)
            sizes = np.bincount(look_of_place)
            with_spares = _within(most_places, sizes, np.maximum(sizes // 2, 1))
            guesses = places - np.searchsorted(look_of_place, walk.looks)

            clones = _maximized(walk, with_spares, guesses, rng)
            places = _merged(walk, walk.places(clones))
    firsts = np.append(0, np.cumsum(np.bincount(walk.look_of_each(places))))
    return _clones(walk, firsts, *walk.moves(places))
