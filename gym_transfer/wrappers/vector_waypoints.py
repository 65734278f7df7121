"""Waypoints for Gymnasium's vector environments."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import ArrayLike

from gym_transfer.files import opened
from gym_transfer.graphs.cells import CellGraph
from gym_transfer.rewards.waypoints import WaypointPlanner
from gym_transfer.states import batches
from gym_transfer.storage import PathLike
from gym_transfer.wrappers.controls import WaypointControls
from gym_transfer.wrappers.dispatcher import Info
from gym_transfer.wrappers.vector_recorder import VectorRecorder
from gym_transfer.wrappers.waypoint_observer import Reader, WaypointObserver


class VectorWaypoints(WaypointControls, VectorRecorder):
    """`Waypoints` for a vector environment, with one graph. Its parts must share their walls, but not their goals.

    In same-step mode, ``infos["final_obs"]`` shows a waypoint too.
    """

    def __init__(
        self,
        env: VectorEnv,
        cell: ArrayLike = 0.5,
        *,
        position: Reader | None = None,
        goal: Reader | ArrayLike | None = None,
        view: Reader | None = None,
        scale: float = 10.0,
        lookahead: int = 2,
        graph: CellGraph | PathLike | None = None,
        frozen: bool = False,
        seed: int = 0,
    ) -> None:
        space = getattr(env, "single_observation_space", env.observation_space)
        self._observer = WaypointObserver(space, position, goal, view)
        self.term = WaypointPlanner(self._observer.axes, cell, scale, lookahead, opened(graph), seed)
        VectorRecorder.__init__(self, env, self.term, self._observer, frozen)
        self.single_observation_space = self._observer.space
        self.observation_space = batch_space(self._observer.space, self.num_envs)
        self._shown: dict[int, Any] = {}

    def _show_all(self, observations: Any, has_moved: np.ndarray) -> Any:
        """An environment that a reset has passed over keeps its waypoint."""
        for env, observation in enumerate(iterate(self.env.observation_space, observations)):
            if has_moved[env]:
                self._shown[env] = self._show(env, observation)
        return batches.stack([self._shown[env] for env in range(self.num_envs)], self.single_observation_space)

    def _before_reset(self, env: int, infos: Info) -> None:
        infos["final_obs"][env] = self._show(env, infos["final_obs"][env])

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        first_seed = np.ravel(seed)[0]
        if first_seed is not None:
            self.term.reseed(int(first_seed))
        is_reset = (options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool))
        observations, infos = super().reset(seed=seed, options=options)
        return self._show_all(observations, is_reset), infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        observations, rewards, terminated, truncated, infos = super().step(actions)
        return self._show_all(observations, np.ones(self.num_envs, dtype=bool)), rewards, terminated, truncated, infos
