"""The State2Emb paper's baseline embeddings that are solved from the graph in one go."""

from importlib.util import find_spec

import gymnasium as gym
import numpy as np
from scipy import sparse
from scipy.linalg import orthogonal_procrustes
from scipy.sparse import csgraph, linalg

from gym_transfer import _checks
from gym_transfer.embedding.base import Embedding
from gym_transfer.embedding.successors import EdgeFrequencyEmbedding
from gym_transfer.states import KeyFunction

# Up to so many states, a dense solver is faster than a sparse one.
_LARGEST_DENSE = 500


class SolvedEmbedding(Embedding):
    """An embedding that each `update` solves anew, and then turns to lie as close to the last one as it can."""

    def _online_interval(self) -> int:
        return max(super()._online_interval(), sum(self.graph.visits) // 4)

    def _aligned(self, vectors: np.ndarray) -> np.ndarray:
        vectors = np.pad(vectors, ((0, 0), (0, self.dim - vectors.shape[1])))
        if not len(self.vectors):
            return vectors
        return vectors @ orthogonal_procrustes(vectors[: len(self.vectors)], self.vectors)[0]


class PVF(SolvedEmbedding):
    """Proto-value functions (Mahadevan): the smoothest eigenvectors of the graph's normalised Laplacian.

    The first, which only reflects degrees, is left out. Whitening scales the others to unit variance.
    See `Embedding` for the arguments and methods.
    """

    def _fit(self, steps: int) -> np.ndarray:
        laplacian = csgraph.laplacian(self.graph.adjacency(), normed=True)
        n = self.graph.n_states
        if n <= max(_LARGEST_DENSE, self.dim + 2):
            values, vectors = np.linalg.eigh(laplacian.toarray())
        else:
            values, vectors = linalg.eigsh(laplacian.tocsc(), self.dim + 1, sigma=-1e-6, v0=self._rng.random(n))
        return self._aligned(vectors[:, np.argsort(values)[1 : self.dim + 1]])


class Node2Vec(SolvedEmbedding):
    """node2vec (Grover and Leskovec): Gensim's skip-gram on biased random walks.

    See `Embedding` for the other arguments and the methods.

    Args:
        p: The return parameter; a walk steps back with weight ``1 / p``.
        q: The in-out parameter; a walk moves away from where it was with weight ``1 / q``.
        walks: Walks from each state.
        walk_length: States in a walk.
        window: The skip-gram's context on each side.
    """

    _SETTINGS = ("dim", "seed", "p", "q", "walks", "walk_length", "window")

    def __init__(
        self,
        observation_space: gym.Space,
        dim: int = 10,
        *,
        p: float = 1.0,
        q: float = 1.0,
        walks: int = 10,
        walk_length: int = 80,
        window: int = 10,
        seed: int = 0,
        state_key: KeyFunction | None = None,
    ) -> None:
        super().__init__(observation_space, dim, seed=seed, state_key=state_key)
        self.p = _checks.number("p", p, 0, ends="()")
        self.q = _checks.number("q", q, 0, ends="()")
        self.walks = _checks.integer("walks", walks, 1)
        self.window = _checks.integer("window", window, 1)
        self.walk_length = _checks.integer("walk_length", walk_length, 2)

    def sample_walks(self) -> np.ndarray:
        """Second-order random walks over the nodes, shape (walks, walk_length), drawn by rejection."""
        adjacency = self.graph.adjacency()
        is_isolated = adjacency.sum(axis=1) == 0
        adjacency = sparse.csr_matrix(adjacency + sparse.diags_array(1.0 * is_isolated))  # such a node stays put
        degrees = np.diff(adjacency.indptr)
        heaviest = max(1, 1 / self.p, 1 / self.q)

        walks = np.empty((self.walks * self.graph.n_states, self.walk_length), dtype=np.int64)
        walks[:, 0] = self._rng.permutation(len(walks)) % self.graph.n_states
        for step in range(1, self.walk_length):
            waiting = np.arange(len(walks))
            while len(waiting):
                here = walks[waiting, step - 1]
                ahead = adjacency.indices[adjacency.indptr[here] + self._rng.integers(degrees[here])]
                walks[waiting, step] = ahead
                if step == 1:  # the first step has no past to be biased by
                    break
                behind = walks[waiting, step - 2]
                stays_near = np.ravel(adjacency[behind, ahead]) > 0
                weights = np.where(ahead == behind, 1 / self.p, np.where(stays_near, 1, 1 / self.q))
                rejected = self._rng.random(len(waiting)) * heaviest >= weights
                waiting = waiting[rejected]
        return walks

    def _fit(self, steps: int) -> np.ndarray:
        if find_spec("gensim") is None:
            raise ImportError("Node2Vec needs Gensim, which is not installed on Python 3.14 and later; use PVF or 3.13")
        from gensim.models import Word2Vec  # slow to import

        model = Word2Vec(
            self.sample_walks().astype(str).tolist(),
            vector_size=self.dim,
            window=self.window,
            min_count=1,
            sample=0,
            sg=1,
            epochs=1,
            workers=1,  # more would make the result depend on timing
            seed=int(self._rng.integers(2**31)),
        )
        return self._aligned(model.wv[[str(node) for node in range(self.graph.n_states)]])


class SuccessorRepresentation(EdgeFrequencyEmbedding, SolvedEmbedding):
    """The successor representation (Dayan) of the behaviour observed, cut to ``dim`` principal components.

    ``M = (I − γ P)⁻¹``, with P the observed transition frequencies, is the point to which TD learning on those
    transitions converges. Unlike State2Emb it depends on the policy. See `Embedding` for the other arguments.

    Args:
        gamma: The discount.
    """

    _SETTINGS = ("dim", "seed", "gamma")

    def __init__(
        self,
        observation_space: gym.Space,
        dim: int = 10,
        *,
        gamma: float = 0.95,
        seed: int = 0,
        state_key: KeyFunction | None = None,
    ) -> None:
        super().__init__(observation_space, dim, seed=seed, state_key=state_key)
        self.gamma = _checks.number("gamma", gamma, 0, 1, "()")

    def _fit(self, steps: int) -> np.ndarray:
        n = self.graph.n_states
        origins, ends, frequencies = self._frequencies()
        policy = sparse.csc_matrix((frequencies, (origins, ends)), shape=(n, n))
        system = linalg.splu(sparse.identity(n, format="csc") - self.gamma * policy)

        def centered(rows: np.ndarray) -> np.ndarray:  # or one direction would be spent on a constant
            return rows - rows.mean(axis=0)

        if n <= max(_LARGEST_DENSE, self.dim + 1):
            left, values, _ = np.linalg.svd(centered(system.solve(np.eye(n))))
        else:
            operator = linalg.LinearOperator(
                (n, n), lambda x: centered(system.solve(x)), lambda x: system.solve(centered(x), "T"), dtype=float
            )
            left, values, _ = linalg.svds(operator, self.dim, v0=self._rng.random(n))
        return self._aligned((left * values)[:, : self.dim])
