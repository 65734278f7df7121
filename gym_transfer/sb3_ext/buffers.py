"""A replay buffer whose bonus does not go stale."""

from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from gym_transfer.rewards.bonus import NeighborCounts

RECEIPT = "bonus_receipt"


class Receipt(NamedTuple):
    """What the bonus paid in one step, from which a buffer can work it out again later.

    Attributes:
        payer: The ``id`` of the counts that paid.
        node: The node that was entered, or -1 if nothing was paid.
        episodic: The part of the bonus that belongs to the episode, ``1 / sqrt(d)``.
        paid: The bonus.
        total: The whole reward, with the bonus.
    """

    payer: int
    node: int
    episodic: float
    paid: float
    total: float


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

    @property
    def rewards_without_bonus(self) -> np.ndarray:
        """The stored rewards, less the bonus. `Trajectories.from_buffer` reads these."""
        return self._without_bonus

    def attach(self, counts: NeighborCounts, n_steps: int, gamma: float) -> None:
        """Read from ``counts`` from now on. Transitions of a loaded buffer follow their states to the new table."""
        if self.counts is not None and self.counts is not counts:
            new_nodes = [counts.graph.node(key) for key in self.counts.graph.keys]
            new_nodes.append(-1)  # index -1 marks a step without a bonus, and must stay so
            self._nodes = np.array(new_nodes)[self._nodes]
        self.counts = counts
        self.n_steps = max(self.n_steps, n_steps)
        self.gamma = gamma

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        for env, info in enumerate(infos):
            receipt = info.get(RECEIPT)
            if receipt is None:  # the model has gone on to a task without the bonus
                receipt = Receipt(id(self.counts), node=-1, episodic=0.0, paid=0.0, total=reward[env])
            if self.counts is None or receipt.payer != id(self.counts):
                raise ValueError(
                    "BonusReplayBuffer has no counts for this environment; wrap it in VecNeighborCountBonus, and pass "
                    "callback=BonusCallback() or State2EmbCallback() to learn()"
                )
            if abs(reward[env] - receipt.total) > 1e-5 * (1 + abs(receipt.total)):
                raise ValueError(
                    "BonusReplayBuffer cannot recompute a changed reward; put that wrapper inside the bonus"
                )
            self._nodes[self.pos, env] = receipt.node
            self._episodic[self.pos, env] = receipt.episodic
            self._without_bonus[self.pos, env] = receipt.total - receipt.paid
        super().add(obs, next_obs, action, reward, done, infos)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> ReplayBufferSamples:
        rows = (batch_inds[:, None] + np.arange(self.n_steps)).ravel() % self.buffer_size
        paid = self._nodes[rows] >= 0
        if self.counts is not None and paid.any():
            visits = np.frombuffer(self.counts.graph.visits, np.int64)[self._nodes[rows]]
            rho = self._episodic[rows] / np.sqrt(np.maximum(visits, 1))
            self.rewards[rows] = self._without_bonus[rows] + paid * self.counts.payment(rho)
        return super()._get_samples(batch_inds, env)
