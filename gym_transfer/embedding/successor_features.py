"""Deep successor features, the State2Emb paper's ``DSF`` baseline."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np
import torch

from gym_transfer import _checks
from gym_transfer.embedding.networks import Network, NeuralEmbedding
from gym_transfer.embedding.successors import EdgeFrequencyEmbedding
from gym_transfer.states import KeyFunction

_BATCH = 128


class DeepSuccessorFeatures(EdgeFrequencyEmbedding, NeuralEmbedding):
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

    _SETTINGS = (*NeuralEmbedding._SETTINGS, "gamma")

    def __init__(
        self,
        observation_space: gym.Space,
        dim: int = 10,
        *,
        gamma: float = 0.95,
        network: Network = "mlp",
        learning_rate: float | None = None,
        device: str | torch.device = "cpu",
        seed: int = 0,
        state_key: KeyFunction | None = None,
    ) -> None:
        super().__init__(observation_space, dim, network, learning_rate, device, seed, state_key)
        self.gamma = _checks.number("gamma", gamma, 0, 1, "()")

    def base_features(self) -> np.ndarray:
        """φ of each node of the graph, shape (nodes, dim)."""
        return np.random.default_rng([self.seed, 1]).normal(size=(self.graph.n_states, self.dim))

    def _losses(self) -> Iterator[tuple[torch.Tensor, int]]:
        origins, ends, weights = self._frequencies()  # states equally often, successors as observed
        base = self._tensor(self.base_features())
        while True:
            picked = self._rng.choice(len(origins), _BATCH, p=weights / weights.sum())
            here, there = (torch.as_tensor(nodes[picked], device=self.device) for nodes in (origins, ends))
            wanted = (1 - self.gamma) * base[here] + self.gamma * self._forward(there).detach()
            yield torch.nn.functional.mse_loss(self._forward(here), wanted), 1
