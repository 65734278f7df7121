"""Run many independent jobs in parallel, store each as it ends, and resume after any interruption."""

import hashlib
import inspect
import json
import random
import re
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from gym_transfer import _checks, storage

Result = dict[str, np.ndarray]
Job = Callable[[], Mapping[str, Any]]
_Outcomes = Generator[tuple[str, Result | str], None, None]  # a name, and its result or why there is none

_ONE_AT_A_TIME = threading.RLock()


class JobsFailed(RuntimeError):
    """Some jobs failed. ``failures`` maps their names to the reasons, and ``results`` holds all the others."""

    def __init__(self, failures: dict[str, str], results: dict[str, Result]) -> None:
        names = ", ".join(list(failures)[:20]) + (", ..." if len(failures) > 20 else "")
        first = next(iter(failures.values()))
        super().__init__(f"{len(failures)} failed ({names}); {len(results)} finished and are kept. The first:\n{first}")
        self.failures, self.results = failures, results


@contextmanager
def isolated() -> Iterator[None]:
    """Run on one thread and alone in this process, then put back the global random state, which SB3 reseeds.

    The number of threads changes floating-point sums, and so would let results depend on the number of workers.
    """
    with _ONE_AT_A_TIME, threadpool_limits(1), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


def _execute(name: str, job: Job) -> tuple[str, Result | str]:
    try:
        with isolated():
            returned = job()
        if not isinstance(returned, Mapping):
            raise TypeError(f"a job must return a dict of numbers or arrays, got {type(returned).__name__}")
        result = {key: np.asarray(value) for key, value in returned.items()}
        for key, value in result.items():
            if not isinstance(key, str) or value.dtype.hasobject:
                raise TypeError(f"a result needs string keys and numbers, strings or arrays; {key!r} is not that")
        return name, result
    except Exception:
        return name, traceback.format_exc()


def _locally(jobs: Mapping[str, Job], n_jobs: int) -> _Outcomes:
    left = dict(jobs)
    try:
        with joblib.parallel_config("loky", inner_max_num_threads=1):
            pool = joblib.Parallel(n_jobs, batch_size=1, return_as="generator_unordered")
            for name, outcome in pool(joblib.delayed(_execute)(name, job) for name, job in jobs.items()):
                del left[name]
                yield name, outcome
    except BrokenExecutor as error:
        if len(jobs) == 1:
            yield next(iter(jobs)), f"its worker process died: {error}"
            return
        # A dead worker takes the pool with it. Running the jobs that it may have held alone finds the one to blame.
        suspects = list(left)[: 3 * n_jobs]
        for name in suspects:
            yield from _locally({name: left.pop(name)}, n_jobs)
        yield from _locally(left, n_jobs)


def _on_cluster(jobs: Mapping[str, Job], scheduler: str) -> _Outcomes:
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise ImportError("a scheduler needs Dask: pip install distributed, or install the dask extra") from error
    with Client(scheduler, set_as_default=False) as client:
        names = {client.submit(_execute, name, job, pure=False): name for name, job in jobs.items()}
        for future in as_completed(list(names), loop=client.loop):
            name = names.pop(future)
            yield future.result() if future.status in ("finished", "lost") else (name, f"Dask lost it: {future!r}")


def _describe(value: Any, seen: tuple[Any, ...] = ()) -> Any:
    """JSON that changes when a job does: its function, that function's code and what it captured, its arguments."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, partial):
        return [_describe(part, seen) for part in (value.func, value.args, value.keywords)]
    if isinstance(value, list | tuple):
        return [_describe(part, seen) for part in value]
    if isinstance(value, Mapping):
        return {str(key): _describe(part, seen) for key, part in value.items()}
    if not inspect.isfunction(value):
        return repr(float(value)) if isinstance(value, float) else joblib.hash(value)
    if value.__module__.startswith("gym_transfer.") or value in seen:
        return value.__qualname__
    try:
        code = inspect.getsource(value)
    except OSError:
        code = value.__code__.co_code.hex()
    used = inspect.getclosurevars(value)
    constants = {name: x for name, x in used.globals.items() if isinstance(x, int | float | str | tuple)}
    captured = [value.__defaults__, value.__kwdefaults__, used.nonlocals, constants]
    return [value.__qualname__, _digest(code), _describe(captured, (*seen, value))]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _path(out: Path, name: str) -> Path:
    return out / "jobs" / f"{re.sub(r'[^A-Za-z0-9+=.-]', '_', name)[:80]}.{_digest(name)}.npz"


def _read_config(out: Path) -> dict[str, Any]:
    try:
        config = json.loads((out / "config.json").read_bytes())
        if (config["format"], config["version"]) == ("gym-transfer/run", 1):
            return dict(config["jobs"])
    except (ValueError, KeyError, TypeError):
        pass
    raise storage.FileFormatError(f"{out / 'config.json'} is damaged, foreign or from a newer gym-transfer")


def _claim(out: Path, jobs: Mapping[str, Any]) -> None:
    wanted = {name: _describe(job) for name, job in jobs.items()}
    if (out / "config.json").exists():
        found = _read_config(out)
        if different := [name for name in wanted | found if wanted.get(name) != found.get(name)]:
            raise FileExistsError(
                f"{out} holds the results of another configuration ({different[0]!r} differs); "
                "choose another folder, or delete this one"
            )
    elif out.exists() and any(not path.name.startswith(".") for path in out.iterdir()):
        raise FileExistsError(f"{out} holds files that are not this run's; choose a new or empty folder")
    else:
        config = {"format": "gym-transfer/run", "version": 1, "jobs": wanted}
        storage.write_atomically(out / "config.json", json.dumps(config).encode())


def load_results(out: storage.PathLike) -> dict[str, Result]:
    """The finished jobs in a folder that `run_jobs` wrote, by name."""
    paths = {name: _path(Path(out), name) for name in _read_config(Path(out))}
    return {
        name: storage.load(path, "result", lambda _, arrays: dict(arrays))
        for name, path in paths.items()
        if path.exists()
    }


def run_jobs(
    jobs: Mapping[str, Job],
    out: storage.PathLike | None = None,
    *,
    n_jobs: int = -1,
    scheduler: str | None = None,
    progress: bool = True,
) -> dict[str, Result]:
    """Run named jobs, and return their results in the order given.

    Args:
        jobs: Functions without arguments, usually ``functools.partial``s that hold a seed. Each returns a dict of
            numbers or arrays.
        out: A folder in which each result is stored as it arrives. The same call then runs only what is missing.
        n_jobs: Local worker processes; -1 uses all cores.
        scheduler: Address of a Dask scheduler to use instead. Its workers need no shared disk.
        progress: Show a progress bar.

    Raises:
        FileExistsError: If ``out`` holds anything but the results of these very jobs.
        JobsFailed: After all jobs have run, if any raised or killed its worker.

    >>> run_jobs({"answer": partial(dict, value=42)}, n_jobs=1, progress=False)
    {'answer': {'value': array(42)}}
    """
    n_jobs = _checks.workers(n_jobs)
    for name, job in jobs.items():
        if not isinstance(name, str) or not callable(job):
            raise TypeError(f"jobs must map names to functions without arguments, got {name!r}: {job!r}")
    results: dict[str, Result] = {}
    if out is not None:
        _claim(Path(out), jobs)
        results = load_results(out)
    missing = {name: job for name, job in jobs.items() if name not in results}
    failures = {}
    outcomes = _on_cluster(missing, scheduler) if scheduler and missing else _locally(missing, n_jobs)
    with closing(outcomes), tqdm(total=len(jobs), initial=len(results), unit="job", disable=not progress) as bar:
        for name, outcome in outcomes:
            if isinstance(outcome, str):
                failures[name] = outcome
            else:
                results[name] = outcome
                if out is not None:
                    storage.save(_path(Path(out), name), "result", {"name": name}, outcome)
            bar.update()
    results = {name: results[name] for name in jobs if name in results}
    if failures:
        raise JobsFailed(failures, results)
    return results


def by_group(results: Mapping[Any, Result]) -> dict[Any, list[Result]]:
    """Gather the results whose tuple keys differ only in their last part, such as the seed."""
    groups: dict[Any, list[Result]] = {}
    for key, result in results.items():
        groups.setdefault(key[:-1], []).append(result)
    return groups


class Stage:
    """Runs the stages of one study, each in a folder of its own under ``out``, with jobs named by tuples."""

    def __init__(self, out: storage.PathLike, study: Mapping[str, Any], **options: Any) -> None:
        self.out, self.options = Path(out), options
        _checks.workers(options.get("n_jobs", -1))
        _claim(self.out, study)

    def __call__(self, folder: str, jobs: Mapping[Any, Job]) -> dict[Any, Result]:
        named = {"/".join(map(str, key)): job for key, job in jobs.items()}
        return dict(zip(jobs, run_jobs(named, self.out / folder, **self.options).values(), strict=True))
