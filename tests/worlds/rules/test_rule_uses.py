"""A rule world together with the rest of the library."""

import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from grid_games import LARGE_LAKE, SMALL_LAKE, Lake, explored, learned, minigrid, sokoban
from gymnasium.utils.env_checker import check_env
from matplotlib.figure import Figure
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import gym_transfer as gt
from gym_transfer.experiments import CarriedWorld, run_sequence, success_rate
from gym_transfer.plots import plot_level, plot_rule, plot_world
from gym_transfer.sb3_ext import WorldModelCallback, warm_start
from gym_transfer.wrappers import FullView, RecordWorld


@pytest.mark.parametrize("make", [lambda: Lake([SMALL_LAKE]), lambda: minigrid("Empty-5x5")])
def test_it_passes_check_world(make):
    gt.check_world(gt.RuleWorld, make(), 600)


def test_steps_of_several_sizes_are_stored_whole(tmp_path):
    world = learned("door")
    gt.Explorer(minigrid("LavaGapS7"), world).learn(60)
    world.save(tmp_path / "world")
    for copy in (gt.load(tmp_path / "world"), pickle.loads(pickle.dumps(world))):
        assert str(copy.rules) == str(world.rules)
        assert copy.to_bytes() == world.to_bytes()
    assert "lava" in str(world.rules)
    with pytest.raises(ValueError, match="several sizes"):
        _ = world.experience


def test_an_explorer_meets_new_levels_is_seeded_and_goes_on_from_its_file(tmp_path):
    def agent():
        env = minigrid("LavaGapS5")
        return gt.Explorer(env, gt.RuleWorld(env.observation_space, env.action_space), seed=3)

    first, second = agent(), agent()
    assert second.predict(second.env.reset()[0]).actions == 0
    first.learn(200)
    for _ in range(4):
        second.learn(50).predict(minigrid("LavaGapS5").reset(seed=0)[0])
    assert first.episode_lengths == second.episode_lengths
    data = first.world.experience
    assert len(np.unique(data.observations["image"][data.last_steps + np.arange(data.n_episodes)][..., 0], axis=0)) > 1

    first.save(tmp_path / "agent")
    loaded = gt.Explorer.load(tmp_path / "agent", minigrid("LavaGapS5")).learn(2000, until_explored=True)
    assert loaded.explored
    assert success_rate(minigrid("LavaGapS7"), loaded, 3) == 1


def test_the_recorders_teach_it():
    env = Lake([SMALL_LAKE])
    callback = WorldModelCallback(kind="rule-world")
    PPO("MlpPolicy", make_vec_env(lambda: Lake([SMALL_LAKE]), 2), n_steps=256, n_epochs=1, seed=0).learn(512, callback)
    recorded = RecordWorld(env, gt.RuleWorld(env.observation_space, env.action_space))
    gt.Trajectories.collect(recorded, 500)
    for world in (callback.world, recorded.world):
        assert success_rate(Lake([LARGE_LAKE]), world.plan(), 1) == 1


def test_a_network_is_started_in_as_env_and_wins_the_real_level():
    real, world = Lake([LARGE_LAKE]), learned("lake")
    practice = world.as_env(start=real.reset()[0], max_steps=40)
    check_env(practice, skip_render_check=True)
    model = PPO("MlpPolicy", practice, seed=0)
    warm_start(model, world.plan(), env_steps=600, max_steps=400)
    assert success_rate(real, model, 1) == 1


def test_a_sequence_of_layouts_is_won_with_the_carried_world():
    tasks = [partial(Lake, [level]) for level in (SMALL_LAKE, LARGE_LAKE)]
    methods = {"rules": partial(CarriedWorld, kind="rule-world")}
    result = run_sequence(methods, tasks, 80, baseline="rules", n_points=2, eval_episodes=1, n_seeds=1, n_jobs=1)
    assert result.success["rules"][0, :, -1].tolist() == [1, 1]


def test_a_library_recognises_the_game():
    library = gt.TaskLibrary()
    library.add("lake", learned("lake"))
    library.add("door", learned("door"))
    assert library.recognize(gt.Trajectories.collect(minigrid("DoorKey-8x8"), 50)) == "door"


def test_without_rewards_only_a_named_task_is_planned():
    env = Lake([SMALL_LAKE])
    before, actions, after = (data := gt.Trajectories.collect(env, 400)).steps()
    bare = gt.Trajectories.from_arrays(before, actions, None, data.terminated, data.truncated, after)
    world = gt.RuleWorld(env.observation_space, env.action_space).fit(bare)
    with pytest.raises(ValueError, match="without rewards"):
        world.plan()
    assert len(world.plan(goal=after[1]).route(before[0]).actions) <= 2


def test_each_rule_and_a_route_are_drawn():
    world, env = learned("door"), minigrid("DoorKey-8x8")
    for number in range(len(world.rules)):
        ax = plot_rule(Figure().subplots(), world, number)
        assert ax.get_title().replace("\n", " ") == world.rules[number]
    start, _ = env.reset(seed=0)
    n_steps = len(world.plan().route(start).actions)
    assert plot_level(Figure().subplots(), world, start, world.plan()).get_title() == f"{n_steps} steps"
    assert plot_world(world, Figure().subplots(), world.plan(), env).get_title() == f"{n_steps} steps"


def test_full_view_shows_what_is_carried_underfoot_inside_and_wanted():
    env = FullView(gym.make("minigrid:MiniGrid-ObstructedMaze-1Dlh-v0"))
    check_env(env, skip_render_check=True)
    start, _ = env.reset(seed=0)
    (box,) = start["image"][start["image"][..., 0] == 7]
    (door,) = start["image"][start["image"][..., 0] == 4]
    assert box[3:5].tolist() == [5, door[1]]
    assert start["target"].tolist() == [6, 3]

    env = minigrid("DoorKey-5x5")
    seen = [env.step(action)[0] for action in learned("door").plan().route(env.reset(seed=0)[0]).actions]
    in_the_door = [each for each in seen if each["image"][each["image"][..., 5] > 0][0, 0] == 4]
    assert in_the_door[0]["carrying"].tolist() == [5, 5, 0, 0]
    with pytest.raises(ValueError, match="needs a MiniGrid"):
        FullView(sokoban())


def test_the_missions_target_decides_which_thing_to_fetch():
    world = explored(minigrid("Fetch-5x5-N2"), 400)
    assert success_rate(minigrid("Fetch-8x8-N3"), world.plan(), 10) == 1
