"""Q-learning's step, and its whole loop on a finite MDP.

``bars`` holds 0 for an available action and ``-inf`` for any other, since adding it is faster than testing a mask.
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
    pairs, ends, chances, rewards = mdp.outcomes
    later = np.append(False, pairs[1:] == pairs[:-1])
    places = np.where(later, mdp.action_mask.size + np.cumsum(later) - 1, pairs)

    def placed(values: np.ndarray, dtype: type, fill: float = 0) -> np.ndarray:
        table: np.ndarray = np.full(mdp.action_mask.size + later.sum(), fill, dtype=dtype)
        table[places] = values
        return table

    initial = start_chances(mdp)
    starts = np.flatnonzero(initial)
    return CompiledMDP(
        placed(np.roll(places, -1), np.uint64),
        placed(ends, np.uint32),
        placed(np.where(np.roll(later, -1), chances, np.inf), float, np.inf),
        placed(rewards, float),
        starts,
        np.cumsum(initial[starts])[:-1],
        max_steps,
        bool(len(starts) > 1 or later.any()),
    )


@kernel(_nrt=False, inline="always")
def _survey(q: np.ndarray, bars: np.ndarray, state: int, width: int) -> tuple[float, int, int]:
    """The highest available Q (0 if there is none), the first action that has it, and how many have it."""
    best, first, count = -np.inf, 0, 0
    for action in range(width):
        value = q[state, action] + bars[state, action]
        best = value if value > best else best
    if best == -np.inf:
        return 0.0, 0, 0
    for action in range(width - 1, -1, -1):
        tied = q[state, action] + bars[state, action] >= best
        first, count = action if tied else first, count + tied
    return best, first, count


@kernel(_nrt=False, inline="always")
def _pick(
    q: np.ndarray,
    bars: np.ndarray,
    state: int,
    survey: tuple[float, int, int],
    width: int,
    epsilon: float,
    random_ties: bool,
    draw: float,
) -> int:
    least, chosen, count = survey
    if draw < epsilon:
        least, count, share = -np.inf, 0, draw / epsilon
        for action in range(width):
            count += bars[state, action] == 0
    elif count > 1 and random_ties:
        share = (draw - epsilon) / (1 - epsilon)
    else:
        return chosen
    skip = int(count * share)
    for action in range(width):
        candidate = (bars[state, action] == 0) & (q[state, action] >= least)
        chosen = action if candidate & (skip >= 0) else chosen
        skip -= candidate
    return chosen


@kernel(_nrt=False, inline="always")
def _improve(q: np.ndarray, state: int, action: int, reward: float, future: float, alpha: float, gamma: float) -> None:
    """``Q(s, a) += α (r + γ max Q(s', ·) − Q(s, a))``."""
    q[state, action] += alpha * (reward + gamma * future - q[state, action])


@kernel(_nrt=False)
def choose(q: np.ndarray, bars: np.ndarray, state: int, epsilon: float, random_ties: bool, draw: float) -> int:
    """An ε-greedy action. One uniform ``draw`` decides both whether to explore and which candidate to take."""
    return _pick(q, bars, state, _survey(q, bars, state, q.shape[1]), q.shape[1], epsilon, random_ties, draw)


@kernel(_nrt=False)
def update(
    q: np.ndarray,
    bars: np.ndarray,
    state: int,
    action: int,
    reward: float,
    end: int,
    terminated: bool,
    alpha: float,
    gamma: float,
) -> None:
    """Learn from one step. There is no future after termination."""
    _improve(q, state, action, reward, 0.0 if terminated else _survey(q, bars, end, q.shape[1])[0], alpha, gamma)


@kernel(_nrt=False)
def run(
    q: np.ndarray,
    bars: np.ndarray,
    actions: tuple[int, ...],
    world: CompiledMDP,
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
    last_episode, stale, survey = done + most_episodes, True, (0.0, 0, 0)
    width = len(actions) or q.shape[1]
    for step in range(len(draws)):
        left = draws[step, -1]
        if state < 0:
            state = world.initial_states[
                np.searchsorted(world.initial_cumulative, draws[step, draws.shape[1] // 2], side="right")
            ]
        here: Any = np.uint64(state)  # unsigned indices spare the check for negative ones
        if stale:
            survey = _survey(q, bars, here, width)
        action: Any = np.uint64(_pick(q, bars, here, survey, width, epsilon, rules.random_ties, draws[step, 0]))
        outcome = here * np.uint64(width) + action
        while left >= world.chances[outcome]:
            left -= world.chances[outcome]
            outcome = world.following[outcome]
        end, reward = world.ends[outcome], world.rewards[outcome]
        survey = _survey(q, bars, end, width)  # serves the next step too, unless that starts from a changed row
        _improve(q, here, action, reward, survey[0], rules.alpha, rules.gamma)
        stale = end == state or survey[2] == 0 or length + 1 == world.max_steps
        if epsilon > rules.epsilon_min:
            epsilon = max(rules.epsilon_min, epsilon - rules.epsilon_decay)
        state, length, total = end + 0, length + 1, total + reward
        if survey[2] == 0 or length == world.max_steps:
            lengths[done], returns[done] = length, total
            state, length, total, done = -1, 0, 0.0, done + 1
            short = until_length > 0 and done >= WINDOW and lengths[done - WINDOW : done].sum() <= WINDOW * until_length
            if short or done == last_episode:
                return step + 1, done, True, (state, length, total, epsilon)
    return len(draws), done, False, (state, length, total, epsilon)
