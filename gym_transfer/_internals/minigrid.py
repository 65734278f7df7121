"""Private attributes of MiniGrid."""

from typing import Any


def goal_reward_now(env: Any) -> float:
    """Return what reaching the goal would pay at the present step. Our own grids follow MiniGrid in this."""
    return env.unwrapped._reward()
