"""Telling which kind of data a file holds, for the command line."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.data.trajectories import Trajectories

# Each argument of `Trajectories.from_arrays`, and the names under which files hold it.
_NAMES = {
    "observations": ("observations", "observation", "obs", "states"),
    "actions": ("actions", "action"),
    "rewards": ("rewards", "reward"),
    "terminated": ("terminated", "terminations", "terminals", "dones", "done"),
    "truncated": ("truncated", "truncations", "timeouts"),
    "next_observations": ("next_observations", "next_observation", "next_obs", "next_states"),
}
_HDF5_MAGIC = b"\x89HDF"


def read_data(source: str) -> Trajectories:
    """Read a file of ours, named arrays in an ``.npz`` or HDF5 file, or a Minari data set by its folder or its id."""
    path = storage.as_path(source)
    if path.is_dir() or (not path.exists() and not path.suffix):
        return Trajectories.from_minari(source)
    with path.open("rb") as file:
        start = file.read(len(_HDF5_MAGIC))
    if start == _HDF5_MAGIC:
        return _read_hdf5(path)
    if not start.startswith(b"PK"):
        raise ValueError(
            f"{path} is no .npz or HDF5 file. For a table or an SB3 buffer, whose pickle could run code, use "
            "Trajectories.from_arrays or from_buffer in Python, and save the result"
        )
    try:
        with np.load(path, allow_pickle=False) as archive:
            is_ours = "header.json" in archive
            arrays = {} if is_ours else _named_arrays(archive, path)
    except (zipfile.BadZipFile, EOFError) as error:
        raise storage.FileFormatError(f"{path} is cut off or damaged ({error})") from error
    if is_ours:
        return Trajectories.load(path)
    return Trajectories.from_arrays(**arrays)


def _read_hdf5(path: Path) -> Trajectories:
    try:
        import h5py
    except ImportError as error:
        raise ImportError(f"{path} is an HDF5 file, which needs h5py: pip install h5py") from error
    with h5py.File(path, "r") as file:
        arrays = _named_arrays(file, path)
    return Trajectories.from_arrays(**arrays)


def _named_arrays(file: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Return the arguments of `Trajectories.from_arrays`. Letter case and other arrays make no difference."""
    arrays = {}
    for argument, names in _NAMES.items():
        found = [name for name in file if name.strip().lower() in names]
        if len(found) > 1:
            raise ValueError(f"{path} holds {' and '.join(found)}, which both stand for {argument}; keep one of them")
        if not found and argument in ("observations", "actions"):
            raise ValueError(f"{path} holds no {argument}; its arrays are {', '.join(list(file)[:12])}")
        if found:
            try:
                arrays[argument] = np.asarray(file[found[0]])
            except ValueError as error:  # it holds Python objects
                raise ValueError(f"{found[0]} in {path} is no plain array ({error})") from None
    return arrays
