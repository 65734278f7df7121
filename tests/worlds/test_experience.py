"""Any world takes single steps, gives its steps back, and says whether it can be trusted."""

from collections import Counter
from dataclasses import replace

import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
from helpers import grid

import gym_transfer as gt
from gym_transfer.wrappers import RecordWorld

each_kind = pytest.mark.parametrize("kind", [gt.WorldModel, gt.LearnedWorld])


def new(kind, env):
    return kind(env.observation_space, env.action_space)


def steps_of(data):
    columns = (*data.steps(), data.rewards, data.terminated)
    return Counter(zip(*[column.tolist() for column in columns], strict=True))


def test_a_fitted_world_gives_back_its_episodes_however_long_they_are():
    env = gym.make("Pendulum-v1", max_episode_steps=2300)
    world = new(gt.LearnedWorld, env)
    data = gt.Trajectories.collect(RecordWorld(env, world), 2500)
    back = world.experience
    assert back.lengths.tolist() == [2300, 200]
    for name in ("observations", "actions", "rewards", "terminated", "begins_at_reset"):
        np.testing.assert_array_equal(getattr(back, name), getattr(data, name))
    back.observations[:] = 0
    assert world.experience.observations.any()
    assert not world.is_fitted


@each_kind
def test_the_steps_come_back_and_teach_another_world_the_same(kind):
    env = gym.make("FrozenLake-v1")
    world = new(kind, env)
    data = gt.Trajectories.collect(RecordWorld(env, world), 2000)
    assert steps_of(world.experience) == steps_of(data)
    again = new(gt.WorldModel, env).fit(world.experience)
    direct = new(gt.WorldModel, env).fit(data)
    np.testing.assert_allclose(again.plan(), direct.plan())
    assert again.counts.starts.total() == data.n_episodes


@each_kind
def test_the_tasks_stay_apart(kind):
    world = new(kind, grid())
    gt.Trajectories.collect(RecordWorld(grid(), world), 500)
    latest = gt.Trajectories.collect(RecordWorld(grid(goal=(0, 3)), world), 300)
    assert steps_of(world.task_experience) == steps_of(latest)
    assert len(world.experience) == world.n_steps == 800
    assert [len(part) for part in world.experience.split_by_goal()] == [500, 300]
    assert world.experience.goals[-1] == world.known_goal
    world.new_task()
    with pytest.raises(ValueError, match="let an agent run"):
        _ = world.task_experience


def test_no_reward_is_made_up():
    data = gt.Trajectories.collect(grid(), 300)
    world = new(gt.WorldModel, grid()).fit(data)
    world.new_task()
    assert world.experience.rewards is None
    assert new(gt.WorldModel, grid()).fit(replace(data, rewards=None)).experience.rewards is None
    with pytest.raises(ValueError, match="holds no observations"):
        _ = gt.Explorer(gym.make("MiniGrid-Empty-5x5-v0")).learn(5).world.experience


@each_kind
def test_observe_takes_a_transition_and_keeps_its_own_copy(kind):
    env = grid(observation="coords")
    world = new(kind, env)
    reused = np.array([0, 0])
    for column in (1, 2, 3):
        state = reused.copy()
        reused[1] = column
        world.observe(gt.Transition(0, state, 1, 0.5, reused, False))
    assert world.experience.steps()[2].tolist() == [[0, 1], [0, 2], [0, 3]]
    assert world.experience.n_episodes == (3 if kind is gt.WorldModel else 1)


def test_a_counted_world_checks_how_much_it_has_tried_and_whether_steps_contradict_it():
    assert "has seen no step" in str(new(gt.WorldModel, grid()).check())
    one_way = new(gt.WorldModel, grid()).fit(gt.Trajectories.collect(grid(), 100, lambda _: 1))
    assert "Only 25% of the actions" in str(one_way.check())
    assert "knows only" in str(one_way.check(gt.Trajectories.collect(grid(), 300)))

    def cells(layout):
        return grid(layout, observation="cell", start="random")

    open_room = ["S...", "....", "...G"]
    world = gt.Explorer(cells(open_room)).learn(1000, until_explored=True).world
    assert world.check().figures["share_tried"] == 1
    assert world.check(gt.Trajectories.collect(cells(open_room), 300))
    walled = world.check(gt.Trajectories.collect(cells(["S...", ".#..", "...G"]), 300))
    assert "led elsewhere than their actions ever have" in str(walled)
    slippery = gt.Explorer(gym.make("FrozenLake-v1")).learn(3000).world
    assert slippery.check(gt.Trajectories.collect(gym.make("FrozenLake-v1"), 500, seed=5))
