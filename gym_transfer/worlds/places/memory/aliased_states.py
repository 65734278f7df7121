"""Splitting places that look alike into *clones*, which the episode so far tells apart.

In a world of distinct states, such as a grid seen from within, a network cannot learn from a few windows of history how
each sequence of moves leads on from each landmark. A table of single moves can. This is the clone-structured graph of
George et al. (2021): a hidden Markov model in which each state shows exactly one *look*.
"""

from typing import NamedTuple

import numpy as np

_CHANCE_OF_BEING_LOST = 1e-3


class Belief(NamedTuple):
    """Where an episode is.

    Attributes:
        look: The look of the latest observation.
        chances: The chance of each of its clones.
        column: The action that was taken since, if any.
    """

    look: int
    chances: np.ndarray
    column: int = -1


class Clones(NamedTuple):
    """The clones are the places. Those of one look are numbered in a row.

    Attributes:
        firsts: The first clone of each look, and at last the number of all.
        visits: How often the data was in each clone.
        origins: The clone that each known move leaves. They are sorted by this.
        columns: Its action.
        ends: The clone that it enters.
        chances: Its chance, given the first two.
        is_idle: For each look and action, whether that has never changed the look, and so leaves the clone as it is.
    """

    firsts: np.ndarray
    visits: np.ndarray
    origins: np.ndarray
    columns: np.ndarray
    ends: np.ndarray
    chances: np.ndarray
    is_idle: np.ndarray

    @property
    def looks(self) -> np.ndarray:
        """The look of each clone."""
        return np.repeat(np.arange(len(self.firsts) - 1), np.diff(self.firsts))

    def look_of(self, places: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.firsts, places, side="right") - 1

    def _moves_between(self, belief: Belief, look: int) -> np.ndarray:
        """Return the known moves by the belief's action, from the clones of its look to those of another."""
        start, stop = np.searchsorted(self.origins, self.firsts[belief.look : belief.look + 2])
        ends = self.ends[start:stop]
        enters_look = (ends >= self.firsts[look]) & (ends < self.firsts[look + 1])
        return start + np.flatnonzero(enters_look & (self.columns[start:stop] == belief.column))

    def _has_idled(self, belief: Belief, look: int) -> bool:
        return look == belief.look and bool(self.is_idle[look, belief.column])

    def updated(self, belief: Belief | None, look: int) -> Belief:
        """Return the belief after the next observation. Without an earlier one, it is its episode's first."""
        first, stop = self.firsts[look : look + 2]
        chances = self.visits[first:stop] / self.visits[first:stop].sum()
        if belief is None or stop - first == 1:
            return Belief(look, chances)
        if self._has_idled(belief, look):
            return Belief(look, belief.chances)
        moves = self._moves_between(belief, look)
        weights = belief.chances[self.origins[moves] - self.firsts[belief.look]] * self.chances[moves]
        chances = _CHANCE_OF_BEING_LOST * chances + np.bincount(self.ends[moves] - first, weights, stop - first)
        return Belief(look, chances / chances.sum())

    def _in_hindsight(self, belief: Belief, next_look: int, next_place: int) -> int:
        """Return the place, once it is known where its action has led."""
        if len(belief.chances) == 1:
            return self.likeliest(belief)
        if self._has_idled(belief, next_look):
            return next_place
        moves = self._moves_between(belief, next_look)
        moves = moves[self.ends[moves] == next_place]
        clones = self.origins[moves] - self.firsts[belief.look]
        leads_there = np.bincount(clones, self.chances[moves], len(belief.chances))
        return self.likeliest(belief._replace(chances=belief.chances * (leads_there + _CHANCE_OF_BEING_LOST)))

    def likeliest(self, belief: Belief) -> int:
        """Return the place."""
        return int(self.firsts[belief.look] + belief.chances.argmax())

    def follow(self, looks: np.ndarray, columns: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """Return the place of each row of a series, judged by what came before it and after it.

        Otherwise each wrong guess, which a later landmark corrects, would be recorded as a move across the world.
        """
        beliefs: list[Belief] = []
        for look, column, age in zip(looks.tolist(), columns.tolist(), ages.tolist(), strict=True):
            earlier = beliefs[-1] if age else None
            beliefs.append(self.updated(earlier, look)._replace(column=column))
        places = np.empty(len(looks), dtype=np.intp)
        for row in reversed(range(len(looks))):
            if row + 1 < len(looks) and ages[row + 1]:
                places[row] = self._in_hindsight(beliefs[row], looks[row + 1], places[row + 1])
            else:
                places[row] = self.likeliest(beliefs[row])
        return places

    def only(self, is_kept: np.ndarray) -> "Clones":
        """Return these without some clones, of which each look must keep one."""
        numbers = np.append(0, np.cumsum(is_kept))
        moves = is_kept[self.origins] & is_kept[self.ends]
        return self._replace(
            firsts=numbers[self.firsts],
            visits=self.visits[is_kept],
            origins=numbers[self.origins[moves]],
            columns=self.columns[moves],
            ends=numbers[self.ends[moves]],
            chances=self.chances[moves],
        )
