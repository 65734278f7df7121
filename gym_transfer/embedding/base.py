"""What State2Emb and the baselines share: a map from states to whitened features, learned from a graph."""

import hashlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from gym_transfer import _checks, _graphs, storage
from gym_transfer.data.trajectories import Trajectories, check_trajectories
from gym_transfer.data.transition import Transition
from gym_transfer.embedding.files import Stored
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.states import Codec, KeyFunction

Self = TypeVar("Self", bound="Embedding")

# Whitening stops amplifying a direction whose variance is below this share of the largest.
_WEAKEST_DIRECTION = 1e-3


class Embedding(Stored, ABC):
    """A state embedding learned from observed transitions.

    This is a plain object, not a ``torch.nn.Module``, so an agent's optimiser, target update and weight
    initialisation cannot reach it. What `encode` returns changes only in `update`.

    A subclass of your own defines ``_fit(steps)``, which returns a vector for each node of ``graph``.

    Args:
        observation_space: The space of the states.
        dim: Length of a state's vector.
        seed: Seed of all its randomness.
        state_key: Maps an observation to its state; needed for continuous observations.

    Attributes:
        codec: The space and the ``state_key``.
        graph: The `TransitionGraph` of all that was observed. Merge another into it to learn from that too.
        vectors: The unwhitened vector of each of the graph's nodes, as of the last update; shape (nodes, dim).
        frozen: Whether `observe` and `update` are switched off.
        loss: The loss in the last update, where there is one.
    """

    _by_value = False  # whether `_generalize` encodes every observation, and not only those outside the graph

    def __init__(
        self, observation_space: gym.Space, dim: int = 10, *, seed: int = 0, state_key: KeyFunction | None = None
    ) -> None:
        self.codec = Codec.for_learning(observation_space, None, state_key)
        self.dim = _checks.integer("dim", dim, 1, 4096)
        self.seed = _checks.integer("seed", seed)
        self.graph = TransitionGraph()
        self.frozen = False
        self.loss: float | None = None
        self.vectors = np.zeros((0, self.dim), dtype=np.float32)
        self._features = self.vectors
        self._mean = np.zeros(self.dim)
        self._whitening = np.eye(self.dim)
        self._rng = np.random.default_rng(seed)
        self._pending = 0  # transitions that `train_online` has not yet spent
        self._warned = False

    def key(self, state: object) -> Hashable:
        """The key under which `graph` knows a state."""
        return self.codec.key(state, self.graph.nodes, "embedding")

    def observe(self, state: object, next_state: object) -> None:
        """Record a transition that the environment took. Does nothing while frozen."""
        if self.frozen:
            return
        key = self.key(state)
        next_key = self.key(next_state)
        self._count(key, next_key, state, next_state, 1)

    def _count(self, key: Hashable, next_key: Hashable, state: object, next_state: object, count: int) -> None:
        node = self.graph.node(key)
        next_node = self.graph.arrive(node, next_key, count)
        self._record(node, next_node, state, next_state, count)
        self._pending += count

    def fit(self: Self, data: Trajectories, steps: int = 500) -> Self:
        """`observe` each recorded step that has a successor, then `update`, and return the embedding.

        Args:
            data: The steps. Their actions and rewards play no part.
            steps: Gradient steps. With 0, the data is only observed.
        """
        from gym_transfer.data.labels import label_rows  # these load Numba, which recording does not need
        from gym_transfer.data.numbering import UNSEEN, number_steps

        if self.frozen:
            raise ValueError("this embedding is frozen, so it would learn nothing; call unfreeze() before fit()")
        steps = _checks.integer("steps", steps)
        data = check_trajectories(data).in_spaces(self.observation_space, None)
        keys, states, origins, ends = number_steps(data, self.codec)
        transitions = np.column_stack([origins, ends])[ends != UNSEEN]
        labels = label_rows(transitions)
        counts = np.bincount(labels.of_row)
        for (origin, end), count in zip(transitions[labels.first_rows].tolist(), counts.tolist(), strict=True):
            self._count(keys[origin], keys[end], states[origin], states[end], count)
        if steps and not self.graph.n_edges:
            raise ValueError("no step of this data leads from one state to another, so there is nothing to learn")
        self.update(steps)
        return self

    def begin(self, env: int, state: object) -> None:
        """An episode's start teaches an embedding nothing."""

    def listen(self, transition: Transition) -> None:
        """`observe`, for a recorder."""
        self.observe(transition.state, transition.next_state)

    def update(self, steps: int = 500) -> float | None:
        """Learn from what was observed, and return the loss. Does nothing while frozen.

        Args:
            steps: Gradient steps. Embeddings that are solved in one go ignore it.
        """
        steps = _checks.integer("steps", steps)
        if steps == 0 or self.frozen or not self.graph.n_edges:
            return self.loss
        vectors = self._fit(steps)
        if not np.isfinite(vectors).all():
            raise FloatingPointError("the embedding diverged; lower its learning_rate")
        self._fit_whitening(vectors)
        self._publish(vectors)
        self._pending = 0
        return self.loss

    def _fit_whitening(self, vectors: np.ndarray) -> None:
        self._mean = vectors.mean(axis=0, dtype=np.float64)
        centered = vectors - self._mean
        variances, axes = np.linalg.eigh(centered.T @ centered / len(vectors))
        variances = np.maximum(variances, _WEAKEST_DIRECTION * variances[-1] + 1e-30)
        # The symmetric root has no arbitrary signs or order, so features move smoothly as the vectors do.
        self._whitening = axes / np.sqrt(variances) @ axes.T

    def train_online(self, update_every: int) -> None:
        """Take one gradient step for every ``update_every`` transitions observed since the last update."""
        steps, left = divmod(self._pending, update_every)
        if self._pending >= self._online_interval():
            self.update(steps)
            self._pending = left

    def _online_interval(self) -> int:
        """The fewest transitions between online updates, which keeps work over the whole graph from dominating."""
        return max(128, self.graph.n_states // 4)

    def freeze(self) -> None:
        """Stop observing and learning, so that `encode` is one fixed function."""
        if not len(self.vectors):
            raise ValueError("this embedding has learned nothing yet; call observe() and update() before freeze()")
        self.frozen = True

    def unfreeze(self) -> None:
        """Go on observing and learning."""
        self.frozen = False

    def encode(self, states: Iterable[object]) -> np.ndarray:
        """Return whitened features, a float32 array of shape (n, dim).

        A state that the embedding has not learned gets fixed pseudo-random features of the same scale, so that an
        agent can still tell such states apart. A frozen embedding warns the first time.
        """
        return self._look_up(states, self._features, whiten=True)

    def distance(self, states: Iterable[object], others: Iterable[object]) -> np.ndarray:
        """Euclidean distance from ``states[i]`` to ``others[i]``, before whitening, shape (n,); NaN if not learned."""
        first = self._look_up(states, self.vectors, whiten=False)
        second = self._look_up(others, self.vectors, whiten=False)
        if len(first) != len(second):
            raise ValueError(f"states and others must be equally many, got {len(first)} and {len(second)}")
        return np.linalg.norm(first - second, axis=1)

    def diameter(self) -> float:
        """The longest hop distance in the graph, estimated by two sweeps from the most visited state."""
        most_visited = int(np.argmax(self.graph.visits))
        return float(_graphs.far_pair(self.graph.adjacency(), most_visited).hops)

    def _look_up(self, states: Any, table: np.ndarray, whiten: bool) -> np.ndarray:
        if isinstance(states, bytes | dict) or not np.iterable(states):
            raise TypeError(f"states must be a sequence of states, got {states!r}; pass [state] for one")
        if isinstance(states, np.ndarray) and states.ndim == 1:
            states = states.tolist()  # plain numbers are keyed faster
        states = list(states)
        keys = [self.key(state) for state in states]
        nodes = np.array([self.graph.nodes.get(key, len(table)) for key in keys], dtype=np.intp)
        known = nodes < len(table)
        if self._by_value:
            known &= np.array([isinstance(state, bytes) for state in states], dtype=bool)  # a key has no value
        if known.all():
            return table[nodes]
        result = np.full((len(keys), self.dim), np.nan, dtype=np.float32)
        result[known] = table[nodes[known]]
        unknown = np.flatnonzero(~known)
        guessed = self._generalize([states[i] for i in unknown])
        if guessed is not None:
            result[unknown] = self._whiten(guessed) if whiten else guessed
            return result
        if whiten:
            result[unknown] = [self._placeholder(keys[i]) for i in unknown]
        if self.frozen and not self._warned:
            self._warned = True
            warnings.warn(
                f"the frozen embedding never learned state {keys[unknown[0]]!r}; such states get arbitrary features. "
                "Explore more before freezing, or keep the embedding learning",
                stacklevel=3,
            )
        return result

    def _placeholder(self, key: Hashable) -> np.ndarray:
        """Features of unit variance that depend only on the seed and the key."""
        noise = hashlib.shake_128(repr((self.seed, key)).encode()).digest(2 * self.dim)
        uniform = np.frombuffer(noise, dtype="<u2") / 32767.5 - 1  # from -1 to 1
        return uniform * 3**0.5

    def _whiten(self, vectors: np.ndarray) -> np.ndarray:
        return ((vectors - self._mean) @ self._whitening).astype(np.float32)

    def _publish(self, vectors: np.ndarray) -> None:
        self.vectors = vectors.astype(np.float32)
        self._features = self._whiten(self.vectors)

    @abstractmethod
    def _fit(self, steps: int) -> np.ndarray:
        """Learn, and return one vector for each node of the graph."""

    def _record(self, node: int, next_node: int, state: Any, next_state: Any, count: int) -> None:
        """Keep whatever the method needs beyond the graph, of a transition that was taken ``count`` times."""

    def _generalize(self, states: list[Any]) -> np.ndarray | None:
        """Vectors for states outside the graph, if the method can give any."""
        return None

    def _parts(self) -> storage.Parts:
        header, arrays = self.graph.to_parts()
        header |= {
            "rng": self._rng.bit_generator.state,
            "frozen": self.frozen,
            "loss": self.loss,
            "pending": self._pending,
        }
        return storage.Parts(
            header, arrays | {"vectors": self.vectors, "mean": self._mean, "whitening": self._whitening}
        )

    def _adopt(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        self.graph = TransitionGraph.from_parts(header, arrays)
        self._mean = arrays["mean"]
        self._whitening = arrays["whitening"]
        self._rng.bit_generator.state = header["rng"]
        self.frozen = header["frozen"]
        self.loss = header["loss"]
        self._pending = header["pending"]
        self._publish(arrays["vectors"])


def check_embedding(embedding: Any, space: gym.Space | None = None) -> Embedding:
    """Return ``embedding`` if it is one, and was made for observations of ``space``."""
    if not isinstance(embedding, Embedding):
        raise TypeError(f"embedding must be an Embedding, such as State2Emb, got {embedding!r}")
    if space is not None and not embedding.codec.fits(space):
        raise ValueError(
            f"the embedding was made for {embedding.observation_space}, but the observations are {space}; "
            "use the same map and the same kind of observation"
        )
    return embedding
