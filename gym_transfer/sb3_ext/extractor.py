"""An embedding as a features extractor. Model files name this module, so it must not move."""

import warnings
from typing import Any

import gymnasium as gym
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from gym_transfer.embedding.base import Embedding, check_embedding
from gym_transfer.sb3_ext.observations import channels_last, states_of

Join = bool | str | list[str] | tuple[str, ...]

_COSTLY_ONE_HOT = 10_000


def _entries(argument: str, names: Any, space: gym.Space) -> dict[Any, gym.Space]:
    if not isinstance(space, spaces.Dict) or not all(isinstance(name, str) and name in space.spaces for name in names):
        raise ValueError(f"{argument} must name keys of a Dict observation; got {names!r} for {space}")
    return {name: space[name] for name in names}


def _joined(join: Join, space: gym.Space) -> dict[str | None, gym.Space]:
    """The parts of an observation that are joined to the features, by key; ``None`` stands for all of a plain one."""
    if join is True:
        return _entries("join", space.spaces, space) if isinstance(space, spaces.Dict) else {None: space}
    if not isinstance(join, str | list | tuple | bool):  # a set's order would change from one process to the next
        raise TypeError(f"join must be True, a key or a list of keys, got {join!r}")
    return _entries("join", [join] if isinstance(join, str) else join, space) if join else {}


class State2EmbExtractor(BaseFeaturesExtractor):
    """Encodes raw states with an embedding, in the policy's forward pass.

    Replay buffers therefore hold raw states and never go stale. The extractor has no parameters, so no gradient of
    the policy reaches the embedding. ``model.save`` includes the embedding.

    Args:
        observation_space: Given by SB3.
        embedding: `State2Emb` or a baseline.
        join: What follows the embedding's features, flattened as SB3 does: ``True`` for the whole observation, or
            some keys of a ``Dict``. That keeps a goal or a velocity visible.
        embed: The one key of a ``Dict`` that the embedding is made for, such as ``"achieved_goal"``. The default is
            the whole observation.
    """

    def __init__(
        self, observation_space: gym.Space, embedding: Embedding, join: Join = False, embed: str | None = None
    ) -> None:
        embedded = observation_space if embed is None else _entries("embed", [embed], observation_space)[embed]
        check_embedding(embedding, channels_last(embedded, check_embedding(embedding).observation_space))
        joined = _joined(join, observation_space)
        super().__init__(observation_space, embedding.dim + sum(map(get_flattened_obs_dim, joined.values())))
        self.embedding, self.embed = embedding, embed
        self._joined = {name: 255.0 if is_image_space(part) else 1.0 for name, part in joined.items()}
        if isinstance(observation_space, spaces.Discrete) and observation_space.n > _COSTLY_ONE_HOT:
            warnings.warn(
                f"SB3 expands each of these {observation_space.n} states to one-hot before any extractor, which is "
                "slow; observation='coords' or an integer Box avoids it",
                stacklevel=2,
            )

    @classmethod
    def policy_kwargs(
        cls, embedding: Embedding, *, join: Join = False, embed: str | None = None, **others: object
    ) -> dict[str, Any]:
        """The ``policy_kwargs`` that put ``embedding`` into a policy, together with ``others`` such as ``net_arch``."""
        options = {name: value for name, value in (("join", join), ("embed", embed)) if value}
        return {
            **others,
            "features_extractor_class": cls,
            "features_extractor_kwargs": {"embedding": check_embedding(embedding), **options},
            "normalize_images": False,
        }

    def forward(self, observations: Any) -> torch.Tensor:
        """The features of a batch, shape (batch, features_dim)."""
        features = self._encode(observations if self.embed is None else observations[self.embed])
        parts = [(observations[name] if name else observations).flatten(1) / top for name, top in self._joined.items()]
        return torch.cat([features, *parts], dim=1) if parts else features

    def _encode(self, observations: torch.Tensor | dict[str, torch.Tensor]) -> torch.Tensor:
        space = self.embedding.observation_space
        device = (next(iter(observations.values())) if isinstance(observations, dict) else observations).device
        options: dict[str, Any] = {"dtype": torch.get_default_dtype(), "device": device}
        if not torch.jit.is_tracing():
            return torch.as_tensor(self.embedding.encode(states_of(observations, space)), **options)
        if isinstance(observations, dict) or not isinstance(space, spaces.Discrete):
            # A trace would keep NumPy's answer for every input
            raise ValueError(f"State2EmbExtractor can be traced for Discrete observations only, got {space}")
        table = torch.as_tensor(self.embedding.encode(range(space.n)), **options)
        return table[observations.argmax(dim=-1).flatten()]

    def get_extra_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(self.embedding.to_bytes()), dtype=torch.uint8)

    def set_extra_state(self, state: torch.Tensor) -> None:
        if (data := state.cpu().numpy().tobytes()) != self.embedding.to_bytes():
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
