"""Wrappers that add to the reward of a single environment."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_transfer.embedding.bonus import NeighborCounts
from gym_transfer.embedding.graph import TransitionGraph
from gym_transfer.embedding.shaping import Progress
from gym_transfer.states import INFO_KEY, KeyFunction, env_key
from gym_transfer.wrappers.controls import BonusControls, RewardControls, ShapingControls

if TYPE_CHECKING:
    from gym_transfer.embedding.base import Embedding


class _AddedReward(RewardControls, gym.Wrapper):
    def __init__(self, env: gym.Env, core: NeighborCounts | Progress, state_key: KeyFunction | None) -> None:
        if not isinstance(env, gym.Env):
            name = type(self).__name__
            raise TypeError(f"env must be one environment, got {env!r}; use Vector{name}, or Vec{name} under SB3")
        gym.Wrapper.__init__(self, env)
        self._core, self._key = core, env_key(env, state_key)
        self._return = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._note_options(options)
        self._core.begin(0, self._key(observation))
        self._return = 0.0
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        extrinsic = float(info.get("extrinsic_reward", reward))  # another of our wrappers may be inside
        added, entries = self._core.step(0, self._key(observation), extrinsic, terminated)
        info = {**info, **entries, "extrinsic_reward": extrinsic}
        self._return += extrinsic
        if terminated or truncated:
            info["extrinsic_return"] = self._return
        return observation, float(reward) + added, terminated, truncated, info


class NeighborCountBonus(BonusControls, _AddedReward, RecordConstructorArgs):
    """Add State2Emb's exploration bonus ``ρ(s') = 1 / sqrt(N(s') d(s'))`` to the reward.

    N counts arrivals over all episodes, and d is 1 plus the successors of s' seen in this episode. ``info`` gets
    ``extrinsic_reward``, the unscaled ρ as ``intrinsic_reward``, and ``extrinsic_return`` at an episode's end.
    Each wrapper counts alone: for several environments use `VectorNeighborCountBonus` or `VecNeighborCountBonus`.

    Args:
        env: The environment.
        beta: The reward becomes ``r + beta * ρ``.
        centered: Pay ``beta * (ρ - 1)`` instead. That stops the agent loitering, but rewards it for dying where an
            episode can end in failure.
        state_key: Maps an observation to its state; needed for continuous observations.
        graph: Counts to go on from, such as a loaded `TransitionGraph`. It is updated in place.
        frozen: Start in evaluation mode.

    >>> env = NeighborCountBonus(gym.make("GymTransfer/Grid-v0", layout=["S..G"]), beta=0.5)
    >>> _ = env.reset(seed=0)
    >>> env.step(1)[1], env.step(0)[1]
    (0.5, 0.25)
    """

    def __init__(
        self,
        env: gym.Env,
        beta: float = 0.01,
        centered: bool = False,
        state_key: KeyFunction | None = None,
        *,
        graph: TransitionGraph | None = None,
        frozen: bool = False,
    ) -> None:
        _AddedReward.__init__(self, env, NeighborCounts(beta, centered, graph, frozen), state_key)
        RecordConstructorArgs.__init__(
            self, beta=beta, centered=centered, state_key=state_key, graph=graph, frozen=frozen
        )


class ProgressShaping(ShapingControls, _AddedReward, RecordConstructorArgs):
    """Once the agent has found the goal g, add ``scale * (d(s, g) - d(s', g))`` to the reward.

    It uses only the graph that the agent has seen, here or in an earlier task. The goal is the state in which an
    episode last terminated with a positive reward. This form of shaping can change which policy is optimal.
    ``info`` gets ``extrinsic_reward``, ``shaping_reward``, and ``extrinsic_return`` at an episode's end.

    Args:
        env: The environment.
        knowledge: An embedding or a `TransitionGraph` from the same world. Its graph is copied, and the copy grows.
        scale: The pay for one step of progress.
        distance: ``"hops"`` in the graph, or ``"embedding"``: ``Dmax ‖φs − φg‖²`` over the largest such square.
        explore: Until the goal is found, the pay for a step towards the nearest known state that this task has not
            visited yet.
        directed: Count hops only along transitions as they were seen. Set it where moves cannot be undone.
        state_key: Maps an observation to its state. The default is the embedding's.
        frozen: Start in evaluation mode.
    """

    def __init__(
        self,
        env: gym.Env,
        knowledge: "Embedding | TransitionGraph | None" = None,
        scale: float = 0.1,
        *,
        distance: str = "hops",
        explore: float = 0.0,
        directed: bool = False,
        state_key: KeyFunction | None = None,
        frozen: bool = False,
    ) -> None:
        settings: dict[str, Any] = {"distance": distance, "explore": explore, "directed": directed, "frozen": frozen}
        core = Progress(knowledge, scale, **settings)
        _AddedReward.__init__(self, env, core, state_key or core.state_key)
        RecordConstructorArgs.__init__(self, knowledge=knowledge, scale=scale, state_key=state_key, **settings)


class RecordStateKey(gym.Wrapper, RecordConstructorArgs):
    """Put the state's key into ``info["state_key"]``, where our vector wrappers look first.

    They cannot see into a worker, so wrap each MiniGrid environment in this to have its full state counted.

    Args:
        env: The environment.
        state_key: Maps an observation to its state.
    """

    def __init__(self, env: gym.Env, state_key: KeyFunction | None = None) -> None:
        RecordConstructorArgs.__init__(self, state_key=state_key)
        gym.Wrapper.__init__(self, env)
        self._key = env_key(env, state_key)

    def _noted(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        return {**info, INFO_KEY: (self._key(observation),)}  # boxed, or a vector environment would cast it

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._noted(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, self._noted(observation, info)
