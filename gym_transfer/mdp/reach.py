"""How many steps lie between an MDP's states and its rewards."""

import numpy as np

from gym_transfer import _graphs
from gym_transfer._jit import kernel
from gym_transfer.mdp.finite import FiniteMDP

NEVER = 2**62
"""The steps from a state that has no route."""


@kernel(_nrt=False)
def _search(
    first_outcome: np.ndarray,
    next_states: np.ndarray,
    marked: np.ndarray,
    steps: np.ndarray,
    by_state: np.ndarray,
    by_outcome: np.ndarray,
) -> None:
    """Search breadth first and backwards. State s has the outcomes ``first_outcome[s]:first_outcome[s + 1]``.

    ``by_state`` and ``by_outcome`` are two rows of room each. SciPy could do this too, but setting up its graph takes
    longer than all of SS2 on a small maze.
    """
    queue = by_state[0]
    n_queued = 0

    # The outcomes that lead into each state form a linked list.
    last_way_in = by_state[1]
    earlier_way_in = by_outcome[0]
    origin = by_outcome[1]
    for state in range(len(steps)):
        steps[state] = NEVER
        last_way_in[state] = -1
    for state in range(len(steps)):
        for outcome in range(first_outcome[state], first_outcome[state + 1]):
            origin[outcome] = state
            earlier_way_in[outcome] = last_way_in[next_states[outcome]]
            last_way_in[next_states[outcome]] = outcome
            if marked[outcome]:
                steps[state] = 1
        if steps[state] == 1:
            queue[n_queued] = state
            n_queued += 1

    place = 0
    while place < n_queued:
        state = queue[place]
        outcome = last_way_in[state]
        while outcome >= 0:
            if steps[origin[outcome]] == NEVER:
                steps[origin[outcome]] = steps[state] + 1
                queue[n_queued] = origin[outcome]
                n_queued += 1
            outcome = earlier_way_in[outcome]
        place += 1


def steps_to(mdp: FiniteMDP, marked: np.ndarray) -> np.ndarray:
    """The fewest steps in which each state may meet one of the ``marked`` outcomes; 0 for a state without actions."""
    first = mdp.transitions.indptr[:: mdp.n_actions].astype(np.int64)
    next_states = mdp.transitions.indices.astype(np.int64)
    steps = np.empty(mdp.n_states, dtype=np.int64)
    by_state = np.empty((2, mdp.n_states), dtype=np.int64)
    by_outcome = np.empty((2, len(next_states)), dtype=np.int64)
    _search(first, next_states, marked, steps, by_state, by_outcome)
    return steps * mdp.live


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
    if gains.max() > 0:
        return steps_to(mdp, gains > 0)
    return steps_to(mdp, endings(mdp) & (gains == 0))


def reachable(mdp: FiniteMDP) -> np.ndarray:
    """Which states an episode can visit."""
    outcomes = mdp.outcomes
    graph = _graphs.edge_matrix(outcomes.pairs // mdp.n_actions, outcomes.next_states, mdp.n_states)
    return np.isfinite(_graphs.hop_distances(graph, np.flatnonzero(mdp.initial)))
