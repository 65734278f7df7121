"""Our wrappers for Gymnasium's vector environments."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from gym_transfer import _checks
from gym_transfer.embedding.base import Embedding, check_embedding
from gym_transfer.files import opened
from gym_transfer.states import batches
from gym_transfer.storage import PathLike
from gym_transfer.wrappers.controls import BonusControls, ShapingControls, WaypointControls
from gym_transfer.wrappers.dispatcher import Info
from gym_transfer.wrappers.embed import feature_space
from gym_transfer.wrappers.vector_recorder import VectorRecorder


class VectorNeighborCountBonus(BonusControls, VectorRecorder):
    """`NeighborCountBonus` for a vector environment: one lifelong table, and an episode for each environment."""


class VectorProgressShaping(ShapingControls, VectorRecorder):
    """`ProgressShaping` for a vector environment. All environments must run the same task: they share its goal."""


class VectorEmbedObservation(VectorRecorder):
    """`EmbedObservation` for a vector environment, with one embedding in this process.

    ``infos["state"]`` holds the raw state behind each observation. In same-step mode ``infos["final_obs"]`` is
    embedded too, and ``infos["final_info"]["state"]`` holds its raw state.
    """

    def __init__(self, env: VectorEnv, embedding: Embedding | PathLike, update_every: int = 32) -> None:
        embedding = check_embedding(opened(embedding))
        self.embedding = embedding
        super().__init__(env, embedding, embedding.state_key, raw=True)
        self.update_every = _checks.integer("update_every", update_every, 1)
        self.single_observation_space = feature_space(embedding, env.single_observation_space)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def _with_states(self, infos: Info, states: dict[int, Any]) -> Info:
        """Add the states of some environments to ``infos``, with the mask that Gymnasium gives each entry."""
        example = next(iter(states.values()))
        envs = range(self.num_envs)
        if isinstance(example, int | np.generic | np.ndarray):
            batch = np.array([states.get(env, np.zeros_like(example)) for env in envs])
        else:
            batch = np.fromiter(map(states.get, envs), dtype=object)
        return infos | {"state": batch, "_state": np.isin(envs, list(states))}

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        _, infos = super().reset(seed=seed, options=options)
        return self.embedding.encode(self.dispatcher.states), self._with_states(
            infos, dict(enumerate(self.dispatcher.states))
        )

    def step(self, actions: Any) -> tuple[np.ndarray, Any, Any, Any, Info]:
        _, rewards, terminated, truncated, infos = super().step(actions)
        if not self.frozen:
            self.embedding.train_online(self.update_every)
        if self.final_states:
            infos["final_info"] = self._with_states(infos.get("final_info", {}), self.final_states)
            for env, state in self.final_states.items():
                infos["final_obs"][env] = self.embedding.encode([state])[0]
        infos = self._with_states(infos, dict(enumerate(self.dispatcher.states)))
        return self.embedding.encode(self.dispatcher.states), rewards, terminated, truncated, infos


class VectorWaypoints(WaypointControls, VectorRecorder):
    """`Waypoints` for a vector environment, with one graph. Its parts must share their walls, but not their goals.

    In same-step mode, ``infos["final_obs"]`` shows a waypoint too.
    """

    def _set_space(self, space: gym.Space) -> None:
        self.single_observation_space = space
        self.observation_space = batch_space(space, self.num_envs)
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
