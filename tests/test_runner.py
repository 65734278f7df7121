import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
from distributed import LocalCluster

from gym_transfer.experiments import JobsFailed, bootstrap, compare, load_results, run_jobs

run = partial(run_jobs, progress=False)


def noise(seed):
    return {"value": np.random.default_rng(seed).random(3)}


JOBS = {f"../seed {seed}": partial(noise, seed) for seed in range(8)}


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
    for jobs in (closure(2), {"job": lambda: {"other": 1}}, JOBS):
        with pytest.raises(FileExistsError, match="another configuration"):
            run(jobs, tmp_path / "out")
    with pytest.raises(FileExistsError, match="not this run's"):
        run(JOBS, tmp_path)
    assert load_results(tmp_path / "out")["job"]["value"] == 1


def test_failed_jobs_are_named_and_the_others_kept(tmp_path):
    jobs = {"raises": lambda: 1 / 0, "crashes": partial(os._exit, 1), "returns junk": lambda: {"x": object()}, **JOBS}
    with pytest.raises(JobsFailed, match="3 failed") as caught:
        run(jobs, tmp_path, n_jobs=2)
    failures = caught.value.failures
    assert "ZeroDivisionError" in failures["raises"] and "died" in failures["crashes"] and "returns junk" in failures
    assert load_results(tmp_path).keys() == JOBS.keys()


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


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    raise TimeoutError


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes(tmp_path, how):
    (tmp_path / "study.py").write_text(SCRIPT)
    (tmp_path / "hold").touch()
    command = [sys.executable, "study.py"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: len(list(tmp_path.glob("out/jobs/*.npz"))) == 3)
        finally:
            os.killpg(process.pid, how)
    assert process.returncode != 0
    (tmp_path / "hold").unlink()
    (tmp_path / "started").unlink()
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout == "140\n"
    assert sorted((tmp_path / "started").read_text().split()) == list("34567")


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
    assert marker.exists() and os.getpid() not in [result.pop("process") for result in found.values()]
    np.testing.assert_equal(found, run(JOBS, n_jobs=1))


def test_metrics_by_hand():
    curves = {"scratch": [0, 0, 1], "a|b": [0.5, 1, 1], "never": [0, 0, 0]}
    methods = {name: lambda _, scores=scores: ([0, 10, 40], scores) for name, scores in curves.items()}
    result = compare(methods, baseline="scratch", threshold=1, n_seeds=3, n_jobs=1, progress=False)
    values = {name: estimate.value for name, estimate in result.metrics("a|b").items()}
    assert values == {"jumpstart": 0.5, "area": 0.9375, "area_gain": 0.5625, "steps_to_threshold": 10, "speedup": 4}
    assert result.metrics("never")["steps_to_threshold"] == (np.inf,) * 3 and "| a\\|b " in str(result)


def test_the_bootstrap_interval_has_the_textbook_width():
    sample = np.random.default_rng(0).normal(size=400)
    estimate = bootstrap(sample)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * sample.std() / 20, rel=0.06)
