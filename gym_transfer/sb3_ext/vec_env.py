"""Our reward wrappers for Stable-Baselines3's vector environments. They live in the learner's process."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from gym_transfer.embedding.base import Embedding
from gym_transfer.embedding.bonus import NeighborCounts
from gym_transfer.embedding.graph import TransitionGraph
from gym_transfer.embedding.shaping import Progress
from gym_transfer.states import INFO_KEY, KeyFunction, WorkerKey
from gym_transfer.wrappers.controls import BonusControls, RewardControls, ShapingControls


def layers(venv: Any) -> Iterator[VecEnv]:
    """A vector environment and all that it wraps, outermost first."""
    while isinstance(venv, VecEnv):
        yield venv
        venv = venv.venv if isinstance(venv, VecEnvWrapper) else None


def _pick(observations: Any, env: int) -> Any:
    if isinstance(observations, dict):
        return {name: values[env] for name, values in observations.items()}
    return tuple(values[env] for values in observations) if isinstance(observations, tuple) else observations[env]


class VecAddedReward(RewardControls, VecEnvWrapper):
    """What the bonus and shaping share."""

    def __init__(self, venv: VecEnv, core: NeighborCounts | Progress, state_key: KeyFunction | None) -> None:
        name = type(self).__name__
        if not isinstance(venv, VecEnv):
            raise TypeError(f"venv must be an SB3 vector environment, such as make_vec_env gives, got {venv!r}")
        if any(isinstance(layer, VecNormalize) for layer in layers(venv)):
            raise ValueError(
                f"{name} must see raw states, and DQN would never store its reward outside VecNormalize; "
                f"use the order VecNormalize({name}(venv))"
            )
        VecEnvWrapper.__init__(self, venv)
        self._core = core
        self._key = WorkerKey(venv.observation_space, state_key, venv.has_attr("agent_dir"))
        self._returns = [0.0] * self.num_envs

    def _begin(self, observations: VecEnvObs, env: int) -> None:
        recorded = self.unwrapped.reset_infos[env].get(INFO_KEY)
        self._core.begin(env, self._key(_pick(observations, env), recorded))
        self._returns[env] = 0.0

    def reset(self) -> VecEnvObs:
        self._note_options(self.unwrapped._options[0])
        observations = self.venv.reset()
        for env in range(self.num_envs):
            self._begin(observations, env)
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        totals, infos = [], list(infos)
        # DummyVecEnv rounds rewards to float32 and SubprocVecEnv does not; rounding both makes them agree.
        for env, (reward, done) in enumerate(zip(rewards.astype(np.float32).tolist(), dones.tolist(), strict=True)):
            info = infos[env]
            # At an episode's end the observation is already the next episode's.
            key = self._key(info["terminal_observation"] if done else _pick(observations, env), info.get(INFO_KEY))
            extrinsic = info.get("extrinsic_reward", reward)
            added, entries = self._core.step(env, key, extrinsic, done and not info.get("TimeLimit.truncated"))
            infos[env] = info = {**info, **entries, **self._extra_info(key), "extrinsic_reward": extrinsic}
            totals.append(reward + added)
            self._returns[env] += extrinsic
            if done:
                info["extrinsic_return"] = self._returns[env]
                self._begin(observations, env)
        return observations, np.array(totals, dtype=np.float32), dones, infos

    def _extra_info(self, key: Hashable) -> dict[str, Any]:
        return {}

    def _owns(self, name: str) -> bool:
        return name in ("frozen", "beta") and hasattr(type(self), name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if self._owns(attr_name):
            return [getattr(self, attr_name) for _ in self._get_indices(indices)]
        return super().get_attr(attr_name, indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if not self._owns(attr_name):
            super().set_attr(attr_name, value, indices)
            return
        if indices is not None:
            raise ValueError(f"{attr_name} is shared by all environments, so indices must be None, got {indices!r}")
        for layer in layers(self):
            if isinstance(layer, VecAddedReward) and layer._owns(attr_name):
                setattr(layer, attr_name, value)


class VecNeighborCountBonus(BonusControls, VecAddedReward):
    """`NeighborCountBonus` for SB3: one lifelong table, and an episode for each environment.

    Pass `BonusCallback` or `State2EmbCallback` to ``learn`` to have the counts logged and saved with the model.
    Under other vector wrappers, ``venv.set_attr("beta", ...)`` and ``venv.set_attr("frozen", ...)`` reach it.
    """

    def __init__(
        self,
        venv: VecEnv,
        beta: float = 0.01,
        centered: bool = False,
        state_key: KeyFunction | None = None,
        *,
        graph: TransitionGraph | None = None,
        frozen: bool = False,
    ) -> None:
        VecAddedReward.__init__(self, venv, NeighborCounts(beta, centered, graph, frozen), state_key)

    def _extra_info(self, key: Hashable) -> dict[str, Any]:
        return {} if self.frozen else {"state_count": (node := self.graph.nodes[key], self.graph.visits[node])}


class VecProgressShaping(ShapingControls, VecAddedReward):
    """`ProgressShaping` for SB3. All environments must run the same task: they share its goal."""

    def __init__(
        self,
        venv: VecEnv,
        knowledge: Embedding | TransitionGraph | None = None,
        scale: float = 0.1,
        *,
        distance: str = "hops",
        explore: float = 0.0,
        directed: bool = False,
        state_key: KeyFunction | None = None,
        frozen: bool = False,
    ) -> None:
        core = Progress(knowledge, scale, distance, explore, directed, frozen)
        VecAddedReward.__init__(self, venv, core, state_key or core.state_key)
