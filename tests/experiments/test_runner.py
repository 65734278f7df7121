import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from functools import partial

import numpy as np
import psutil
import pytest
from distributed import LocalCluster
from helpers import grid, python
from matplotlib.figure import Figure

from gym_transfer.experiments import JobsFailed, bootstrap, compare, load_results, run_jobs
from gym_transfer.experiments.report import markdown_table
from gym_transfer.plots import plot_curves
from gym_transfer.wrappers import NeighborCountBonus

run = partial(run_jobs, progress=False)


def noise(seed):
    return {"value": np.random.default_rng(seed).random(3)}


JOBS = {f"../seed {seed}": partial(noise, seed) for seed in range(8)}


@pytest.mark.slow
def test_results_do_not_depend_on_workers_or_storage(tmp_path):
    wanted = run(JOBS, n_jobs=1)
    for found in (run(JOBS, tmp_path / "out", n_jobs=2), load_results(tmp_path / "out")):
        np.testing.assert_equal(list(found.items()), list(wanted.items()))
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_other_configurations_and_other_files_are_refused(tmp_path):
    def closure(value):
        return {"job": lambda: {"value": value}}

    run(closure(1), tmp_path / "out", n_jobs=1)
    assert run(closure(1), tmp_path / "out", n_jobs=1)["job"]["value"] == 1
    for jobs in (closure(2), {"job": lambda: {"other": 1}}):
        with pytest.raises(FileExistsError, match="another configuration"):
            run(jobs, tmp_path / "out")
    with pytest.raises(FileExistsError, match="not this run's"):
        run(JOBS, tmp_path)
    assert load_results(tmp_path / "out")["job"]["value"] == 1


@pytest.mark.slow
def test_failed_jobs_are_named_and_the_others_kept(tmp_path):
    jobs = {"raises": lambda: 1 / 0, "crashes": partial(os._exit, 1), "returns junk": lambda: {"x": object()}, **JOBS}
    jobs |= {"exits": partial(sys.exit, 0), "cannot travel": partial(dict, lock=threading.Lock())}
    with pytest.raises(JobsFailed, match="5 failed") as caught:
        run(jobs, tmp_path, n_jobs=2)
    failures = caught.value.failures
    assert "ZeroDivisionError" in failures["raises"]
    assert "died" in failures["crashes"]
    assert "returns junk" in failures
    assert "SystemExit" in failures["exits"]
    assert "lock" in failures["cannot travel"]
    assert load_results(tmp_path).keys() == JOBS.keys()
    with pytest.raises(JobsFailed, match="exits"):
        run({"exits": jobs["exits"]}, n_jobs=1)
    with pytest.warns(UserWarning, match="cannot be copied"):
        assert run({"alone": partial(lambda _: {"x": 1}, threading.Lock())}, n_jobs=1) == {"alone": {"x": 1}}


def use_up(env, array):
    array += 1
    env.reset()
    return {"visits": env.graph.count(0), "sum": array.sum()}


SHARED = NeighborCountBonus(grid()), np.zeros(300_000)
SHARING = {str(number): partial(use_up, *SHARED) for number in range(3)}
OWN_COPIES = {name: {"visits": 1, "sum": 300_000} for name in SHARING}


@pytest.mark.slow
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_each_job_has_its_own_writable_arguments(n_jobs):
    assert run(SHARING, n_jobs=n_jobs) == OWN_COPIES
    assert not SHARED[1].any()


@pytest.mark.slow
def test_torch_gets_one_thread_even_if_a_job_imports_it_first():
    script = """
from gym_transfer.experiments import run_jobs
jobs = {"job": lambda: {"threads": __import__("torch").get_num_threads()}}
print(*(run_jobs(jobs, n_jobs=n)["job"]["threads"] for n in (2, 1)), __import__("torch").get_num_threads())
"""
    assert python("-c", script, env=os.environ | {"OMP_NUM_THREADS": "2"}) == "1 1 2\n"


SCRIPT = """
import pathlib, signal, time
from functools import partial
from gym_transfer.experiments import run_jobs

def job(seed):
    with open("started", "a") as file:
        print(seed, file=file)
    while seed >= 3 and pathlib.Path("hold").exists():
        time.sleep(0.02)
    return {"value": seed * seed}

signal.signal(signal.SIGINT, signal.default_int_handler)
print(sum(r["value"] for r in run_jobs({str(s): partial(job, s) for s in range(8)}, "out", n_jobs=2).values()))
"""


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    raise TimeoutError


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes(tmp_path, how):
    (tmp_path / "study.py").write_text(SCRIPT)
    (tmp_path / "hold").touch()
    command = [sys.executable, "study.py"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: len(list(tmp_path.glob("out/jobs/*.npz"))) == 3)
            with pytest.raises(FileExistsError, match="another run"):
                run(JOBS, tmp_path / "out")
        finally:
            workers = psutil.Process(process.pid).children()
            os.kill(process.pid, how)
    assert process.returncode != 0
    assert len(workers) >= 2
    wait_for(lambda: not any(map(is_alive, workers)))
    (tmp_path / "hold").unlink()
    (tmp_path / "started").unlink()
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout == "140\n"
    assert sorted((tmp_path / "started").read_text().split()) == list("34567")


@pytest.mark.slow
def test_a_dask_cluster_survives_a_killed_worker(tmp_path):
    marker = tmp_path / "killed"

    def job(seed):
        if seed == 4 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"value": np.random.default_rng(seed).random(3), "process": os.getpid()}

    jobs = {name: partial(job, seed) for seed, name in enumerate(JOBS)}
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        found = run(jobs, tmp_path / "out", scheduler=cluster.scheduler_address)
        assert run(SHARING, scheduler=cluster.scheduler_address) == OWN_COPIES
    assert marker.exists()
    assert os.getpid() not in [result.pop("process") for result in found.values()]
    np.testing.assert_equal(found, run(JOBS, n_jobs=1))


def test_metrics_by_hand():
    curves = {"scratch": [0, 0, 1], "a|b": [0.5, 1, 1], "never": [0, 0, 0]}
    methods = {name: lambda _, scores=scores: ([0, 10, 40], scores) for name, scores in curves.items()}
    result = compare(methods, baseline="scratch", threshold=1, n_seeds=3, n_jobs=1, progress=False)
    values = {name: estimate.value for name, estimate in result.metrics("a|b").items()}
    assert values == {"jumpstart": 0.5, "area": 0.9375, "area_gain": 0.5625, "steps_to_threshold": 10, "speedup": 4}
    assert result.metrics("never")["steps_to_threshold"] == (np.inf,) * 3
    assert "| a\\|b " in str(result)


def test_the_bootstrap_interval_has_the_textbook_width():
    sample = np.random.default_rng(0).normal(size=400)
    estimate = bootstrap(sample)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * sample.std() / 20, rel=0.06)


def test_no_solid_curve_is_drawn_over_another():
    ax = plot_curves(Figure().subplots(), [0, 1], {f"method {number}": [[0, 1]] for number in range(9)})
    assert [line.get_linestyle() == "-" for line in ax.lines] == [True] + [False] * 8


def test_names_stay_text():
    names = ["_base", "~~y~~", "a_b", "__b__", "$x$", "&lt;", "[a][b]"]
    cells = [line.strip("| ") for line in markdown_table(["name"], zip(names)).splitlines()[2:]]
    assert cells == [r"\_base", r"\~\~y\~\~", "a_b", r"\_\_b\_\_", r"\$x\$", r"\&lt;", r"[a]\[b]"]
    ax = Figure().subplots()
    for name in names[:2]:
        plot_curves(ax, [0, 1], {name: [[0, 1]]})
    assert [text.get_text() for text in ax.get_legend().texts] == names[:2]


def leave_subprocess_environments_open():
    import multiprocessing

    import gymnasium as gym
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import SubprocVecEnv

    theirs = make_vec_env("FrozenLake-v1", 1, vec_env_cls=SubprocVecEnv)
    ours = gym.make_vec("FrozenLake-v1", 2, "async")
    starts = [*theirs.reset(), *ours.reset(seed=0)[0]]
    ours.closed = True  # or it would close itself when it is collected
    return {"starts": starts, "children": [child.pid for child in multiprocessing.active_children()]}


@pytest.mark.slow
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_job_may_start_subprocess_environments_and_they_end_with_it(n_jobs):
    before = {child.pid for child in psutil.Process().children(recursive=True)}
    (result,) = run({"job": leave_subprocess_environments_open}, n_jobs=n_jobs).values()
    children = set(result["children"].tolist()) - before
    assert result["starts"].tolist() == [0, 0, 0]
    assert len(children) == 3
    assert not any(map(psutil.pid_exists, children))


def test_a_folder_on_another_drive_than_the_script_stores_and_resumes(tmp_path, monkeypatch):
    def across_drives(path, start):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    monkeypatch.setattr("gym_transfer.experiments.jobs.folder.os.path.relpath", across_drives)
    run({"job": partial(noise, 0)}, tmp_path, n_jobs=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_array_equal(
            run({"job": partial(noise, 0)}, tmp_path, n_jobs=1)["job"]["value"], noise(0)["value"]
        )


@pytest.mark.slow
def test_a_worker_that_has_grown_is_replaced_without_a_word(recwarn):
    def hoard():
        vars(sys).setdefault("hoard", []).append(np.ones(350_000_000, np.uint8))
        time.sleep(1.1)  # the worker looks at its memory once a second
        return {"process": os.getpid()}

    results = run(dict.fromkeys("abcde", hoard), n_jobs=2)
    assert len({int(result["process"]) for result in results.values()}) > 2
    assert [str(warning.message) for warning in recwarn] == []
