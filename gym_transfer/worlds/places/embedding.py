"""A learned world's embedding, in the form that our wrappers, extractors and shaping take."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import storage
from gym_transfer.embedding.base import Embedding
from gym_transfer.states import KeyFunction, batches, observations
from gym_transfer.states.observations import check_observation
from gym_transfer.worlds.places.place_map import PlaceFinder, PlaceMap
from gym_transfer.worlds.places.planning.planner import Planner

_NEVER_LEARNS = "a learned world's embedding stays as it is; fit the world again, and take its new embedding"


class LearnedEmbedding(Embedding):
    """What `LearnedWorld.embedding` is: a frozen embedding that encodes any observation by its value.

    Its ``state_key`` is the world's ``place``. Its ``graph`` joins the places, and its ``vectors`` are their centres.
    Its file holds the encoder, so it opens without the world.
    """

    def __init__(
        self, observation_space: gym.Space, dim: int = 16, *, seed: int = 0, state_key: KeyFunction | None = None
    ) -> None:
        if not isinstance(state_key, PlaceFinder):
            raise TypeError("a LearnedEmbedding comes from a fitted LearnedWorld, as world.embedding")
        super().__init__(observation_space, dim, seed=seed, state_key=state_key)
        self.place_map = state_key.place_map
        self.frozen = True

    @classmethod
    def of(cls, planner: Planner) -> "LearnedEmbedding":
        """Return the embedding of a planner's places, with the graph of its steps."""
        place_map = planner.place_map
        embedding = cls(place_map.observation_space, place_map.centers.shape[1], state_key=PlaceFinder(place_map))
        embedding.graph = planner.moves.graph(place_map.n_places)
        embedding._fit_whitening(place_map.centers)
        embedding._publish(place_map.centers)
        return embedding

    def unfreeze(self) -> None:
        """Refuse, because only a fit of the world changes its embedding."""
        raise ValueError(_NEVER_LEARNS)

    def _fit(self, steps: int) -> np.ndarray:
        raise ValueError(_NEVER_LEARNS)

    def _look_up(self, states: Any, table: np.ndarray, whiten: bool) -> np.ndarray:
        space = self.observation_space
        if isinstance(states, dict):
            states = observations.split_batch(states, space)
        if states is None or not np.iterable(states):
            raise TypeError("states must be a sequence of observations; pass [observation] for one")
        states = list(states)
        if not states:
            return np.zeros((0, self.dim), dtype=np.float32)
        for state in states:
            check_observation(state, space)
        points = self.place_map.points(batches.stack(states, space))
        if whiten:
            return self._whiten(points)
        return points

    def _parts(self) -> storage.Parts:
        header, arrays = super()._parts()
        return storage.Parts(header, arrays | {"place_map": storage.nest(self.place_map.to_bytes())})

    @classmethod
    def _stored_key(cls, arrays: storage.Arrays) -> KeyFunction | None:
        return PlaceFinder(PlaceMap.from_bytes(arrays["place_map"].tobytes()))

    def _unstored(self) -> dict[str, Any]:
        return {}
