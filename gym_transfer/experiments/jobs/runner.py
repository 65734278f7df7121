"""Run many independent jobs in parallel, store each as it ends, and resume after any interruption."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from gym_transfer import _checks, storage
from gym_transfer.experiments.jobs import workers
from gym_transfer.experiments.jobs.folder import Folder, abbreviate, claim, read_config, read_result, write_config
from gym_transfer.experiments.jobs.workers import Job, Result

Redo = bool | str | Iterable[str]
Groups = dict[Any, Result]


class JobsFailed(RuntimeError):
    """Some jobs failed. ``failures`` maps their names to the reasons, and ``results`` holds all the others."""

    def __init__(self, failures: dict[str, str], results: dict[str, Result]) -> None:
        first = next(iter(failures.values()))
        kept = f"{len(results)} finished and are kept"
        super().__init__(f"{len(failures)} failed ({abbreviate(failures)}); {kept}. The first:\n{first}")
        self.failures = failures
        self.results = results


def chosen(redo: Redo, names: Collection[str]) -> set[str]:
    """The names that a ``redo`` argument stands for."""
    if redo is True:
        return set(names)
    if redo is False:
        return set()
    wanted = {redo} if isinstance(redo, str) else set(redo)
    unknown = wanted - set(names)
    if unknown:
        raise ValueError(f"redo must be True or some of {abbreviate(names)}; got {unknown.pop()!r}")
    return wanted


def _finished(out: storage.PathLike) -> dict[str, storage.Parts]:
    folder = storage.as_path(out)
    config = read_config(folder)
    stored = {name: read_result(folder, name, config["versions"].get(name)) for name in config["jobs"]}
    return {name: parts for name, parts in stored.items() if parts is not None}


def load_results(out: storage.PathLike) -> dict[str, Result]:
    """The finished jobs in a folder that `run_jobs` wrote, by name, each in the ``version`` last asked for."""
    return {name: parts.arrays for name, parts in _finished(out).items()}


def load_versions(out: storage.PathLike) -> dict[str, dict[str, str]]:
    """For each job of `load_results`, the versions of Python and of the libraries under which it ran, if it tells."""
    return {name: parts.header.get("versions", {}) for name, parts in _finished(out).items()}


def run_jobs(
    jobs: Mapping[str, Job],
    out: storage.PathLike | None = None,
    *,
    n_jobs: int = -1,
    scheduler: str | None = None,
    progress: bool = True,
    version: str | int | None = None,
    redo: Redo = False,
) -> dict[str, Result]:
    """Run named jobs, each on its own copy of its arguments, and return their results in the order given.

    A stored result is reused for the job with the same name, function, arguments and ``version``. If its code, one
    of your modules, or a file that it names or reads has changed since, the job runs again, and its old result is kept
    in ``earlier/``. If only a library has changed, or a part of your script that the job does not use, a
    `StaleResultsWarning` lists the reused jobs, and ``redo`` runs them again.

    Args:
        jobs: Functions without arguments, usually ``functools.partial``s that hold a seed. Each returns a dict of
            numbers or arrays.
        out: A folder in which each result is stored as it arrives. A later call then runs only what is missing.
        n_jobs: Local worker processes; -1 uses all cores.
        scheduler: Address of a Dask scheduler to use instead. Its workers need no shared disk.
        progress: Show a progress bar, on a terminal.
        version: A label of yours. Each version's results are stored apart.
        redo: ``True`` for all jobs, or the names of some. Their old results are kept too.

    Raises:
        FileExistsError: If ``out`` is in use, holds other files, or holds a result of other arguments under a name.
        JobsFailed: After all jobs have run, if any raised, exited or killed its worker.

    >>> run_jobs({"answer": partial(dict, value=42)}, n_jobs=1, progress=False)
    {'answer': {'value': array(42)}}
    """
    n_jobs = _checks.workers(n_jobs)
    for name, job in jobs.items():
        if not isinstance(name, str) or not callable(job):
            raise TypeError(f"jobs must map names to functions without arguments, got {name!r}: {job!r}")
    if not isinstance(version, str | int | float | None):
        raise TypeError(f"version must be a string or a number, got {version!r}")
    again = chosen(redo, jobs)

    folder = None
    results = {}
    failures = {}
    with ExitStack() as stack:
        if out is not None:
            path = storage.as_path(out).absolute()
            config = stack.enter_context(claim(path))
            folder = Folder(path, config, jobs, None if version is None else str(version))
            results = folder.reuse(again)
        missing = {name: job for name, job in jobs.items() if name not in results}
        if scheduler and missing:
            outcomes = workers.on_cluster(missing, scheduler)
        elif n_jobs == 1:
            outcomes = workers.in_this_process(missing)
        else:
            outcomes = workers.in_workers(missing, n_jobs)
        bar = stack.enter_context(tqdm(total=len(jobs), initial=len(results), unit="job", disable=not progress or None))
        for name, outcome in stack.enter_context(closing(outcomes)):
            if isinstance(outcome, str):
                failures[name] = outcome
            else:
                results[name] = outcome.result
                if folder is not None:
                    folder.store(name, outcome)
            bar.update()
    results = {name: results[name] for name in jobs if name in results}
    if failures:
        raise JobsFailed(failures, results)
    return results


def seed_range(seed: int, n_seeds: int) -> range:
    """Return ``n_seeds`` seeds, counted up from ``seed``."""
    first = _checks.integer("seed", seed)
    return range(first, first + _checks.integer("n_seeds", n_seeds, 1))


def _job_name(key: Any) -> str:
    """Join the parts of a tuple with slashes."""
    if isinstance(key, tuple):
        return "/".join(map(str, key))
    return str(key)


def runs_over_seeds(
    cases: Mapping[Any, Callable[[int], Mapping[str, Any]]],
    seeds: Sequence[int],
    out: storage.PathLike | None = None,
    redo: Redo = False,
    **options: Any,
) -> dict[Any, list[Result]]:
    """Run each case on the same seeds with `run_jobs`, and return its results in the order of the seeds.

    Args:
        cases: Functions from a seed to a job's result, under names that are strings or tuples.
        seeds: The seeds.
        out: The folder to store the runs in.
        redo: ``True``, or the names of the cases to run again.
        **options: For `run_jobs`.
    """

    def job_name(case: Any, seed: int) -> str:
        return f"{_job_name(case)}/{seed}"

    jobs = {job_name(case, seed): partial(function, seed) for seed in seeds for case, function in cases.items()}
    again = [job_name(case, seed) for case in chosen(redo, cases) for seed in seeds]
    results = run_jobs(jobs, out, redo=again, **options)
    return {case: [results[job_name(case, seed)] for seed in seeds] for case in cases}


def over_seeds(
    cases: Mapping[Any, Callable[[int], Mapping[str, Any]]],
    seeds: Sequence[int],
    out: storage.PathLike | None = None,
    redo: Redo = False,
    **options: Any,
) -> Groups:
    """Call `runs_over_seeds`, and stack each of a case's results with a row for each seed."""
    return {case: stacked(case, runs) for case, runs in runs_over_seeds(cases, seeds, out, redo, **options).items()}


def stacked(case: Any, runs: list[Result]) -> Result:
    """Stack each result of several runs, with a row for each run."""
    names = {tuple(sorted(run)) for run in runs}
    if len(names) > 1:
        raise ValueError(f"all runs of {case} must give the same results, but their names are {sorted(names)}")
    columns = {}
    for name in runs[0]:
        shapes = {run[name].shape for run in runs}
        if len(shapes) > 1:
            raise ValueError(f"all runs of {case} must give the same {name}, but their shapes are {sorted(shapes)}")
        columns[name] = np.array([run[name] for run in runs])
    return columns


def by_group(results: Mapping[Any, Result]) -> Groups:
    """Stack the results whose tuple keys differ only in their last part, such as the seed: a row for each."""
    groups: dict[Any, list[Result]] = {}
    for key, result in results.items():
        groups.setdefault(key[:-1], []).append(result)
    return {key: stacked(key, runs) for key, runs in groups.items()}


class Stage:
    """Runs the stages of the named ``study``, each in a folder of its own under ``out``, with jobs named by tuples."""

    def __init__(self, out: storage.PathLike, study: str, **options: Any) -> None:
        self.out = storage.as_path(out)
        self.options = options
        _checks.workers(options.get("n_jobs", -1))
        with claim(self.out) as config:
            if config["jobs"] and config["jobs"].get("study") != study:
                raise FileExistsError(f"{out} holds the results of another configuration; choose another folder")
            write_config(self.out, {"jobs": {"study": study}})

    def __call__(self, folder: str, jobs: Mapping[Any, Job]) -> dict[Any, Result]:
        named = {_job_name(key): job for key, job in jobs.items()}
        return dict(zip(jobs, run_jobs(named, self.out / folder, **self.options).values(), strict=True))
