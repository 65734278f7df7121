"""Worlds whose walls stay fixed while the task changes: grids, their MiniGrid twins, and a puck on the same maps."""

import gymnasium as gym

WORLDS = ("EmptyRoom", "FourRooms", "MultiRoom", "RandomObstacles", "Grid")


def register_environments() -> None:
    """Register ``GymTransfer/<World>-v0``, ``MiniGrid-<World>-v0`` and ``Puck-<World>-v0`` for every world."""
    for world in WORLDS:
        _register(f"GymTransfer/{world}-v0", "gym_transfer.envs.grid:GridEnv", world)
        _register(f"GymTransfer/MiniGrid-{world}-v0", "gym_transfer.envs.twin:MiniGridTwin", world)
        _register(f"GymTransfer/Puck-{world}-v0", "gym_transfer.envs.puck:PuckEnv", world)


def _register(env_id: str, entry_point: str, world: str) -> None:
    if env_id not in gym.registry:
        gym.register(env_id, entry_point=entry_point, kwargs={"world": world})
