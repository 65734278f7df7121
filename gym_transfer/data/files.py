"""Reading a data file for the command line."""

import gymnasium as gym

from gym_transfer.data.guessing import with_spaces
from gym_transfer.data.readers.names import Names
from gym_transfer.data.trajectories import Trajectories


def read_data(source: str, env: gym.Env | None = None, names: Names | None = None) -> Trajectories:
    """Return a file's steps in the environment's spaces, or else in its own, or else in guessed ones."""
    if env is None:
        return with_spaces(Trajectories.load(source, names=names))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    return Trajectories.load(source, names=names, **spaces)
