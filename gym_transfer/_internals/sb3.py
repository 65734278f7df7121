"""Private attributes of Stable-Baselines3."""

import inspect
from typing import Any

import numpy as np


def last_observations(model: Any) -> Any:
    """Return the batch of observations from which a model will take its next step, or None before any reset."""
    return model._last_obs


def progress_remaining(model: Any) -> float:
    """Return the share of the present ``learn`` call that is still to come, which schedules take as their argument."""
    return float(model._current_progress_remaining)


def pending_reset_options(venv: Any) -> list[dict[str, Any]]:
    """Return what ``set_options`` has set for the next reset of each environment. SB3 has no getter for them."""
    return list(venv.unwrapped._options)


CALLBACK_FACTORY = "_init_callback"
"""The method by which ``learn`` makes one callback of the user's. An attribute of this name takes its place."""


def stock_callback(model: Any, callback: Any, progress_bar: bool) -> Any:
    """Return the callback that ``learn`` would have made, ready for use."""
    return getattr(type(model), CALLBACK_FACTORY)(model, callback, progress_bar)


def has_been_updated(model: Any) -> bool:
    """Return whether a model has taken a gradient step of its own, in this process or before it was saved."""
    return bool(model._n_updates)


def begin_episodes(model: Any) -> None:
    """Reset the environments of a model whose ``learn`` is about to start, as that call has done once already."""
    model._last_obs = model.get_env().reset()
    model._last_episode_starts = np.ones(model.n_envs, dtype=bool)
    normalizer = model.get_vec_normalize_env()
    if normalizer is not None:
        model._last_original_obs = normalizer.get_original_obs()


def was_normalized(model: Any) -> bool:
    """Whether an on-policy model has learned under ``VecNormalize``. An off-policy one keeps no such trace."""
    return model._last_original_obs is not None and not hasattr(model, "replay_buffer")


def store_step(model: Any, actions: np.ndarray, *result: Any) -> None:
    """Put a step of the model's environment, which returned ``result``, into its replay buffer, as ``learn`` does."""
    if hasattr(model.action_space, "low"):
        actions = model.policy.scale_action(actions)
    model._store_transition(model.replay_buffer, actions, *result)


def caller(method: str) -> Any:
    """Return the object whose method of this name is running further up the stack, or None.

    SB3 tells a features extractor nothing of its policy, and an environment nothing of the model that steps it.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != method:
        frame = frame.f_back
    return None if frame is None else frame.f_locals.get("self")
