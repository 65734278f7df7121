"""What the agent sees under either form of waypoints, and where its position and its goal are read from."""

import operator
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gym_transfer._layers import layers
from gym_transfer.graphs.cells import Point, as_point

Reader = Callable[[Any], ArrayLike]


def refuse_frame_stack(env: Any, frame_stack: type, position: Reader | None) -> None:
    """Refuse a frame stack beneath the waypoints, unless the user reads the position out of it."""
    if position is None and any(isinstance(layer, frame_stack) for layer in layers(env)):
        raise ValueError(
            f"{frame_stack.__name__} stacks achieved_goal too, which would be taken for a position of more axes; put "
            "it outside the waypoints, or pass position= and goal= to read the latest frame"
        )


def _take_vector(parts: dict[str, gym.Space], name: str, argument: str, space: gym.Space) -> None:
    """Take an entry of a goal environment's observation out of ``parts``. ``argument`` would stand in for it."""
    if not isinstance(parts.pop(name, None), spaces.Box | spaces.MultiDiscrete):
        raise ValueError(
            f"the observations have no vector {name!r}, being {space}; pass {argument}=, a function that reads "
            f"the {argument} from an observation"
        )


class WaypointObserver:
    """Reads the position and the goal from an observation of ``space``, and makes what the agent sees of it.

    Attributes:
        axes: The length of a position.
        space: The space of what `show` returns.
    """

    def __init__(self, space: gym.Space, position: Reader | None, goal: Any, view: Reader | None) -> None:
        for argument, function in (("position", position), ("view", view)):
            if function is not None and not callable(function):
                raise TypeError(f"{argument} must be a function of the observation, got {function!r}")
        self.position = position
        self.goal = goal
        self.view = view

        is_dict = isinstance(space, spaces.Dict)
        parts = dict(space.spaces) if isinstance(space, spaces.Dict) else {"observation": space}
        if position is None:
            _take_vector(parts, "achieved_goal", "position", space)
        if goal is None:
            _take_vector(parts, "desired_goal", "goal", space)
        if "waypoint" in parts:
            raise ValueError("the observations have an entry 'waypoint' already; use one waypoint wrapper only")

        sampler = deepcopy(space)  # sampling from the space itself would move its generator
        sampler.seed(0)
        example = sampler.sample()
        self.axes = np.size(self._read_position(example))
        if not callable(goal):  # a function may need an environment that was reset
            as_point("the goal", self._read_goal(example), self.axes)
        if view is not None:
            parts = {"observation": spaces.Box(-np.inf, np.inf, np.atleast_1d(view(example)).shape, np.float32)}
        self._kept_names = list(parts) if is_dict else None
        self.space = spaces.Dict(parts | {"waypoint": spaces.Box(-np.inf, np.inf, (self.axes,), np.float32)})

    def _read_position(self, observation: Any) -> Any:
        if self.position is None:
            return observation["achieved_goal"]
        return self.position(observation)

    def _read_goal(self, observation: Any) -> Any:
        if self.goal is None:
            return observation["desired_goal"]
        if callable(self.goal):
            return self.goal(observation)
        return self.goal

    def __call__(self, observation: Any) -> tuple[Point, Point]:
        position = as_point("the position", self._read_position(observation), self.axes)
        goal = as_point("the goal", self._read_goal(observation), self.axes)
        return position, goal

    def show(self, observation: Any, position: Point, waypoint: Point) -> dict[str, Any]:
        """What the agent sees."""
        if self.view is not None:
            parts = {"observation": np.array(self.view(observation), np.float32, ndmin=1)}
        elif self._kept_names is None:
            parts = {"observation": observation}
        else:
            parts = {name: observation[name] for name in self._kept_names}
        # On so few numbers, and at every step, plain Python is faster than NumPy.
        parts["waypoint"] = np.array(list(map(operator.sub, waypoint, position)), np.float32)
        return parts
