"""The result of comparing two MDPs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from gym_transfer import _checks
from gym_transfer.mdp import FiniteMDP
from gym_transfer.similarity.transport import uniform_plan


@dataclass(eq=False)
class MDPDistance:
    """Distances between the states of a source and a target MDP.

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
    _action_costs: Callable[[int, int], np.ndarray] | None = field(default=None, repr=False)
    _action_floor: float = field(default=0.0, repr=False)

    @cached_property
    def states(self) -> np.ndarray:
        """The distance between each source state and each target state, shape (source states, target states)."""
        return self.excess + self.floor

    def action_excess(self, u: int, v: int) -> np.ndarray:
        """`actions` less its own floor, for ranking."""
        if self._action_costs is None:
            raise ValueError(f"the {self.metric} distance has no action distances; use ss2_distance")
        u, v = (
            _checks.integer("u", u, 0, self.source.n_states - 1),
            _checks.integer("v", v, 0, self.target.n_states - 1),
        )
        costs = np.full((self.source.n_actions, self.target.n_actions), np.inf)
        costs[np.outer(self.source.action_mask[u], self.target.action_mask[v])] = self._action_costs(u, v).ravel()
        return costs

    def actions(self, u: int, v: int) -> np.ndarray:
        """SS2's distance from each action of source state ``u`` to each of target ``v``; ``inf`` if unavailable."""
        return self.action_excess(u, v) + self._action_floor

    def nearest(self) -> np.ndarray:
        """For each target state the nearest source state, the lowest on ties; shape (target states,)."""
        return ties(self.excess).argmax(axis=0)

    def hausdorff(self) -> float:
        """The farthest that any state is from its nearest state in the other MDP."""
        return float(max(self.excess.min(axis=0).max(), self.excess.min(axis=1).max()) + self.floor)

    def kantorovich(self) -> float:
        """The earth mover's distance between uniform distributions over the two sets of states."""
        return float(np.sum(uniform_plan(self.excess) * self.excess) + self.floor)


def ties(distances: np.ndarray) -> np.ndarray:
    """Which entries are the least of their column, give or take rounding."""
    least = distances.min(axis=0)
    return distances <= least + 1e-12 * np.abs(least)
