"""An embedding as a features extractor."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from gym_transfer._internals.sb3 import caller
from gym_transfer.embedding.base import Embedding, check_embedding
from gym_transfer.embedding.state2emb import State2Emb
from gym_transfer.files import load, opened
from gym_transfer.sb3_view.layouts import states_of, with_channels_last
from gym_transfer.storage import PathLike

Join = bool | str | list[str] | tuple[str, ...]

_COSTLY_ONE_HOT = 10_000


def _entries(argument: str, names: Any, space: gym.Space) -> dict[Any, gym.Space]:
    if not isinstance(space, spaces.Dict) or not all(isinstance(name, str) and name in space.spaces for name in names):
        raise ValueError(f"{argument} must name keys of a Dict observation; got {names!r} for {space}")
    return {name: space[name] for name in names}


def _joined(join: Join, space: gym.Space) -> dict[str | None, gym.Space]:
    """The parts of an observation that are joined to the features, by key; ``None`` stands for all of a plain one."""
    if not isinstance(join, str | list | tuple | bool):  # a set's order would change from one process to the next
        raise TypeError(f"join must be True, a key or a list of keys, got {join!r}")
    if not join:
        return {}
    if isinstance(join, str):
        return _entries("join", [join], space)
    if join is not True:
        return _entries("join", join, space)
    if isinstance(space, spaces.Dict):
        return _entries("join", space.spaces, space)
    return {None: space}


class NewEmbedding:
    """An embedding that is made once the policy tells its space. All of the policy's extractors then share it."""

    def __init__(self, make: Callable[[gym.Space], Embedding]) -> None:
        self.make = make
        self.embedding: Embedding | None = None

    def of(self, space: gym.Space) -> Embedding:
        if self.embedding is None:
            self.embedding = self.make(with_channels_last(space))
        return self.embedding


class _FeatureCache:
    """The features of the Discrete observations that an embedding has encoded since it last changed."""

    def __init__(self, embedding: Embedding) -> None:
        self.vectors = embedding.vectors
        self.frozen = embedding.frozen
        self.features = np.empty((embedding.observation_space.n, embedding.dim), dtype=np.float32)
        self.is_known = np.zeros(len(self.features), dtype=bool)

    def is_of(self, embedding: Embedding) -> bool:
        return self.vectors is embedding.vectors and self.frozen == embedding.frozen

    def encode(self, embedding: Embedding, states: np.ndarray) -> np.ndarray:
        missing = states[~self.is_known[states]]
        if len(missing):
            missing = np.unique(missing)
            self.features[missing] = embedding.encode(missing)
            self.is_known[missing] = True
        return self.features[states]


def _store_in_place_of_its_path(embedding: Embedding) -> None:
    """Make the policy and the model that are being built hold the embedding, so that they load without its file.

    They get new dicts, since the old ones are their user's.
    """
    policy = caller("make_features_extractor")
    if policy is None:
        return
    policy.features_extractor_kwargs = policy.features_extractor_kwargs | {"embedding": embedding}
    model = caller("_setup_model")
    if model is not None:
        model.policy_kwargs = model.policy_kwargs | {"features_extractor_kwargs": policy.features_extractor_kwargs}


class State2EmbExtractor(BaseFeaturesExtractor):
    """Encodes raw states with an embedding, in the policy's forward pass.

    Replay buffers therefore hold raw states and never go stale. The extractor has no parameters, so no gradient of
    the policy reaches the embedding. ``model.save`` includes the embedding.

    Args:
        observation_space: Given by SB3.
        embedding: `State2Emb`, a baseline or a learned world's embedding. Given its file, the extractor has a frozen
            copy of its own; `policy_kwargs` opens one that can learn on.
        join: What follows the embedding's features, flattened as SB3 does: ``True`` for the whole observation, or
            some keys of a ``Dict``. That keeps a goal or a velocity visible.
        embed: The one key of a ``Dict`` that the embedding is made for, such as ``"achieved_goal"``. The default is
            the whole observation.
    """

    _features: _FeatureCache | None = None  # a policy that was pickled whole by an earlier release has none
    _image_scale = 1.0  # what the policy has divided images by

    def __init__(
        self,
        observation_space: gym.Space,
        embedding: Embedding | NewEmbedding | PathLike,
        join: Join = False,
        embed: str | None = None,
    ) -> None:
        embedded_space = observation_space
        if embed is not None:
            embedded_space = _entries("embed", [embed], observation_space)[embed]
        if isinstance(embedding, NewEmbedding):
            embedding = embedding.of(embedded_space)
        elif isinstance(embedding, str | os.PathLike):
            embedding = check_embedding(load(embedding))
            embedding.freeze()
            _store_in_place_of_its_path(embedding)
        embedding = check_embedding(embedding)
        check_embedding(embedding, with_channels_last(embedded_space, embedding.observation_space))
        joined = _joined(join, observation_space)
        super().__init__(observation_space, embedding.dim + sum(map(get_flattened_obs_dim, joined.values())))
        self.embedding = embedding
        self.embed = embed
        if getattr(caller("make_features_extractor"), "normalize_images", False):
            self._image_scale = 255.0
        # Each joined part is divided by this, so that an image ends up in [0, 1] whether or not SB3 has scaled it.
        self._joined = {name: 255 / self._image_scale if is_image_space(part) else 1.0 for name, part in joined.items()}
        if isinstance(observation_space, spaces.Discrete) and observation_space.n > _COSTLY_ONE_HOT:
            warnings.warn(
                f"SB3 expands each of these {observation_space.n} states to one-hot before any extractor, which is "
                "slow; observation='coords' or an integer Box avoids it",
                stacklevel=2,
            )

    @classmethod
    def policy_kwargs(
        cls,
        embedding: Embedding | PathLike | Callable[[gym.Space], Embedding] = State2Emb,
        *,
        join: Join = False,
        embed: str | None = None,
        **others: object,
    ) -> dict[str, Any]:
        """The ``policy_kwargs`` that put an embedding into a policy, together with ``others`` such as ``net_arch``.

        ``embedding`` may also be its file, or a function from the observation space to a new one.
        """
        options = {name: value for name, value in (("join", join), ("embed", embed)) if value}
        given: Any
        if callable(embedding):
            given = NewEmbedding(embedding)
        else:
            given = check_embedding(opened(embedding))
        return {
            **others,
            "features_extractor_class": cls,
            "features_extractor_kwargs": {"embedding": given, **options},
            "normalize_images": False,
        }

    def forward(self, observations: Any) -> torch.Tensor:
        """The features of a batch, shape (batch, features_dim)."""
        embedded = observations if self.embed is None else observations[self.embed]
        features = self._encode(embedded)
        if not self._joined:
            return features
        parts = [features]
        for name, divisor in self._joined.items():
            part = observations[name] if name else observations
            parts.append(part.flatten(1) / divisor)
        return torch.cat(parts, dim=1)

    def _encode(self, observations: torch.Tensor | dict[str, torch.Tensor]) -> torch.Tensor:
        embedding = self.embedding
        space = embedding.observation_space
        any_tensor = next(iter(observations.values())) if isinstance(observations, dict) else observations
        options: dict[str, Any] = {"dtype": torch.get_default_dtype(), "device": any_tensor.device}
        if not isinstance(space, spaces.Discrete):
            if torch.jit.is_tracing():
                # A trace cannot follow NumPy, and would give the features of its example for every input.
                raise ValueError(f"State2EmbExtractor can be traced for Discrete observations only, got {space}")
            return torch.as_tensor(embedding.encode(states_of(observations, space, self._image_scale)), **options)
        if torch.jit.is_tracing():
            table = torch.as_tensor(embedding.encode(range(space.n)), **options)
            return table[any_tensor.argmax(dim=-1).flatten()]
        if self._features is None or not self._features.is_of(embedding):
            self._features = _FeatureCache(embedding)
        states = any_tensor.detach().cpu().numpy().argmax(axis=-1).ravel()
        return torch.as_tensor(self._features.encode(embedding, states), **options)

    def get_extra_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(self.embedding.to_bytes()), dtype=torch.uint8)

    def set_extra_state(self, state: torch.Tensor) -> None:
        data = state.cpu().numpy().tobytes()
        if data != self.embedding.to_bytes():  # a target network shares the embedding, which must then stay as it is
            self.embedding.load_bytes(data)


def get_embedding(model: BaseAlgorithm) -> Embedding:
    """The embedding inside a model. After ``load`` this is a new object, not the one that the model was built with."""
    return get_extractor(model).embedding


def get_extractor(model: BaseAlgorithm) -> State2EmbExtractor:
    """A model's first extractor of ours."""
    for module in model.policy.modules():
        if isinstance(module, State2EmbExtractor):
            return module
    raise ValueError(
        "the policy has no State2EmbExtractor; build it with policy_kwargs=State2EmbExtractor.policy_kwargs(emb)"
    )


def has_learning_embedding(model: BaseAlgorithm) -> bool:
    """Whether a model has an extractor of ours whose embedding is not frozen."""
    extractors = [module for module in model.policy.modules() if isinstance(module, State2EmbExtractor)]
    return any(not extractor.embedding.frozen for extractor in extractors)
