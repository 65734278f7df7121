"""Deep successor features, the State2Emb paper's ``DSF`` baseline."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch

from gym_transfer import _checks, storage
from gym_transfer.embedding.baselines import TransitionCounts
from gym_transfer.embedding.networks import NeuralEmbedding
from gym_transfer.states import KeyFunction

_BATCH = 128


class DeepSuccessorFeatures(NeuralEmbedding):
    """Successor features (Barreto et al.) of the behaviour observed: an MLP trained by TD learning.

    ``ψ(s) = (1 − γ) φ(s) + γ E ψ(s')``. The base features φ are fixed and random, which makes ψ a random projection
    of the successor representation, and cannot collapse as learned ones do under a sparse reward.
    See `Embedding` for the other arguments and the methods.

    Args:
        gamma: The discount.
        network: ``"mlp"`` or ``"table"``.
        learning_rate: Adam's.
        device: A PyTorch device, or ``"auto"``.
    """

    def __init__(
        self,
        observation_space: gym.Space,
        dim: int = 10,
        *,
        gamma: float = 0.95,
        network: str = "mlp",
        learning_rate: float | None = None,
        device: str | torch.device = "cpu",
        seed: int = 0,
        state_key: KeyFunction | None = None,
    ) -> None:
        super().__init__(
            observation_space,
            dim,
            network=network,
            learning_rate=learning_rate,
            device=device,
            seed=seed,
            state_key=state_key,
        )
        self.gamma = _checks.number("gamma", gamma, 0, 1, "()")
        self._transitions = TransitionCounts()

    def _record(self, node: int, next_node: int, state: Any, next_state: Any) -> None:
        super()._record(node, next_node, state, next_state)
        self._transitions[node, next_node] += 1

    def base_features(self) -> np.ndarray:
        """φ of each node of the graph."""
        return np.random.default_rng([self.seed, 1]).normal(size=(self.graph.n_states, self.dim))

    def _fit(self, steps: int) -> np.ndarray:
        self._grow()
        origins, ends, counts = self._transitions.to_array().T
        weights = counts / np.bincount(origins, counts)[origins]  # states equally often, successors as observed
        base = self._tensor(self.base_features())
        with torch.enable_grad():
            for _ in range(steps):
                picked = self._rng.choice(len(origins), _BATCH, p=weights / weights.sum())
                here, there = (torch.as_tensor(nodes[picked], device=self.device) for nodes in (origins, ends))
                wanted = (1 - self.gamma) * base[here] + self.gamma * self._forward(there).detach()
                loss = torch.nn.functional.mse_loss(self._forward(here), wanted)
                self._descend(loss)
        self.loss = loss.item()
        return self._all_vectors()

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"gamma": self.gamma}

    def _arrays(self) -> dict[str, np.ndarray]:
        return super()._arrays() | {"transitions": self._transitions.to_array()}

    def _restore(self, arrays: storage.Arrays) -> None:
        super()._restore(arrays)
        self._transitions = TransitionCounts.from_array(arrays["transitions"])
