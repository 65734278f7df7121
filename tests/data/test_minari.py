import gymnasium as gym
import numpy as np
import pytest
from helpers import grid
from minigrid.wrappers import FullyObsWrapper
from recordings import Log, assert_same_outcomes, assert_same_world, new_world, observed, walk

import gym_transfer as gt
from gym_transfer.wrappers import RecordWorld

minari = pytest.importorskip("minari", reason="Minari needs Python 3.11")
pytestmark = pytest.mark.filterwarnings("ignore:`.*` is set to None")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def write(env, steps, name="test/data-v0", seed=0, **options):
    return walk(minari.DataCollector(env, **options), steps, seed).create_dataset(name)


def with_text_mission(env):
    """Minari cannot store MiniGrid's own mission space."""
    mission = gym.spaces.Text(60, charset="abcdefghijklmnopqrstuvwxyz ")
    return {"observation_space": gym.spaces.Dict({**env.observation_space, "mission": mission})}


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1"])
def test_a_data_set_gives_the_world_that_was_recorded_live(name, tmp_path):
    env = gym.make(name, max_episode_steps=6)
    live = RecordWorld(env, new_world(env))
    dataset = write(live, 200)
    for source in (dataset, "test/data-v0", tmp_path / "minari/test/data-v0"):
        data = gt.Trajectories.from_minari(source)
        assert len(data) == 200
        assert data.n_episodes == dataset.total_episodes
        assert_same_world(new_world(env).fit(data), live.world)
    assert gt.Trajectories.from_minari(dataset.filter_episodes(lambda episode: episode.id < 3)).n_episodes == 3


def test_minigrid_in_full_view_plans_for_a_function_of_its_observations(tmp_path):
    log = Log(FullyObsWrapper(gym.make("MiniGrid-Empty-5x5-v0")))
    data = gt.Trajectories.from_minari(write(log, 2500, **with_text_mission(log)))
    assert data.observations["image"].dtype == np.uint8
    assert data.observations["mission"][0].startswith("get to")
    world = new_world(log).fit(data)
    assert_same_outcomes(world, observed(log, log.steps))

    def is_in_corner(observation):
        return observation["image"][1, 3, 0] == 10

    world.save(tmp_path / "world.npz")
    plan = gt.WorldModel.load(tmp_path / "world.npz").plan(reward=is_in_corner, terminal=is_in_corner)
    observation, _ = log.reset()
    for _ in range(3):
        observation, *_ = log.step(int(plan.predict(observation).actions))
    assert tuple(log.unwrapped.agent_pos) == (1, 3)


def test_minigrid_views_that_hide_the_state_are_named():
    env = gym.make("MiniGrid-FourRooms-v0")
    data = gt.Trajectories.from_minari(write(env, 1000, **with_text_mission(env)))
    with pytest.raises(ValueError, match="do not tell the states apart"):
        new_world(env).fit(data)
    with pytest.raises(ValueError, match="holds observations alone"):
        new_world(env, gt.MiniGridKey()).fit(data)


def test_lossy_images_are_named_and_exact_ones_are_not(recwarn):
    log = Log(grid(observation="image", reward="constant"))
    exact = gt.Trajectories.from_minari(write(log, 60, jpeg_encoding=False))
    assert_same_outcomes(new_world(log).fit(exact), observed(log, log.steps))
    assert not any("JPEG" in str(warning.message) for warning in recwarn)
    lossy = write(log, 60, "test/lossy-v0")
    with pytest.warns(UserWarning, match="JPEG"):
        gt.Trajectories.from_minari(lossy)


def test_continuous_actions_and_the_command_line(run):
    env = minari.DataCollector(gym.make("Pendulum-v1", max_episode_steps=10))
    recorded = gt.Trajectories.collect(env, 25)
    data = gt.Trajectories.from_minari(env.create_dataset("test/pendulum-v0"))
    np.testing.assert_array_equal(data.actions, recorded.actions)
    np.testing.assert_array_equal(data.observations, recorded.observations)
    assert not data.terminated.any()

    write(gym.make("FrozenLake-v1"), 100)
    assert "steps: 100" in run("fit", "test/data-v0", "--out", "world.npz")
    assert "local Minari data set" in run("fit", "test/other-v0", "--out", "world.npz")
