import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from learned_worlds import BEND, pictured, puck

import gym_transfer as gt
from gym_transfer.envs import WORLDS
from gym_transfer.envs.puck import HALF_WIDTH, TOP_SPEED
from gym_transfer.mdp.export.sandbox import ExportError
from gym_transfer.wrappers import MDPExport


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("observation", ["position", "sensor", "picture"])
def test_the_puck_passes_gymnasiums_checker(observation):
    check_env(puck(observation=observation).unwrapped)


def test_a_noisy_grid_passes_gymnasiums_checker():
    check_env(pictured().unwrapped)


@pytest.mark.parametrize("world", [world for world in WORLDS if world != "Grid"])
def test_the_puck_has_the_map_and_the_task_of_the_grid(world):
    ours, grid = (
        gym.make(f"GymTransfer/{kind}{world}-v0", layout_seed=3, task_seed=2).unwrapped for kind in ("Puck-", "")
    )
    np.testing.assert_array_equal(ours.layout.walls, grid.layout.walls)
    assert (ours.start, ours.goal) == (grid.start, grid.goal)


def test_the_puck_has_inertia_and_a_top_speed():
    env = puck(["S" + "." * 30 + "G"], "position")
    env.reset(seed=0)
    speeds = [env.step([0, 5])[0][3] for _ in range(50)] + [env.step([0, 0])[0][3]]
    np.testing.assert_allclose(speeds[:2], [0.03, 0.054], rtol=1e-5)
    np.testing.assert_allclose(speeds[-2:], [TOP_SPEED, 0.8 * TOP_SPEED], rtol=1e-3)


def test_the_puck_never_overlaps_a_wall_and_never_jumps():
    env = puck(observation="position", start="random")
    data = gt.Trajectories.collect(env, 20_000, hold=10)
    positions = data.observations[:, :2]
    walls = np.argwhere(np.pad(env.unwrapped.layout.walls, 1, constant_values=True)) - 1
    assert np.abs(positions[:, None] - walls).max(axis=2).min() > 0.5 + HALF_WIDTH - 1e-5
    assert np.abs(positions[data.rows + 1] - positions[data.rows]).max() <= TOP_SPEED + 1e-6
    assert data.rewards.sum() == data.terminated.sum() > 10


def test_a_hole_ends_the_episode_with_nothing():
    env = puck(["SH.G", "...."])
    env.reset(seed=0)
    steps = [env.step([0, 1])[1:3] for _ in range(8)]
    assert (0.0, True) in steps
    assert not any(reward for reward, _ in steps)


@pytest.mark.parametrize("make", [pictured, lambda layout, **task: puck(layout, "picture", **task), puck])
def test_observations_are_noisy_and_do_not_show_the_goal(make):
    first, other_goal, other_seed = (
        make(BEND, goal=goal).reset(seed=seed)[0] for goal, seed in [((2, 0), 0), ((0, 3), 0), ((2, 0), 1)]
    )
    np.testing.assert_array_equal(first, other_goal)
    assert np.mean(first != other_seed) > 0.5


def test_naming_a_goal_leaves_the_environments_generator_alone():
    for env in (pictured(), puck()):
        env.reset(seed=0)
        before = pickle.dumps(env.np_random)
        np.testing.assert_array_equal(*(env.unwrapped.observation_at((0, 1), seed=4) for _ in range(2)))
        assert pickle.dumps(env.np_random) == before


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="noise goes with"):
        gym.make("GymTransfer/FourRooms-v0", noise=0.1)
    env = puck().unwrapped
    env.reset()
    for action in ([0], [np.nan, 0]):
        with pytest.raises(ValueError, match="two finite numbers"):
            env.step(action)
    with pytest.raises(ValueError, match="wall"):
        env.observation_at((1, 0))


def test_noisy_pictures_give_no_exact_export():
    with pytest.raises((ExportError, ValueError)):
        MDPExport(pictured()).export(method="model")
