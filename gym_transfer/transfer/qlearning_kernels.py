"""Q-learning's step, and its whole loop on a finite MDP.

``penalties`` holds 0 for an available action and ``-inf`` for any other, since adding it is faster than testing a mask.
The inner loops choose by conditional expressions, which compile without a branch.
"""

from typing import Any, NamedTuple

import numpy as np

from gym_transfer._jit import kernel
from gym_transfer.mdp.env import start_chances
from gym_transfer.mdp.finite import FiniteMDP

WINDOW = 20
"""Episodes that ``until_length`` averages over."""


class Rules(NamedTuple):
    """The learner's constants."""

    alpha: float
    gamma: float
    epsilon_decay: float
    epsilon_min: float
    random_ties: bool


class CompiledMDP(NamedTuple):
    """An MDP as the loop reads it: a linked list of outcomes for each action, whose last has an infinite chance.

    The list of action a in state s begins at index ``s * actions + a``, so a deterministic step is one look-up.
    """

    following: np.ndarray
    ends: np.ndarray
    chances: np.ndarray
    rewards: np.ndarray
    initial_states: np.ndarray
    initial_cumulative: np.ndarray
    max_steps: int
    noisy: bool


def compile_mdp(mdp: FiniteMDP, max_steps: int) -> CompiledMDP:
    """Lay an MDP out for `run`."""
    pairs, next_states, probabilities, rewards = mdp.outcomes
    # An action's first outcome lies at its pair's index, and its further ones lie after all the pairs.
    is_further = np.append(False, pairs[1:] == pairs[:-1])
    is_last = ~np.roll(is_further, -1)
    places = np.where(is_further, mdp.action_mask.size + np.cumsum(is_further) - 1, pairs)

    def placed(values: np.ndarray, dtype: type, fill: float = 0) -> np.ndarray:
        table: np.ndarray = np.full(mdp.action_mask.size + is_further.sum(), fill, dtype=dtype)
        table[places] = values
        return table

    initial = start_chances(mdp)
    starts = np.flatnonzero(initial)
    return CompiledMDP(
        following=placed(np.roll(places, -1), np.uint64),
        ends=placed(next_states, np.uint32),
        chances=placed(np.where(is_last, np.inf, probabilities), float, np.inf),
        rewards=placed(rewards, float),
        initial_states=starts,
        initial_cumulative=np.cumsum(initial[starts])[:-1],
        max_steps=max_steps,
        noisy=bool(len(starts) > 1 or is_further.any()),
    )


@kernel(_nrt=False, inline="always")
def _greedy(q: np.ndarray, penalties: np.ndarray, state: int, width: int) -> tuple[float, int, int]:
    """The highest available Q (0 if there is none), the first action that has it, and how many have it."""
    best = -np.inf
    first = 0
    count = 0
    for action in range(width):
        value = q[state, action] + penalties[state, action]
        best = value if value > best else best
    if best == -np.inf:
        return 0.0, 0, 0
    for action in range(width - 1, -1, -1):
        tied = q[state, action] + penalties[state, action] >= best
        first = action if tied else first
        count = count + tied
    return best, first, count


@kernel(_nrt=False, inline="always")
def _pick(
    q: np.ndarray,
    penalties: np.ndarray,
    state: int,
    greedy: tuple[float, int, int],
    width: int,
    epsilon: float,
    random_ties: bool,
    draw: float,
) -> int:
    """An ε-greedy action, given what `_greedy` found. What is left of ``draw`` picks among the candidates."""
    least_value, chosen, n_candidates = greedy
    if draw < epsilon:  # every available action is a candidate
        least_value = -np.inf
        share = draw / epsilon
        n_candidates = 0
        for action in range(width):
            n_candidates += penalties[state, action] == 0
    elif n_candidates > 1 and random_ties:
        share = (draw - epsilon) / (1 - epsilon)
    else:
        return chosen
    to_skip = int(n_candidates * share)
    for action in range(width):
        is_candidate = (penalties[state, action] == 0) & (q[state, action] >= least_value)
        chosen = action if is_candidate & (to_skip >= 0) else chosen
        to_skip -= is_candidate
    return chosen


@kernel(_nrt=False, inline="always")
def _improve(q: np.ndarray, state: int, action: int, reward: float, future: float, alpha: float, gamma: float) -> None:
    """``Q(s, a) += α (r + γ max Q(s', ·) − Q(s, a))``."""
    q[state, action] += alpha * (reward + gamma * future - q[state, action])


@kernel(_nrt=False)
def choose(q: np.ndarray, penalties: np.ndarray, state: int, epsilon: float, random_ties: bool, draw: float) -> int:
    """An ε-greedy action. One uniform ``draw`` decides both whether to explore and which candidate to take."""
    width = q.shape[1]
    return _pick(q, penalties, state, _greedy(q, penalties, state, width), width, epsilon, random_ties, draw)


@kernel(_nrt=False)
def update(
    q: np.ndarray,
    penalties: np.ndarray,
    state: int,
    action: int,
    reward: float,
    end: int,
    terminated: bool,
    alpha: float,
    gamma: float,
) -> None:
    """Learn from one step. There is no future after termination."""
    future = 0.0
    if not terminated:
        future, _, _ = _greedy(q, penalties, end, q.shape[1])
    _improve(q, state, action, reward, future, alpha, gamma)


@kernel(_nrt=False)
def run(
    q: np.ndarray,
    penalties: np.ndarray,
    actions: tuple[int, ...],
    mdp: CompiledMDP,
    rules: Rules,
    draws: np.ndarray,
    now: tuple[int, int, float, float],
    lengths: np.ndarray,
    returns: np.ndarray,
    done: int,
    most_episodes: int,
    until_length: float,
) -> tuple[int, int, bool, tuple[int, int, float, float]]:
    """Take a step for each row of ``draws``, appending episodes to the first ``done`` of ``lengths`` and ``returns``.

    ``actions`` has an entry for each action, or none. A tuple's length is part of its type, so loops over it unroll.
    ``now`` is the state (negative between episodes), the episode's length and return so far, and ε.
    Returns the steps taken, the episodes now listed, whether a stopping rule was met, and the new ``now``.
    """
    state, length, total, epsilon = now
    last_episode = done + most_episodes
    width = len(actions) or q.shape[1]
    greedy = (0.0, 0, 0)
    greedy_is_stale = True
    for step in range(len(draws)):
        # A row holds a draw for the action, one for the start and one for the outcome, or one draw for all three.
        if state < 0:
            start_draw = draws[step, draws.shape[1] // 2]
            state = mdp.initial_states[np.searchsorted(mdp.initial_cumulative, start_draw, side="right")]
        here: Any = np.uint64(state)  # unsigned indices spare the check for negative ones
        if greedy_is_stale:
            greedy = _greedy(q, penalties, here, width)
        action: Any = np.uint64(_pick(q, penalties, here, greedy, width, epsilon, rules.random_ties, draws[step, 0]))

        outcome = here * np.uint64(width) + action
        outcome_draw = draws[step, -1]
        while outcome_draw >= mdp.chances[outcome]:
            outcome_draw -= mdp.chances[outcome]
            outcome = mdp.following[outcome]
        next_state = mdp.ends[outcome]
        reward = mdp.rewards[outcome]

        # This also serves the next step, unless that starts elsewhere or from the row that is about to change.
        greedy = _greedy(q, penalties, next_state, width)
        future, _, n_best = greedy
        _improve(q, here, action, reward, future, rules.alpha, rules.gamma)
        if epsilon > rules.epsilon_min:
            epsilon = max(rules.epsilon_min, epsilon - rules.epsilon_decay)
        length += 1
        total += reward
        is_last = n_best == 0 or length == mdp.max_steps
        greedy_is_stale = is_last or next_state == state
        state = int(next_state)
        if not is_last:
            continue

        lengths[done] = length
        returns[done] = total
        done += 1
        state = -1
        length = 0
        total = 0.0
        has_full_window = until_length > 0 and done >= WINDOW
        if done == last_episode or (has_full_window and lengths[done - WINDOW : done].sum() <= WINDOW * until_length):
            return step + 1, done, True, (state, length, total, epsilon)
    return len(draws), done, False, (state, length, total, epsilon)
