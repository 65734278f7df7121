"""With no option set, a result is right or is refused."""

import os
import re
import stat
import subprocess
import sys
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT, TAXI, grid, python
from stable_baselines3 import DQN, PPO, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv

import gym_transfer as gt
from gym_transfer import storage
from gym_transfer.experiments import SB3Agent, mean_return, success_rate
from gym_transfer.experiments.lifelong import learn_and_evaluate
from gym_transfer.sb3_ext import VecNeighborCountBonus, WarmStartCallback, warm_start
from gym_transfer.wrappers import FirstVisitBonus, NeighborCountBonus, ProgressShaping, RecordWorld

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("wrapper", [NeighborCountBonus, FirstVisitBonus])
@pytest.mark.parametrize("measure", [success_rate, mean_return])
def test_a_walk_into_a_hole_scores_nothing_under_our_bonus(wrapper, measure):
    assert measure(wrapper(gym.make("FrozenLake-v1", is_slippery=False)), lambda _: 1) == 0


@pytest.mark.parametrize("name", [TAXI, "MountainCar-v0", "FrozenLake-v1", "minigrid:MiniGrid-LavaGapS5-v0"])
def test_a_poor_policy_in_a_task_that_can_be_won_is_no_false_alarm(name):
    assert success_rate(gym.make(name), lambda _: 2, 2) in (0, 0.5)


def test_ties_are_drawn_on_request():
    env = grid(["S.", ".G"], reward="constant")
    explorer = gt.Explorer(env).learn(200)
    for policy in (explorer, explorer.q, gt.QLearning(env, explorer.q)):
        assert len({int(policy.predict(0)[0]) for _ in range(50)}) == 1
        assert len({int(policy.predict(0, deterministic=False)[0]) for _ in range(50)}) == 2
    assert success_rate(grid(["S.G"]), gt.QTable(np.zeros((3, 4)))) == 0
    assert success_rate(grid(["S.G"]), gt.QTable(np.zeros((3, 4))), deterministic=False) > 0.5


@pytest.mark.parametrize("wrap", [VecNeighborCountBonus, None])
def test_counts_are_saved_with_a_model_without_a_callback(wrap, tmp_path):
    def make():
        return wrap(make_vec_env(grid)) if wrap else NeighborCountBonus(grid())

    first, second = make(), make()
    PPO("MlpPolicy", first, n_steps=64, n_epochs=1).learn(128).save(tmp_path / "model")
    PPO.load(tmp_path / "model", second).learn(64)
    assert sum(second.graph.visits) > sum(first.graph.visits) + 64


def test_a_worker_of_a_vector_refuses_to_record_into_its_copy():
    warnings.simplefilter("ignore")  # Gymnasium reports a worker's error in warnings too
    world = gt.WorldModel(grid().observation_space, grid().action_space)
    envs = gym.vector.AsyncVectorEnv([lambda: RecordWorld(grid(), world)], context="fork")
    with pytest.raises(ValueError, match="own copy of the world"):
        envs.reset()
    envs.close(terminate=True)


class Ring(gym.Env):
    """Action 0 leads on round a ring of six states, and nothing leads back."""

    observation_space = gym.spaces.Discrete(6)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state = (self.state + (action == 0)) % 6
        return self.state, 0.0, False, False, {}


def test_shaping_counts_directed_hops_once_moves_prove_one_way_and_only_then():
    env = ProgressShaping(Ring(), goal=0, scale=1)
    env.reset()
    paid = [env.step(0)[1] for _ in range(600)]
    assert paid[-6:] == [-5, 1, 1, 1, 1, 1]
    rooms = ProgressShaping(grid())
    gt.Trajectories.collect(rooms, 3000, hold=1)
    assert not rooms.term.directed


def test_her_gets_a_new_buffer_in_each_task():
    def make(env, seed):
        return DQN("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=100, seed=seed)

    agent = SB3Agent(make, 0)
    for env in (BitFlippingEnv(4, max_steps=4), BitFlippingEnv(4, max_steps=4)):
        agent.learn(env, 20)
        assert agent.model.replay_buffer.size() == 20
        assert agent.model.replay_buffer.env.envs[0].unwrapped is env


@pytest.mark.filterwarnings("ignore:the network's agreement")
@pytest.mark.parametrize("in_make", [True, False])
def test_a_warm_starts_practice_counts_among_a_tasks_steps(in_make):
    options = {"env_steps": 64, "max_steps": 5}

    def make(env, seed):
        model = PPO("MlpPolicy", env, n_steps=32, batch_size=32, n_epochs=1, seed=seed)
        if in_make:
            warm_start(model, lambda _: 1, **options)
        return model

    agent = SB3Agent(make, 0, callback=None if in_make else WarmStartCallback(lambda _: 1, **options))
    _, taken = learn_and_evaluate(agent, partial(grid, ["S..G"]), np.array([0, 128]), success_rate, [0])
    assert 128 <= taken <= 129


@pytest.mark.slow
def test_an_interrupt_loses_no_world(tmp_path):
    script = """
from stable_baselines3 import PPO
from gym_transfer.sb3_ext import WorldModelCallback
from stable_baselines3.common.callbacks import ConvertCallback
def interrupt(values, _):
    if values["self"].num_timesteps == 20:
        raise KeyboardInterrupt
    return True
try:
    PPO("MlpPolicy", "FrozenLake-v1").learn(99, [WorldModelCallback(save="world"), ConvertCallback(interrupt)])
except KeyboardInterrupt:
    pass
"""
    python("-c", script, cwd=tmp_path)
    assert gt.load(tmp_path / "world").n_steps == 20


def test_a_save_keeps_the_mode_and_removes_what_a_killed_one_has_left(tmp_path):
    script = "import os, sys; from gym_transfer import storage; os.fsync = lambda _: os._exit(1)\n"
    subprocess.run([sys.executable, "-c", script + "storage.write_atomically(sys.argv[1], b'x')", tmp_path / "file"])
    assert len(os.listdir(tmp_path)) == 1
    (tmp_path / "file").touch(0o600)
    storage.write_atomically(tmp_path / "file", b"y")
    assert os.listdir(tmp_path) == ["file"]
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o600 or os.name == "nt"


def test_a_command_replaces_only_a_file_of_the_kind_that_it_writes(run):
    for day in (1, 2):
        gt.Trajectories.collect(grid(), 200, seed=day).save(f"day{day}.npz")
    assert "would destroy" in str(run("fit", "day1.npz", "--out", "day2.npz"))
    assert len(gt.load("day2.npz")) == 200
    for _ in range(2):
        assert "steps: 200" in run("fit", "day1.npz", "--out", "world.npz")


def test_input_past_a_limit_is_refused_at_once():
    for kind in (gt.WorldModel, gt.LearnedWorld):
        with pytest.raises(ValueError, match="at most 65,536 Discrete actions"):
            kind(gym.spaces.Discrete(4), gym.spaces.Discrete(10**6))
    with pytest.raises(MemoryError, match="recording 1,000,000,000 steps"):
        gt.Trajectories.collect(grid(observation="picture"), 10**9)


def test_collect_draws_new_levels_on_request():
    def n_starts(**options):
        data = gt.Trajectories.collect(gym.make("minigrid:MiniGrid-DoorKey-6x6-v0", max_steps=5), 50, **options)
        return len(np.unique(data.hidden_states["with_goal"][::6], axis=0))

    assert n_starts() == 1
    assert n_starts(new_levels=True) > 5


def ids_in_benchmarks():
    text = "".join(path.read_text() for path in (ROOT / "benchmarks").rglob("*.py"))
    return sorted(
        set(re.findall(r'"((?:\w+:)?[A-Z][\w/-]+-v\d)"', text)) - {"GymTransfer/Grid-v0", "GymTransfer/Puck-Grid-v0"}
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ids_in_benchmarks())
def test_each_environment_of_the_benchmarks_is_built_and_steps(name):
    env = gym.make(name)
    env.reset(seed=0)
    assert np.isfinite(env.step(env.action_space.sample())[1])
