"""The files that a job's result may depend on: the user's source, and what the job reads."""

import hashlib
import os
import platform
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import importlib_metadata

import gym_transfer

_PACKAGE = Path(gym_transfer.__file__).parent
# A file of more bytes than this is known by its size and its time, and not by its contents.
_LARGEST_READ = 2**26


@cache
def _libraries() -> tuple[str, ...]:
    """The folders whose files are not the user's."""
    folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")]
    folders += [
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(_PACKAGE),
        "/proc",
        "/sys",
        "/etc",
        "/usr/share",
    ]
    return tuple(os.path.join(folder, "") for folder in [*folders, os.path.expanduser("~/.cache")])


def _is_users_file(path: str) -> bool:
    return not path.startswith(_libraries()) and "__pycache__" not in path and os.path.isfile(path)


def is_users(module: str | None) -> bool:
    """Whether the named module is the user's own, and not part of Python, of a library or of ours."""
    if module not in sys.modules or module == "__main__":
        return True
    path = vars(sys.modules[module]).get("__file__")
    return isinstance(path, str) and _is_users_file(os.path.abspath(path))


def source_files() -> set[str]:
    """The files of the user's modules that are loaded."""
    files = set()
    for module in list(sys.modules.values()):
        path = getattr(module, "__dict__", {}).get("__file__")
        # Most modules are libraries', and the first test spares them a look at the disk.
        if isinstance(path, str) and not path.startswith(_libraries()) and _is_users_file(os.path.abspath(path)):
            files.add(os.path.abspath(path))
    return files


def stamp(path: str) -> str | None:
    """A value that changes when the file does; None if there is no such file."""
    try:
        status = os.stat(path)
        if status.st_size > _LARGEST_READ:
            return f"{status.st_size} {status.st_mtime_ns}"
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    except OSError:
        return None


@cache
def library_stamp() -> str:
    """Our version, with a digest of our source, which a clone may change under the same number."""
    stamps = repr([stamp(str(path)) for path in sorted(_PACKAGE.rglob("*.py"))])
    return f"{gym_transfer.__version__}+{hashlib.sha256(stamps.encode()).hexdigest()[:8]}"


@dataclass
class Touched:
    """The user's files that a job read or imported, and those that it wrote, which are no inputs.

    ``versions`` has those of the libraries that were loaded where it ran.
    """

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    versions: dict[str, str] = field(default_factory=dict)


_watching: list[Touched] = []


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _watching:
        return
    file, _, flags = arguments[:3]
    if isinstance(file, int):  # a descriptor of a file that is open already
        return
    path = os.path.abspath(os.fsdecode(file))
    for touched in _watching:
        if flags & (os.O_WRONLY | os.O_RDWR):
            touched.written.add(path)
        else:
            touched.read.add(path)


@cache
def _listen() -> None:
    sys.addaudithook(_audit)  # which can never be removed, so it is added once


@contextmanager
def watch() -> Iterator[Touched]:
    """Note the files that Python opens meanwhile."""
    _listen()
    touched = Touched()
    _watching.append(touched)
    try:
        yield touched
    finally:
        _watching.pop()
    touched.read = set(filter(_is_users_file, touched.read)) | _sources(len(sys.modules))
    touched.versions = _versions(len(sys.modules))


@cache
def _distributions() -> Mapping[str, list[str]]:
    return importlib_metadata.packages_distributions()  # that of Python 3.10 misses NumPy and many others


@cache
def installed_version(name: str) -> str | None:
    """The version of Python or of an installed distribution, or None if there is none of that name."""
    if name == "python":
        return platform.python_version()
    try:
        return importlib_metadata.version(name)
    except importlib_metadata.PackageNotFoundError:
        return None


@cache
def _versions(n_modules: int) -> dict[str, str]:
    """The versions of Python and of the loaded libraries, found again only when there are more modules."""
    names = {name for module in list(sys.modules) for name in _distributions().get(module, ())}
    versions = {name: installed_version(name) for name in ["python", *sorted(names)]}
    return {name: version for name, version in versions.items() if version is not None}


@cache
def _sources(n_modules: int) -> set[str]:
    """`source_files`, found again only when there are more modules."""
    return source_files()
