"""From a file to a score, for the kinds of world that have no table."""

import json

import gymnasium as gym
import numpy as np
import pytest
from grid_games import learned, minigrid
from typer.testing import CliRunner

import gym_transfer as gt
from gym_transfer.cli import app


def command(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_rules_are_fitted_checked_planned_drawn_and_scored(tmp_path):
    learned("door").experience.save("steps.npz")
    printed = command("fit", "steps.npz", "--out", "world.npz", "--env", "MiniGrid-DoorKey-6x6-v0")
    assert printed.startswith("steps: 500\nepisodes:")
    assert "kind: rule-world" in printed
    assert "No problem" in command("check", "world.npz")
    gt.Trajectories.collect(minigrid("LavaGapS5"), 200).save("lava.npz")
    assert json.loads(command("check", "world.npz", "lava.npz", "--json", status=3))["problems"]

    large = ("--env", "MiniGrid-DoorKey-8x8-v0")
    command("plan", "world.npz", "--out", "plan.npz", "--plot", "plan.png", *large)
    scores = command(
        "evaluate", "plan.npz", *large, "--episodes", 3, "--min-success", 1, "--plot", "scores.png", "--json"
    )
    assert json.loads(scores)["success"] == 1
    assert {"plan.png", "scores.png"} <= {path.name for path in tmp_path.iterdir()}
    command("evaluate", "world.npz", *large, "--episodes", 1, "--min-return", 2, status=3)


def test_a_column_gets_its_role_by_name(tmp_path):
    (tmp_path / "log.csv").write_text("cell,action,reward,over,next_state\n0,1,0,0,1\n1,1,1,1,2\n")
    names = ("--name", "cell=observations", "--name", "over=terminated")
    assert json.loads(command("fit", "log.csv", "--out", "world.npz", "--json", *names))["terminations"] == 1


@pytest.mark.slow
def test_bare_arrays_of_a_machine_give_a_plan_that_runs_in_its_environment():
    data = gt.Trajectories.collect(gym.make("Pendulum-v1"), 2000)
    np.savez(
        "steps.npz",
        obs=data.observations[data.rows],
        actions=data.actions,
        rewards=data.rewards,
        timeouts=data.truncated,
    )
    assert json.loads(command("fit", "steps.npz", "--out", "world.npz", "--json"))["kind"] == "dynamics-world"
    command("plan", "world.npz", "--out", "plan.npz", "--plot", "plan.png")
    scores = json.loads(
        command("evaluate", "plan.npz", "--env", "Pendulum-v1", "--episodes", 3, "--min-return", -400, "--json")
    )
    assert scores["success"] is None
