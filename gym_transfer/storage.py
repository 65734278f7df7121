"""Versioned, atomic files.

Every format is a NumPy ``.npz`` archive of plain arrays and a ``header.json``. Reading one never runs code.
"""

import io
import json
import math
import os
import platform
import shutil
import time
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

PathLike = str | os.PathLike[str]
Arrays = Mapping[str, np.ndarray]
Loaded = TypeVar("Loaded")

VERSIONS = {
    "mdp": 1,
    "q-table": 1,
    "graph": 1,
    "embedding": 1,
    "result": 1,
    "cells": 1,
    "task": 1,
    "q-learning": 1,
    "explorer": 1,
    "trajectories": 1,
    "place-map": 1,
    "plan": 2,
    "plan-recipe": 1,
    "hold": 2,
    "tether": 1,
}
"""The latest version of each kind of file. A world states its own."""

MAX_BYTES = 2**32
"""The most that a file may unpack to."""

_ARRAY_HEADER_BYTES = 128
# Machines may share a disk, and each can tell only of its own processes whether they live.
_UNFINISHED = f".{zlib.crc32(platform.node().encode()):08x}"
_PAUSES_FOR_A_READER = [0.01 * 2**number for number in range(9)]  # about five seconds in all


class Parts(NamedTuple):
    """What a file holds."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


class FileFormatError(ValueError):
    """A file is cut off, damaged, of another kind, or from a newer version."""


class NewerFormatError(FileFormatError):
    """A file is whole, but from a newer version."""


def as_path(path: PathLike) -> Path:
    """A user's path, in which ``~`` is the home folder."""
    return Path(path).expanduser()


def visible_files(folder: Path) -> list[str]:
    """Return the names in a folder, but for hidden ones such as our locks. A missing folder has none."""
    if not folder.exists():
        return []
    return [name for name in os.listdir(folder) if not name.startswith(".")]


def _replace(source: Path, target: Path) -> None:
    """On Windows a file cannot be replaced while a reader has it open, so wait a little for that to finish."""
    for pause in _PAUSES_FOR_A_READER:
        try:
            source.replace(target)
        except PermissionError:
            time.sleep(pause)
        else:
            return
    source.replace(target)


def _remove_leftovers(folder: Path) -> None:
    """Delete the unfinished files that killed processes have left. Each name holds its writer's process id."""
    for leftover in folder.glob(f"{_UNFINISHED}.*.*.partial"):
        import psutil

        if not psutil.pid_exists(int(leftover.name.split(".")[2])):
            leftover.unlink(missing_ok=True)


def write_atomically(path: PathLike, data: bytes) -> None:
    """Replace ``path`` with ``data``, so that a crash leaves either the old file or the new one. Its mode is kept."""
    path = as_path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(path.parent)
    partial = path.with_name(f"{_UNFINISHED}.{os.getpid()}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, partial)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def pack(kind: str, header: Mapping[str, Any], arrays: Arrays, version: int | None = None) -> bytes:
    """Return the bytes of a file of the given kind, by default in its latest version."""
    text = json.dumps({**header, "format": f"gym-transfer/{kind}", "version": version or VERSIONS[kind]})
    size = len(text) + sum(np.asarray(array).nbytes + _ARRAY_HEADER_BYTES for array in arrays.values())
    if size > MAX_BYTES:
        raise ValueError(f"this {kind} takes {size:,} bytes, and a file may hold {MAX_BYTES:,}")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("header.json"), text, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            member = io.BytesIO()
            np.save(member, np.asarray(array, order="C"), allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), member.getvalue(), zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def save(path: PathLike, kind: str, header: Mapping[str, Any], arrays: Arrays) -> None:
    """Write a file of the given kind at exactly ``path``."""
    write_atomically(path, pack(kind, header, arrays))


@contextmanager
def _archive(source: PathLike | bytes) -> Iterator[zipfile.ZipFile]:
    """Open a file as an archive. Whatever goes wrong in reading it becomes a `FileFormatError`."""
    name = name_of(source)
    with _open(source) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                size = sum(member.file_size for member in archive.infolist())
                if size > MAX_BYTES:
                    raise FileFormatError(f"{name} unpacks to {size:,} bytes, and the limit is {MAX_BYTES:,}")
                yield archive
        except FileFormatError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, KeyError, RuntimeError) as error:
            raise FileFormatError(f"{name} is cut off, damaged or not a gym-transfer file ({error})") from error


def kind_of(source: PathLike | bytes) -> str:
    """Return the kind of a file, without reading its arrays."""
    with _archive(source) as archive:
        found = _format(json.loads(archive.read("header.json")))
    if not isinstance(found, str) or not found.startswith("gym-transfer/"):
        raise FileFormatError(f"{name_of(source)} holds {found!r}, and is not a gym-transfer file")
    return found.removeprefix("gym-transfer/")


def load(
    source: PathLike | bytes, kind: str, build: Callable[[dict[str, Any], Arrays], Loaded], latest: int | None = None
) -> Loaded:
    """Read a file, or its bytes, and return ``build(header, arrays)``. ``latest`` is the last version that it knows.

    Raises:
        FileFormatError: If the file is not a whole, valid file of this kind in a version that we know.
    """
    name = name_of(source)
    with _archive(source) as archive:
        header, arrays = _unpack(archive, name, kind, latest or VERSIONS[kind])
    try:
        return build(header, arrays)
    except (KeyError, IndexError, TypeError, ValueError, SyntaxError) as error:
        raise FileFormatError(f"{name} does not hold a valid {kind}: {error!r}") from error


def load_npy(path: PathLike | bytes) -> np.ndarray | None:
    """The array in a file that ``numpy.save`` wrote; None for any other kind of file."""
    with _open(path) as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
        if start != np.lib.format.MAGIC_PREFIX:
            return None
        try:
            return _array(start + file.read())
        except (ValueError, EOFError, SyntaxError, tokenize.TokenError) as error:
            name = getattr(file, "name", "the data")
            raise FileFormatError(f"{name} is cut off, or holds no plain array ({error})") from error


def name_of(source: PathLike | bytes) -> str:
    """Return what a message calls a file, or its bytes."""
    if isinstance(source, bytes):
        return "the stored data"
    return os.fspath(source)


def _open(source: PathLike | bytes) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    return as_path(source).open("rb")


def _format(header: Any) -> Any:
    return header.get("format") if isinstance(header, dict) else None


def _unpack(archive: zipfile.ZipFile, name: str, kind: str, latest: int) -> tuple[dict[str, Any], Arrays]:
    header = json.loads(archive.read("header.json"))
    if _format(header) != f"gym-transfer/{kind}":
        raise FileFormatError(f"{name} holds {_format(header)!r}, not 'gym-transfer/{kind}'")
    if header["version"] not in range(1, latest + 1):
        raise NewerFormatError(
            f"{name} has format version {header['version']!r}, newer than the {latest} that this "
            "gym-transfer reads; upgrade gym-transfer"
        )
    members = [member for member in archive.namelist() if member != "header.json"]
    return header, {member.removesuffix(".npy"): _array(archive.read(member)) for member in members}


def _array(data: bytes) -> np.ndarray:
    # np.load would allocate whatever shape the header claims before it notices that the data is missing.
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if math.prod(shape) * dtype.itemsize != len(data) - stream.tell():
        raise ValueError(f"an array of shape {shape} does not match its data")
    return np.load(io.BytesIO(data), allow_pickle=False)


def keys_to_json(keys: Iterable[Hashable]) -> list[Any]:
    """Write state keys as JSON values: tuples as lists, bytes as ``{"hex": ...}``."""
    values: list[Any] = []
    for key in keys:
        if isinstance(key, tuple):
            values.append(keys_to_json(key))
        elif isinstance(key, bytes):
            values.append({"hex": key.hex()})
        else:
            values.append(key)
    return values


def keys_from_json(values: Iterable[Any]) -> tuple[Hashable, ...]:
    """Invert `keys_to_json`."""
    keys: list[Hashable] = []
    for value in values:
        if isinstance(value, list):
            keys.append(keys_from_json(value))
        elif isinstance(value, dict):
            keys.append(bytes.fromhex(value["hex"]))
        else:
            keys.append(value)
    return tuple(keys)


def nest(data: bytes) -> np.ndarray:
    """Return the bytes of one file as an array, which another file can hold."""
    return np.frombuffer(data, np.uint8)
