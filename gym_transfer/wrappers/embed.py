"""Embedded observations for a single environment."""

from copy import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from gym_transfer import _checks
from gym_transfer.embedding.base import Embedding, check_embedding
from gym_transfer.states import MiniGridKey, hides_state


def feature_space(embedding: Embedding) -> spaces.Box:
    """The space of what ``embedding.encode`` returns for one state."""
    return spaces.Box(-np.inf, np.inf, (embedding.dim,), np.float32)


class EmbedObservation(gym.Wrapper, RecordConstructorArgs):
    """Give the agent an embedding's features in place of the observation, and teach the embedding unless it is frozen.

    ``info["state"]`` holds the raw state (for MiniGrid, the key of its full state). While the embedding learns, stored
    features go stale, so a replay agent should store raw states and call ``embedding.encode`` when it samples.

    Args:
        env: The environment.
        embedding: `State2Emb` or a baseline, made for this environment's observation space.
        update_every: Transitions for each gradient step of the embedding.
    """

    def __init__(self, env: gym.Env, embedding: Embedding, update_every: int = 32) -> None:
        gym.Wrapper.__init__(self, env)
        self.embedding = check_embedding(embedding, env.observation_space)
        self.update_every = _checks.integer("update_every", update_every, 1)
        RecordConstructorArgs.__init__(self, embedding=embedding, update_every=update_every)
        self.observation_space = feature_space(embedding)
        self._full_state = MiniGridKey(env) if embedding.state_key is None and hides_state(env) else None
        self._state: Any = None

    def _emit(self, observation: Any, info: dict[str, Any], learn: bool) -> tuple[np.ndarray, dict[str, Any]]:
        state = observation if self._full_state is None else self._full_state(observation)
        if learn:
            self.embedding.observe(self._state, state)
            self.embedding.train_online(self.update_every)
        self._state = copy(state)  # an environment may reuse its array
        return self.embedding.encode([state])[0], {**info, "state": copy(state)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self._emit(*self.env.reset(seed=seed, options=options), learn=False)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        features, info = self._emit(observation, info, learn=True)
        return features, reward, terminated, truncated, info
