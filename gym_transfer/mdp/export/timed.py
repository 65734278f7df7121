"""Taking the time out of a goal reward that falls with it, as ours and MiniGrid's do."""

import warnings
from typing import Any

import gymnasium as gym

from gym_transfer._internals.minigrid import goal_reward_now
from gym_transfer.mdp.export.sandbox import ExportError, Sandbox, has_clock


def without_clock(env: gym.Env, action: int, reward: float) -> float:
    """What the step that has just ended an episode would have paid if the goal's reward were constant.

    Where wrappers change the reward, copies of them are shown both forms of it.
    """
    base: Any = env.unwrapped
    if not has_clock(env) or (timed := goal_reward_now(env)) == (constant := getattr(base, "goal_reward", 1.0)):
        return reward
    if reward == timed:
        return constant
    box = Sandbox(env, lambda _: 0, 0)
    if box.env is base:
        return reward
    seen = base.observe(base.s) if hasattr(base, "s") else base.gen_obs()
    try:
        box.share_constants()
        with box:
            start, paid = box.snapshot(), []
            for bare in (0.0, timed, constant):
                box.restore(start)
                base.step = lambda _, bare=bare: (seen, bare, True, False, {})
                paid.append(box.step(action - box.first_action)[1])
    except ExportError:
        warnings.warn("the wrappers cannot be copied, so a goal's reward is averaged over its times", stacklevel=2)
        return reward
    won = abs(reward - paid[1]) < abs(reward - paid[0])
    return reward + won * (paid[2] - paid[1])
