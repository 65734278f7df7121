import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import CORRIDOR, ROOM, grid, python, rollout
from hypothesis import given
from hypothesis import strategies as st
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from gym_transfer.envs import WORLDS

KINDS = ["index", "coords", "onehot", "image"]


def make(world, prefix="", **options):
    return gym.make(f"GymTransfer/{prefix}{world}-v0", **({"layout": ROOM} if world == "Grid" else {}), **options)


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("observation", KINDS)
def test_checkers_pass_and_pickles_continue(world, observation):
    env = make(world, observation=observation, slip=0.3, start="random")
    check_env(env.unwrapped, skip_render_check=observation != "index")
    sb3_check_env(env)
    env.reset(seed=1)
    copy = pickle.loads(pickle.dumps(env))
    for action in [0, 1, 2, 3] * 3:
        np.testing.assert_equal(env.step(action), copy.step(action))


@pytest.mark.slow
@pytest.mark.parametrize("observation", KINDS)
def test_each_observation_trains_under_a_stock_policy(observation):
    env = grid(["S..", "..G"], observation=observation, max_steps=12)
    policy = "CnnPolicy" if observation == "image" else "MlpPolicy"
    model = PPO(policy, env, n_steps=128, learning_rate=1e-3, gamma=0.8, seed=0).learn(1024)
    assert len(rollout(env, lambda o: model.predict(o, deterministic=True)[0], 0)[0]) == 3


def test_import_and_make_stay_light():
    code = (
        "import sys, gymnasium as gym\n"
        "env = gym.make('gym_transfer:GymTransfer/RandomObstacles-v0', observation='image', render_mode='ansi')\n"
        "env.reset(); env.step(0); env.render()\n"
        "import gym_transfer.wrappers\n"
        "print([m for m in ('torch', 'ot', 'numba', 'pygame', 'matplotlib') if m in sys.modules])"
    )
    assert python("-c", code).strip() == "[]"


def test_spawned_workers_match_a_local_vector():
    options = {"id": "gym_transfer:GymTransfer/FourRooms-v0", "num_envs": 2, "start": "random", "slip": 0.2}
    spawned = gym.make_vec(**options, vectorization_mode="async", vector_kwargs={"context": "spawn"})
    local = gym.make_vec(**options, wrappers=[gym.wrappers.RecordEpisodeStatistics])
    np.testing.assert_equal(spawned.reset(seed=3)[0], local.reset(seed=3)[0])
    for _ in range(20):
        np.testing.assert_equal(spawned.step([1, 3])[:4], local.step([1, 3])[:4])
    spawned.close()


@given(st.sampled_from(WORLDS[:4]), st.integers(7, 40), st.integers(0, 999), st.integers(0, 999))
def test_every_task_is_solvable_in_time_on_fixed_walls(world, size, layout_seed, task_seed):
    env = make(world, size=size, layout_seed=layout_seed, task_seed=task_seed)
    base = env.unwrapped
    steps = base.layout.distances(base.task.goal)
    rewards, terminated = rollout(env, lambda s: steps[base.layout.moves[s]].argmin(), 0)
    assert terminated
    assert len(rewards) == base.shortest_path
    np.testing.assert_equal(base.layout.walls, make(world, size=size, layout_seed=layout_seed).unwrapped.layout.walls)


def test_obstacles_at_any_density_and_corner():
    base = make("RandomObstacles", size=101, density=0.7).unwrapped
    assert (base.start, base.goal) == ((0, 0), (100, 100))
    assert base.layout.walls.mean() == pytest.approx(0.7, abs=0.02)
    assert make("RandomObstacles", size=5, density=1.0).unwrapped.shortest_path == 8
    turned = [make("RandomObstacles", rotate=True, layout_seed=seed).unwrapped for seed in range(20)]
    assert {base.start for base in turned} == {(0, 0), (0, 8), (8, 0), (8, 8)}
    assert all(np.add(base.start, base.goal).tolist() == [8, 8] for base in turned)


def test_moves_rewards_and_truncation():
    env = grid(["S.", "#G"], goal_reward=2.0, max_steps=10)
    env.reset()
    assert [env.step(action)[0] for action in (0, 2, 3, 1)] == [0, 0, 0, 1]
    assert env.step(3) == (2, pytest.approx(2 * (1 - 0.9 * 5 / 10)), True, False, {})
    assert rollout(env, lambda _: 0, 0) == ([0.0] * 10, False)
    assert rollout(grid(["SH", ".G"]), lambda _: 1, 0) == ([0.0], True)


def test_slip_is_spread_over_the_other_actions():
    env, ends = grid(["...", ".S.", "..G"], slip=0.3), []
    for seed in range(3000):
        env.reset(seed=seed)
        ends.append(env.step(1)[0])
    np.testing.assert_allclose(np.bincount(ends)[[3, 5, 1, 7]] / 3000, [0.1, 0.7, 0.1, 0.1], atol=0.025)


def test_a_new_goal_stays_and_a_refused_one_changes_nothing():
    env = grid(CORRIDOR)
    env.reset(options={"goal": (0, 2)})
    with pytest.raises(ValueError, match="start and goal are both"):
        env.reset(options={"goal": (0, 0)})
    assert len(rollout(env, lambda _: 1, 0)[0]) == 2


def test_rendering():
    env = grid(["S#", ".G"], render_mode="ansi")
    env.reset()
    assert env.render() == "A#\n.G\n"
    env = grid(["S#", ".G"], render_mode="rgb_array")
    env.reset()
    centres = env.render()[16::32, 16::32].tolist()
    assert centres == [[[255, 0, 0], [100, 100, 100]], [[0, 0, 0], [0, 255, 0]]]
    env = grid(render_mode="human")
    env.reset()
    assert pickle.loads(pickle.dumps(env)).unwrapped.s == 0
    env.close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": (1, 1)}, r"goal=\(1, 1\) is on a wall"),
        ({"goal": (-1, 0)}, "outside the 3x4 map"),
        ({"start": "anywhere"}, "start must be"),
        ({"layout": ["S#G", ".#."]}, "unreachable"),
        ({"layout": ["SHG"]}, "unreachable"),
        ({"slip": float("nan")}, "slip must be"),
        ({"observation": "pixels"}, "observation must be one of"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"size": 5}, "does not take size"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        grid(**options)


def test_bad_calls():
    env = grid()
    with pytest.raises(ValueError, match="unknown reset option 'gaol'"):
        env.reset(options={"gaol": (0, 1)})
    env.reset()
    for action in (4, -1, 1.5, "left"):
        with pytest.raises(ValueError, match="action must be an integer from 0 to 3"):
            env.unwrapped.step(action)
    with pytest.raises(ValueError, match="size must be an integer from 5 to 1024"):
        make("FourRooms", size=10**6)


@pytest.mark.parametrize("world", WORLDS)
def test_twins_are_minigrid_with_our_map(world):
    env, plain = make(world, "MiniGrid-"), make(world).unwrapped
    twin = env.unwrapped
    assert isinstance(twin, MiniGridEnv)
    check_env(twin, skip_render_check=True)
    inside = slice(1, -1) if twin.border else slice(None)
    for seed in (0, 1):
        things = FullyObsWrapper(env).reset(seed=seed)[0]["image"][inside, inside, 0].T
        np.testing.assert_equal(things == 2, plain.layout.walls)
        assert (things[plain.goal], things[plain.start]) == (8, 10)
    assert ImgObsWrapper(env).reset()[0].shape == (7, 7, 3)


def test_a_twins_goal_moves():
    env = gym.make("GymTransfer/MiniGrid-Grid-v0", layout=CORRIDOR, observation="index", reward="constant")
    assert env.reset(options={"goal": (0, 1)})[0] == 0
    assert env.step(2)[:3] == (4, 1.0, True)
