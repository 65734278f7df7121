"""Taking the time out of a goal reward that falls with it, as ours and MiniGrid's do."""

import warnings
from functools import partial
from typing import Any

import gymnasium as gym

from gym_transfer._internals.minigrid import goal_reward_now
from gym_transfer.mdp.export.sandbox import ExportError, Sandbox, has_clock


def without_clock(env: gym.Env, action: int, reward: float) -> float:
    """What the step that has just ended an episode would have paid if the goal's reward were constant.

    Where wrappers change the reward, copies of them are shown both forms of it.
    """
    if not has_clock(env):
        return reward
    timed = goal_reward_now(env)
    constant = getattr(env.unwrapped, "goal_reward", 1.0)
    if timed == constant:
        return reward
    if reward == timed:
        return constant

    sandbox = Sandbox(env, lambda _: 0, 0)
    if sandbox.env is sandbox.base:  # no wrapper has changed the reward, so the step was no win
        return reward
    try:
        for_loss, for_timed_win, for_constant_win = _wrapped_rewards(sandbox, action, [0.0, timed, constant])
    except ExportError:
        warnings.warn("the wrappers cannot be copied, so a goal's reward is averaged over its times", stacklevel=2)
        return reward
    won = abs(reward - for_timed_win) < abs(reward - for_loss)
    if won:
        return reward + (for_constant_win - for_timed_win)
    return reward


def _wrapped_rewards(sandbox: Sandbox, action: int, bare_rewards: list[float]) -> list[float]:
    """What the wrappers make of a last step, for each reward that the bare environment might pay."""
    base = sandbox.base
    observation = base.observe(base.s) if hasattr(base, "s") else base.gen_obs()

    def last_step(reward: float, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return observation, reward, True, False, {}

    rewards = []
    sandbox.share_constants()
    with sandbox:
        start = sandbox.snapshot()
        for bare_reward in bare_rewards:
            sandbox.restore(start)
            base.step = partial(last_step, bare_reward)
            _, reward, _, _ = sandbox.step(action - sandbox.first_action)
            rewards.append(reward)
    return rewards
