"""Our environments: grids whose goal moves, their MiniGrid twins, a puck on the same maps, and Sokoban."""

import gymnasium as gym

WORLDS = ("EmptyRoom", "FourRooms", "MultiRoom", "RandomObstacles", "Grid")


def register_environments() -> None:
    """Register ``GymTransfer/<World>-v0``, ``MiniGrid-<World>-v0`` and ``Puck-<World>-v0``, and Sokoban."""
    for world in WORLDS:
        _register(f"GymTransfer/{world}-v0", "gym_transfer.envs.grid:GridEnv", world=world)
        _register(f"GymTransfer/MiniGrid-{world}-v0", "gym_transfer.envs.twin:MiniGridTwin", world=world)
        _register(f"GymTransfer/Puck-{world}-v0", "gym_transfer.envs.puck:PuckEnv", world=world)
    _register("GymTransfer/Sokoban-v0", "gym_transfer.envs.sokoban:SokobanEnv")


def _register(env_id: str, entry_point: str, **kwargs: str) -> None:
    if env_id not in gym.registry:
        gym.register(env_id, entry_point=entry_point, kwargs=kwargs)
