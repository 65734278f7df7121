"""A replay buffer whose bonus does not go stale. Model files name this module, so it must not move."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from gym_transfer.embedding.bonus import NeighborCounts


class BonusReplayBuffer(NStepReplayBuffer):
    """Recomputes the bonus from today's counts and today's ``beta`` whenever a transition is sampled.

    The episodic part d stays as it was. Use it as ``replay_buffer_class`` with `VecNeighborCountBonus` and one of our
    callbacks, which hands it the counts and the model's ``gamma``. ``n_steps`` may be given to the model (despite
    SB3's warning that it is ignored) or in ``replay_buffer_kwargs``.
    """

    def __init__(self, *args: Any, n_steps: int = 1, **kwargs: Any) -> None:
        super().__init__(*args, n_steps=n_steps, **kwargs)
        self.counts: NeighborCounts | None = None
        self._nodes = np.full(self.rewards.shape, -1, dtype=np.int64)
        self._episodic = np.zeros_like(self.rewards)  # 1 / sqrt(d)
        self._without_bonus = np.zeros_like(self.rewards)

    def attach(self, counts: NeighborCounts, n_steps: int, gamma: float) -> None:
        """Read from ``counts`` from now on. Transitions of a loaded buffer follow their states to the new table."""
        if self.counts is not None and self.counts is not counts:
            self._nodes = np.array([*map(counts.graph.node, self.counts.graph.keys), -1])[self._nodes]
        self.counts, self.n_steps, self.gamma = counts, max(self.n_steps, n_steps), gamma

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        if self.counts is None:
            raise ValueError(
                "BonusReplayBuffer has no counts; wrap the environment in VecNeighborCountBonus, and pass "
                "callback=BonusCallback() or State2EmbCallback() to learn()"
            )
        for env, info in enumerate(infos):
            node, visits = info.get("state_count", (-1, 0))
            self._nodes[self.pos, env] = node
            self._episodic[self.pos, env] = info["intrinsic_reward"] * visits**0.5
            self._without_bonus[self.pos, env] = info["extrinsic_reward"] + info.get("shaping_reward", 0.0)
        super().add(obs, next_obs, action, reward, done, infos)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> ReplayBufferSamples:
        if self.counts is not None:
            rows = (batch_inds[:, None] + np.arange(self.n_steps)).ravel() % self.buffer_size
            nodes = self._nodes[rows]
            rho = self._episodic[rows] / np.sqrt(
                np.maximum(np.frombuffer(self.counts.graph.visits, np.int64)[nodes], 1)
            )
            self.rewards[rows] = self._without_bonus[rows] + np.where(nodes < 0, 0, self.counts.payment(rho))
        return super()._get_samples(batch_inds, env)
