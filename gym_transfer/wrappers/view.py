"""MiniGrid's view as a flat vector."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from gym_transfer._layers import layers
from gym_transfer.states import minigrid

# These wrappers can keep the image's shape while they change what its channels mean.
_OTHER_CHANNELS = ("SymbolicObsWrapper", "RGBImgObsWrapper", "RGBImgPartialObsWrapper")


def _symbolic_shapes(env: gym.Env) -> list[tuple[int, ...]]:
    """The shapes of the agent's view and of the whole grid. Any other image is made of pixels."""
    side, width, height = map(env.get_wrapper_attr, ("agent_view_size", "width", "height"))
    return [(side, side, 3), (width, height, 3)]


class OneHotView(gym.ObservationWrapper, RecordConstructorArgs):
    """Give an MLP MiniGrid's view: for each cell, its object's type and its door state, one-hot, in one flat vector.

    MiniGrid's ``OneHotPartialObsWrapper`` loops over the cells in Python, and declares an image from 0 to 255, whose
    ones SB3 divides by 255.

    Args:
        env: A MiniGrid or BabyAI environment that observes its symbolic ``image``, alone or in a dict.
        colors: Add each object's colour, for tasks in which a key must match its door.
    """

    def __init__(self, env: gym.Env, colors: bool = False) -> None:
        RecordConstructorArgs.__init__(self, colors=colors)
        gym.ObservationWrapper.__init__(self, env)
        space: Any = env.observation_space
        self._is_dict = isinstance(space, spaces.Dict) and "image" in space.spaces
        shape = (space["image"] if self._is_dict else space).shape
        if not minigrid.is_minigrid(env) or shape not in _symbolic_shapes(env):
            raise ValueError(f"OneHotView needs the symbolic image of a MiniGrid environment, got {space} from {env}")
        for layer in layers(env):
            if isinstance(layer, minigrid.wrapper_types(*_OTHER_CHANNELS)):
                raise ValueError(
                    f"OneHotView needs the channels object, colour and state, which {type(layer).__name__} replaces; "
                    "leave that wrapper out, or use FullyObsWrapper for the whole grid"
                )
        from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX

        self._channels = [0, 1, 2] if colors else [0, 2]
        n_door_states = max(len(STATE_TO_IDX), 4)  # a view of the whole grid puts the agent's heading here
        self._sizes = np.array([len(OBJECT_TO_IDX), len(COLOR_TO_IDX), n_door_states])[self._channels]
        n_cells = shape[0] * shape[1]
        flags_per_cell = int(self._sizes.sum())
        first_flag_of_channel = self._sizes.cumsum() - self._sizes
        self._first_flags = np.arange(n_cells)[:, None] * flags_per_cell + first_flag_of_channel
        self._size = n_cells * flags_per_cell
        self.observation_space = spaces.Box(0, 1, (self._size,), np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        image = observation["image"] if self._is_dict else observation
        codes = image.reshape(-1, 3)[:, self._channels]
        if (codes >= self._sizes).any():
            raise ValueError("the image holds values that are none of MiniGrid's codes; has a wrapper changed it?")
        flags = np.zeros(self._size, np.uint8)
        flags[self._first_flags + codes] = 1
        return flags
