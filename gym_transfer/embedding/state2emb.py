"""State2Emb: an embedding whose inner products follow the graph of observed transitions."""

from collections.abc import Iterator
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra

from gym_transfer import _checks
from gym_transfer.embedding import table_steps
from gym_transfer.embedding.networks import Network, NeuralEmbedding
from gym_transfer.states import KeyFunction

# Hop distances are found from so many landmark states at most, and fewer where the matrix would grow too large.
_MAX_LANDMARKS = 512
_MAX_HOP_ENTRIES = 2**24

_DEFAULTS: dict[str, dict[str, Any]] = {
    "paper": {"hinge": "near", "margin": 1.0, "batch_size": 512},
    "graded": {"hinge": "apart", "margin": 0.05, "batch_size": 128},
}


def graded_similarity(hops: np.ndarray) -> np.ndarray:
    """``W = 1 − 2 D / Dmax``, where a pair without a path is ``Dmax`` apart.

    >>> graded_similarity(np.array([0.0, 1.0, 2.0, np.inf])).tolist()
    [1.0, 0.0, -1.0, -1.0]
    """
    longest = np.max(hops, where=np.isfinite(hops), initial=1)
    return 1 - 2 * np.minimum(hops, longest) / longest


def state2emb_loss(
    first: torch.Tensor, second: torch.Tensor, similarity: torch.Tensor, hinge: str, margin: float
) -> torch.Tensor:
    """Eq. 12 plus Eq. 13, each as a mean over all pairs of a row of ``first`` and a row of ``second``.

    Args:
        first: Vectors, shape (n, dim).
        second: Vectors, shape (m, dim).
        similarity: The wanted inner products W, shape (n, m).
        hinge: ``"near"`` is ``max(‖φi − φj‖ − margin, 0)`` and ``"apart"`` is ``max(margin − ‖φi − φj‖, 0)``.
        margin: The paper's w.
    """
    products = first @ second.T
    squares = torch.add(first.square().sum(1, keepdim=True) + second.square().sum(1), products, alpha=-2)
    lengths = squares.clamp_min(table_steps.SMALLEST_SQUARE).sqrt()
    excess = lengths - margin if hinge == "near" else margin - lengths
    return torch.nn.functional.mse_loss(products, similarity) + excess.relu().mean()


class State2Emb(NeuralEmbedding):
    """The embedding of Yang, "Learn Dynamic-Aware State Embedding for Transfer Learning".

    It fits ``φ(i) · φ(j)`` to a similarity W of the graph seen so far. See `Embedding` for the methods.

    Args:
        observation_space: The space of the states.
        dim: Length of a state's vector.
        objective: ``"graded"`` takes ``W = 1 − 2 D / Dmax`` from hop distances D. ``"paper"`` is Eq. 11: W is 1 for
            neighbours and −1 elsewhere.
        seed: Seed of all its randomness.
        network: ``"table"`` learns one vector for each state; ``"mlp"`` is a 64x64 network on the observation,
            which encodes a continuous one from its own value and not from its bin's.
        hinge: ``"near"`` is Eq. 13 as printed; ``"apart"`` is what the paper's prose asks for. The default is
            ``"near"`` for the paper's objective and ``"apart"`` for the graded one.
        margin: The hinge's w. The default is 1 for the paper's objective and 0.05 for the graded one.
        learning_rate: Adam's. The default is 0.01 for the table and 0.003 for the MLP.
        batch_size: States in a gradient step. The default is 512 for the paper's objective, whose neighbours are rare
            in a small batch, and 128 for the graded one. On a large graph a step pairs these with a sixteenth of all.
        device: A PyTorch device, or ``"auto"``.
        state_key: Maps an observation to its state; needed for continuous observations.

    >>> emb = State2Emb(gym.spaces.Discrete(6), dim=3)
    >>> for state in range(5):
    ...     emb.observe(state, state + 1)
    >>> _ = emb.update(steps=200)
    >>> near, far = emb.distance([0, 0], [1, 5])
    >>> bool(near < far), emb.encode([0, 1]).shape
    (True, (2, 3))
    """

    _SETTINGS = (*NeuralEmbedding._SETTINGS, "objective", "hinge", "margin", "batch_size")

    def __init__(
        self,
        observation_space: gym.Space,
        dim: int = 10,
        objective: Literal["graded", "paper"] = "graded",
        seed: int = 0,
        *,
        network: Network = "table",
        hinge: Literal["near", "apart"] | None = None,
        margin: float | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        device: str | torch.device = "cpu",
        state_key: KeyFunction | None = None,
    ) -> None:
        self.objective = _checks.choice("objective", objective, ("graded", "paper"))
        defaults = _DEFAULTS[objective]
        if margin is None:
            margin = defaults["margin"]
        if batch_size is None:
            batch_size = defaults["batch_size"]
        self.hinge = _checks.choice("hinge", hinge, ("near", "apart", None)) or defaults["hinge"]
        self.margin = _checks.number("margin", margin, 0)
        self.batch_size = _checks.integer("batch_size", batch_size, 2)
        super().__init__(observation_space, dim, network, learning_rate, device, seed, state_key)
        self._targets_for = (0, 0, 0)
        self._adjacency = self.graph.adjacency()
        self._landmarks = np.zeros(0)
        self._similarity = np.zeros(0)

    def _refresh_targets(self) -> None:
        """Compute W between the landmarks and all states. On a small graph every state is a landmark."""
        n = self.graph.n_states
        size = (self.graph.n_states, self.graph.n_edges, self.graph.withdrawals)
        if size == self._targets_for:
            return
        self._targets_for = size
        self._adjacency = self.graph.adjacency()
        if self.objective == "graded":
            count = min(n, _MAX_LANDMARKS, max(64, _MAX_HOP_ENTRIES // n))
            # A node keeps its draw as the graph grows, so landmarks change slowly and need not be stored.
            draws = np.random.default_rng(self.seed).random(n)
            self._landmarks = np.sort(np.argsort(draws)[:count])
            hops = dijkstra(self._adjacency, indices=self._landmarks, unweighted=True).astype(np.float32)
            self._similarity = graded_similarity(hops).T.copy()

    def _sample(self, population: int, count: int) -> np.ndarray:
        if count >= population:
            return np.arange(population)
        return self._rng.choice(population, count, replace=False)

    def _batch(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Two sets of nodes, and W between them."""
        n = self.graph.n_states
        rows = self._sample(n, max(self.batch_size, n // 16))
        if self.objective == "graded":
            picked = self._sample(len(self._landmarks), self.batch_size)
            return rows, self._landmarks[picked], self._similarity[rows][:, picked]
        columns = rows[: self.batch_size]
        near = self._adjacency[rows][:, columns].toarray() > 0
        np.fill_diagonal(near, [node in self.graph.loops for node in columns.tolist()])
        return rows, columns, np.where(near, np.float32(1), np.float32(-1))

    def _losses(self) -> Iterator[tuple[torch.Tensor, int]]:
        self._refresh_targets()
        while True:
            rows, columns, similarity = (torch.as_tensor(part, device=self.device) for part in self._batch())
            loss = state2emb_loss(self._forward(rows), self._forward(columns), similarity, self.hinge, self.margin)
            # Under a plain mean, a table row's gradient shrinks as the graph grows, and Adam, which remembers the
            # early large ones, would all but freeze the first states.
            yield loss, len(rows) if self.network == "table" else 1

    def _descend(self, steps: int) -> None:
        if self.network != "table" or self.device.type != "cpu":
            super()._descend(steps)
            return
        if not self._optimizer.state:
            super()._descend(1)  # this sets up Adam's moments
            steps -= 1
        self._refresh_targets()
        table = self._weights[0].detach().numpy()
        for _ in range(steps):
            rows, columns, similarity = self._batch()
            self.loss, by_row, by_column = table_steps.loss_and_gradients(
                table[rows], table[columns], similarity, self.hinge, self.margin
            )
            gradient = np.zeros_like(table)
            gradient[rows] = by_row
            gradient[columns] += by_column
            table_steps.adam_step(self._optimizer, len(rows) * gradient)
