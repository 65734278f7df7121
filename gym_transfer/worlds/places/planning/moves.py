"""The distinct moves between places, and what is known of each."""

from typing import NamedTuple

import numpy as np

from gym_transfer import _graphs
from gym_transfer.control.places import spread_out
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.worlds.places.place_map import PlaceMap
from gym_transfer.worlds.places.steps import PlaceSteps

LAST_RESORT = 1e9
"""A move is taken to need so many steps if a plan should make it only where it knows no other way."""

# An edge that was taken n times counts as 1 + _RARITY / n times as long, because a rare one may be noise.
_RARITY = 2.0
_USUAL_QUANTILE = 0.95
_TOO_LONG = 1.4

_STARTS_FOR_SPAN = 16
_SPAN_QUANTILE = 0.99


class Moves(NamedTuple):
    """One row for each distinct place, action and next place, sorted in that order. Staying is a move too.

    Attributes:
        origins: The place that it leaves.
        columns: Its action's column, or 0 if actions are continuous.
        ends: The place that it enters.
        counts: How often it was made.
        durations: The steps that it is taken to need.
        is_jump: With continuous actions, whether it is a jump, which happens by chance and cannot be chosen.
    """

    origins: np.ndarray
    columns: np.ndarray
    ends: np.ndarray
    counts: np.ndarray
    durations: np.ndarray
    is_jump: np.ndarray

    @classmethod
    def of(cls, place_map: PlaceMap, steps: PlaceSteps) -> tuple["Moves", np.ndarray]:
        """Return the moves of these steps, and the number of each step's move."""
        n_columns = place_map.actions.width
        distinct, move_of_step, counts = np.unique(_codes(place_map, steps), return_inverse=True, return_counts=True)
        pairs, ends = np.divmod(distinct, place_map.n_places)
        origins, columns = np.divmod(pairs, n_columns)
        durations = np.bincount(pairs, counts)[pairs] / counts
        moves = cls(origins, columns, ends, counts, durations, np.zeros(len(counts), dtype=bool))
        if not place_map.actions.are_discrete and (origins != ends).any():
            moves = _as_options(moves, place_map, steps, move_of_step)
        return moves, move_of_step

    def numbers_of(self, place_map: PlaceMap, steps: PlaceSteps) -> np.ndarray:
        """Return the number of each step's move, or -1 if it is none of these."""
        known = _codes(place_map, self)
        codes = _codes(place_map, steps)
        numbers = np.searchsorted(known, codes).clip(max=len(known) - 1)
        return np.where(known[numbers] == codes, numbers, -1)

    @property
    def is_edge(self) -> np.ndarray:
        """Which moves lead to another place, and can be relied on."""
        return (self.origins != self.ends) & (self.durations < LAST_RESORT)

    def graph(self, n_places: int) -> TransitionGraph:
        """Return the moves as a graph whose keys are the places."""
        graph = TransitionGraph()
        for place in range(n_places):
            graph.node(place)
        for origin, end, count in zip(self.origins.tolist(), self.ends.tolist(), self.counts.tolist(), strict=True):
            graph.arrive(origin, end, count)
        return graph

    def steps_from(self, sources: np.ndarray, n_places: int) -> np.ndarray:
        """Return the steps along edges from each of the ``sources`` to each place."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        edges = np.flatnonzero(self.is_edge)
        edges = edges[np.argsort(self.durations[edges])]
        _, quickest = np.unique(self.origins[edges] * n_places + self.ends[edges], return_index=True)
        edges = edges[quickest]
        cells = (self.origins[edges].astype(np.int32), self.ends[edges].astype(np.int32))
        return dijkstra(csr_array((self.durations[edges], cells), shape=(n_places, n_places)), indices=sources)

    def is_within_reach(self, n_places: int) -> np.ndarray:
        """Return which places have a route from the largest set of places that all have routes to each other."""
        is_usable = self.is_edge | self.is_jump
        graph = _graphs.edge_matrix(self.origins[is_usable], self.ends[is_usable], n_places)
        parts = _graphs.strong_parts(graph)
        return np.isfinite(_graphs.hop_distances(graph, int((parts == np.bincount(parts).argmax()).argmax())))

    def span(self, n_places: int) -> float:
        """Return about how many steps the longest routes take."""
        steps = self.steps_from(spread_out(np.unique(self.origins), _STARTS_FOR_SPAN), n_places)
        return float(np.quantile(steps[np.isfinite(steps)], _SPAN_QUANTILE))


def _codes(place_map: PlaceMap, moves: Moves | PlaceSteps) -> np.ndarray:
    """Return one number for each place, action and next place, which sorts them in that order."""
    return (moves.origins * place_map.actions.width + moves.columns) * place_map.n_places + moves.ends


def _strides(place_map: PlaceMap, steps: PlaceSteps) -> np.ndarray:
    """Return how far each step has gone in the embedding. A segment's first is measured from its place's centre."""
    before = np.roll(steps.points, 1, axis=0)
    is_first = np.roll(steps.room, 1) == 0
    before[is_first] = place_map.centers[steps.origins[is_first]]
    return np.linalg.norm(steps.points - before, axis=1)


def _as_options(moves: Moves, place_map: PlaceMap, steps: PlaceSteps, move_of_step: np.ndarray) -> Moves:
    """Judge each move by its length in the embedding. A long one counts for more, so routes keep to near places."""
    lengths = place_map.steps_between(moves.origins, moves.ends)
    leaves = moves.origins != moves.ends
    usual_length = np.average(lengths[leaves], weights=moves.counts[leaves])
    durations = np.maximum(lengths**2 / usual_length * (1 + _RARITY / moves.counts), 1)

    def share_of(holds: np.ndarray) -> np.ndarray:
        return np.bincount(move_of_step, holds) / moves.counts

    is_long = lengths > _TOO_LONG * np.quantile(np.repeat(lengths[leaves], moves.counts[leaves]), _USUAL_QUANTILE)
    # Where the data is thin, the places lie far apart although the steps between them are as short as ever.
    strides = _strides(place_map, steps)
    is_long &= share_of(strides > _TOO_LONG * np.quantile(strides, _USUAL_QUANTILE)) > 0.5
    # A sudden change that leads nowhere far, as when a wall stops the agent, is an edge like any other.
    is_jump = is_long & (share_of(steps.is_jump) > 0.5)

    # A long move whose observations were alike comes from one that was put into a wrong place, and so may any move on
    # unfamiliar ground. A single such edge would be a shortcut across the whole world.
    is_familiar = steps.is_familiar.copy()
    is_familiar[1:] &= steps.is_familiar[:-1] | (steps.room[:-1] == 0)
    is_doubtful = leaves & (share_of(is_familiar) == 0)
    durations[is_long | is_doubtful] = LAST_RESORT
    return moves._replace(durations=durations, is_jump=is_jump & ~is_doubtful)
