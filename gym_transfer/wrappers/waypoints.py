"""Waypoints for a single environment."""

from typing import Any

import gymnasium as gym

from gym_transfer.wrappers.controls import WaypointControls
from gym_transfer.wrappers.dispatcher import Info
from gym_transfer.wrappers.recorder import Recorder


class _WithoutComputeReward:
    """Stands for a bare goal environment in all but its ``compute_reward``.

    SB3 takes anything whose ``unwrapped`` has that method for a goal environment, and then demands the goal in its
    observations. Under waypoints it is none: the goal is gone from the observation, and the reward is another.
    """

    def __init__(self, env: gym.Env) -> None:
        object.__setattr__(self, "_env", env)

    def __getattribute__(self, name: str) -> Any:
        if name == "compute_reward":
            raise AttributeError("Waypoints hides compute_reward; use env.get_wrapper_attr('compute_reward')")
        return getattr(object.__getattribute__(self, "_env"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "_env"), name, value)

    def __repr__(self) -> str:
        return repr(object.__getattribute__(self, "_env"))


class Waypoints(WaypointControls, Recorder):
    """Learn a graph of cells while the agent trains, show it the next waypoint, and pay for progress towards that.

    The observation becomes a dict. Its ``waypoint`` is the offset from the agent to a point a few cells along the
    shortest known route, or to the goal when that is near; ``achieved_goal`` and ``desired_goal`` are left out. While
    no route is known, the waypoints lead to the edge of what is known. A policy that has learned to follow them
    needs no training for a new goal. ``info`` gets ``waypoint_reward`` and the bonus wrapper's extrinsic entries.

    It assumes positions that can be binned, in two or three axes, moves that can be undone, and walls that stay.
    Frozen, it learns and pays nothing, but still shows the way.

    Args:
        env: A goal environment, or any other with ``position`` and ``goal``.
        cell: A cell's side, or one for each axis. Keep it below the thickness of the walls: a cell that reaches
            through one joins its two sides by false edges.
        position: Reads the agent's position from an observation. The default is ``achieved_goal``.
        goal: Reads the goal's position from an observation, or is that position. The default is ``desired_goal``.
        view: Gives the array that the agent sees beside the waypoint, in place of the rest of the observation. Leave
            the position out of it, and the policy carries over to other mazes.
        scale: The pay for each unit of distance gained.
        lookahead: Hops from the agent's cell to the waypoint.
        graph: A graph to go on from, or to evaluate with, or its file. The object is updated in place.
        frozen: Start in evaluation mode.
        seed: Seeds the exploring, together with the seed of ``reset``.
    """

    _FOR_VECTORS = "use VectorWaypoints, or VecWaypoints from sb3_ext"

    @property
    def unwrapped(self) -> Any:
        """The bare environment. That of a goal environment does not show its ``compute_reward`` from here."""
        base = self.env.unwrapped
        if hasattr(base, "compute_reward"):
            return _WithoutComputeReward(base)
        return base

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[dict[str, Any], Info]:
        if seed is not None:
            self.term.reseed(seed)
        observation, info = super().reset(seed=seed, options=options)
        return self._show(0, observation), info

    def step(self, action: Any) -> tuple[dict[str, Any], Any, bool, bool, Info]:
        observation, reward, terminated, truncated, info = super().step(action)
        return self._show(0, observation), reward, terminated, truncated, info
