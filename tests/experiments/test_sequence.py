import csv
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import grid
from matplotlib.figure import Figure
from scipy.stats import trim_mean
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_transfer as gt
from gym_transfer.experiments import (
    Comparison,
    JobsFailed,
    MaxQInit,
    SB3Agent,
    SequenceResult,
    compare,
    iqm,
    learning_curve,
    run_sequence,
    success_rate,
)
from gym_transfer.experiments.methods import READY

run = partial(run_sequence, n_jobs=1, progress=False)
LEFT, RIGHT = (partial(grid, [rows], observation="cell") for rows in ("G.S..", "..S.G"))


class Slow:
    """It turns round after half of each task but the first, in which it takes ``seed`` steps longer."""

    def __init__(self, seed):
        self.action, self.wait = 1, 50 + seed

    def learn(self, env, steps):
        env.reset()
        for step in range(1, steps + 1):
            env.step(2)
            self.action = 1 - self.action if step == self.wait else self.action
        self.wait = 50

    def act(self, observation):
        return self.action


def test_a_users_agent_is_measured_at_the_steps_that_it_takes():
    result = run({"slow": Slow, "plan": "planning"}, [LEFT, RIGHT], 100, baseline="slow", n_points=4, n_seeds=2)
    assert result.success["slow"].tolist() == [[[0, 0, 1, 1, 1]] * 2, [[0, 0, 0, 1, 1], [0, 0, 1, 1, 1]]]
    assert result.final["slow"].tolist() == [[0, 1]] * 2
    assert result.final["plan"].all()
    assert (result.taken["slow"] == 100).all()
    assert not result.taken["plan"].any()
    slow, plan = ({name: x.value for name, x in result.metrics(method).items()} for method in ("slow", "plan"))
    assert (slow["forgetting"], slow["total_steps"], slow["area"]) == (0.5, 112.5, 0.5625)
    assert (plan["forgetting"], plan["forward_transfer"], plan["steps_saved"]) == (0, 1, 112.5)


def test_continual_worlds_forward_transfer_by_hand():
    def flat(*areas):
        return np.array(areas, dtype=float)[None, :, None].repeat(2, axis=2)

    success = {"scratch": flat(0.5, 0.8), "ours": flat(0.75, 0.6), "perfect": flat(1, 1)}
    result = SequenceResult(np.array([0, 10]), success, {n: x[..., 0] for n, x in success.items()}, {}, "scratch", 0.7)
    assert result.metrics("ours")["forward_transfer"].value == pytest.approx((0.5 - 1) / 2)
    assert result.metrics("scratch", against="ours")["forward_transfer"].value == pytest.approx((-1 + 0.5) / 2)
    row = result.table(against="perfect").rows["ours"]
    assert [str(row[name]) for name in ("forward_transfer", "total_steps", "solved")] == [
        "undefined",
        "10 [10, 10] (at least)",
        "1 of 2",
    ]


@pytest.mark.slow
def test_the_ready_methods_resume_and_are_saved(tmp_path):
    tasks = partial(gt.task_sequence, "GymTransfer/FourRooms-v0", 3, "walls", size=9, n_walls=2, start="random")
    result = run(READY, tasks, 2000, n_seeds=2, out=tmp_path)
    area = {name: result.metrics(name)["area"].value for name in READY}
    assert area["planning"] == 1 > area["world"] > area["explorer"] > area["scratch"] > 0.3
    assert area["ss2"] > area["scratch"]
    result.save(tmp_path)
    stored = {path: path.stat().st_mtime_ns for path in tmp_path.glob("jobs/*")}
    assert str(run(READY, tasks, 2000, n_seeds=2, out=tmp_path)) + "\n" == (tmp_path / "table.md").read_text()
    assert all(path.stat().st_mtime_ns == time for path, time in stored.items())
    assert (tmp_path / "curves.pdf").exists()
    ax = result.plot(Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().texts] == list(READY)
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    assert str(run(["scratch", "world"], tasks, 2000, n_seeds=2, n_jobs=2).table().rows["world"]) == str(
        result.table().rows["world"]
    )


def test_maxqinit_waits_for_enough_tables():
    agent, new = MaxQInit(0, p_min=0.5, delta=0.3), np.ones((1, 2))
    agent.tables = [np.array([[0.1, 0.5]])]
    assert agent.first_table(None, new) is new
    agent.tables.append(np.array([[0.3, 0.2]]))
    assert agent.first_table(None, new).tolist() == [[0.3, 0.5]]


@pytest.mark.filterwarnings("error")
def test_maxqinit_says_when_the_sequence_ends_before_it_starts():
    methods = {"scratch": "scratch", "mine": partial(MaxQInit, p_min=0.5, delta=0.3)}
    with pytest.warns(UserWarning, match="'mine' first transfers in task 3, so in 2"):
        run(methods, [LEFT] * 2, 20, n_seeds=1)
    run(methods, [LEFT] * 3, 20, n_seeds=1)


def ppo(env, seed):
    return PPO("MlpPolicy", DummyVecEnv([lambda: env, env.another]), 0.01, n_steps=32, batch_size=64, seed=seed)


def dqn(env, seed):
    return DQN("MlpPolicy", env, 0.01, 999, 50, target_update_interval=50, gamma=0.8, seed=seed)


@pytest.mark.slow
@pytest.mark.parametrize("make", [ppo, dqn])
def test_an_sb3_agent_needs_no_callback(make):
    methods = {"scratch": partial(SB3Agent, make, carry=False), "tuned": partial(SB3Agent, make)}
    result = run(methods, [LEFT, LEFT], 640, n_seeds=2, n_points=2)
    assert result.success["tuned"][:, :, -1].all()
    assert result.success["tuned"][:, 1, 0].all()
    assert not result.success["scratch"][:, 1, 0].all()
    assert (result.taken["tuned"] == 640).all()
    curve = partial(learning_curve, methods["scratch"], LEFT, 640, n_points=2)
    found = compare({"sb3": curve}, baseline="sb3", threshold=1, n_seeds=2, n_jobs=1)
    np.testing.assert_array_equal(found.scores["sb3"], result.success["scratch"][:, 0])


def test_bad_set_ups_are_named():
    with pytest.raises(ValueError, match="task 1 has"):
        run(["scratch"], [LEFT, "FrozenLake-v1"])
    with pytest.raises(ValueError, match="must be one of 'scratch'"):
        run(["scratch", "magic"], [LEFT])
    with pytest.raises(TypeError, match="a task must be"):
        run(["scratch"], [LEFT()])
    with pytest.raises(JobsFailed, match=r"learn\(env, steps\)"):
        run({"scratch": float}, [LEFT], n_seeds=1)
    with pytest.raises(JobsFailed, match="Discrete observations"):
        run(["scratch"], ["CartPole-v1"], n_seeds=1)
    with pytest.raises(JobsFailed, match=r"lie in \[0, 1\]"):
        run(["scratch"], [LEFT], 10, n_seeds=1, success=lambda *_: 2)
    with pytest.warns(UserWarning, match="took up to 64 steps"):
        run({"scratch": partial(SB3Agent, ppo)}, [LEFT], 10, n_seeds=1)


def test_success_is_exact_on_our_grids_and_sampled_elsewhere():
    corridor = partial(grid, ["S...G"], start="random", max_steps=2)
    assert success_rate(corridor(), lambda _: 1) == 0.5
    assert success_rate(gym.Wrapper(corridor()), lambda _: 1) == pytest.approx(0.5, abs=0.3)
    lake = gym.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
    assert [success_rate(lake, lambda _, action=action: action) for action in (0, 2)] == [0, 1]


def test_the_interquartile_mean_is_scipys():
    for size in range(1, 12):
        values = np.random.default_rng(size).normal(size=(3, size))
        np.testing.assert_allclose(iqm(values), trim_mean(values, 0.25, axis=1))


CURVES = {"never": [0, 0, 0], "=cmd|x": [0, 1, 1], "[a]_100%--\\": [0, 0, 1]}
COMPARISON = Comparison(np.array([0, 10, 20]), {name: np.array([x] * 3) for name, x in CURVES.items()}, "never", 1)


def test_runs_that_never_get_there_are_shown_in_words():
    rows = COMPARISON.table().rows
    shown = [[str(row[name]) for name in ("steps_to_threshold", "speedup", "reached")] for row in rows.values()]
    assert shown[:2] == [["not reached", "not reached", "0 of 3"], ["10 [10, 10]", "not reached by never", "3 of 3"]]
    assert "inf" not in str(COMPARISON)
    assert np.isnan(COMPARISON.metrics("never")["speedup"].value)
    assert COMPARISON.metrics("=cmd|x", against=list(CURVES)[2], average="iqm")["speedup"] == (2, 2, 2)


def test_names_stay_text_in_each_form(tmp_path):
    COMPARISON.save(tmp_path)
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert [row["method"] for row in rows] == ["never", "'=cmd|x", list(CURVES)[2]]
    assert (rows[1]["area"], rows[0]["steps_to_threshold"], rows[0]["speedup_remark"]) == ("0.75", "", "not reached")
    names = [line.split(" & ")[0] for line in (tmp_path / "table.tex").read_text().splitlines()[5:7]]
    assert names == [r"=cmd\textbar{}x", r"{}[a]\_100\%-{}-\textbackslash{}"]
    with pytest.raises(ValueError, match="must end in"):
        COMPARISON.table().save(tmp_path / "table.xlsx")
