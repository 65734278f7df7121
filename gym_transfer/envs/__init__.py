"""Grid worlds whose walls stay fixed while the task changes."""

import gymnasium as gym

WORLDS = ("EmptyRoom", "FourRooms", "MultiRoom", "RandomObstacles", "Grid")


def register_environments() -> None:
    """Register ``GymTransfer/<World>-v0`` and its twin ``GymTransfer/MiniGrid-<World>-v0`` for every world."""
    for world in WORLDS:
        for prefix, entry_point in (("", "grid:GridEnv"), ("MiniGrid-", "twin:MiniGridTwin")):
            env_id = f"GymTransfer/{prefix}{world}-v0"
            if env_id not in gym.registry:
                gym.register(env_id, entry_point=f"gym_transfer.envs.{entry_point}", kwargs={"world": world})
