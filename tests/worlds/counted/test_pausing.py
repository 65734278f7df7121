"""An agent that is paused and continued gives the same run as one that is not."""

import copy
import pickle
from functools import cache, partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import TAXI, grid, random_mdp
from hypothesis import given, settings
from hypothesis import strategies as st

import gym_transfer as gt
from gym_transfer.storage import FileFormatError

OLD, NEW = gt.task_sequence("GymTransfer/FourRooms-v0", 2, "walls", 8, size=9, n_walls=4, slip=0.2, start="random")
lake = partial(gym.make, "FrozenLake-v1")


@cache
def old_world():
    return gt.Explorer(gym.make(OLD), seed=8).learn(1200).world


@cache
def library():
    tasks = gt.TaskLibrary()
    tasks.add("old", old_world())
    tasks.add("new", gt.wrappers.MDPExport(gym.make(NEW)).export())
    return tasks


def carried(env, seed, **options):
    world = copy.deepcopy(old_world())
    world.new_task()
    return gt.Explorer(env, world, seed=seed, **options)


AGENTS = {  # what makes the environment, and what makes the agent
    "slippery lake": (lake, gt.Explorer),
    "settings": (lake, partial(gt.Explorer, noisy_tries=5, risk_cost=3, replan_per_state=1)),
    "images": (partial(grid, observation="image", start="random", max_steps=9), gt.Explorer),
    "minigrid": (partial(gym.make, "minigrid:MiniGrid-LavaGapS5-v0"), partial(gt.Explorer, state_key=gt.MiniGridKey())),
    "changed walls": (partial(gym.make, NEW), carried),
    "library": (partial(gym.make, NEW), lambda env, seed: carried(env, seed, library=library())),
    "q-learning": (partial(gym.make, TAXI, max_episode_steps=30), partial(gt.QLearning, epsilon_decay=1e-4)),
    "own limit": (lake, partial(gt.QLearning, max_steps=4, ties="first", epsilon=0.5)),
    "compiled": (partial(random_mdp, 3), partial(gt.QLearning, max_steps=7)),
}


def paused(agent, route, make, path):
    if route == "pickle":
        return pickle.loads(pickle.dumps(agent))
    if route == "deepcopy":
        return copy.deepcopy(agent)
    agent.save(path)
    options = {"library": agent.library} if isinstance(agent, gt.Explorer) else {}
    if route == "same environment":
        return type(agent).load(path, agent.env, replay=False, **options)
    loaded = type(agent).load(path, make(), **options)
    if route == "file twice":
        loaded.save(path)
        return type(agent).load(path, make(), **options)
    return loaded


SLOW = ("changed walls", "library")


@pytest.mark.parametrize("name", [pytest.param(x, marks=pytest.mark.slow) if x in SLOW else x for x in AGENTS])
@settings(max_examples=4)
@given(seed=st.integers(0, 99), pieces=st.lists(st.integers(0, 90), min_size=5, max_size=5), data=st.data())
def test_a_pause_changes_nothing(tmp_path_factory, name, seed, pieces, data):
    make, make_agent = AGENTS[name]
    path = tmp_path_factory.mktemp("agents") / "agent"
    routes = data.draw(st.permutations(["pickle", "deepcopy", "file", "file twice", "same environment"]))
    agent = make_agent(make(), seed=seed)
    for steps, route in zip(pieces, routes, strict=True):
        agent = paused(agent.learn(steps), route, make, path)
    agent.learn(150)

    whole = make_agent(make(), seed=seed).learn(sum(pieces) + 150)
    assert (agent.episode_lengths, agent.total_reward) == (whole.episode_lengths, whole.total_reward)
    np.testing.assert_array_equal(agent.q, whole.q)
    if isinstance(agent, gt.Explorer):
        assert agent.world.to_bytes() == whole.world.to_bytes()
        assert agent.matched == whole.matched


@pytest.mark.parametrize("kind", [gt.Explorer, gt.QLearning])
def test_an_episode_that_cannot_be_replayed_is_cut_off_with_a_warning(kind, tmp_path):
    rows = ["." * 9] * 9
    agent = kind(grid(rows, start=(0, 0), goal=(8, 8))).learn(3)
    agent.save(tmp_path / "agent")
    loaded = kind.load(tmp_path / "agent", grid(rows, start=(8, 0), goal=(8, 8)))
    with pytest.warns(UserWarning, match="cut off and a new one begins"):
        loaded.learn(1)
    assert (loaded.episode_lengths, loaded.steps) == ([3], 4)


def test_the_wrong_environment_or_a_missing_library_is_refused(tmp_path):
    path = tmp_path / "agent"
    for agent, env, message in [
        (gt.QLearning(grid()), lake(), "other spaces"),
        (gt.QLearning(random_mdp(0)), random_mdp(1), "another MDP"),
        (gt.Explorer(lake()), gym.make(TAXI), "was made for"),
        (gt.Explorer(grid()), grid(goal=(0, 3)), "saved on the goal"),
        (gt.Explorer(grid(), library=gt.TaskLibrary()), grid(), "library="),
        (gt.Explorer(grid(), state_key=str), grid(), "state_key="),
    ]:
        agent.learn(5).save(path)
        with pytest.raises(FileFormatError, match=message):
            type(agent).load(path, env)


@pytest.mark.parametrize(
    "setting",
    [{"noisy_tries": 9}, {"seek_budget": 0}, {"risk_cost": 0}, {"replan_per_state": 5}, {"replan_per_step": 2}],
    ids=str,
)
def test_each_setting_changes_a_noisy_run(setting):
    usual, changed = (gt.Explorer(lake(), **options).learn(1500) for options in ({}, setting))
    assert usual.episode_lengths != changed.episode_lengths
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        gt.Explorer(lake(), **dict.fromkeys(setting, -1))


def test_the_settings_for_stopping_and_matching():
    def steps(**options):
        return gt.Explorer(grid(start="random"), **options).learn(10_000, until_explored=True).steps

    assert steps(quiet_episodes=2) < steps()
    assert steps(longest_episode=1) < steps()
    assert carried(gym.make(NEW), 0, library=library()).learn(300).matched == "new"
    assert carried(gym.make(NEW), 0, library=library(), match_margin=1e9).learn(300).matched is None
