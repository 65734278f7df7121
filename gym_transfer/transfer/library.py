"""A store of solved tasks, to start new ones from."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import filelock
import numpy as np
from numpy.typing import ArrayLike

from gym_transfer import storage
from gym_transfer.mdp import FiniteMDP
from gym_transfer.similarity.many import Measure, task_distances
from gym_transfer.transfer.entry import StoredTask
from gym_transfer.transfer.matching import TransferMethod
from gym_transfer.transfer.ranking import rank_sources
from gym_transfer.transfer.recognition import Recognizer
from gym_transfer.world.model import Dynamics, WorldModel, check_world

_HEADER = {"format": "gym-transfer/library", "version": 1}
_LONGEST_NAME = 200  # bytes, once quoted for a file name


class RankedTask(NamedTuple):
    """A task's name in the library, its score as in `rank_sources`, and the target table that it yields."""

    name: str
    score: float
    q: np.ndarray


class TaskLibrary:
    """Named tasks with their tables, in a folder that several processes may add to at once.

    ``library[name]`` is a `StoredTask`. A damaged entry raises `FileFormatError` there; all that looks at the whole
    library passes it over with a warning. The tasks may differ in their states, but not in their number of actions.

    Args:
        path: The folder, which is made if it is missing. Without one, the library lives in memory.

    >>> library = TaskLibrary()
    >>> library.add("short", FiniteMDP.from_arrays([[[0, 1]], [[0, 1]]], [[5], [0]], terminal=[1]))
    >>> library.names, library["short"].q.tolist()
    (['short'], [[5.0], [0.0]])
    """

    def __init__(self, path: storage.PathLike | None = None) -> None:
        self.path = None if path is None else storage.as_path(path).absolute()
        self._held: dict[str, tuple[object, StoredTask]] = {}  # each with the mark of the file that it came from
        if self.path is not None:
            self._open(self.path)

    def _open(self, path: Path) -> None:
        index = path / "library.json"
        names = [name for name in os.listdir(path) if not name.startswith(".")] if path.exists() else []
        if not names:
            storage.write_atomically(index, json.dumps(_HEADER).encode())
        elif index.name not in names:
            raise FileExistsError(f"{path} holds files, but no task library; choose a new or empty folder")
        try:
            known = json.loads(index.read_bytes()) == _HEADER
        except ValueError:
            known = False
        if not known:
            raise storage.FileFormatError(f"{index} is damaged, foreign or from a newer gym-transfer")

    def _file(self, name: str) -> str:
        """The name can be read back even from a damaged file, and the digest tells ``a`` from ``A`` on any disk."""
        return f"{self.path}{os.sep}task.{quote(name, safe='')}.{hashlib.sha256(name.encode()).hexdigest()[:8]}.npz"

    def _lock(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.path is None else filelock.FileLock(self.path / ".lock")

    @property
    def names(self) -> list[str]:
        """The tasks' names, sorted."""
        if self.path is None:
            return sorted(self._held)
        files = (name for name in os.listdir(self.path) if name.startswith("task.") and name.endswith(".npz"))
        return sorted({unquote(name[5:].rsplit(".", 2)[0]) for name in files})

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self._held if self.path is None else os.path.isfile(self._file(name)))

    def __getitem__(self, name: str) -> StoredTask:
        try:
            if self.path is not None:
                status = os.stat(file := self._file(name))
                mark = status.st_ino, status.st_size, status.st_mtime_ns
                if name not in self._held or self._held[name][0] != mark:
                    self._held[name] = mark, storage.load(file, "task", StoredTask.from_parts)
            return self._held[name][1]
        except (FileNotFoundError, KeyError, TypeError):
            raise KeyError(f"the library has no task {name!r}") from None

    def items(self) -> Iterator[tuple[str, StoredTask]]:
        """Each name with its task, but for the damaged ones."""
        for name in self.names:
            try:
                yield name, self[name]
            except (storage.FileFormatError, KeyError) as error:
                warnings.warn(
                    f"task {name!r} is left out: {error}; remove it, or add it with replace=True", stacklevel=3
                )

    def add(
        self, name: str, task: FiniteMDP | WorldModel, q: ArrayLike | None = None, *, replace: bool = False
    ) -> None:
        """Store a task as it is now.

        Args:
            name: Any text, up to about 200 letters.
            task: Its MDP, or the model that an agent learned of it.
            q: Its table. The default is the optimal one at a discount of 0.95.
            replace: Allow a name that is taken.
        """
        if not isinstance(name, str) or not 0 < len(quote(name, safe="")) <= _LONGEST_NAME:
            raise ValueError(f"name must be a text of 1 to about {_LONGEST_NAME} letters, got {name!r}")
        entry = StoredTask.of(task, q)
        with self._lock():
            if name in self and not replace:
                raise ValueError(f"the library has a task {name!r} already; choose another name, or pass replace=True")
            other, known = next(((n, one.mdp) for n, one in self.items() if n != name), (name, entry.mdp))
            if known.n_actions != entry.mdp.n_actions:
                raise ValueError(
                    f"{name!r} has {entry.mdp.n_actions} actions, but {other!r} has {known.n_actions}; tasks with "
                    "another action space need a library of their own"
                )
            if self.path is None:
                self._held[name] = None, entry
            else:
                storage.save(self._file(name), "task", *entry.to_parts())

    def remove(self, name: str) -> None:
        """Delete a task, damaged or not."""
        with self._lock():
            if name not in self:
                raise KeyError(f"the library has no task {name!r}")
            self._held.pop(name, None)
            if self.path is not None:
                os.remove(self._file(name))

    def rank(self, target: FiniteMDP, method: TransferMethod = "state-act", **options: Any) -> list[RankedTask]:
        """All tasks as sources for a known ``target``, the most promising first. `rank_sources` has the arguments."""
        if not (tasks := dict(self.items())):
            raise ValueError("the library holds no task to rank; add one first")
        names, mdps, tables = list(tasks), [x.mdp for x in tasks.values()], [x.q for x in tasks.values()]
        ranked = rank_sources(mdps, tables, target, method, **options)
        return [RankedTask(names[one.source], one.score, one.q) for one in ranked]

    def distances(self, measure: Measure = "kantorovich", **options: Any) -> np.ndarray:
        """`task_distances` between all tasks, in the order of `names`; NaN for a damaged one."""
        names, tasks = self.names, dict(self.items())
        places, matrix = np.flatnonzero([name in tasks for name in names]), np.full((len(names), len(names)), np.nan)
        matrix[np.ix_(places, places)] = task_distances([tasks[names[at]].mdp for at in places], measure, **options)
        return matrix

    def dynamics(self, world: WorldModel) -> dict[str, Dynamics]:
        """What follows each state and action, in each task that has the spaces of ``world``."""
        tasks = dict(self.items())
        misfits = [name for name, task in tasks.items() if not task.fits(world)]
        if misfits:
            problem = (
                f"{len(misfits)} of the library's {len(tasks)} tasks, {misfits[0]!r} among them, have other spaces or "
                f"another state_key than {world.observation_space} and {world.action_space}"
            )
            if len(misfits) == len(tasks):
                raise ValueError(f"{problem}; on our grids, observation='cell' gives maps of one size the same states")
            warnings.warn(f"{problem}, and are left out", stacklevel=3)
        return {name: task.dynamics for name, task in tasks.items() if task.fits(world)}

    def match(self, world: WorldModel) -> dict[str, float]:
        """For a target known only by the steps in ``world``: each task's log-likelihood of those, the best first."""
        scores: Any = Recognizer(self.dynamics(check_world(world))).catch_up(world).scores  # type: ignore[arg-type]
        return dict(sorted(scores.items(), key=lambda item: -item[1]))

    def __repr__(self) -> str:
        return f"TaskLibrary({len(self)} tasks, in {self.path or 'memory'})"
