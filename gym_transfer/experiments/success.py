"""How often a greedy policy solves a task."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp.export.grid import is_bare_grid
from gym_transfer.mdp.export.sandbox import Sandbox

Policy = Callable[[Any], Any]

_EPISODES, _LONGEST, _FIRST_SEED = 20, 2_000, 10**9


def greedy_success(
    env: GridEnv, actions: np.ndarray, starts: np.ndarray | None = None, limit: float | None = None
) -> float:
    """The share of ``starts`` (all cells by default) from which always taking ``actions[state]`` reaches the goal.

    With slip, where any policy gets there in the end, it is the mean chance of doing so within the time limit.
    A ``limit`` takes the place of that, and holds without slip too.
    """
    states = np.arange(env.layout.n_states)
    is_goal = np.isin(states, env.task.goals)
    over = env.layout.holes | is_goal
    starts = states[~over] if starts is None else starts
    moves = np.where(over[:, None], states[:, None], env.layout.moves)
    if env.slip or limit:
        chances, reached = np.where(np.eye(4)[actions], 1 - env.slip, env.slip / 3), 1.0 * is_goal
        for _ in range(int(limit or env.max_steps)):
            reached = (chances * reached[moves]).sum(axis=1)
        return float(reached[starts].mean())
    ends = moves[states, actions]
    for _ in range(len(states).bit_length()):
        ends = ends[ends]
    return float(np.mean(is_goal[ends[starts]]))


def success_rate(env: gym.Env, policy: Policy) -> float:
    """The share of episodes that ``policy`` wins: exactly on a bare grid of ours, and otherwise in 20 fixed episodes.

    An episode is won if its last ``info`` says so under ``is_success`` or ``success``, or else if it terminates with a
    positive reward. One that has not ended after 2,000 steps, with no time limit, is lost.
    """
    limit = env.spec.max_episode_steps if env.spec else None
    if isinstance(base := env.unwrapped, GridEnv) and is_bare_grid(Sandbox(env, lambda _: 0, 0)):
        actions = np.array([int(policy(base.observe(state))) for state in range(base.layout.n_states)])
        return greedy_success(base, actions, base.task.starts, min(limit or math.inf, base.max_steps))
    wins = 0
    for episode in range(_EPISODES):
        observation, _ = env.reset(seed=_FIRST_SEED + episode)
        for _ in range(limit or _LONGEST):
            observation, reward, terminated, truncated, info = env.step(policy(observation))
            if terminated or truncated:
                break
        wins += bool(info.get("is_success", info.get("success", terminated and float(reward) > 0)))
    return wins / _EPISODES
