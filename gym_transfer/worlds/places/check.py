"""Whether a learned world can be trusted, judged on steps that its fit has not seen."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gym_transfer import _graphs
from gym_transfer.worlds.places.steps import PlaceSteps
from gym_transfer.worlds.reports import Check

_FEWEST_STEPS = 150
_LEAST_SKILL = 0.02
_LEAST_KNOWN_EDGES = 0.5
_LEAST_CONNECTED = 0.9
_LEAST_FAMILIAR = 0.95
_MOST_HIDDEN_STATE = 0.015
# Steering makes up for a little hidden inertia, whereas two states that look alike make a false shortcut.
_MOST_HIDDEN_INERTIA = 0.1
_MOST_GROWTH = 4.5
_KNOWN_EDGES_OF_FULL_COUNTS = 0.9
_LEAST_STURDY = 0.9
_MOST_RARELY_SEEN = 0.15
_EPISODES_OF_A_RARE_PLACE = 2
_MOVES_WITHIN_ONE_START = 2
_FEWEST_STARTS = 10
_SHARE_OF_KEPT_EPISODES = 0.75
_DRAWS = 32
_SHARE_OF_AN_ODD_PLACE = 0.05


@dataclass(frozen=True)
class WorldCheck(Check):
    """What `LearnedWorld.check` has found. It is true if there are no `problems`.

    Attributes:
        n_steps: The number of held-out steps.
        action_skill: How much better an action is guessed once its outcome is known, from 0 for not at all to 1.
        known_edges: The share of the held-out moves between places that the other steps have made too.
        connected: The share of the held-out steps in the largest set of places that all have routes to each other.
        sturdy: The share of the places that keep routes to each other when a random quarter of the episodes is left
            out. Of all these figures, it foretells a plan's success best. It is None in a fit of 0.3.0, like the
            next.
        rarely_seen: The share of the places that at most two episodes have entered.
        has_one_start: Whether there are ten episodes or more, and all began within two moves of one place.
        familiar: The share of the held-out observations that are like some that the fit has seen.
        hidden_state: The share of the coming change that the earlier steps foretell, and the present one does not.
        growth: How many times more places lie within two moves than within one. It is about 2 in a corridor and 3 on
            a plane, and rises with the number of ways in which the state can change.
        has_distinct_states: Whether the world is like a grid: its actions are Discrete, and each leads to a state of
            its own. Those are simply counted, so a high ``growth`` is no problem once nearly all edges are known.
        left_out: The distractors that the world ignores, in words. It is empty if there are none.
        other_motors: How the actions of the steps that were passed in differ from the world's, or else empty.
        changes: A sentence for each change of motors, background or walls that the world has adapted to. They
            are no problems.
    """

    n_steps: int
    action_skill: float
    known_edges: float
    connected: float
    familiar: float
    hidden_state: float
    growth: float
    has_distinct_states: bool
    left_out: str
    sturdy: float | None = None
    rarely_seen: float | None = None
    has_one_start: bool = False
    other_motors: str = ""
    changes: tuple[str, ...] = ()

    @property
    def problems(self) -> list[str]:
        """A sentence for each reason to distrust the world, with its likely cause."""
        problems = []
        if self.n_steps < _FEWEST_STEPS:
            problems.append(f"There is too little data: only {self.n_steps:,} steps could be held out to check it.")
        if self.known_edges < _LEAST_KNOWN_EDGES:
            problems.append(
                f"There is too little data: only {self.known_edges:.0%} of the held-out moves between places follow a "
                "known edge. Record more steps."
            )
        if self.other_motors:
            problems.append(
                f"The actions act otherwise than in the fit: {self.other_motors}. Fit the world on these steps, or let "
                "an Explorer run."
            )
        elif self.action_skill < _LEAST_SKILL:
            problems.append(
                f"The actions have no visible effect (their skill is {self.action_skill:.3f}). Either the "
                "observations do not show what they do, or the recording policy never varied them, or the data is too "
                "little or out of order."
            )
        if self.connected < _LEAST_CONNECTED:
            problems.append(
                f"The places do not connect: only {self.connected:.0%} of the held-out steps lie in the largest part "
                "in which all places have routes to each other. Either there is too little data, or the world has "
                "one-way passages, or something that is observed differs between episodes, such as a drawn goal."
            )
        problems += self._gaps_in_the_data()
        if self.familiar < _LEAST_FAMILIAR:
            problems.append(
                f"Only {self.familiar:.0%} of the held-out observations are like any that the world has seen. Fit it "
                "on data of this kind too."
            )
        if self.hidden_state > (_MOST_HIDDEN_STATE if self.has_distinct_states else _MOST_HIDDEN_INERTIA):
            problems.append(
                f"One place behaves like several: how the agent came there foretells {self.hidden_state:.0%} of what "
                "happens next. A velocity may be hidden, or rooms may look alike. Pass history=2, or a longer history."
            )
        is_fully_counted = self.has_distinct_states and self.known_edges >= _KNOWN_EDGES_OF_FULL_COUNTS
        if self.growth > _MOST_GROWTH and not is_fully_counted:
            problems.append(
                f"The state can change in too many ways for places to cover it finely (their growth is "
                f"{self.growth:.1f}). Expect slow routes, and no precision. Observe less, or train an agent from the "
                "plan with warm_start."
            )
        return problems

    def _gaps_in_the_data(self) -> list[str]:
        if self.sturdy is None or self.rarely_seen is None:
            return []
        if self.has_one_start and (self.rarely_seen > _MOST_RARELY_SEEN or self.sturdy < _LEAST_STURDY):
            return [
                "The episodes all start in one part of the world, and the data thins out away from it: at most two of "
                f"them have entered {self.rarely_seen:.0%} of the places, so more may lie beyond those. Record from "
                "other starts too, or let an Explorer run."
            ]
        if self.sturdy < _LEAST_STURDY:
            return [
                f"There is too little data: without a quarter of the episodes, only {self.sturdy:.0%} of the places "
                "would have routes to each other. Record more steps."
            ]
        return []

    @property
    def figures(self) -> dict[str, Any]:
        """The attributes, by name."""
        return asdict(self)

    def _measurements(self) -> list[str]:
        figures = (
            f"On {self.n_steps:,} held-out steps: action skill {self.action_skill:.2f}, known edges "
            f"{self.known_edges:.0%}, connected {self.connected:.0%}, familiar "
            f"{self.familiar:.0%}, hidden state {self.hidden_state:.2f}, growth {self.growth:.1f}."
        )
        lines = [figures]
        if self.sturdy is not None:
            lines.append(f"Of the places: sturdy {self.sturdy:.0%}, rarely seen {self.rarely_seen:.0%}.")
        if self.left_out:
            lines.append(f"Left out, as the agent does not control them: {self.left_out}.")
        return lines + list(self.changes)


def is_known_move(known: tuple[np.ndarray, np.ndarray], moves: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Return which of the moves are among the known ones. Both are given as origins and ends."""
    origins, ends = moves
    width = max(ends.max(initial=0), known[1].max()) + 1
    return np.isin(origins * width + ends, known[0] * width + known[1])


def share_on_known_edges(known: tuple[np.ndarray, np.ndarray], held_out: tuple[np.ndarray, np.ndarray]) -> float:
    """Return the share of the held-out moves to another place that are known."""
    origins, ends = held_out
    leaves = origins != ends
    if not leaves.any():
        return 0.0
    return float(is_known_move(known, held_out)[leaves].mean())


def share_connected(origins: np.ndarray, ends: np.ndarray, n_places: int, held_out: np.ndarray) -> float:
    """Return the share of the ``held_out`` places in the strongly connected part from which most steps were taken."""
    parts = _graphs.strong_parts(_graphs.edge_matrix(origins, ends, n_places))
    largest = np.bincount(parts[origins]).argmax()
    return float(np.mean(parts[held_out] == largest))


def support(steps: PlaceSteps, n_places: int) -> dict[str, Any]:
    """Return a check's figures on how well the steps cover the places. One that mostly ends episodes needs no exit."""
    n_entries = np.bincount(steps.ends, minlength=n_places)
    is_judged = np.bincount(steps.ends, steps.room == 0, n_places) <= n_entries / 2
    is_judged &= n_entries >= _SHARE_OF_AN_ODD_PLACE * np.median(n_entries)  # such a one holds only a few odd readings
    episodes = np.cumsum(np.roll(steps.room, 1) == 0) - 1
    is_move = steps.origins != steps.ends
    origins, ends, episodes_of_moves = steps.origins[is_move], steps.ends[is_move], episodes[is_move]
    rng = np.random.default_rng(0)
    shares = []
    for _ in range(_DRAWS):
        is_kept = (rng.random(episodes[-1] + 1) < _SHARE_OF_KEPT_EPISODES)[episodes_of_moves]
        parts = _graphs.strong_parts(_graphs.edge_matrix(origins[is_kept], ends[is_kept], n_places))[is_judged]
        shares.append(np.bincount(parts, minlength=1).max() / max(len(parts), 1))
    starts = steps.origins[steps.is_first]
    both_ways = _graphs.edge_matrix(np.r_[origins, ends], np.r_[ends, origins], n_places)
    hops = _graphs.hop_distances(both_ways, int(np.bincount(starts, minlength=1).argmax()))[starts]
    n_episodes = np.bincount(np.unique(episodes * n_places + steps.ends) % n_places, minlength=n_places)
    return {
        "sturdy": float(np.mean(shares)),
        "rarely_seen": float(np.mean(n_episodes <= _EPISODES_OF_A_RARE_PLACE)),
        "has_one_start": bool(len(hops) >= _FEWEST_STARTS and hops.max() <= _MOVES_WITHIN_ONE_START),
    }


def growth(origins: np.ndarray, ends: np.ndarray, n_places: int) -> float:
    """Return the median ratio of the places within two moves to those within one, in either direction."""
    places = np.arange(n_places)
    within_one = _graphs.edge_matrix(np.r_[origins, ends, places], np.r_[ends, origins, places], n_places)
    within_two = within_one @ within_one
    return float(np.median(np.diff(within_two.indptr) / np.diff(within_one.indptr)))
