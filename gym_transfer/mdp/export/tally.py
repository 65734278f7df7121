"""Transitions between state keys, weighted by probability or by count, and the MDP that they make."""

import math
from collections import Counter
from collections.abc import Hashable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer.mdp.arrays import Outcomes, check_size
from gym_transfer.mdp.export.sandbox import ExportError
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.states import KeyFunction, StateIndex


class Cell:
    """The weight and the rewards of one outcome."""

    __slots__ = ("highest", "lowest", "total", "weight")

    def __init__(self) -> None:
        self.weight, self.total, self.lowest, self.highest = 0.0, 0.0, math.inf, -math.inf

    @property
    def reward(self) -> float:
        """The mean reward."""
        return self.lowest if self.lowest == self.highest else self.total / self.weight

    def allows(self, reward: float) -> bool:
        """Whether ``reward`` lies among those seen, give or take float32 rounding."""
        slack = 1e-6 * max(abs(self.lowest), abs(self.highest))
        return self.lowest - slack <= reward <= self.highest + slack


class Tally:
    """Weighted transitions.

    Attributes:
        states: Every key met, in order.
        starts: The weight of each first state.
        table: For each ``(key, action)``, a `Cell` for each ``(next key, terminated)``.
    """

    def __init__(self, max_states: int) -> None:
        self.max_states = max_states
        self.states = StateIndex()
        self.starts: Counter[Hashable] = Counter()
        self.table: dict[tuple[Hashable, int], dict[tuple[Hashable, bool], Cell]] = {}
        self.notes: list[str] = []

    def meet(self, key: Hashable) -> None:
        """Number a state if it is new."""
        if key not in self.states:
            check_state_limit(len(self.states) + 1, self.max_states)
            self.states.add(key)

    def start(self, key: Hashable, weight: Any = 1) -> None:
        """Record a first state."""
        self.meet(key)
        self.starts[key] += weight

    def add(
        self, key: Hashable, action: int, next_key: Hashable, reward: float, terminated: bool, weight: float = 1
    ) -> None:
        """Record a transition."""
        self.meet(key)
        self.meet(next_key)
        cells = self.table.setdefault((key, action), {})
        cell = cells.get((next_key, terminated)) or cells.setdefault((next_key, terminated), Cell())
        cell.weight += weight
        cell.total += weight * reward
        cell.lowest, cell.highest = min(reward, cell.lowest), max(reward, cell.highest)

    def build(self, env: gym.Env, state_key: KeyFunction | None, method: Any, seed: int | None) -> FiniteMDP:
        """Make the MDP. A state is terminal if episodes only ever end in it; other endings go to one extra state."""
        exact, space = method != "observed", env.observation_space
        index, n_actions = self.states, int(_checks.discrete_actions(env.action_space).n)
        if isinstance(space, spaces.Discrete) and state_key is None:
            check_size(int(space.n), n_actions)
            for key in index:
                if not space.contains(key):
                    raise ExportError(f"the environment gave the observation {key!r}, which is not in its {space}")
            index = StateIndex(range(space.start, space.start + space.n))
        n, keys = len(index), index.states if index is self.states else None
        entered: list[set[Hashable]] = [set(self.starts), set()]  # live, and on termination
        for cells in self.table.values():
            for next_key, terminated in cells:
                entered[terminated].add(next_key)
        final = entered[True] - entered[False]
        # An estimate over open-ended keys always gets the extra state: it also stands in for states never seen.
        extra = bool(entered[True] - final) or (not exact and keys is not None)
        rows = []
        mask = np.zeros((n + extra, n_actions), dtype=bool)
        for (key, action), cells in self.table.items():
            mask[index[key], action] = True
            total = sum(cell.weight for cell in cells.values()) if not exact else 1
            for (next_key, terminated), cell in cells.items():
                end = n if terminated and next_key not in final else index[next_key]
                rows.append((index[key] * n_actions + action, end, cell.weight / total, cell.reward))
        terminal, initial = np.arange(n + extra) >= n, np.zeros(n + extra)
        terminal[[index[key] for key in final]] = True
        initial[[index[key] for key in self.starts]] = list(self.starts.values())
        return FiniteMDP(
            n + extra,
            n_actions,
            Outcomes(*map(np.array, zip(*rows, strict=True))),
            terminal=terminal,
            action_mask=mask,
            initial=initial / initial.sum(),
            exact=exact,
            method=method,
            notes=self.notes,
            keys=keys,
            seed=seed,
        )


class TooManyStates(ExportError):
    """An environment has more states than ``max_states``."""


def check_state_limit(n_states: int, max_states: int) -> None:
    """Refuse more states than the user allowed."""
    if n_states > max_states:
        raise TooManyStates(
            f"there are more than max_states={max_states:,} states; raise it, or pass a coarser state_key"
        )
