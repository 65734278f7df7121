"""An MDP from transitions whose ending belongs to the step, not to the state."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gym_transfer.mdp.arrays import Outcomes, check_size
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.states import Codec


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


def check_numbered_size(codec: Codec) -> None:
    """Refuse at once an MDP that would be too large because it has a state for each Discrete observation."""
    if codec.numbered:
        space: Any = codec.observation_space
        check_size(int(space.n), codec.n_actions)


def assemble(
    steps: Steps,
    keys: list[Hashable],
    codec: Codec,
    starts: Mapping[int, float],
    live: Iterable[int] = (),
    *,
    exact: bool,
    **provenance: Any,
) -> FiniteMDP:
    """Make the MDP. A state is terminal if episodes only ever end in it; other endings go to one extra state.

    Args:
        steps: The outcomes, between states that are numbered like ``keys``.
        keys: The key of each state in ``steps``.
        codec: The spaces. If the observations are numbers, state i of the MDP is observation i.
        starts: The weight of each first state.
        live: Further states in which an episode is known to go on.
        exact: Whether the weights of ``steps`` are probabilities. Otherwise they are counts.
        **provenance: ``method``, ``notes`` and ``seed``.
    """
    space: Any = codec.observation_space
    n_actions = codec.n_actions
    if codec.numbered:
        n_states = int(space.n)
        number = np.array(keys, dtype=np.int64) - codec.first_state
    else:
        n_states = len(keys)
        number = np.arange(n_states)
    check_size(n_states, n_actions)
    states, actions = np.divmod(steps.pairs, n_actions)
    pairs = number[states] * n_actions + actions
    ends = number[steps.next_states]

    extra_end = n_states
    terminal = np.zeros(n_states + 1, dtype=bool)
    terminal[ends[steps.terminated]] = True
    terminal[ends[~steps.terminated]] = False
    terminal[number[[*starts, *live]]] = False
    ends = np.where(steps.terminated & ~terminal[ends], extra_end, ends)
    terminal[extra_end] = True
    # An estimate over open-ended keys always gets the extra state, which also stands in for states never seen.
    has_extra_end = bool((ends == extra_end).any()) or not (exact or codec.numbered)
    size = n_states + has_extra_end

    totals = np.bincount(pairs, steps.weights, size * n_actions)
    probabilities = steps.weights if exact else steps.weights / totals[pairs]
    initial = None
    if starts:
        weights = np.bincount(number[list(starts)], list(starts.values()), size)
        initial = weights / weights.sum()
    return FiniteMDP(
        size,
        n_actions,
        Outcomes(pairs, ends, probabilities, steps.rewards),
        terminal=terminal[:size],
        action_mask=(totals > 0).reshape(size, n_actions),
        initial=initial,
        exact=exact,
        extra_end=has_extra_end,
        codec=codec.replace(states=None if codec.numbered else keys),
        **provenance,
    )
