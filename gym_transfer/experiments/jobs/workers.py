"""Running jobs, each on its own copy of its arguments: in this process, in local workers, or on Dask."""

import io
import multiprocessing
import os
import pickle
import random
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import cloudpickle
import joblib
import numpy as np
import psutil
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import ThreadpoolController

from gym_transfer.experiments.jobs import inputs

Result = dict[str, np.ndarray]
Job = Callable[[], Mapping[str, Any]]


class Done(NamedTuple):
    """What a job returned, and the files that it touched."""

    result: Result
    touched: inputs.Touched


JobOutcomes = Generator[tuple[str, Done | str], None, None]
"""Each job's name, with what came of it or why nothing did."""

_ONE_AT_A_TIME = threading.RLock()
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@contextmanager
def isolated() -> Iterator[None]:
    """Run on one thread and alone in this process, then put back the global random state, which SB3 reseeds.

    The number of threads changes floating-point sums, and so would let results depend on the number of workers.
    """
    with _ONE_AT_A_TIME, ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        torch = sys.modules.get("torch")
        if torch is not None:
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_available():  # SB3 seeds these too
                undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        pools = ThreadpoolController()
        undo.callback(_restore_threads_of_new_libraries, pools, torch is not None, len(sys.modules))
        undo.enter_context(pools.limit(limits=1))
        for name, value in _ONE_THREAD.items():  # for the libraries that are first imported meanwhile
            undo.callback(_set_variable, name, os.environ.get(name))
            os.environ[name] = value
        yield


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _restore_threads_of_new_libraries(before: ThreadpoolController, had_torch: bool, n_modules: int) -> None:
    """Give the libraries that were imported on one thread the threads that they would have taken."""
    if len(sys.modules) == n_modules:
        return
    users_setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    threads = int(users_setting or joblib.cpu_count(only_physical_cores=True))
    known = {pool.filepath for pool in before.lib_controllers}
    for pool in ThreadpoolController().lib_controllers:
        if pool.filepath not in known:
            pool.set_num_threads(threads)
    if not had_torch and "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)


@contextmanager
def _ending_its_children() -> Iterator[None]:
    """End the worker processes of any vector environment that a job has left open. They are daemons."""
    earlier = set(multiprocessing.active_children())
    try:
        yield
    finally:
        for child in set(multiprocessing.active_children()) - earlier:
            if child.daemon:
                child.kill()
                child.join()


def _execute(job: Job | bytes) -> Done | str:
    """Run a job, and return what came of it or else the traceback."""
    try:
        call = pickle.loads(job) if isinstance(job, bytes) else job
        with isolated(), _ending_its_children(), inputs.watch() as touched:
            returned = call()
        if not isinstance(returned, Mapping):
            raise TypeError(f"a job must return a dict of numbers or arrays, got {type(returned).__name__}")
        result = {key: np.array(np.asarray(value)) for key, value in returned.items()}
        for key, value in result.items():
            if not isinstance(key, str) or value.dtype.hasobject:
                raise TypeError(f"a result needs string keys and numbers, strings or arrays; {key!r} is not that")
        return Done(result, touched)
    except (Exception, SystemExit):
        return traceback.format_exc()


def _pack(job: Job) -> bytes | str:
    """Return the pickled job, or else the reason why it cannot be pickled."""
    try:
        return cloudpickle.dumps(job)
    except Exception as error:
        return f"it cannot be sent to a worker ({error!r}); make that object inside the job"


def _copy(job: Job) -> Job:
    """The job as a worker would get it, but for its classes: unpickling those here would rewrite the originals."""
    classes: dict[int, type] = {}

    class Packer(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            if not isinstance(value, type):
                return None
            classes[id(value)] = value
            return id(value)

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, number: int) -> type:
            return classes[number]

    data = io.BytesIO()
    Packer(data).dump(job)
    return Unpacker(io.BytesIO(data.getvalue())).load()


def in_this_process(jobs: Mapping[str, Job]) -> JobOutcomes:
    """Run the jobs one after another."""
    for name, job in jobs.items():
        try:
            job = _copy(job)
        except Exception as error:
            warnings.warn(
                f"job {name!r} cannot be copied ({error!r}), so it shares its arguments with the other jobs and would "
                "fail with more workers; make that object inside the job",
                stacklevel=3,
            )
        yield name, _execute(job)


def _start_worker(parent: int, start_method: str | None) -> None:
    """Let this worker start processes as its parent does, and end with that, even by ``kill -9``."""
    multiprocessing.set_start_method(start_method, force=True)  # loky sets its own, which its children do not know

    def watch(process: psutil.Process) -> None:
        with suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        for child in multiprocessing.active_children():
            child.kill()
        os._exit(1)

    threading.Thread(target=watch, args=[psutil.Process(parent)], daemon=True).start()


def in_workers(jobs: Mapping[str, Job], n_jobs: int) -> JobOutcomes:
    """Run the jobs in new processes. Each is a pool of its own, so that its death is one job's failure."""
    waiting = list(jobs)[::-1]
    idle: list[Any] = []
    running: dict[Any, tuple[str, Any]] = {}
    with ExitStack() as pools, warnings.catch_warnings():
        # Loky replaces a worker that has grown by 300 MB since its first job. No job is lost, yet it warns.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
        while waiting or running:
            while waiting and len(running) < n_jobs:
                name = waiting.pop()
                data = _pack(jobs[name])
                if isinstance(data, str):
                    yield name, data
                    continue
                if not idle:
                    parent = [os.getpid(), multiprocessing.get_start_method(allow_none=True)]
                    idle.append(ProcessPoolExecutor(1, initializer=_start_worker, initargs=parent, env=_ONE_THREAD))
                    pools.callback(idle[0].shutdown, kill_workers=True)
                pool = idle.pop()
                running[pool.submit(_execute, data)] = name, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name, pool = running.pop(future)
                error = future.exception()
                if isinstance(error, BrokenExecutor):
                    yield name, f"its worker process died: {error}"
                else:
                    idle.append(pool)
                    yield name, future.result()


def on_cluster(jobs: Mapping[str, Job], scheduler: str) -> JobOutcomes:
    """Run the jobs on a Dask scheduler's workers."""
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise ImportError("a scheduler needs Dask: pip install distributed, or install the dask extra") from error
    with Client(scheduler, set_as_default=False) as client:
        names = {}
        for name, job in jobs.items():
            data = _pack(job)
            if isinstance(data, str):
                yield name, data
            else:
                names[client.submit(_execute, data, pure=False)] = name
        for future in as_completed(list(names), loop=client.loop):
            name = names.pop(future)
            if future.status in ("finished", "lost"):  # Dask computes a lost result again
                yield name, future.result()
            else:
                yield name, f"Dask lost it: {future!r}"
