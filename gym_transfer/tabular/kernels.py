"""Q-learning's step, and its whole loop on a finite MDP."""

from typing import Any, NamedTuple

import numpy as np

from gym_transfer._jit import kernel

WINDOW = 20
"""Episodes that ``until_length`` averages over."""


class Rules(NamedTuple):
    """The learner's constants."""

    alpha: float
    gamma: float
    epsilon_decay: float
    epsilon_min: float
    random_ties: bool


class World(NamedTuple):
    """An MDP as the loop reads it."""

    start: np.ndarray
    ends: np.ndarray
    chances: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    live: np.ndarray
    initial_states: np.ndarray
    initial_cumulative: np.ndarray
    max_steps: int


@kernel(_nrt=False, inline="always")
def best_value(q: np.ndarray, mask: np.ndarray, state: int) -> float:
    """The highest Q among the available actions; 0 if there are none."""
    best = -np.inf
    for action in range(q.shape[1]):
        best = q[state, action] if mask[state, action] & (q[state, action] > best) else best
    return best if best > -np.inf else 0.0


@kernel(_nrt=False, inline="always")
def choose(q: np.ndarray, mask: np.ndarray, state: int, epsilon: float, random_ties: bool, draw: float) -> int:
    """An ε-greedy action. One uniform ``draw`` decides both whether to explore and which candidate to take."""
    explore = draw < epsilon
    least = -np.inf if explore else best_value(q, mask, state)
    count, last = 0, 0
    for action in range(q.shape[1] - 1, -1, -1):
        candidate = mask[state, action] & (q[state, action] >= least)
        count, last = count + candidate, action if candidate else last
    if count == 1 or not (explore or random_ties):
        return last
    skip = int(count * (draw / epsilon if explore else (draw - epsilon) / (1 - epsilon)))
    for action in range(last + 1, q.shape[1]):
        if skip > 0 and mask[state, action] and q[state, action] >= least:
            skip, last = skip - 1, action
    return last


@kernel(_nrt=False, inline="always")
def update(
    q: np.ndarray,
    mask: np.ndarray,
    state: int,
    action: int,
    reward: float,
    end: int,
    terminated: bool,
    alpha: float,
    gamma: float,
) -> None:
    """``Q(s, a) += α (r + γ max Q(s', ·) − Q(s, a))``, with no future after termination."""
    q[state, action] += alpha * (reward + (0.0 if terminated else gamma * best_value(q, mask, end)) - q[state, action])


@kernel(_nrt=False)
def run(
    q: np.ndarray,
    mask: np.ndarray,
    world: World,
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

    ``now`` is the state (negative between episodes), the episode's length and return so far, and ε.
    Returns the steps taken, the episodes now listed, whether a stopping rule was met, and the new ``now``.
    """
    state, length, total, epsilon = now
    last_episode = done + most_episodes
    for step in range(len(draws)):
        left = draws[step, -1]
        if state < 0:
            state = world.initial_states[
                np.searchsorted(world.initial_cumulative, draws[step, draws.shape[1] // 2], side="right")
            ]
        here: Any = np.uint64(state)  # unsigned indices spare the check for negative ones
        action: Any = np.uint64(choose(q, mask, here, epsilon, rules.random_ties, draws[step, 0]))
        pair = here * np.uint64(q.shape[1]) + action
        outcome = world.start[pair]
        while outcome + np.uint64(1) < world.start[pair + np.uint64(1)] and left >= world.chances[outcome]:
            left -= world.chances[outcome]
            outcome += np.uint64(1)
        end, reward = world.ends[outcome], world.rewards[outcome]
        update(q, mask, here, action, reward, end, world.terminal[end], rules.alpha, rules.gamma)
        if epsilon > rules.epsilon_min:
            epsilon = max(rules.epsilon_min, epsilon - rules.epsilon_decay)
        state, length, total = end + 0, length + 1, total + reward
        if not world.live[end] or length == world.max_steps:
            lengths[done], returns[done] = length, total
            state, length, total, done = -1, 0, 0.0, done + 1
            short = until_length > 0 and done >= WINDOW and lengths[done - WINDOW : done].sum() <= WINDOW * until_length
            if short or done == last_episode:
                return step + 1, done, True, (state, length, total, epsilon)
    return len(draws), done, False, (state, length, total, epsilon)
