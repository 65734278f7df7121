"""Embedded observations for a single environment."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from gym_transfer import _checks
from gym_transfer.embedding.base import Embedding, check_embedding
from gym_transfer.files import opened
from gym_transfer.storage import PathLike
from gym_transfer.wrappers.dispatcher import Info
from gym_transfer.wrappers.recorder import Recorder, current, live


def feature_space(embedding: Embedding, space: gym.Space) -> spaces.Box:
    """The space of what ``embedding.encode`` returns for one state of ``space``, which must be its own."""
    return spaces.Box(-np.inf, np.inf, (check_embedding(embedding, space).dim,), np.float32)


class EmbedObservation(Recorder):
    """Give the agent an embedding's features in place of the observation, and teach the embedding unless it is frozen.

    ``info["state"]`` holds the raw state (for MiniGrid, the key of its full state). While the embedding learns, stored
    features go stale, so a replay agent should store raw states and call ``embedding.encode`` when it samples.

    Args:
        env: The environment.
        embedding: `State2Emb` or a baseline, made for this environment's observation space, or its file.
        update_every: Transitions for each gradient step of the embedding.
    """

    def __init__(self, env: gym.Env, embedding: Embedding | PathLike, update_every: int = 32) -> None:
        self.embedding = check_embedding(opened(current(embedding)))
        self.update_every = _checks.integer("update_every", update_every, 1)
        RecordConstructorArgs.__init__(self, embedding=live(self.embedding), update_every=update_every)
        Recorder.__init__(self, env, self.embedding, self.embedding.state_key, raw=True)
        self.observation_space = feature_space(self.embedding, env.observation_space)

    def _emit(self, info: Info) -> tuple[np.ndarray, Info]:
        state = self.dispatcher.states[0]
        features = self.embedding.encode([state])[0]
        return features, {**info, "state": deepcopy(state)}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        _, info = super().reset(seed=seed, options=options)
        return self._emit(info)

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, Info]:
        _, reward, terminated, truncated, info = super().step(action)
        if not self.frozen:
            self.embedding.train_online(self.update_every)
        features, info = self._emit(info)
        return features, reward, terminated, truncated, info
