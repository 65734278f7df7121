"""An embedding as a features extractor. Model files name this module, so it must not move."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecTransposeImage

from gym_transfer.embedding.base import Embedding, check_embedding

Join = bool | str | list[str] | tuple[str, ...]

_COSTLY_ONE_HOT, _EXACT_IN_FLOAT32 = 10_000, 2**24


def channels_last(seen: Any, wanted: Any) -> Any:
    """``seen`` without the transposition that SB3 applies to images."""
    if isinstance(seen, spaces.Dict) and isinstance(wanted, spaces.Dict) and seen.keys() == wanted.keys():
        return spaces.Dict([(name, channels_last(seen[name], wanted[name])) for name in wanted])
    if is_image_space(wanted) and seen != wanted and seen == VecTransposeImage.transpose_space(wanted):
        return wanted
    return seen


def own_layout(observation: Any, space: gym.Space) -> Any:
    """A copy of one observation, in the layout and dtype of ``space`` rather than SB3's."""
    if isinstance(space, spaces.Dict):
        return {name: own_layout(observation[name], part) for name, part in space.items()}
    if isinstance(space, spaces.Discrete):
        return int(observation)
    array = np.array(observation, dtype=space.dtype)
    return array if array.shape == space.shape else array.transpose(1, 2, 0)


def _states(batch: Any, space: gym.Space) -> Any:
    """The states in a batch that SB3 has made ready for a network."""
    if isinstance(space, spaces.Dict):
        parts = [_states(batch[name], part) for name, part in space.items()]
        return [dict(zip(space, values, strict=True)) for values in zip(*parts, strict=True)]
    values = batch.detach().cpu().numpy()
    if isinstance(space, spaces.Discrete):
        return values.argmax(axis=-1).ravel().tolist()
    if isinstance(space, spaces.MultiDiscrete):
        return np.transpose([part.argmax(axis=-1) for part in np.split(values, np.cumsum(space.nvec)[:-1], axis=-1)])
    if np.dtype(space.dtype).kind in "iu" and np.abs(values).max() >= _EXACT_IN_FLOAT32:
        raise ValueError(
            f"SB3 casts observations to float32, which merges whole numbers from {_EXACT_IN_FLOAT32:,} up; "
            "spread such a number over several smaller entries"
        )
    return [own_layout(row, space) for row in values]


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
            return torch.as_tensor(self.embedding.encode(_states(observations, space)), **options)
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
