"""The reader of Minari's data sets. Minari itself is needed only to look one up by its folder or its id."""

import os
import warnings
from collections.abc import Hashable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer import storage
from gym_transfer.data.readers.episodes import Fields, differing_rows
from gym_transfer.data.readers.lists import read_episodes
from gym_transfer.states import as_key, batches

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

    episodes = [episode for episode in dataset.iterate_episodes() if len(episode)]
    fields = read_episodes(episodes, observation_space, action_space, {})
    notes = list(dataset.storage.get_episode_metadata([episode.id for episode in episodes]))
    return fields | {"begins_at_reset": _begin_at_resets(fields, notes), "goals": _goals(notes)}


def _begin_at_resets(fields: Fields, notes: list[dict[str, Any]]) -> np.ndarray:
    """Minari cuts one long run into episodes where it is truncated and not reset. Such a one has no seed of its own."""
    last_steps = np.cumsum(fields["lengths"])[:-1] - 1
    last_rows = last_steps + 1 + np.arange(len(last_steps))
    ends, beginnings = (batches.select(fields["observations"], rows) for rows in (last_rows, last_rows + 1))
    has_seed = np.array([note.get("seed") is not None for note in notes[1:]], dtype=bool)
    return np.append(True, has_seed | fields["terminated"][last_steps] | differing_rows(ends, beginnings))


def _goals(notes: list[dict[str, Any]]) -> tuple[Hashable, ...]:
    """Return the goal that the latest reset's options have named, for each episode."""
    goals: list[Hashable] = [None]
    for note in notes:
        options = note.get("options") or {}
        goals.append(as_key(options["goal"]) if "goal" in options else goals[-1])
    return tuple(goals[1:])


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
    has_full_range = (space.low == 0).all() and (space.high == 255).all()
    return bool(has_full_range) and min(space.shape[:2]) >= _SMALLEST_JPEG and space.shape[2:] in ((), (3,))
