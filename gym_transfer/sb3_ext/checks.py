"""Refusing, or mending, the set-ups of ``learn`` that would give wrong numbers without a word."""

import warnings
from collections.abc import Iterator
from typing import Any

from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, EventCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from gym_transfer.wrappers import (
    EmbedObservation,
    FirstVisitBonus,
    NeighborCountBonus,
    ProgressShaping,
    RewardControls,
    Waypoints,
    freeze,
)
from gym_transfer.wrappers.controls import WaypointControls
from gym_transfer.wrappers.stack import layers


def local_layers(venv: VecEnv) -> list[Any]:
    """Every wrapper in this process, outermost first."""
    envs = venv.unwrapped.envs if isinstance(venv.unwrapped, DummyVecEnv) else ()
    return [layer for env in (venv, *envs) for layer in layers(env)]


def check_training(model: BaseAlgorithm, venv: VecEnv) -> None:
    """Look for what shares no state where it must, and for a buffer that passes our rewards by."""
    local = isinstance(venv.unwrapped, DummyVecEnv)
    for wrapper in (NeighborCountBonus, ProgressShaping, Waypoints):
        if any(venv.env_is_wrapped(wrapper)) and (venv.num_envs > 1 or not local):
            name = wrapper.__name__
            raise ValueError(f"each environment has its own {name}, out of reach; use Vec{name}(venv) instead")
    if not local and all(venv.env_is_wrapped(EmbedObservation)) and not venv.get_attr("embedding", 0)[0].frozen:
        warnings.warn("each worker teaches its own copy of the embedding; use State2EmbExtractor", stacklevel=2)
    her = isinstance(getattr(model, "replay_buffer", None), HerReplayBuffer)
    if her and any(isinstance(layer, WaypointControls) for layer in local_layers(venv)):
        raise ValueError("waypoints take the goal out of the observation, so HerReplayBuffer has none to relabel")
    paying = any(isinstance(layer, RewardControls) and not layer.frozen for layer in local_layers(venv))
    paying |= any(venv.env_is_wrapped(FirstVisitBonus))
    if paying and her:
        warnings.warn(
            "HerReplayBuffer asks the bare environment for the reward of each relabelled sample, so those hold no "
            "bonus or shaping; use another buffer, or put the extra reward into the environment's compute_reward",
            stacklevel=2,
        )


def _family(callback: Any) -> Iterator[BaseCallback]:
    yield callback
    children = callback.callbacks if isinstance(callback, CallbackList) else []
    for child in [callback.callback] if isinstance(callback, EventCallback) else children:
        yield from _family(child)


def freeze_evaluation(root: BaseCallback | None, training: VecEnv) -> None:
    """Freeze the environment of each ``EvalCallback`` under ``root``."""
    for venv in (callback.eval_env for callback in _family(root) if isinstance(callback, EvalCallback)):
        if set(map(id, local_layers(venv))) & set(map(id, local_layers(training))):
            raise ValueError("EvalCallback would reset the training environment in mid-episode; give it its own")
        ours, theirs = list(layers(training)), list(layers(venv))
        if any(isinstance(layer, VecNormalize) for layer in ours) and len(theirs) < len(ours):
            raise ValueError(
                "under VecNormalize, EvalCallback needs the same vector wrappers as the training environment; wrap "
                "its environment alike, ours included, and they will be frozen"
            )
        freeze(venv)
