"""Our wrappers for Gymnasium's vector environments."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from gym_transfer import _checks
from gym_transfer.embedding.base import Embedding, check_embedding
from gym_transfer.files import opened
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.rewards.bonus import NeighborCounts
from gym_transfer.rewards.goals import GoalTest
from gym_transfer.rewards.shaping import Distance, Knowledge, Progress
from gym_transfer.states import KeyFunction
from gym_transfer.storage import PathLike
from gym_transfer.wrappers.controls import BonusControls, ShapingControls
from gym_transfer.wrappers.dispatcher import Info
from gym_transfer.wrappers.embed import feature_space
from gym_transfer.wrappers.vector_recorder import VectorRecorder


class VectorNeighborCountBonus(BonusControls, VectorRecorder):
    """`NeighborCountBonus` for a vector environment: one lifelong table, and an episode for each environment."""

    def __init__(
        self,
        env: VectorEnv,
        beta: float = 0.01,
        centered: bool = False,
        state_key: KeyFunction | None = None,
        *,
        graph: TransitionGraph | PathLike | None = None,
        frozen: bool = False,
    ) -> None:
        self.term = NeighborCounts(beta, centered, opened(graph))
        VectorRecorder.__init__(self, env, self.term, state_key, frozen)


class VectorProgressShaping(ShapingControls, VectorRecorder):
    """`ProgressShaping` for a vector environment. All environments must run the same task: they share its goal."""

    def __init__(
        self,
        env: VectorEnv,
        knowledge: Knowledge | PathLike = None,
        scale: float = 0.1,
        *,
        distance: Distance = "hops",
        explore: float = 0.0,
        directed: bool = False,
        state_key: KeyFunction | None = None,
        frozen: bool = False,
        goal: object = None,
        is_goal: GoalTest | None = None,
    ) -> None:
        self.term = Progress(opened(knowledge), scale, distance, explore, directed, state_key, goal, is_goal)
        VectorRecorder.__init__(self, env, self.term, self.term.state_key, frozen)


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
