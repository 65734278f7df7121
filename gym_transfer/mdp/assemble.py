"""An MDP from transitions whose ending belongs to the step, not to the state."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.mdp.arrays import Outcomes, check_size
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.states import KeyFunction, StateIndex


class Steps(NamedTuple):
    """One entry for each outcome, between numbered states. ``pairs`` holds ``state * n_actions + action``."""

    pairs: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray
    weights: np.ndarray
    rewards: np.ndarray

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[int, int, bool, float, float]]) -> "Steps":
        """From one tuple for each outcome."""
        table = np.fromiter(rows, dtype="i8,i8,?,f8,f8")
        return cls(*(table[name].copy() for name in table.dtype.names or ()))


def own_numbering(space: gym.Space, state_key: KeyFunction | None) -> StateIndex | None:
    """The index in which state i is observation i, if the observations are such numbers."""
    if not isinstance(space, spaces.Discrete) or state_key is not None:
        return None
    check_size(int(space.n), 1)
    return StateIndex(range(space.start, space.start + space.n))


def assemble(
    steps: Steps,
    keys: list[Hashable],
    numbering: StateIndex | None,
    n_actions: int,
    starts: Mapping[int, float],
    live: Iterable[int] = (),
    **facts: Any,
) -> FiniteMDP:
    """Make the MDP. A state is terminal if episodes only ever end in it; other endings go to one extra state.

    Args:
        steps: The outcomes, weighted by probability, or by count unless ``exact``.
        keys: The key of each state in ``steps``.
        numbering: The MDP's own order of the keys, if it has one.
        n_actions: The number of actions.
        starts: The weight of each first state.
        live: Further states in which an episode is known to go on.
        **facts: ``exact``, ``method``, ``notes`` and ``seed``.
    """
    number = np.arange(len(keys)) if numbering is None else np.array([numbering[key] for key in keys])
    n = len(keys if numbering is None else numbering)
    check_size(n, n_actions)
    states, actions = np.divmod(steps.pairs, n_actions)
    pairs, ends = number[states] * n_actions + actions, number[steps.next_states]
    final = np.zeros(n + 1, dtype=bool)
    final[ends[steps.terminated]] = True
    final[ends[~steps.terminated]] = final[number[[*starts, *live]]] = False
    ends = np.where(steps.terminated & ~final[ends], n, ends)
    # An estimate over open-ended keys always gets the extra state: it also stands in for states never seen.
    final[n], size = True, n + bool((ends == n).any() or (not facts["exact"] and numbering is None))
    totals = np.bincount(pairs, steps.weights, size * n_actions)
    initial = np.bincount(number[list(starts)], list(starts.values()), size) if starts else None
    return FiniteMDP(
        size,
        n_actions,
        Outcomes(pairs, ends, steps.weights if facts["exact"] else steps.weights / totals[pairs], steps.rewards),
        terminal=final[:size],
        action_mask=(totals > 0).reshape(size, n_actions),
        initial=None if initial is None else initial / initial.sum(),
        keys=keys if numbering is None else None,
        extra_end=size > n,
        **facts,
    )
