"""An MDP as the kernels read it: each state's actions, and each action's reward and outcomes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from gym_transfer._jit import kernel
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.similarity.transport import transport_cost


class Recursion(NamedTuple):
    """The constants of the recursion in `sweeps`."""

    weight: float
    c: float
    scale: float
    matched: bool


class ComparedMDP(NamedTuple):
    """An MDP, with the rewards on which it is compared."""

    mdp: FiniteMDP
    rewards: np.ndarray


class Actions(NamedTuple):
    """State s has actions ``first[s]:first[s + 1]``, and action α has outcomes ``start[α]:start[α + 1]``.

    ``successors`` lists where each state can lead, each once.
    """

    first: np.ndarray
    start: np.ndarray
    rewards: np.ndarray
    ends: np.ndarray
    chances: np.ndarray
    first_successor: np.ndarray
    successors: np.ndarray


class Columns(NamedTuple):
    """A deterministic MDP as (actions, states) tables. Repeats fill the gaps, and change no Hausdorff distance."""

    ends: np.ndarray
    rewards: np.ndarray


@kernel()
def _list_actions(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, paid: np.ndarray, order: np.ndarray, repeats: bool
) -> Actions:
    (n, n_actions), size = paid.shape, len(data)
    first, first_successor = np.zeros(n + 1, np.int64), np.zeros(n + 1, np.int64)
    start, rewards = np.zeros(paid.size + 1, np.int64), np.empty(paid.size)
    ends, chances, successors = np.empty(size, np.uint32), np.empty(size), np.empty(size, np.uint32)
    number, seen_from, alpha, listed = np.empty(n, np.uint32), np.full(n, -1), 0, 0
    for state in range(n):
        number[order[state]] = state
    for state in range(n):
        for action in range(n_actions):
            pair, at = order[state] * n_actions + action, start[alpha]
            width = indptr[pair + 1] - indptr[pair]
            for i in range(width):
                place, end = at + i, number[indices[indptr[pair] + i]]
                while place > at and ends[place - 1] > end:
                    ends[place], chances[place], place = ends[place - 1], chances[place - 1], place - 1
                ends[place], chances[place] = end, data[indptr[pair] + i]
                if seen_from[end] != state:
                    successors[listed], seen_from[end], listed = end, state, listed + 1
            rewards[alpha], start[alpha + 1], keep = paid[order[state], action], at + width, width > 0
            for other in range(first[state], first[state] if repeats else alpha):
                same = rewards[other] == rewards[alpha] and start[other + 1] - start[other] == width
                for i in range(width if same else 0):
                    same &= ends[start[other] + i] == ends[at + i] and chances[start[other] + i] == chances[at + i]
                keep &= not same
            alpha += keep
        first[state + 1], first_successor[state + 1] = alpha, listed
    size = start[alpha]
    return Actions(
        first, start[: alpha + 1], rewards[:alpha], ends[:size], chances[:size], first_successor, successors[:listed]
    )


def read_actions(task: ComparedMDP, order: np.ndarray, repeats: bool = False) -> Actions:
    """The available actions, with state i standing for the MDP's ``order[i]``.

    Outcomes come in that order too, which makes good first plans. Without ``repeats``, an action that equals another
    of its state is dropped: that changes no Hausdorff distance.
    """
    table = task.mdp.transitions
    return _list_actions(
        table.indptr.astype(np.int64), table.indices.astype(np.int64), table.data, task.rewards, order, repeats
    )


def as_columns(actions: Actions) -> Columns:
    """The tables of deterministic actions."""
    counts = actions.first[1:] - actions.first[:-1]
    picks = actions.first[:-1] + np.minimum(np.arange(counts.max())[:, None], counts - 1)
    return Columns(actions.ends[picks], actions.rewards[picks])


class Indexable(Protocol):
    """Distances that can be looked up like a matrix, by arrays of rows and columns."""

    def __getitem__(self, place: tuple[np.ndarray, np.ndarray], /) -> np.ndarray: ...


@dataclass(frozen=True)
class ActionCosts:
    """``weight |r_α − r_β| + c EMD(p_α, p_β; e)`` between the actions of states."""

    source: ComparedMDP
    target: ComparedMDP
    e: Indexable
    how: Recursion

    @cached_property
    def _deterministic(self) -> bool:
        return self.source.mdp.deterministic and self.target.mdp.deterministic

    def __call__(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """For each pair of states in ``u`` and ``v``, shape (source actions, target actions); inf if unavailable."""
        source, target = self.source.mdp, self.target.mdp
        available = source.action_mask[u, :, None] & target.action_mask[v, None, :]
        which, a, b = np.nonzero(available)
        alphas, betas = u[which] * source.n_actions + a, v[which] * target.n_actions + b
        P, Q = source.transitions, target.transitions
        if self._deterministic:
            moves = self.e[P.indices[P.indptr[alphas]], Q.indices[Q.indptr[betas]]]
        else:
            moves = np.empty(len(which))
            for i, (alpha, beta) in enumerate(zip(alphas.tolist(), betas.tolist(), strict=True)):
                p, q = slice(*P.indptr[alpha : alpha + 2]), slice(*Q.indptr[beta : beta + 2])
                moves[i] = transport_cost(P.data[p], Q.data[q], self.e[P.indices[p, None], Q.indices[q]])
        costs = np.full(available.shape, np.inf)
        gaps = np.abs(self.source.rewards.ravel()[alphas] - self.target.rewards.ravel()[betas])
        costs[available] = self.how.weight * gaps + self.how.c * moves
        return costs
