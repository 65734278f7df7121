"""An old result is never reused silently, and a finished one is never lost."""

import json
import os
import shutil
import subprocess
import sys
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import DATA
from scipy import sparse
from stable_baselines3 import PPO

from gym_transfer.experiments import JobsFailed, StaleResultsWarning, compare, load_results, load_versions, run_jobs
from gym_transfer.experiments.jobs import inputs
from gym_transfer.experiments.jobs.fingerprint import Fingerprints

run = partial(run_jobs, n_jobs=1, progress=False)
pytestmark = pytest.mark.filterwarnings("error::gym_transfer.experiments.StaleResultsWarning")

CODE = """
import functools, pathlib
class Method:
    def job(self): return {"x": {bound method}}
class Callable:
    def __call__(self): return {"x": {callable object}}
@functools.cache
def cached(): return {"x": {cached function}}
SCALE = [{global in a comprehension}]
class Config:
    rate = {class attribute}
SETTINGS = {"rate": {settings dict}}
def helper(): return {helper}
JOBS = {
    "bound method": Method().job,
    "callable object": Callable(),
    "cached function": cached,
    "global in a comprehension": lambda: {"x": [SCALE[0] for _ in "x"][0]},
    "class attribute": functools.partial(lambda config: {"x": config.rate}, Config()),
    "settings dict": lambda: {"x": SETTINGS["rate"]},
    "helper": lambda: {"x": helper()},
}
"""
EDITS = [
    "bound method",
    "callable object",
    "cached function",
    "global in a comprehension",
    "class attribute",
    "settings dict",
    "helper",
]


def typed(edited=None):
    """Jobs whose code has no file, as at a prompt."""
    code, namespace = CODE, {"__name__": "__main__"}
    for name in EDITS:
        code = code.replace(f"{{{name}}}", "2" if name == edited else "1")
    exec(code, namespace)
    return namespace["JOBS"]


@pytest.mark.filterwarnings("ignore:job 'cached function' cannot be copied")
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_at_a_prompt_runs_the_job_again_and_keeps_its_old_result(edit, tmp_path):
    assert run(typed(), tmp_path) == run(typed(), tmp_path)
    with pytest.warns(UserWarning, match=rf"running 1 jobs again \({edit}\)"):
        assert run(typed(edit), tmp_path)[edit]["x"] == 2
    assert run(typed(edit), tmp_path)[edit]["x"] == 2
    (earlier,) = (tmp_path / "earlier").iterdir()
    assert np.load(earlier)["x"] == 1


SCRIPT = """
import collections, dataclasses, enum, json, sys, torch, gymnasium as gym, gym_transfer as gt
from functools import partial
from gym_transfer.experiments import run_jobs

@dataclasses.dataclass
class Config:
    kind: enum.Enum = enum.Enum("Kind", "a b").a

def job(*_):
    import helper
    with open("log.txt", "a") as log:
        print("ran", file=log)
    return {"x": helper.X + gym.make("gym_transfer:GymTransfer/Grid-v0", layout="map" + ".txt").observation_space.n}

torch.manual_seed(0)
env = gym.make("GymTransfer/FourRooms-v0")
env.action_space.seed(0)
arguments = torch.ones(2), torch.nn.Linear(2, 2), json, frozenset("abcdef"), Config(), env, "log.txt"
arguments += collections.defaultdict(lambda: 1), gt.wrappers.MDPExport(env).export(), gt.Explorer(env).learn(9).world
print(run_jobs({"the job": partial(job, *arguments)}, "out", n_jobs=int(sys.argv[1]))["the job"]["x"])
"""


@pytest.mark.slow
def test_an_unchanged_script_resumes_and_each_changed_file_is_named(tmp_path):
    def start(n_jobs):
        command = [sys.executable, "-B", "study.py", str(n_jobs)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"PYTHONHASHSEED": str(n_jobs)}
        )
        assert done.stdout == "3\n", done.stderr
        return done.stderr

    files = {"study.py": SCRIPT, "helper.py": "X = 1", "map.txt": "SG"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert start(2) == start(1) == ""
    (tmp_path / "study.py").write_text(SCRIPT + "plotted = True\n")
    assert "reusing 1 results" in start(1)
    assert (tmp_path / "log.txt").read_text() == "ran\n"
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    warned = start(1)
    assert all(name in warned for name in ["helper.py", "map.txt", "the job"])
    assert (tmp_path / "log.txt").read_text() == "ran\n" * 2


def test_a_named_file_and_our_own_version_count(tmp_path, monkeypatch):
    (path := tmp_path / "map.txt").write_text("SG")
    run(jobs := {"job": partial(dict, path=str(path))}, tmp_path / "out")
    with monkeypatch.context() as patch, pytest.warns(StaleResultsWarning, match="gym-transfer"):
        patch.setattr(inputs, "library_stamp", lambda: "9.9")
        run(jobs, tmp_path / "out")
    path.write_text("S.G")
    with pytest.warns(UserWarning, match=r"again.*map\.txt"):
        run(jobs, tmp_path / "out")


def stamps(out):
    return {path.name: path.stat().st_mtime_ns for path in out.glob("jobs/*")}


def curve(seed):
    return [0, 1], [seed, seed]


def test_only_what_is_missing_runs(tmp_path):
    jobs = {str(n): partial(lambda n: {"x": 6 // n}, n) for n in range(3)}
    with pytest.raises(JobsFailed):
        run(jobs, tmp_path)
    before = stamps(tmp_path)
    assert len(run(jobs | {"0": partial(dict, x=0), "new": partial(dict, x=7)}, tmp_path)) == 4
    assert run({"1": jobs["1"]}, tmp_path) == {"1": {"x": 6}}
    assert len(load_results(tmp_path)) == 4
    assert len(before) == 2
    assert before.items() < stamps(tmp_path).items()

    more = partial(compare, {"a": curve, "b": curve}, baseline="a", threshold=1, out=tmp_path / "seeds", n_jobs=1)
    more(n_seeds=3)
    before = stamps(tmp_path / "seeds")
    assert more(n_seeds=5, redo="b").scores["a"][:, 0].tolist() == [0, 1, 2, 3, 4]
    assert {name[0] for name, _ in before.items() & stamps(tmp_path / "seeds").items()} == {"a"}
    with pytest.raises(ValueError, match="redo must"):
        more(redo=["c"])


def test_versions_are_kept_apart(tmp_path):
    for version in (None, 2, "three", 2, None):
        assert run({"job": partial(dict, x=str(version))}, tmp_path, version=version) == load_results(tmp_path)
        assert load_results(tmp_path)["job"]["x"] == str(version)
    assert len(stamps(tmp_path)) == 3


@pytest.mark.parametrize(
    "pair",
    [
        (1, 1.5),
        ("1", 1),
        ([1, 2], [2, 1]),
        ({1: 2}, {2: 1}),
        (np.zeros(2), np.zeros(3)),
        (abs, len),
        (range(2), range(3)),
        (np.random.default_rng(0), np.random.default_rng(1)),
        (np.ma.array([1], mask=[0]), np.ma.array([1], mask=[1])),
    ],
)
def test_other_arguments_are_refused(pair, tmp_path):
    first, second = ({"job": partial(lambda _: {"x": 1}, argument)} for argument in pair)
    assert run(first, tmp_path) == run(first, tmp_path)
    with pytest.raises(FileExistsError, match="another configuration"):
        run(second, tmp_path)
    run(second, tmp_path, redo=True)


def test_a_cut_off_result_runs_again(tmp_path):
    jobs = {name: partial(dict, x=name) for name in "ab"}
    wanted = run(jobs, tmp_path)
    (path := next(tmp_path.glob("jobs/a.*"))).write_bytes(path.read_bytes()[:50])
    with pytest.warns(UserWarning, match="job 'a' counts as not run"):
        assert load_results(tmp_path).keys() == {"b"}
    with pytest.warns(UserWarning, match="job 'a' counts as not run"):
        assert run(jobs, tmp_path) == wanted
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert load_results(tmp_path) == wanted


def test_a_folder_of_the_release_resumes(tmp_path):
    out = shutil.copytree(DATA / "v1" / "run", tmp_path / "run")
    before, jobs = stamps(out), {"job/0": partial(dict, value=[1, 2]), "job/1": partial(dict, value=3)}
    for _ in range(2):
        with pytest.warns(StaleResultsWarning, match=r"\(job/0\).*0\.1\.0"):
            np.testing.assert_equal(run(jobs, out), {"job/0": {"value": [1, 2]}, "job/1": {"value": 3}})
    assert before.items() < stamps(out).items()
    with pytest.raises(FileExistsError, match="another configuration"):
        run({"job/0": partial(dict, value=[1, 3])}, out)


def test_a_result_tells_its_libraries_and_an_upgrade_is_named(tmp_path, monkeypatch):
    run(jobs := {"job": partial(dict, x=1)}, tmp_path)
    assert load_versions(tmp_path)["job"]["numpy"] == np.__version__
    monkeypatch.setattr(inputs, "installed_version", lambda name: "99" if name == "numpy" else None)
    with pytest.warns(StaleResultsWarning, match=rf"numpy \(from {np.__version__}\)"):
        run(jobs, tmp_path)


def test_using_a_model_or_upgrading_scipy_changes_no_fingerprint_but_other_weights_and_modules_do(monkeypatch):
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, seed=0)
    matrix = sparse.csr_array(np.eye(3))
    before = Fingerprints(deep=False)([model, matrix])
    model.predict(np.ones(4), deterministic=True)
    matrix.indices = matrix.indices.astype(np.int64)
    assert Fingerprints(deep=False)([model, matrix]) == before
    model.policy.action_net.bias.data += 1
    assert Fingerprints(deep=False)([model, matrix]) != before
    assert Fingerprints(deep=True)(json.JSONDecoder) != Fingerprints(deep=True)(
        type("JSONDecoder", (), {"__module__": "os"})
    )

    by_id = Fingerprints(deep=True)("CartPole-v1")
    monkeypatch.setattr(gym.registry["CartPole-v1"], "max_episode_steps", 7)
    assert Fingerprints(deep=True)("CartPole-v1") != by_id
