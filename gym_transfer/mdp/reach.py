"""How many steps lie between an MDP's states and its rewards."""

import numpy as np

from gym_transfer import _graphs
from gym_transfer._jit import kernel
from gym_transfer.mdp.finite import FiniteMDP

NEVER = 2**62
"""The steps from a state that has no route."""


@kernel()
def _search(first: np.ndarray, ends: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Breadth first and backwards. State s has outcomes ``first[s]:first[s + 1]``."""
    n = len(first) - 1
    steps, queue, queued = np.full(n, NEVER), np.empty(n, dtype=np.int64), 0
    latest, earlier, origin = np.full(n, -1), np.empty_like(ends), np.empty_like(ends)  # lists of the ways in
    for state in range(n):
        for way in range(first[state], first[state + 1]):
            origin[way], earlier[way], latest[ends[way]] = state, latest[ends[way]], way
            steps[state] = 1 if marked[way] else steps[state]
        if steps[state] == 1:
            queue[queued], queued = state, queued + 1
    for place in range(n):
        way = latest[queue[place]] if place < queued else -1
        while way >= 0:
            if steps[origin[way]] == NEVER:
                steps[origin[way]] = steps[queue[place]] + 1
                queue[queued], queued = origin[way], queued + 1
            way = earlier[way]
    return steps


def steps_to(mdp: FiniteMDP, marked: np.ndarray) -> np.ndarray:
    """The fewest steps in which each state may meet one of the ``marked`` outcomes; 0 for a state without actions."""
    first = mdp.transitions.indptr[:: mdp.n_actions].astype(np.int64)
    return _search(first, mdp.transitions.indices.astype(np.int64), marked) * mdp.live


def endings(mdp: FiniteMDP) -> np.ndarray:
    """Which outcomes lead to a state without actions."""
    return ~mdp.live[mdp.transitions.indices]


def usual_reward(mdp: FiniteMDP) -> float:
    """What a step pays as a rule: the lower median over all outcomes."""
    middle = (len(mdp.outcome_rewards) - 1) // 2
    return float(np.partition(mdp.outcome_rewards, middle)[middle])


def steps_to_reward(mdp: FiniteMDP) -> np.ndarray:
    """`steps_to` a reward above the usual one or, in a task that has only costs, to an ending at no extra cost."""
    gains = mdp.outcome_rewards - usual_reward(mdp)
    return steps_to(mdp, gains > 0 if gains.max() > 0 else endings(mdp) & (gains == 0))


def reachable(mdp: FiniteMDP) -> np.ndarray:
    """Which states an episode can visit."""
    outcomes = mdp.outcomes
    graph = _graphs.edge_matrix(outcomes.pairs // mdp.n_actions, outcomes.next_states, mdp.n_states)
    return np.isfinite(_graphs.hop_distances(graph, np.flatnonzero(mdp.initial)))
