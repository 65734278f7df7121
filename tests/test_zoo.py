"""The shipped YAML files, under the real RL Baselines3 Zoo."""

import re

import numpy as np
import pytest
from forked import script
from helpers import ROOT

import gym_transfer as gt

ROOMS = "GymTransfer/FourRooms-v0"
PUCK = "GymTransfer/Puck-FourRooms-v0"


def task(env_id, number):
    arguments = ["--env-kwargs", "start:'random'", f"task_seed:{number}"]
    if env_id == PUCK:
        arguments += ["observation:'sensor'", "size:9"]
    return arguments


@pytest.fixture
def zoo(tmp_path):
    """Runs one of the Zoo's commands in a process of its own, because its import replaces Gymnasium's TimeLimit."""

    def run(command, env_id, *arguments):
        common = ["--algo", "ppo", "--env", env_id, "--gym-packages", "gym_transfer", "--seed", "1", "-f", "logs"]
        return script("-m", f"rl_zoo3.{command}", *common, *map(str, arguments), cwd=tmp_path)

    return run


def enjoyed_returns(zoo, env_id):
    printed = zoo("enjoy", env_id, "--no-render", "--exp-id", 0, "-n", 1500)
    return np.array(re.findall(r"Episode Reward: (\S+)", printed), dtype=float)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", [ROOMS, PUCK])
def test_a_world_is_carried_from_one_run_to_the_next(zoo, tmp_path, env_id):
    zoo("train", env_id, "--conf-file", ROOT / "examples/zoo/source.yml", "--eval-freq", -1, *task(env_id, 0))
    printed = zoo(
        "train", env_id, "--conf-file", ROOT / "examples/zoo/target.yml", "--eval-freq", 500, *task(env_id, 1)
    )
    assert "warm_start_env_steps" in printed
    (evaluations,) = tmp_path.glob("logs/ppo/*_2/evaluations.npz")
    assert (np.load(evaluations)["results"] > 0).mean() >= 0.9
    returns = enjoyed_returns(zoo, env_id)
    assert len(returns) >= 10
    assert (returns > 0).mean() >= 0.9


@pytest.mark.slow
def test_a_bonus_pays_in_training_and_neither_in_evaluation_nor_in_enjoy(zoo, tmp_path):
    arguments = ["--conf-file", ROOT / "examples/zoo/source.yml", "-n", 500, "--eval-freq", 500]
    printed = zoo("train", ROOMS, *arguments)
    assert float(re.search(r"\| +bonus +\| (\S+)", printed)[1]) > 0
    assert gt.load(tmp_path / "carried/embedding.npz").graph.n_edges > 0
    (evaluations,) = tmp_path.glob("logs/ppo/*/evaluations.npz")
    assert np.load(evaluations)["results"].min() == 0
    assert enjoyed_returns(zoo, ROOMS).min() == 0
