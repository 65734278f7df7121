"""The result of comparing two MDPs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from gym_transfer import _checks
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.mdp.reach import steps_to_reward
from gym_transfer.similarity.storage import Levels, Matrix
from gym_transfer.similarity.transport import uniform_plan


class _LazyExcess:
    """Builds the sparse solver's ``excess`` when it is first asked for. From then on, that matrix is what counts."""

    _levels: Levels | None = None

    @cached_property
    def excess(self) -> np.ndarray:
        assert self._levels is not None
        return self._levels.to_matrix()

    @property
    def _storage(self) -> Levels | Matrix:
        if self._levels is None or "excess" in vars(self):
            return Matrix(self.excess)
        return self._levels


@dataclass(eq=False)
class MDPDistance(_LazyExcess):
    """Distances between the states of a source and a target MDP.

    The sparse solver's result builds ``excess`` and ``states`` only when asked, and raises ``MemoryError`` with their
    size if they do not fit. Of the methods, `kantorovich` alone needs them.

    Attributes:
        metric: ``"ss2"``, ``"song"`` or ``"uniform"``.
        source: The source MDP.
        target: The target MDP.
        excess: The distances less ``floor``, shape (source states, target states). Rank on this: what tells apart two
            states far from a reward is lost to rounding once ``floor`` is added. It is slightly negative between
            terminal states, and between states that cannot avoid them.
        floor: The distance between two states that behave alike and never terminate.
        converged: Whether the iteration met its stopping rule.
        sweeps: How many sweeps it took.
    """

    metric: Literal["ss2", "song", "uniform"]
    source: FiniteMDP
    target: FiniteMDP
    excess: np.ndarray = field(repr=False)
    floor: float = 0.0
    converged: bool = True
    sweeps: int = 0
    _action_costs: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = field(default=None, repr=False)
    _action_floor: float = field(default=0.0, repr=False)

    def __post_init__(self) -> None:
        if isinstance(vars(self)["excess"], Levels):
            self._levels = vars(self).pop("excess")

    @property
    def solver(self) -> Literal["dense", "sparse"]:
        """Which solver gave the result."""
        return "dense" if self._levels is None else "sparse"

    @cached_property
    def states(self) -> np.ndarray:
        """The distance between each source state and each target state, shape (source states, target states)."""
        n = self.source.n_states
        m = self.target.n_states
        storage = self._storage
        if isinstance(storage, Levels):
            states = storage.to_matrix()
            return np.add(states, self.floor, out=states)
        _checks.fits_in_memory(f"the matrix of {n:,} by {m:,} distances", 8.0 * n * m, "use excess, without the floor")
        return self.excess + self.floor

    def action_excess(self, u: int, v: int) -> np.ndarray:
        """`actions` less its own floor, for ranking."""
        u = _checks.integer("u", u, 0, self.source.n_states - 1)
        v = _checks.integer("v", v, 0, self.target.n_states - 1)
        return self.action_excesses(np.array([u]), np.array([v]))[0]

    def action_excesses(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """`action_excess` for each pair in two arrays of states, shape (pairs, source actions, target actions)."""
        if self._action_costs is None:
            raise ValueError(f"the {self.metric} distance has no action distances; use ss2_distance")
        return self._action_costs(u, v)

    def actions(self, u: int, v: int) -> np.ndarray:
        """SS2's distance from each action of source state ``u`` to each of target ``v``; ``inf`` if unavailable."""
        return self.action_excess(u, v) + self._action_floor

    def nearest(self) -> np.ndarray:
        """For each target state the nearest source state, the lowest on ties; shape (target states,)."""
        return self._storage.nearest()

    def least_excess(self) -> np.ndarray:
        """For each target state its ``excess`` from the nearest source state."""
        return self._storage.least(0)

    def beyond_reach(self) -> np.ndarray:
        """The numbers of the target states whose nearest source state is not equally many steps from a reward.

        These are the states farther from a reward than any source state, whose actions cannot be told apart. Among
        holes they also include states that were matched by the holes around them, and not by their way to the reward.
        """
        ours = steps_to_reward(self.source)
        theirs = steps_to_reward(self.target)
        if self.metric == "uniform":  # every source state is equally near
            matched = np.isin(theirs, ours)
        else:
            matched = ours[self.nearest()] == theirs
        return np.flatnonzero(self.target.live & ~matched)

    def hausdorff(self) -> float:
        """The farthest that any state is from its nearest state in the other MDP."""
        return float(max(self._storage.least(axis).max() for axis in (0, 1)) + self.floor)

    def kantorovich(self) -> float:
        """The earth mover's distance between uniform distributions over the two sets of states."""
        return float(np.sum(uniform_plan(self.excess) * self.excess) + self.floor)
