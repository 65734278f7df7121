"""Telling what a file holds. Nothing here unpickles anything."""

import re
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import storage
from gym_transfer.data.readers.episodes import Fields
from gym_transfer.data.readers.lists import read_episodes
from gym_transfer.data.readers.minari import read_minari
from gym_transfer.data.readers.names import Names, read_named
from gym_transfer.states.batches import Batch

Spaces = tuple[gym.Space | None, gym.Space | None]

_HDF5_START = b"\x89HDF"
_ZIP_START = b"PK"
_PICKLE_START = b"\x80"


def read_file(source: storage.PathLike, names: Names, spaces: Spaces) -> Fields | None:
    """Return what a file or a Minari data set holds, or None if it is a file of ours."""
    path = storage.as_path(source)
    if path.name == "metadata.json" or (path.name == "main_data.hdf5" and path.with_name("metadata.json").exists()):
        path = source = path.parent
    if path.is_dir() or (not path.exists() and not path.suffix and not path.is_absolute()):
        return read_minari(source)
    with path.open("rb") as file:
        start = file.read(len(_HDF5_START))
    if start == _HDF5_START:
        return _read_hdf5(path, names, spaces)
    if start.startswith(_ZIP_START):
        return _read_npz(path, names, spaces)
    if start.startswith(_PICKLE_START):
        raise storage.FileFormatError(
            f"{path} is a pickle, which could run code. If you trust it, open it in Python, and pass what it holds to "
            "Trajectories.from_buffer, from_arrays or from_episodes"
        )
    from gym_transfer.data.readers.tables import read_csv  # this loads pandas

    return read_csv(path, names, spaces)


def _read_npz(path: Path, names: Names, spaces: Spaces) -> Fields | None:
    try:
        with np.load(path, allow_pickle=False) as archive:
            if "header.json" in archive:
                return None

            def read(name: str) -> np.ndarray:
                try:
                    return archive[name]
                except ValueError as error:
                    raise ValueError(f"{name} in {path} is no plain array, and is not unpickled ({error})") from None

            return read_named(archive, read, str(path), names, spaces)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise storage.FileFormatError(f"{path} is cut off or damaged ({error})") from error


def _read_hdf5(path: Path, names: Names, spaces: Spaces) -> Fields:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            episodes = [name for name in file if re.fullmatch(r"episode_\d+", name)]
            if not episodes:
                return read_named(file, partial(_values, file), str(path), names, spaces)
            episodes.sort(key=lambda name: int(name.removeprefix("episode_")))
            groups = (_Episode(file[name]) for name in episodes)
            return read_episodes(groups, *spaces, names, str(path))
    except OSError as error:
        raise storage.FileFormatError(f"{path} is cut off or damaged ({error})") from error


class _Episode(dict):
    """One of Minari's episodes, whose arrays are read when they are asked for. Its empty groups do not count."""

    def __init__(self, group: Any) -> None:
        super().__init__({name: None for name in group if not hasattr(group[name], "keys") or len(group[name])})
        self._group = group

    def __getitem__(self, name: str) -> Batch:
        return _values(self._group, name)


def _values(group: Any, name: str) -> Batch:
    """Return an array, or a group's arrays as a dict. Minari numbers the parts of a tuple."""
    node = group[name]
    if hasattr(node, "keys"):
        if len(node) and all(key.startswith("_index_") for key in node):
            return tuple(_values(node, f"_index_{place}") for place in range(len(node)))
        return {key: _values(node, key) for key in node}
    if node.dtype.kind in "OS" and node.size and not isinstance(node[(0,) * node.ndim], bytes):
        raise ValueError(
            f"{node.name} holds compressed images or rows of different lengths; open the data set's folder"
        )
    return np.array(node.asstr()[()], dtype=str) if node.dtype.kind in "OS" else node[()]
