"""A run's folder: which results in it may be reused, and storing new ones."""

import hashlib
import json
import os
import re
import shutil
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from gym_transfer import storage
from gym_transfer.experiments.jobs import inputs, upgrade
from gym_transfer.experiments.jobs.fingerprint import Fingerprints
from gym_transfer.experiments.jobs.workers import Done, Job, Result

_FORMAT = "gym-transfer/run"
_FORMAT_VERSION = 2
_EARLIER = "earlier"


class StaleResultsWarning(UserWarning):
    """Stored results were reused, since their own code is as it was, but something around it has changed.

    ``jobs`` names them all.
    """

    def __init__(self, message: str, jobs: Collection[str] = ()) -> None:
        super().__init__(message)
        self.jobs = list(jobs)


def abbreviate(names: Collection[str], most: int = 20) -> str:
    """Return the first names and the number of the others, for a message."""
    text = ", ".join(list(names)[:most])
    if len(names) > most:
        text += f" and {len(names) - most} more"
    return text


def read_config(out: Path) -> dict[str, Any]:
    """Read a folder's ``config.json``.

    Its ``jobs`` names every job that was asked for, with what 0.1.0 noted of its arguments, or else None.
    Its ``versions`` holds the ``version`` that each job was last asked for in.
    """
    try:
        config = json.loads((out / "config.json").read_bytes())
        if config["format"] == _FORMAT and config["version"] in (1, _FORMAT_VERSION):
            return {"jobs": dict(config["jobs"]), "versions": dict(config.get("versions", {}))}
    except (ValueError, KeyError, TypeError):
        pass
    raise storage.FileFormatError(f"{out / 'config.json'} is damaged, foreign or from a newer gym-transfer")


def write_config(out: Path, config: Mapping[str, Any]) -> None:
    """Invert `read_config`."""
    text = json.dumps({"format": _FORMAT, "version": _FORMAT_VERSION, **config})
    storage.write_atomically(out / "config.json", text.encode())


@contextmanager
def claim(out: Path) -> Iterator[dict[str, Any]]:
    """Have a run's folder, or a new one, to ourselves. Yields its configuration."""
    names = storage.visible_files(out)
    if names and "config.json" not in names:
        raise FileExistsError(f"{out} holds files that are not this run's; choose a new or empty folder")
    out.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(out / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise FileExistsError(f"another run is using {out}; wait for it, or choose another folder") from None
    with held:
        if (out / "config.json").exists():
            yield read_config(out)
        else:
            yield {"jobs": {}, "versions": {}}


def _path(out: Path, name: str, version: str | None) -> Path:
    identity = name if version is None else repr((name, version))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
    readable_name = re.sub(r"[^A-Za-z0-9+=.-]", "_", name)[:80]
    return out / "jobs" / f"{readable_name}.{digest}.npz"


def read_result(out: Path, name: str, version: str | None) -> storage.Parts | None:
    """A job's stored header and result, if it has a whole one."""
    try:
        return storage.load(_path(out, name, version), "result", lambda head, arrays: storage.Parts(head, dict(arrays)))
    except FileNotFoundError:
        return None
    except storage.NewerFormatError:
        raise
    except storage.FileFormatError as error:
        warnings.warn(f"job {name!r} counts as not run, since {error}", stacklevel=4)
        return None


def _relative(path: str, folder: Path) -> str:
    """Return a path as seen from a folder, so that both can move together. On Windows they may lie on two drives."""
    try:
        return os.path.relpath(path, folder)
    except ValueError:
        return path


class _Changes(NamedTuple):
    """What has changed since a result was stored: in the job's own code and inputs, and elsewhere."""

    to_the_job: list[str]
    around_it: list[str]


def _reasons(changes: Mapping[str, list[str]]) -> str:
    return abbreviate(dict.fromkeys(reason for reasons in changes.values() for reason in reasons), 5)


class Folder:
    """The results of ``jobs`` in a claimed folder. A result's header tells what it was made from."""

    def __init__(self, out: Path, config: dict[str, Any], jobs: Mapping[str, Job], version: str | None) -> None:
        self.out = out
        self.config = config
        self.jobs = jobs
        self.version = version
        plain = Fingerprints(deep=False)
        deep = Fingerprints(deep=True)
        self._identity = {name: plain(job).digest for name, job in jobs.items()}
        self._code = {name: deep(job) for name, job in jobs.items()}
        self._earlier_fingerprints = [
            upgrade.PickleFingerprints(deep=False),
            upgrade.FingerprintsWithoutCodecs(deep=False),
        ]
        self._sources = inputs.source_files()
        self._script = os.path.abspath(getattr(sys.modules["__main__"], "__file__", ""))
        self._stamp = cache(inputs.stamp)
        # The stamps are taken now and cached, so that a file which is edited during the run counts as changed later.
        for path in self._sources.union(*(code.files for code in self._code.values())):
            self._stamp(path)

    def reuse(self, redo: Collection[str]) -> dict[str, Result]:
        """The finished jobs that are not to be run again. All jobs become part of the folder."""
        results = {}
        outdated: dict[str, list[str]] = {}
        doubted: dict[str, list[str]] = {}
        for name in self.jobs:
            stored = None if name in redo else read_result(self.out, name, self.version)
            if stored is None:
                continue
            if not self._is_same_job(name, stored.header):
                raise FileExistsError(
                    f"{self.out} holds the results of another configuration ({name!r} had another function or other "
                    "arguments); choose another folder or version=, or replace them with redo="
                )
            changes = self._changes(name, stored.header)
            if changes.to_the_job:
                outdated[name] = changes.to_the_job
                continue
            results[name] = stored.arrays
            if changes.around_it:
                doubted[name] = changes.around_it
        self.config["jobs"] = dict.fromkeys(self.jobs) | self.config["jobs"]
        self.config["versions"] |= dict.fromkeys(self.jobs, self.version)
        write_config(self.out, self.config)
        self._tell(outdated, doubted)
        return results

    def _tell(self, outdated: dict[str, list[str]], doubted: dict[str, list[str]]) -> None:
        # Without a registry, a warning is shown each time, and not only the first in a notebook.
        if outdated:
            message = (
                f"running {len(outdated)} jobs again ({abbreviate(outdated)}) after a change to {_reasons(outdated)}. "
                f"Their old results are kept in {self.out / _EARLIER}"
            )
            warnings.warn_explicit(message, UserWarning, __file__, 0, __name__)
        if doubted:
            message = (
                f"reusing {len(doubted)} results in {self.out} ({abbreviate(doubted)}) from before a change to "
                f"{_reasons(doubted)}. If that can change them, run again with redo=True (--redo) or a new version="
            )
            warnings.warn_explicit(StaleResultsWarning(message, doubted), StaleResultsWarning, __file__, 0, __name__)

    def _is_same_job(self, name: str, header: Mapping[str, Any]) -> bool:
        """Whether a stored result came from the same function and arguments, whichever release stored it."""
        job = self.jobs[name]
        if "identity" not in header:
            return upgrade.fits_version_1(self.config["jobs"].get(name), job)
        if header["identity"] == self._identity[name]:
            return True
        return any(header["identity"] == earlier(job).digest for earlier in self._earlier_fingerprints)

    def _changes(self, name: str, header: Mapping[str, Any]) -> _Changes:
        if "identity" not in header:
            return _Changes([], ["gym-transfer (from 0.1.0)"])
        versions = header.get("versions", {}).items()
        upgrades = [
            f"{each} (from {old})" for each, old in versions if inputs.installed_version(each) not in (old, None)
        ]
        if header["library"] != inputs.library_stamp():
            upgrades.append(f"gym-transfer (from {header['library']})")
        # The digest of the code also covers objects of the libraries, so after an upgrade it tells nothing.
        has_same_code = header["code"] == self._code[name].digest
        changes = _Changes([], list(upgrades))
        for relative_path, stamp in header["files"].items():
            path = os.path.abspath(self.out / relative_path)
            if self._stamp(path) == stamp:
                continue
            # A script also holds what is done with the results. A file that is gone may merely have moved.
            is_harmless = self._stamp(path) is None or (path == self._script and has_same_code)
            (changes.around_it if is_harmless else changes.to_the_job).append(path)
        if not (has_same_code or changes.to_the_job or upgrades):
            changes.to_the_job.append("their code, or a value that it uses")
        return changes

    def store(self, name: str, done: Done) -> None:
        """Write a job's result. One that it replaces is kept, under a number of its own."""
        paths = (self._sources | self._code[name].files | done.touched.read) - done.touched.written
        files = {}
        for path in paths:
            stamp = self._stamp(path)
            if stamp is not None:
                files[_relative(path, self.out)] = stamp
        header = {
            "name": name,
            "identity": self._identity[name],
            "code": self._code[name].digest,
            "library": inputs.library_stamp(),
            "versions": done.touched.versions,
            "files": files,
        }
        target = _path(self.out, name, self.version)
        if target.exists():
            (self.out / _EARLIER).mkdir(exist_ok=True)
            names = (self.out / _EARLIER / f"{target.stem}.{number}.npz" for number in count(1))
            shutil.copy2(target, next(free for free in names if not free.exists()))
        storage.save(target, "result", header, done.result)
