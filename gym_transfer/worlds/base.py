"""What recorders and agents need in order to take either kind of world."""

from copy import deepcopy

from gym_transfer.states import KeyFunction
from gym_transfer.worlds.counted.model import WorldModel
from gym_transfer.worlds.places.world import LearnedWorld

World = WorldModel | LearnedWorld


def check_either_world(world: object) -> World:
    """Return ``world`` if it is a world."""
    if not isinstance(world, WorldModel | LearnedWorld):
        raise TypeError(
            "world must be a WorldModel(env.observation_space, env.action_space), or a LearnedWorld of those spaces; "
            f"got {world!r}"
        )
    return world


def recording_key(world: World) -> KeyFunction | None:
    """Return the ``state_key`` for the world's recorder.

    Without one, a recorder reads MiniGrid's state from the environment. A learned world wants the observation itself.
    """
    if isinstance(world, LearnedWorld):
        return deepcopy
    return world.state_key
