"""Running a model on observations that have not passed its wrappers. Its own ``predict`` applies none of them."""

import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import NormalizeObservation

from gym_transfer._internals.sb3 import was_normalized
from gym_transfer._layers import layers
from gym_transfer.sb3_view import takes_masks
from gym_transfer.sb3_view.stages import Stack, Unknown
from gym_transfer.sb3_view.view import ModelView
from gym_transfer.states import batches, describe
from gym_transfer.states.batches import Batch

_MASKS = "action_masks"


def mask_reader(env: Any) -> Callable[[], np.ndarray] | None:
    """Return what gives the allowed actions, with a row for each environment, or None if they have no masks."""
    if isinstance(env, gym.Env):
        if env.has_wrapper_attr(_MASKS):
            return lambda: np.array([env.get_wrapper_attr(_MASKS)()], dtype=bool)
    elif hasattr(env, "env_method"):
        if env.has_attr(_MASKS):
            return lambda: np.array(env.env_method(_MASKS), dtype=bool)
    elif hasattr(env.unwrapped, "call") and all(env.unwrapped.call("has_wrapper_attr", _MASKS)):
        return lambda: np.array(env.unwrapped.call(_MASKS), dtype=bool)
    return None


def _normalizes_itself(env: Any) -> bool:
    """Whether one of Gymnasium's normalisers lies in a single or a vector environment."""
    if any(isinstance(layer, NormalizeObservation | gym.wrappers.vector.NormalizeObservation) for layer in layers(env)):
        return True
    if hasattr(env, "env_is_wrapped"):
        return all(env.env_is_wrapped(NormalizeObservation))
    return hasattr(env.unwrapped, "call") and all(env.unwrapped.call("has_wrapper_attr", "obs_rms"))


class ModelPolicy:
    """A model as a policy of observations of ``space``, which it passes through what is left of its own wrappers.

    Args:
        model: The model.
        space: The space of one environment's observations.
        env: Where they come from, a single or a vector environment. It gives the masks, if the model takes some.
    """

    def __init__(self, model: Any, space: gym.Space, env: Any = None) -> None:
        view = ModelView(model)
        levels = view.readable
        if env is not None and not _normalizes_itself(env):
            levels = [level for level in view.levels if level not in view.readable] + levels
        levels = [level for level in levels if not level.passes(Unknown)]
        fitting = [level for level in levels if describe.same_space(level.space, space)]
        fitting += [level for level in levels if _has_form_of(level.space, space)]
        if not fitting:
            raise ValueError(
                f"the model takes observations of {levels[-1].space}, but the environment has {space}; give it "
                "the model's observation wrappers. Only frame stacks, flattening and normalisers are added for you"
            )
        if model.get_env() is None and was_normalized(model):
            warnings.warn(
                "this model was trained under VecNormalize, and has no environment now to tell the statistics. If its "
                "observations were normalised, its actions are wrong; load it with env=VecNormalize.load(...)",
                stacklevel=4,
            )
        self.model = model
        self.space = space
        self.level = fitting[0]
        self._read_masks = mask_reader(env) if env is not None and takes_masks(model) else None

    def act(
        self, observations: Batch, state: Any, is_first: np.ndarray, deterministic: bool, allowed: Any = None
    ) -> tuple[np.ndarray, Any]:
        """Return the actions for a batch, and the state to pass back, which is None if nothing is remembered."""
        pasts, own_state = state or (None, None)
        inputs, pasts = self.level.inputs(observations, pasts, is_first)
        if allowed is None and self._read_masks is not None:
            allowed = self._read_masks()
        masks = {_MASKS: allowed} if allowed is not None and takes_masks(self.model) else {}
        actions, own_state = self.model.predict(inputs, own_state, is_first, deterministic, **masks)
        if own_state is None and not self.level.passes(Stack):
            return actions, None
        return actions, (pasts, own_state)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        """Return the action for one observation."""
        is_first = np.atleast_1d(episode_start if episode_start is not None else state is None)
        actions, state = self.act(batches.stack([observation], self.space), state, is_first, deterministic)
        return actions[0], state


def _has_form_of(ours: Any, theirs: Any) -> bool:
    """Whether a network could take the one for the other. A new task may well have other bounds."""
    if isinstance(ours, gym.spaces.Dict) and isinstance(theirs, gym.spaces.Dict):
        return ours.keys() == theirs.keys() and all(_has_form_of(ours[name], theirs[name]) for name in ours)
    return type(ours) is type(theirs) and ours.shape == theirs.shape
