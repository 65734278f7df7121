"""Whether a learned world can be trusted, judged on steps that its fit has not seen."""

from dataclasses import dataclass

import numpy as np

from gym_transfer import _graphs

_FEWEST_STEPS = 300
_LEAST_SKILL = 0.02
_LEAST_KNOWN_EDGES = 0.85
_LEAST_CONNECTED = 0.9
_LEAST_FAMILIAR = 0.95


@dataclass(frozen=True)
class WorldCheck:
    """What `LearnedWorld.check` has found. It is true if there are no `problems`.

    Attributes:
        n_steps: The number of held-out steps.
        action_skill: How much better an action is guessed once its outcome is known, from 0 for not at all to 1.
        known_edges: The share of the held-out moves between places that the other steps have made too.
        connected: The share of the held-out steps in the largest set of places that all have routes to each other.
        familiar: The share of the held-out observations that are like some that the fit has seen.
    """

    n_steps: int
    action_skill: float
    known_edges: float
    connected: float
    familiar: float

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
        if self.action_skill < _LEAST_SKILL:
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
        if self.familiar < _LEAST_FAMILIAR:
            problems.append(
                f"Only {self.familiar:.0%} of the held-out observations are like any that the world has seen. Fit it "
                "on data of this kind too."
            )
        return problems

    def __bool__(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        figures = (
            f"On {self.n_steps:,} held-out steps: action skill {self.action_skill:.2f}, known edges "
            f"{self.known_edges:.0%}, connected {self.connected:.0%}, familiar {self.familiar:.0%}."
        )
        return "\n".join([figures, *(self.problems or ["No problem was found."])])


def share_on_known_edges(known: tuple[np.ndarray, np.ndarray], held_out: tuple[np.ndarray, np.ndarray]) -> float:
    """Return the share of the held-out moves that are known. Both are given as origins and ends."""
    origins, ends = held_out
    moves = origins != ends
    if not moves.any():
        return 0.0
    width = max(ends.max(), known[1].max()) + 1
    return float(np.isin(origins[moves] * width + ends[moves], known[0] * width + known[1]).mean())


def share_connected(origins: np.ndarray, ends: np.ndarray, n_places: int, held_out: np.ndarray) -> float:
    """Return the share of the ``held_out`` places in the strongly connected part from which most steps were taken."""
    from scipy.sparse.csgraph import connected_components

    _, parts = connected_components(_graphs.edge_matrix(origins, ends, n_places), connection="strong")
    largest = np.bincount(parts[origins]).argmax()
    return float(np.mean(parts[held_out] == largest))
