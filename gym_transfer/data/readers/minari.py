"""The reader of Minari's data sets. Minari itself is needed only to look one up by its folder or its id."""

import os
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer import storage
from gym_transfer.data import columns
from gym_transfer.data.readers.episodes import Fields
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch

# Minari stores an image as JPEG only if both its sides have at least so many pixels.
_SMALLEST_JPEG = 32


def read_minari(dataset: Any) -> Fields:
    """Do the work of `Trajectories.from_minari`."""
    if isinstance(dataset, str | os.PathLike):
        dataset = _load_dataset(dataset)
    if not hasattr(dataset, "iterate_episodes"):
        raise TypeError(f"dataset must be a MinariDataset, its folder or its id, got {dataset!r:.200}")
    observation_space = dataset.observation_space
    action_space = dataset.action_space
    if getattr(dataset.storage, "jpeg_encoding", False) and _holds_jpeg(observation_space):
        warnings.warn(
            "Minari has stored this data set's images as JPEG, so they differ a little from the environment's, and "
            "equal none of its states exactly; collect with jpeg_encoding=False if they must",
            stacklevel=3,
        )

    observations = []
    actions = []
    rewards = []
    terminated = []
    for episode in dataset.iterate_episodes():
        if not len(episode):
            continue
        try:
            observations.append(_read_values("observations", episode.observations, observation_space, len(episode) + 1))
            actions.append(_read_values("actions", episode.actions, action_space, len(episode)))
            rewards.append(columns.read_rewards(episode.rewards))
            terminated.append(_ending(episode))
        except ValueError as error:
            raise ValueError(f"in episode {episode.id}, {error}") from None
    if not rewards:
        raise ValueError("the Minari data set holds no step")

    n_episodes = len(rewards)
    return {
        "observations": batches.concatenate(observations),
        "actions": batches.concatenate(actions),
        "rewards": np.concatenate(rewards),
        "terminated": np.concatenate(terminated),
        "lengths": np.array([len(episode_rewards) for episode_rewards in rewards]),
        "begins_at_reset": np.ones(n_episodes, dtype=bool),
        "end_is_seen": np.ones(n_episodes, dtype=bool),
        "goals": (None,) * n_episodes,
        "observation_space": observation_space,
        "action_space": action_space,
    }


def _load_dataset(name: storage.PathLike) -> Any:
    try:
        import minari
    except ImportError as error:
        raise ImportError("this needs Minari, and Python 3.11 or later: pip install 'gym-transfer[minari]'") from error
    folder = storage.as_path(name)
    for data_folder in (folder / "data", folder):
        if (data_folder / "metadata.json").is_file():
            return minari.MinariDataset(data_folder)
    try:
        return minari.load_dataset(os.fspath(name))
    except FileNotFoundError:
        raise FileNotFoundError(
            f"{name} is no data file, and neither the folder nor the id of a local Minari data set; "
            "`minari download` fetches one"
        ) from None


def _holds_jpeg(space: gym.Space) -> bool:
    if isinstance(space, spaces.Dict):
        return any(map(_holds_jpeg, space.values()))
    if isinstance(space, spaces.Tuple):
        return any(map(_holds_jpeg, space))
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or len(space.shape) < 2:
        return False
    return min(space.shape[:2]) >= _SMALLEST_JPEG and space.shape[2:] in ((), (3,))


def _read_values(name: str, values: Any, space: gym.Space, n_rows: int) -> Batch:
    batch = columns.read_recorded(name, values, space)
    columns.check_lengths({name: batch}, n_rows, "the episode")
    return batch


def _ending(episode: Any) -> np.ndarray:
    """Return which steps terminated. Only the last can have, since the episode went on after the others."""
    terminated = columns.read_flags("terminations", episode.terminations)
    terminated[:-1] = False
    return terminated
