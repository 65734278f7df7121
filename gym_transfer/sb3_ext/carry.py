"""Taking what a model's wrappers have learned along to the wrappers of its next task."""

from copy import deepcopy
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from gym_transfer._layers import local_layers
from gym_transfer.wrappers import EmbedObservation, RewardControls

# SB3's normaliser and Gymnasium's two keep their statistics under these names.
_STATISTICS = ("obs_rms", "ret_rms", "return_rms")


def _carry_layer(old: Any, new: Any) -> None:
    for name in _STATISTICS:
        if name in vars(old):
            setattr(new, name, deepcopy(getattr(old, name)))
    if isinstance(old, RewardControls) and new.graph is not old.graph and not new.graph.n_edges:
        new.graph.merge(old.graph)
    if isinstance(old, EmbedObservation) and new.embedding is not old.embedding:
        new.embedding.load_bytes(old.embedding.to_bytes())


def carry_wrappers(old: VecEnv, new: VecEnv) -> None:
    """Give each new wrapper the statistics, the counts or the embedding of the old one in its position."""
    for old_layer, new_layer in zip(local_layers(old), local_layers(new), strict=False):
        if type(old_layer) is type(new_layer):
            _carry_layer(old_layer, new_layer)
