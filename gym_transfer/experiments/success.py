"""How often a greedy policy solves a task."""

import math

import gymnasium as gym
import numpy as np

from gym_transfer import _checks
from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp.export.grid import is_bare_grid
from gym_transfer.mdp.export.sandbox import Sandbox
from gym_transfer.policy import ActionFunction, Actor, Policy

_EPISODES = 20
_LONGEST = 2_000
_FIRST_SEED = 10**9


def greedy_success(
    env: GridEnv, actions: np.ndarray, starts: np.ndarray | None = None, limit: float | None = None
) -> float:
    """The share of ``starts`` (all cells by default) from which always taking ``actions[state]`` reaches the goal.

    With slip, where any policy gets there in the end, it is the mean chance of doing so within the time limit.
    A ``limit`` takes the place of that, and holds without slip too.
    """
    states = np.arange(env.layout.n_states)
    is_goal = np.isin(states, env.task.goals)
    is_terminal = env.layout.holes | is_goal
    if starts is None:
        starts = states[~is_terminal]
    moves = np.where(is_terminal[:, None], states[:, None], env.layout.moves)

    if env.slip or limit:
        probabilities = np.where(np.eye(4)[actions], 1 - env.slip, env.slip / 3)
        chance_of_arriving = is_goal.astype(float)
        for _ in range(int(limit or env.max_steps)):
            chance_of_arriving = (probabilities * chance_of_arriving[moves]).sum(axis=1)
        return float(chance_of_arriving[starts].mean())

    # Each round doubles the steps that `ends` looks ahead, until they outnumber the states.
    ends = moves[states, actions]
    for _ in range(len(states).bit_length()):
        ends = ends[ends]
    return float(np.mean(is_goal[ends[starts]]))


def success_rate(
    env: gym.Env, policy: Policy | ActionFunction, episodes: int = _EPISODES, seed: int = _FIRST_SEED
) -> float:
    """Return the share of episodes that ``policy`` wins: exactly on a bare grid of ours, and else in some that are run.

    An episode is won if its last ``info`` says so under ``is_success`` or ``success``, or else if it terminates with a
    positive reward. One that has not ended after 2,000 steps, with no time limit, is lost.

    Args:
        env: The environment, which is reset.
        policy: Whatever has SB3's ``predict``, such as a model, a table or an agent; or a plain function from an
            observation to an action.
        episodes: How many episodes are run.
        seed: The first one's seed. Each further one takes the next number.
    """
    episodes = _checks.integer("episodes", episodes, 1)
    seed = _checks.integer("seed", seed)
    actor = Actor(policy, env)
    limit = env.spec.max_episode_steps if env.spec else None
    base = env.unwrapped
    if isinstance(base, GridEnv) and is_bare_grid(Sandbox(env, lambda _: 0, 0)):
        actions = _action_in_each_state(base, actor)
        if actions is not None:
            return greedy_success(base, actions, base.task.starts, min(limit or math.inf, base.max_steps))
    wins = [_is_won(env, actor, seed + episode, limit or _LONGEST) for episode in range(episodes)]
    return sum(wins) / episodes


def _action_in_each_state(env: GridEnv, actor: Actor) -> np.ndarray | None:
    """The policy as a table, or None if its actions depend on the episode so far."""
    actions = []
    for state in range(env.layout.n_states):
        actions.append(int(actor(env.observe(state))))
        if actor.recurrent:
            return None
    return np.array(actions)


def _is_won(env: gym.Env, actor: Actor, seed: int, max_steps: int) -> bool:
    """Run one episode."""
    observation, _ = env.reset(seed=seed)
    actor.reset()
    for _ in range(max_steps):
        observation, reward, terminated, truncated, info = env.step(actor(observation))
        if terminated or truncated:
            break
    for name in ("is_success", "success"):
        if name in info:
            return bool(info[name])
    return terminated and float(reward) > 0
