"""Our wrappers for Gymnasium's vector environments, in every auto-reset mode."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate

from gym_transfer import _checks
from gym_transfer.embedding.base import Embedding, check_embedding
from gym_transfer.embedding.bonus import NeighborCounts
from gym_transfer.embedding.graph import TransitionGraph
from gym_transfer.embedding.shaping import Progress
from gym_transfer.states import INFO_KEY, KeyFunction, WorkerKey
from gym_transfer.wrappers.controls import BonusControls, RewardControls, ShapingControls
from gym_transfer.wrappers.embed import feature_space

Infos = dict[str, Any]


def _get(infos: Infos, name: str, env: int, default: Any = None) -> Any:
    return infos[name][env] if name in infos and infos[f"_{name}"][env] else default


class _Episodes(VectorWrapper):
    """Tells a step's real transitions from its resets."""

    def __init__(self, env: VectorEnv, state_key: KeyFunction | None) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(f"env must be a Gymnasium vector environment, such as gym.make_vec gives, got {env!r}")
        VectorWrapper.__init__(self, env)
        # Vector environments share their metadata with their class, so another instance may have overwritten it.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode", "NextStep")
        self._mode = AutoresetMode(mode)
        self._ended = np.zeros(self.num_envs, dtype=bool)
        inner: Any = env.unwrapped
        minigrid = hasattr(inner, "call") and any(inner.call("has_wrapper_attr", "agent_dir"))
        self._key = WorkerKey(env.single_observation_space, state_key, minigrid)

    def _reset(self, seed: Any, options: Infos | None) -> tuple[Any, Infos, list[int]]:
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool)))
        observations, infos = self.env.reset(seed=seed, options=None if options is None else dict(options))
        self._ended[mask] = False
        return observations, infos, np.flatnonzero(mask).tolist()

    def _split(self, observations: Any) -> list[Any]:
        return list(iterate(self.env.observation_space, observations))

    def _events(self, observations: Any, ended: np.ndarray, infos: Infos) -> Iterator[tuple[int, bool, Any, Infos]]:
        """Yield environment, whether it stepped (else it was reset), its observation, and that observation's infos."""
        resetting, self._ended = self._ended, ended
        for env, observation in enumerate(self._split(observations)):
            if self._mode == AutoresetMode.SAME_STEP and ended[env]:
                yield env, True, infos["final_obs"][env], infos.setdefault("final_info", {})
                yield env, False, observation, infos
            else:
                yield env, not (self._mode == AutoresetMode.NEXT_STEP and resetting[env]), observation, infos


class _AddedReward(RewardControls, _Episodes):
    def __init__(self, env: VectorEnv, core: NeighborCounts | Progress, state_key: KeyFunction | None) -> None:
        _Episodes.__init__(self, env, state_key)
        self._core = core

    def reset(self, *, seed: Any = None, options: Infos | None = None) -> tuple[Any, Infos]:
        observations, infos, reset = self._reset(seed, options)
        self._note_options(options)
        each = self._split(observations)
        for env in reset:
            self._core.begin(env, self._key(each[env], _get(infos, INFO_KEY, env)))
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Infos]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        rewards, infos = np.array(rewards, dtype=np.float64), dict(infos)
        added: Infos = {}
        for env, stepped, observation, own in self._events(observations, terminated | truncated, infos):
            key = self._key(observation, _get(own, INFO_KEY, env))
            if not stepped:
                self._core.begin(env, key)
                continue
            extrinsic = float(_get(infos, "extrinsic_reward", env, _get(own, "extrinsic_reward", env, rewards[env])))
            paid, entries = self._core.step(env, key, extrinsic, bool(terminated[env]))
            rewards[env] += paid
            self._add_info(added, {**entries, "extrinsic_reward": extrinsic}, env)
        for name in ("extrinsic_reward", self._core.info_name):  # present on every step, even one of resets alone
            added.setdefault(name, np.zeros(self.num_envs))
            added.setdefault(f"_{name}", np.zeros(self.num_envs, dtype=bool))
        return observations, rewards, terminated, truncated, infos | added


class VectorNeighborCountBonus(BonusControls, _AddedReward):
    """`NeighborCountBonus` for a vector environment: one lifelong table, and an episode for each environment.

    ``infos["extrinsic_reward"]`` and ``infos["intrinsic_reward"]`` line up with the rewards; a reset pays nothing.
    """

    def __init__(
        self,
        env: VectorEnv,
        beta: float = 0.01,
        centered: bool = False,
        state_key: KeyFunction | None = None,
        *,
        graph: TransitionGraph | None = None,
        frozen: bool = False,
    ) -> None:
        _AddedReward.__init__(self, env, NeighborCounts(beta, centered, graph, frozen), state_key)


class VectorProgressShaping(ShapingControls, _AddedReward):
    """`ProgressShaping` for a vector environment. All environments must run the same task: they share its goal."""

    def __init__(
        self,
        env: VectorEnv,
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
        _AddedReward.__init__(self, env, core, state_key or core.state_key)


class VectorEmbedObservation(_Episodes):
    """`EmbedObservation` for a vector environment, with one embedding in this process.

    ``infos["state"]`` holds the raw state behind each observation. In same-step mode ``infos["final_obs"]`` is
    embedded too, and ``infos["final_info"]["state"]`` holds its raw state.
    """

    def __init__(self, env: VectorEnv, embedding: Embedding, update_every: int = 32) -> None:
        super().__init__(env, getattr(embedding, "state_key", None))
        self.embedding = check_embedding(embedding, env.single_observation_space)
        self.update_every = _checks.integer("update_every", update_every, 1)
        self.single_observation_space = feature_space(embedding)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self._states: list[Any] = [None] * self.num_envs

    def _state(self, observation: Any, infos: Infos, env: int) -> Any:
        return self._key(observation, _get(infos, INFO_KEY, env)) if self._key.hidden else deepcopy(observation)

    def _report(self, infos: Infos, states: dict[int, Any]) -> None:
        batch = np.empty(self.num_envs, dtype=object)
        for env, state in states.items():
            batch[env] = state
        blank = next(iter(states.values()))
        if isinstance(blank, int | np.generic | np.ndarray):
            batch = np.array([states.get(env, np.zeros_like(blank)) for env in range(self.num_envs)])
        infos["state"], infos["_state"] = batch, np.isin(np.arange(self.num_envs), list(states))

    def _emit(self, infos: Infos) -> np.ndarray:
        self._report(infos, dict(enumerate(self._states)))
        return self.embedding.encode(self._states)

    def reset(self, *, seed: Any = None, options: Infos | None = None) -> tuple[Any, Infos]:
        observations, infos, reset = self._reset(seed, options)
        each, infos = self._split(observations), dict(infos)
        for env in reset:
            self._states[env] = self._state(each[env], infos, env)
        return self._emit(infos), infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Infos]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        infos, finals = dict(infos), {}
        for env, stepped, observation, own in self._events(observations, terminated | truncated, infos):
            state = self._state(observation, own, env)
            if stepped:
                self.embedding.observe(self._states[env], state)
            if own is not infos:
                finals[env] = state
            self._states[env] = state
        self.embedding.train_online(self.update_every)
        if finals:
            self._report(infos["final_info"], finals)
            for env, state in finals.items():
                infos["final_obs"][env] = self.embedding.encode([state])[0]
        return self._emit(infos), rewards, terminated, truncated, infos
