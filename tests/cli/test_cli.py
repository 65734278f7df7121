import csv
import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.image import imread

import gym_transfer as gt
from gym_transfer import cli


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_version_is_named(run):
    assert run("--version") == f"gym-transfer {gt.__version__}\n"


@pytest.mark.slow
def test_export_compare_and_transfer(run, tmp_path):
    (tmp_path / "my map (1).csv").write_text("S,.,.\n#,#,.\nG,.,.\n")
    summary = json.loads(run("export", "FrozenLake-v1(map_name='8x8', is_slippery=false)", "--out", "lake", "--json"))
    assert (summary["n_states"], summary["deterministic"], summary["method"]) == (64, True, "model")
    assert "method: search" in run("export", "MiniGrid-Empty-5x5-v0")
    assert "deterministic: False" in run("export", "my map (1).csv(slip=0.1)")
    same = json.loads(run("compare", "lake", "lake", "--metric", "song", "--json", "--plot", "lake.png"))
    assert same["hausdorff"] == same["kantorovich"] == 0
    arguments = ("GymTransfer/RandomObstacles-v0", "my map (1).csv", "--out", "q", "--plot", "maps.png", "--json")
    earned = json.loads(run("transfer", *arguments, "--steps", "100"))["mean_total_reward"]
    assert earned["transfer"] > 2 * earned["scratch"]
    assert gt.load_q("q").shape == (7, 4)
    assert all(imread(name).std() > 0.1 for name in ("lake.png", "maps.png"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "missing.txt"], "neither a file nor an environment"),
        (["export", "FrozenLake-v1(map_name=print(1))"], "cannot read the arguments"),
        (["export", "CartPole-v1"], "continuous"),
        (["transfer", "FrozenLake-v1", "FrozenLake-v1", "--metric", "song", "--method", "avg-act"], "action distances"),
        (["export", "FrozenLake-v1(colour=1)"], "colour"),
        (["export", "FrozenLake-v1(map_name='9x9')"], "9x9"),
        (["export", "nowhere:Env-v0"], "nowhere"),
        (["compare", "FrozenLake-v1", "FrozenLake-v1", "--plot", "x.doc"], "image file"),
        (["transfer", "FrozenLake-v1", "FrozenLake-v1", "--q", "missing.npy"], "No such file"),
        (["reproduce", "ss2", "--mazes", "huge"], "mazes must be one of"),
        (["reproduce", "ss2", "--sources", "101"], "sources must be"),
    ],
)
def test_errors_are_plain_lines(run, arguments, message):
    assert (printed := run(*arguments)).startswith("error: ")
    assert message in printed


def test_distances_rank_and_sequence(run, tmp_path):
    maps = {"=short.txt": "S.G", "long.txt": "S.....G", "back.txt": "G.....S"}
    for name, text in maps.items():
        (tmp_path / name).write_text(text)
    gt.TaskLibrary("tasks").add(
        "stored", gt.wrappers.MDPExport(gym.make("GymTransfer/Grid-v0", layout=["S..G"])).export()
    )
    printed = run("distances", *maps, "--library", "tasks", "--plot", "heat.png")
    header, *matrix = csv.reader(printed.splitlines())
    assert header == ["task", "stored", "'=short.txt", "long.txt", "back.txt"]
    assert imread("heat.png").std() > 0.1
    assert float(matrix[2][4]) == pytest.approx(float(matrix[2][3]))
    assert float(matrix[2][4]) < float(matrix[2][2])
    scores = json.loads(run("rank", "long.txt", "=short.txt", "back.txt", "--library", "tasks", "--json", "--out", "q"))
    assert list(scores) == ["back.txt", "stored", "=short.txt"]
    assert gt.load_q("q").shape == (7, 4)
    assert "named twice" in run("distances", "long.txt", "long.txt")
    assert "no task library" in run("rank", "long.txt", "--library", "x")
    assert "overwrite" in run("distances", "--library", "tasks", "--out", "tasks/library.json")
    printed = run(
        "sequence", "long.txt(start=random)", "--tasks=2", "--seeds=2", "--steps=200", "--method=world", "--jobs=1"
    )
    assert "4 of 4" in printed
    assert [row["method"] for row in rows(tmp_path / "results/sequence/table.csv")] == [
        "scratch",
        "world",
    ]


def test_transfer_prints_intervals(run):
    summary = json.loads(run("transfer", "FrozenLake-v1", "FrozenLake-v1", "--json"))
    (low, high), mean = summary["interval_95"]["transfer"], summary["mean_total_reward"]["transfer"]
    assert low < mean < high
    assert f"transfer: {mean:.4g} [{low:.4g}, {high:.4g}]" in run("transfer", "FrozenLake-v1", "FrozenLake-v1")


def test_inputs_are_never_overwritten(run, tmp_path):
    (tmp_path / "mine.txt").write_text("S.G")
    (tmp_path / "link.png").symlink_to("mine.txt")
    np.save("q.npy", np.zeros((3, 4)))
    for command in (
        "export mine.txt --out mine.txt",
        "export mine.txt(slip=0.1) --out ./mine.txt",
        "export GymTransfer/Grid-v0(layout='mine.txt') --out mine.txt",
        "compare FrozenLake-v1 mine.txt --plot link.png",
        "transfer mine.txt mine.txt --q q.npy --out q.npy",
        "transfer mine.txt mine.txt --plot new.png --out new.png",
    ):
        assert "would overwrite" in run(*command.split())
    assert (tmp_path / "mine.txt").read_text() == "S.G"


def test_plain_tables_and_the_home_folder(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    (home / "map.txt").write_text("S.G")
    np.save(home / "table.npy", table := np.arange(12.0).reshape(3, 4))
    run(
        "transfer",
        "~/map.txt",
        "~/map.txt(slip=0)",
        "--q=~/table.npy",
        "--out=~/q.npz",
        "--plot=~/a.png",
        "--method=state",
    )
    np.testing.assert_equal(gt.load_q("~/q.npz")[:2], table[:2])
    assert (home / "a.png").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    (home / "table.npy").write_bytes((home / "table.npy").read_bytes()[:-8])
    assert "cut off" in run("transfer", "~/map.txt", "~/map.txt", "--q=~/table.npy")


OWN_MODULE = """
import os, gymnasium as gym
from gym_transfer.envs.grid import GridEnv

class Chatty(GridEnv):
    def reset(self, **options):
        print("from Python"), os.write(1, b"from C")
        return super().reset(**options)

class Broken(GridEnv):
    def step(self, action):
        return int("one")

print("on import")
for kind in (Chatty, Broken):
    gym.register(f"{kind.__name__}-v0", kind, kwargs={"layout": ["S.G"]})
"""


@pytest.mark.slow
def test_a_users_own_module_prints_aside_and_keeps_its_traceback(tmp_path):
    def export(name):
        command = [Path(sys.executable).with_name("gym-transfer"), "export", f"my_module:{name}-v0", "--json"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "my_module.py").write_text(OWN_MODULE)
    chatty = export("Chatty")
    assert json.loads(chatty.stdout)["n_states"] == 3
    assert "from C" in chatty.stderr
    assert 'my_module.py", line 12' in export("Broken").stderr


def test_a_mistake_in_our_own_code_keeps_its_traceback(run, monkeypatch):
    monkeypatch.setattr(cli.mdps, "_describe", None)
    with pytest.raises(TypeError, match="not callable"):
        run("export", "GymTransfer/FourRooms-v0")


@pytest.mark.slow
def test_a_learned_world_is_fitted_planned_in_and_drawn(run):
    env = gym.make("GymTransfer/Grid-v0", layout=["S..", "..G"], observation="coords", start="random")
    gt.Trajectories.collect(env, 1000).save("data.npz")
    run("fit", "data.npz", "--kind", "learned-world", "--out", "world.npz")
    summary = json.loads(
        run("plan", "world.npz", "--goal", "[0, 2]", "--out", "plan.npz", "--plot", "plan.png", "--json")
    )
    assert summary["covered_starts"] == summary["starts"]
    assert gt.load("plan.npz").predict(np.array([0, 1])).actions == 1
    assert Path("plan.png").stat().st_size > 1000
