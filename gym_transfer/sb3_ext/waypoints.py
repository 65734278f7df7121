"""Waypoints for Stable-Baselines3's vector environments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from gym_transfer.graphs.cells import CellGraph
from gym_transfer.sb3_ext.recorder import VecRecorder
from gym_transfer.states.observations import pick
from gym_transfer.storage import PathLike
from gym_transfer.wrappers.controls import WaypointControls
from gym_transfer.wrappers.dispatcher import Info
from gym_transfer.wrappers.waypoint_observer import Reader


class VecWaypoints(WaypointControls, VecRecorder):
    """`Waypoints` for SB3, with one graph for all environments. They must share their walls, but not their goals.

    Use ``"MultiInputPolicy"``. The graph is saved with the model, where `get_graph` finds it. Pass `BonusCallback` to
    ``learn`` to have it logged.
    """

    _FRAME_STACK = VecFrameStack

    def __init__(
        self,
        venv: VecEnv,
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
        super().__init__(
            venv,
            cell,
            position=position,
            goal=goal,
            view=view,
            scale=scale,
            lookahead=lookahead,
            graph=graph,
            frozen=frozen,
            seed=seed,
        )

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        if seed is not None:
            self.term.reseed(seed)
        return super().seed(seed)

    def _show_all(self, observations: VecEnvObs) -> Any:
        shown = [self._show(env, pick(observations, env)) for env in range(self.num_envs)]
        return {name: np.stack([one[name] for one in shown]) for name in shown[0]}

    def reset(self) -> VecEnvObs:
        return self._show_all(super().reset())

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = super().step_wait()
        return self._show_all(observations), rewards, dones, infos

    def annotate(self, env: int, info: Info, paid: float, total: float) -> Info:
        if "terminal_observation" in info:
            info["terminal_observation"] = self._show(env, info["terminal_observation"])
        return super().annotate(env, info, paid, total)
