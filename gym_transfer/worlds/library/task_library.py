"""A store of solved tasks, to start new ones from."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import filelock
import numpy as np
from numpy.typing import ArrayLike

from gym_transfer import storage
from gym_transfer.mdp import FiniteMDP
from gym_transfer.similarity.many import Measure, task_distances
from gym_transfer.states import KeyFunction
from gym_transfer.transfer.matching import TransferMethod
from gym_transfer.transfer.ranking import rank_sources
from gym_transfer.worlds.base import World
from gym_transfer.worlds.library.priors import Dynamics, TakesPriors
from gym_transfer.worlds.library.stored_task import StoredTask
from gym_transfer.worlds.library.stored_world import StoredWorld, weigh
from gym_transfer.worlds.registry import load_world
from gym_transfer.worlds.reports import Evidence

_HEADER = {"format": "gym-transfer/library", "version": 1}
# A name may have so many bytes once it is quoted, which leaves room for the rest of its file's name.
_LONGEST_NAME = 200


def _stamp(file: str) -> tuple[int, int, int]:
    """A value that changes when the file is replaced."""
    status = os.stat(file)
    return status.st_ino, status.st_size, status.st_mtime_ns


class RankedTask(NamedTuple):
    """A task's name in the library, its score as in `rank_sources`, and the target table that it yields."""

    name: str
    score: float
    q: np.ndarray


class TaskLibrary:
    """Named tasks with their tables, and learned worlds, in a folder that several processes may add to at once.

    ``library[name]`` is a `StoredTask` or a `StoredWorld`. A damaged entry raises `FileFormatError` there; all that
    looks at the whole library passes it over with a warning. The tasks may differ in their states, but not in their
    number of actions. Learned worlds have no table, so only `match` and `recognize` look at them.

    Args:
        path: The folder, which is made if it is missing. Without one, the library lives in memory.
        state_key: The function of your own that the tasks were learned with, which no file holds. Only their tables'
            ``predict`` needs it.

    >>> library = TaskLibrary()
    >>> library.add("short", FiniteMDP.from_arrays([[[0, 1]], [[0, 1]]], [[5], [0]], terminal=[1]))
    >>> library.names, library["short"].q.tolist()
    (['short'], [[5.0], [0.0]])
    """

    state_key: KeyFunction | None = None  # a pickle of 0.2.0 has none of its own

    def __init__(self, path: storage.PathLike | None = None, *, state_key: KeyFunction | None = None) -> None:
        self.path = None if path is None else storage.as_path(path).absolute()
        self.state_key = state_key
        self._held: dict[str, tuple[object, Any]] = {}  # each with the stamp of the file that it came from
        if self.path is not None:
            self._open(self.path)

    def _open(self, path: Path) -> None:
        index = path / "library.json"
        names = storage.visible_files(path)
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

    def _usual_file(self, name: str) -> str:
        """The name can be read back even from a damaged file, and the digest tells ``a`` from ``A`` on any disk."""
        digest = hashlib.sha256(name.encode()).hexdigest()[:8]
        return f"{self.path}{os.sep}task.{quote(name, safe='')}.{digest}.npz"

    def _listed_files(self) -> dict[str, str]:
        """The file of each name in the folder."""
        files = {}
        for file in sorted(os.listdir(self.path)):
            if file.startswith("task.") and file.endswith(".npz"):
                quoted_name = file.removeprefix("task.").rsplit(".", 2)[0]
                files[unquote(quoted_name)] = f"{self.path}{os.sep}{file}"
        return files

    def _find_file(self, name: object) -> str | None:
        """The file of a task, if there is one. A file that was renamed by hand holds the task of its new name."""
        if not isinstance(name, str):
            return None
        usual = self._usual_file(name)
        if os.path.isfile(usual):
            return usual
        return self._listed_files().get(name)

    def _lock(self) -> AbstractContextManager[Any]:
        if self.path is None:
            return nullcontext()
        return filelock.FileLock(self.path / ".lock")

    @property
    def names(self) -> list[str]:
        """The tasks' names, sorted."""
        if self.path is None:
            return sorted(self._held)
        return sorted(self._listed_files())

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, name: object) -> bool:
        if self.path is None:
            return isinstance(name, str) and name in self._held
        return self._find_file(name) is not None

    def __getitem__(self, name: str) -> Any:
        missing = KeyError(f"the library has no task {name!r}")
        if self.path is None:
            if name not in self:
                raise missing
            return self._held[name][1]

        file = self._find_file(name)
        if file is None:
            raise missing
        try:
            stamp = _stamp(file)
            if name not in self._held or self._held[name][0] != stamp:
                self._held[name] = (stamp, self._read(file))
        except FileNotFoundError:  # another process has just removed it
            raise missing from None
        return self._held[name][1]

    def _read(self, file: str) -> StoredTask | StoredWorld:
        if storage.kind_of(file) != "task":
            return StoredWorld(load_world(file))
        return storage.load(file, "task", partial(StoredTask.from_parts, state_key=self.state_key))

    def _tasks(self) -> dict[str, StoredTask]:
        return {name: entry for name, entry in self.items() if isinstance(entry, StoredTask)}

    def items(self) -> Iterator[tuple[str, Any]]:
        """Each name with its task, but for the damaged ones."""
        for name in self.names:
            try:
                yield name, self[name]
            except (storage.FileFormatError, KeyError) as error:
                warnings.warn(
                    f"task {name!r} is left out: {error}; remove it, or add it with replace=True", stacklevel=3
                )

    def add(
        self,
        name: str,
        task: FiniteMDP | World,
        q: ArrayLike | None = None,
        *,
        replace: bool = False,
        experience: bool = True,
    ) -> None:
        """Store a task or a learned world as it is now.

        Args:
            name: Any text, up to about 200 letters.
            task: Its MDP, or the world that an agent learned of it.
            q: Its table. The default is the optimal one at a discount of 0.95. Of the worlds, only a
                `WorldModel` takes one.
            replace: Allow a name that is taken.
            experience: Whether a `LearnedWorld` keeps its observations, as in its own ``save``.
        """
        if not isinstance(name, str) or not 0 < len(quote(name, safe="")) <= _LONGEST_NAME:
            raise ValueError(f"name must be a text of 1 to about {_LONGEST_NAME} letters, got {name!r}")
        entry: StoredTask | StoredWorld
        if isinstance(task, TakesPriors) or not isinstance(task, World):
            entry = StoredTask.of(task, q)
        elif q is not None:
            raise ValueError(f"a {type(task).__name__} is stored without a table; store its to_mdp() with one")
        else:
            entry = StoredWorld(task if experience else task.without_experience())
        with self._lock():
            if name in self and not replace:
                raise ValueError(f"the library has a task {name!r} already; choose another name, or pass replace=True")
            if isinstance(entry, StoredTask):
                self._check_actions(name, entry.mdp.n_actions)
            self._store(name, entry)

    def _check_actions(self, name: str, n_actions: int) -> None:
        for other_name, other in self.items():
            if other_name == name or isinstance(other, StoredWorld):
                continue
            if other.mdp.n_actions != n_actions:
                raise ValueError(
                    f"{name!r} has {n_actions} actions, but {other_name!r} has {other.mdp.n_actions}; tasks with "
                    "another action space need a library of their own"
                )
            return  # all the others agree with each other, so one is enough

    def _store(self, name: str, task: StoredTask | StoredWorld) -> None:
        stamp = None
        if self.path is not None:
            file = self._find_file(name) or self._usual_file(name)
            if isinstance(task, StoredWorld):
                task.world().save(file)
            else:
                storage.save(file, "task", *task.to_parts())
            stamp = _stamp(file)
        self._held[name] = (stamp, task)  # unlike the file, this keeps a state_key of the user's

    def remove(self, name: str) -> None:
        """Delete a task, damaged or not."""
        with self._lock():
            if name not in self:
                raise KeyError(f"the library has no task {name!r}")
            self._held.pop(name, None)
            file = None if self.path is None else self._find_file(name)
            if file is not None:
                os.remove(file)

    def rank(self, target: FiniteMDP, method: TransferMethod = "state-act", **options: Any) -> list[RankedTask]:
        """All tasks as sources for a known ``target``, the most promising first. `rank_sources` has the arguments."""
        tasks = self._tasks()
        if not tasks:
            raise ValueError("the library holds no task to rank; add one first")
        names = list(tasks)
        mdps = [task.mdp for task in tasks.values()]
        tables = [task.q for task in tasks.values()]
        ranked = rank_sources(mdps, tables, target, method, **options)
        return [RankedTask(names[entry.source], entry.score, entry.q) for entry in ranked]

    def distances(self, measure: Measure = "kantorovich", **options: Any) -> np.ndarray:
        """`task_distances` between all tasks, in the order of `names`; NaN for a damaged or a learned one."""
        names = self.names
        tasks = self._tasks()
        whole = np.flatnonzero([name in tasks for name in names])
        mdps = [tasks[names[place]].mdp for place in whole]
        matrix = np.full((len(names), len(names)), np.nan)
        matrix[np.ix_(whole, whole)] = task_distances(mdps, measure, **options)
        return matrix

    def dynamics(self, world: TakesPriors) -> dict[str, Dynamics]:
        """What follows each state and action, in each task that has the spaces of ``world``."""
        tasks = self._tasks()
        misfits = [name for name, task in tasks.items() if not task.fits(world)]
        if misfits:
            problem = (
                f"{len(misfits)} of the library's {len(tasks)} tasks, {misfits[0]!r} among them, have other spaces or "
                f"another state_key than {world.codec.observation_space} and {world.codec.action_space}"
            )
            if len(misfits) == len(tasks):
                raise ValueError(f"{problem}; on our grids, observation='cell' gives maps of one size the same states")
            warnings.warn(f"{problem}, and are left out", stacklevel=3)
        return {name: task.dynamics for name, task in tasks.items() if task.fits(world)}

    def match(self, world: Any) -> dict[str, float]:
        """For a target known only by a few steps, return each entry's log-likelihood of those, the best first.

        Args:
            world: A `WorldModel` that holds the steps, which is compared with the tasks. Or `Trajectories` or a list
                of observations, which are compared with the learned worlds of their spaces.
        """
        if not isinstance(world, TakesPriors):
            return {name: evidence.log_likelihood for name, evidence in self._weigh(world).items()}
        scores = world.log_likelihoods(self.dynamics(world))
        return dict(sorted(scores.items(), key=lambda item: -item[1]))

    def recognize(self, seen: Any) -> str | None:
        """Return the name of the learned world that `Trajectories` or a list of observations most likely come from.

        It is None if each world finds more than a fifth of the observations unfamiliar, or the actions unlike its own.
        Worlds are told apart only by what was seen: a picture of the whole map tells it at once, and a position only
        where another map has a wall.
        """
        return next((name for name, evidence in self._weigh(seen).items() if evidence.is_plausible), None)

    def _weigh(self, seen: Any) -> dict[str, Evidence]:
        entries = dict(self.items())
        worlds = {name: entry for name, entry in entries.items() if isinstance(entry, StoredWorld)}
        if entries and not worlds:
            raise TypeError(f"the library holds no learned world, so pass a WorldModel; got {seen!r:.200}")
        return weigh(worlds, seen)

    def __repr__(self) -> str:
        return f"TaskLibrary({len(self)} tasks, in {self.path or 'memory'})"
