"""An MDP as the kernels read it: each state's actions, and each action's reward and outcomes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from gym_transfer._jit import inlined, kernel
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.similarity.transport import transport_cost


class Recursion(NamedTuple):
    """The constants of the recursion that `sweeps` states.

    Attributes:
        weight: The weight of the difference in rewards.
        c: The weight of the distance between the successors.
        scale: The factor on the Hausdorff distance between two states' actions.
        matched: Whether only actions of the same index are compared, as in Song's distance.
    """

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


@inlined
def _repeats_an_action(
    alpha: int, first: int, start: np.ndarray, rewards: np.ndarray, ends: np.ndarray, chances: np.ndarray
) -> bool:
    """Whether action ``alpha`` has the reward and the outcomes of an earlier one, from ``first`` on."""
    width = start[alpha + 1] - start[alpha]
    for other in range(first, alpha):
        if rewards[other] != rewards[alpha] or start[other + 1] - start[other] != width:
            continue
        same = True
        for i in range(width):
            ours = start[alpha] + i
            theirs = start[other] + i
            same &= ends[ours] == ends[theirs] and chances[ours] == chances[theirs]
        if same:
            return True
    return False


@kernel(_nrt=False)
def _list_actions(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    paid: np.ndarray,
    order: np.ndarray,
    repeats: bool,
    last_listed_for: np.ndarray,
    out: Actions,
) -> None:
    """Fill ``out`` from the rewards ``paid``, and from a sparse transition matrix whose next states are renumbered."""
    first, start, rewards, ends, chances, first_successor, successors = out
    n_states, n_actions = paid.shape
    alpha = 0
    n_successors = 0
    for state in range(n_states):
        for action in range(n_actions):
            pair = order[state] * n_actions + action
            width = indptr[pair + 1] - indptr[pair]
            for i in range(width):
                end = indices[indptr[pair] + i]
                # An insertion sort keeps the action's outcomes in the new order.
                place = start[alpha] + i
                while place > start[alpha] and ends[place - 1] > end:
                    ends[place] = ends[place - 1]
                    chances[place] = chances[place - 1]
                    place -= 1
                ends[place] = end
                chances[place] = data[indptr[pair] + i]
                if last_listed_for[end] != state:
                    last_listed_for[end] = state
                    successors[n_successors] = end
                    n_successors += 1
            rewards[alpha] = paid[order[state], action]
            start[alpha + 1] = start[alpha] + width
            # An action that is not kept is overwritten by the next.
            if width > 0 and (repeats or not _repeats_an_action(alpha, first[state], start, rewards, ends, chances)):
                alpha += 1
        first[state + 1] = alpha
        first_successor[state + 1] = n_successors


def read_actions(task: ComparedMDP, order: np.ndarray, repeats: bool = False) -> Actions:
    """The available actions, with state i standing for the MDP's ``order[i]``.

    Outcomes come in that order too, which makes good first plans. Without ``repeats``, an action that equals another
    of its state is dropped: that changes no Hausdorff distance.
    """
    table = task.mdp.transitions
    n_states = len(order)
    new_number = np.empty(n_states, np.uint32)
    new_number[order] = np.arange(n_states)
    room = Actions(
        first=np.zeros(n_states + 1, np.int64),
        start=np.zeros(task.rewards.size + 1, np.int64),
        rewards=np.empty(task.rewards.size),
        ends=np.empty(len(table.data), np.uint32),
        chances=np.empty(len(table.data)),
        first_successor=np.zeros(n_states + 1, np.int64),
        successors=np.empty(len(table.data), np.uint32),
    )
    matrix = (table.indptr.astype(np.int64), new_number[table.indices], table.data)
    _list_actions(*matrix, task.rewards, order, repeats, np.full(n_states, -1), room)
    n_actions = room.first[-1]
    n_outcomes = room.start[n_actions]
    return room._replace(
        start=room.start[: n_actions + 1],
        rewards=room.rewards[:n_actions],
        ends=room.ends[:n_outcomes],
        chances=room.chances[:n_outcomes],
        successors=room.successors[: room.first_successor[-1]],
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
        source = self.source.mdp
        target = self.target.mdp
        available = source.action_mask[u, :, None] & target.action_mask[v, None, :]
        state_pairs, source_actions, target_actions = np.nonzero(available)
        alphas = u[state_pairs] * source.n_actions + source_actions
        betas = v[state_pairs] * target.n_actions + target_actions
        reward_gaps = np.abs(self.source.rewards.ravel()[alphas] - self.target.rewards.ravel()[betas])
        costs = np.full(available.shape, np.inf)
        costs[available] = self.how.weight * reward_gaps + self.how.c * self._transport_costs(alphas, betas)
        return costs

    def _transport_costs(self, alphas: np.ndarray, betas: np.ndarray) -> np.ndarray:
        """The earth mover's distance between the successors of each pair of actions."""
        P = self.source.mdp.transitions
        Q = self.target.mdp.transitions
        if self._deterministic:
            return self.e[P.indices[P.indptr[alphas]], Q.indices[Q.indptr[betas]]]
        costs = np.empty(len(alphas))
        for i, (alpha, beta) in enumerate(zip(alphas.tolist(), betas.tolist(), strict=True)):
            ours = slice(P.indptr[alpha], P.indptr[alpha + 1])
            theirs = slice(Q.indptr[beta], Q.indptr[beta + 1])
            between_successors = self.e[P.indices[ours, None], Q.indices[theirs]]
            costs[i] = transport_cost(P.data[ours], Q.data[theirs], between_successors)
        return costs
