"""Other views of MiniGrid: its own as a flat vector, and the whole level."""

import re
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


class FullView(gym.ObservationWrapper, RecordConstructorArgs):
    """Show all of a MiniGrid level's state, as a `RuleWorld` needs it. In each number, 0 stands for nothing.

    This is more than the task's own view shows, and more than MiniGrid's ``FullyObsWrapper`` does, which hides what is
    carried and what lies underfoot. Say so when you compare with published results.

    An observation is a dict. Its ``image`` has the rows and the columns of the level, and six channels: the object, its
    colour, a door's state, the object inside a box, its colour, and the agent's heading. ``carrying`` holds the carried
    object and its colour, and the same of what is inside it. ``target`` holds the first object that the mission names
    with a colour, and that colour.

    Args:
        env: A MiniGrid or BabyAI environment.
    """

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        if not minigrid.is_minigrid(env):
            raise ValueError(f"FullView needs a MiniGrid environment, got {env}")
        from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX

        self._objects = ["nothing", *sorted(OBJECT_TO_IDX, key=OBJECT_TO_IDX.get)[1:]]
        self._colours = ["none", *sorted(COLOR_TO_IDX, key=COLOR_TO_IDX.get)]
        self._mention = f"({'|'.join(self._colours[1:])}) ({'|'.join(self._objects[1:])})"
        thing = {"object": self._objects, "colour": self._colours}
        inside = {f"inner {name}": values for name, values in thing.items()}
        door = {"door state": ["none", *sorted(STATE_TO_IDX, key=STATE_TO_IDX.get)]}
        names = {
            "image": thing | door | inside | {"agent": ["absent", "east", "south", "west", "north"]},
            "carrying": {f"carried {name}": values for name, values in (thing | inside).items()},
            "target": {f"target {name}": values for name, values in thing.items()},
        }
        base: Any = env.unwrapped
        parts: dict[str, gym.Space] = {}
        for key, entries in names.items():
            high = np.array([len(values) - 1 for values in entries.values()], dtype=np.uint8)
            if key == "image":
                high = np.tile(high, (base.height, base.width, 1))
            parts[key] = spaces.Box(np.zeros_like(high), high, dtype=np.uint8)
        actions = [action.name for action in base.actions if action in env.action_space]
        self.observation_space = spaces.Dict(parts)
        self.observation_space.names = names | {"actions": actions}  # type: ignore[attr-defined]

    @staticmethod
    def _codes(thing: Any) -> tuple[int, ...]:
        """Return the first five channels of a cell that holds this."""
        kind, colour, state = thing.encode()
        inner = (0, -1) if thing.contains is None else thing.contains.encode()
        return kind, colour + 1, state + 1 if thing.type == "door" else 0, inner[0], inner[1] + 1

    def observation(self, observation: Any) -> dict[str, np.ndarray]:
        base: Any = self.env.unwrapped
        image = np.zeros((base.height, base.width, 6), dtype=np.uint8)
        places = [place for place, thing in enumerate(base.grid.grid) if thing is not None]
        if places:
            image.reshape(-1, 6)[places, :5] = [self._codes(base.grid.grid[place]) for place in places]
        image[base.agent_pos[1], base.agent_pos[0], 5] = 1 + base.agent_dir

        carrying = np.zeros(4, dtype=np.uint8)
        if base.carrying is not None:
            carrying[:] = np.delete(self._codes(base.carrying), 2)
        target = np.zeros(2, dtype=np.uint8)
        mention = re.search(self._mention, base.mission)
        if mention is not None:
            target[:] = self._objects.index(mention[2]), self._colours.index(mention[1])
        return {"carrying": carrying, "image": image, "target": target}
