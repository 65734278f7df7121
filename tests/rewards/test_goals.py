"""Which states shaping takes for goals."""

import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from helpers import CLIFF, TAXI, grid, rollout, trained
from minigrid.wrappers import ImgObsWrapper
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_transfer as gt
from gym_transfer import wrappers as w
from gym_transfer.sb3_ext import VecProgressShaping

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ALONG_THE_CLIFF = [0] + [1] * 11 + [2]


def shaped(env, actions, **options):
    env.reset(options=options or None)
    return [round(env.step(action)[4]["shaping_reward"], 6) for action in actions]


@pytest.mark.parametrize("named", [{"goal": 47}, {"goal": {47, 11}}, {"is_goal": lambda state: state == 47}])
def test_a_goal_that_pays_nothing_can_be_named(named):
    env = w.ProgressShaping(gym.make(CLIFF), **named)
    for _ in range(250):
        paid = shaped(env, ALONG_THE_CLIFF)
    assert paid == [0.1] * 13
    assert 47 in env.goals


@pytest.mark.parametrize("named", [{}, {"goal": 11}])
def test_shaping_says_once_that_it_has_no_goal(named):
    env = w.ProgressShaping(gym.make(CLIFF), **named)
    with pytest.warns(UserWarning, match="no goal in 50 episodes.*goal= or is_goal=") as caught:
        assert not any(any(shaped(env, ALONG_THE_CLIFF)) for _ in range(250))
    assert len(caught) == 1
    never_ends = w.ProgressShaping(grid(max_steps=1))
    with pytest.warns(UserWarning, match="no goal in 201 episodes"):
        for _ in range(201):
            shaped(never_ends, [0])


def test_binned_mountain_car():
    car = gym.make("MountainCar-v0")
    env = w.ProgressShaping(car, state_key=gt.BinningKey(car.observation_space, 12), is_goal=lambda x: x[0] >= 0.5)
    for seed in range(10):
        rewards, won = rollout(env, lambda x: 2 * int(x[1] >= 0), seed)
        assert won
        assert env.found_goal[0] == 11
    assert sum(rewards) + len(rewards) > 0.3


def test_taxi_has_four_endings():
    env = w.ProgressShaping(gym.make(TAXI))
    q = gt.value_iteration(w.MDPExport(gym.make(TAXI)).export())
    episodes = [rollout(env, lambda state: q[state].argmax(), seed)[0] for seed in range(300)]
    assert len(env.goals) == 4
    assert all(rewards[-1] == pytest.approx(20.1) for rewards in episodes)
    again = [rollout(env, lambda state: q[state].argmax(), seed)[0] for seed in range(300)]
    assert all(reward == pytest.approx(-0.9) for rewards in again for reward in rewards[:-1])


@pytest.mark.parametrize("distance", ["hops", "embedding"])
def test_the_nearest_of_several_goals_counts(distance):
    make = partial(grid, ["....S.....G"])
    env = w.ProgressShaping(make(), trained(make(), steps=300), goal=[0, 10], distance=distance)
    assert np.sign(shaped(env, [0, 1, 1, 1, 1])).tolist() == [1, -1, -1, 1, 1]


def test_the_goal_stays_under_a_coarse_key():
    def key(state):
        return min(state, 3)

    env = w.ProgressShaping(grid(["S..G", "####"]), state_key=key)
    assert shaped(env, [1] * 3)[-1] == 0.1
    env = w.ProgressShaping(grid([".S.G", "##.."]), state_key=key)  # the two lower cells share the goal's key
    shaped(env, [1, 1])
    for _ in range(30):
        assert shaped(env, [1, 3, 1, 0, 2]) == [0.1, 0.1, 0, 0, -0.1]
        assert env.found_goal == 3
    blurred = gym.wrappers.TransformObservation(grid(["S...G"]), key, gym.spaces.Discrete(4))
    env = w.ProgressShaping(blurred)
    shaped(env, [1] * 4)
    assert shaped(env, [1, 1, 1, 0]) == [0.1, 0.1, 0.1, -0.1]


@pytest.mark.parametrize("observation", ["index", "image"])
def test_a_moved_goal_is_dropped_under_a_key_too(observation):
    base = grid(["S.G.."], observation=observation)
    env = w.ProgressShaping(base, state_key=lambda _: base.unwrapped.s)
    shaped(env, [1, 1])
    base.reset(options={"goal": (0, 4)})
    shaped(env, [1] * 4)
    assert env.goals == {4}


def test_a_given_goal_moves_only_when_told():
    env = w.ProgressShaping(grid(["S..G"], observation="coords"), goal=(0, 3))
    shaped(env, [1] * 3, goal=(0, 3))
    with pytest.raises(ValueError, match="new_task"):
        shaped(env, [1], goal=(0, 2))
    env.new_task(goal=[(0, 2)])
    assert shaped(env, [1, 1]) == [0.1, 0.1]
    assert env.goals == {(0, 2)}


def test_every_form_takes_goals():
    make = partial(gym.make, CLIFF)
    envs = w.VectorProgressShaping(SyncVectorEnv([make]), is_goal=lambda state: state == 47)
    for env in (envs, VecProgressShaping(DummyVecEnv([make]), is_goal=lambda state: state == 47)):
        env.reset()
        assert [env.step(np.array([action]))[1][0] for action in ALONG_THE_CLIFF][-1] == pytest.approx(-0.9)
    assert VecProgressShaping(DummyVecEnv([make]), goal=np.array([3, 47])).goals == {3, 47}


def test_bad_goals():
    for options in ({"goal": 99}, {"goal": []}, {"goal": [(1, 2)]}, {"goal": "G"}, {"is_goal": 3}):
        with pytest.raises(ValueError, match="goal must be"):
            w.ProgressShaping(grid(), **options)
    with pytest.raises(ValueError, match="without goal"):
        w.ProgressShaping(grid(), goal=1, is_goal=bool)
    with pytest.raises(ValueError, match=r"two states or a \(row, column\)"):
        w.ProgressShaping(grid(), goal=(2, 3))
    for wrap in (w.ProgressShaping, lambda env, **goal: VecProgressShaping(DummyVecEnv([lambda: env]), **goal)):
        view = ImgObsWrapper(gym.make("GymTransfer/MiniGrid-EmptyRoom-v0"))
        with pytest.raises(ValueError, match="is_goal="):
            wrap(view, goal=view.reset()[0])


def test_a_carried_graph_that_fits_no_state_is_reported():
    graph = trained(grid(), gt.PVF).graph
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for observation in ("index", "coords"):
            shaped(w.ProgressShaping(grid(observation=observation, max_steps=999), graph), [0] * 300)
            assert len(caught) == (observation == "coords")
    assert "carried graph" in str(caught[0].message)
