"""Refusing, or mending, the set-ups of ``learn`` that would give wrong numbers without a word."""

from collections.abc import Iterator
from typing import Any

from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, EventCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from gym_transfer._layers import layers, local_layers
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


def check_training(model: BaseAlgorithm, venv: VecEnv) -> None:
    """Look for wrappers that should share their state and do not, and for a buffer that leaves our rewards out."""
    _check_shared_state(venv)
    if isinstance(getattr(model, "replay_buffer", None), HerReplayBuffer):
        _check_her(venv)


def _check_shared_state(venv: VecEnv) -> None:
    in_workers = not isinstance(venv.unwrapped, DummyVecEnv)
    for wrapper in (NeighborCountBonus, ProgressShaping, Waypoints):
        if any(venv.env_is_wrapped(wrapper)) and (venv.num_envs > 1 or in_workers):
            name = wrapper.__name__
            raise ValueError(f"each environment has its own {name}, out of reach; use Vec{name}(venv) instead")
    if in_workers and all(venv.env_is_wrapped(EmbedObservation)):
        (embedding,) = venv.get_attr("embedding", 0)
        if not embedding.frozen:
            raise ValueError(
                "each worker would teach its own copy of the embedding; use State2EmbExtractor, or freeze it"
            )


def _check_her(venv: VecEnv) -> None:
    wrappers = local_layers(venv)
    if any(isinstance(layer, WaypointControls) for layer in wrappers):
        raise ValueError("waypoints take the goal out of the observation, so HerReplayBuffer has none to relabel")
    pays_here = any(isinstance(layer, RewardControls) and not layer.frozen for layer in wrappers)
    if pays_here or any(venv.env_is_wrapped(FirstVisitBonus)):
        raise ValueError(
            "HerReplayBuffer asks the bare environment for the reward of each relabelled sample, so those would "
            "hold no bonus or shaping; use another buffer, or put the extra reward into compute_reward"
        )


def all_callbacks(callback: Any) -> Iterator[BaseCallback]:
    """A callback and all that it holds."""
    yield callback
    if isinstance(callback, EventCallback):
        yield from all_callbacks(callback.callback)
    elif isinstance(callback, CallbackList):
        for child in callback.callbacks:
            yield from all_callbacks(child)


def freeze_evaluation(root: BaseCallback | None, training: VecEnv) -> None:
    """Freeze the environment of each ``EvalCallback`` under ``root``. Waypoints without a graph get the training's."""
    training_layers = {id(layer) for layer in local_layers(training)}
    vector_layers = list(layers(training))
    is_normalized = any(isinstance(layer, VecNormalize) for layer in vector_layers)
    for callback in all_callbacks(root):
        if not isinstance(callback, EvalCallback):
            continue
        venv = callback.eval_env
        if any(id(layer) in training_layers for layer in local_layers(venv)):
            raise ValueError("EvalCallback would reset the training environment in mid-episode; give it its own")
        if is_normalized and len(list(layers(venv))) < len(vector_layers):
            raise ValueError(
                "under VecNormalize, EvalCallback needs the same vector wrappers as the training environment; wrap "
                "its environment alike, ours included, and they will be frozen"
            )
        _share_waypoints(training, venv)
        freeze(venv)


def _share_waypoints(training: VecEnv, evaluation: VecEnv) -> None:
    graphs = [layer.graph for layer in local_layers(training) if isinstance(layer, WaypointControls)]
    for layer in local_layers(evaluation):
        if graphs and isinstance(layer, WaypointControls) and not layer.graph.n_edges:
            layer.term.use_graph(graphs[0])
