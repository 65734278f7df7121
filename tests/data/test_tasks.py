"""For any recorder and any way of moving the goal, the world ends up the same."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from helpers import grid
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import gym_transfer as gt
from gym_transfer import wrappers as w
from gym_transfer.sb3_ext import VecProgressShaping, VecRecorder, WorldModelCallback

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
GOALS = [(0, 0), (0, 4), [(0, 0), (0, 4)], [(0, 0), (0, 3)]]
STEPS = 12
corridor = partial(grid, ["..S.G"], reward="constant", max_steps=5)


def new_world():
    return gt.WorldModel(gym.spaces.Discrete(5), gym.spaces.Discrete(4))


class Moves(gym.Wrapper):
    """Moves the goal at the next reset, without any recorder outside seeing an option."""

    next_goal = None

    def reset(self, *, seed=None, options=None):
        if self.next_goal is not None:
            options, self.next_goal = {"goal": self.next_goal}, None
        return self.env.reset(seed=seed, options=options)


class Driver:
    """Runs one environment under one kind of recorder."""

    def __init__(self, kind):
        self.kind, self.world, self.inner = kind, new_world(), Moves(corridor())
        if kind == "single":
            self.env = w.RecordWorld(self.inner, self.world)
        elif kind == "bare":
            self.env = w.Recorder(self.inner, self.world)
        elif kind == "vector":
            envs = SyncVectorEnv([lambda: self.inner], autoreset_mode=AutoresetMode.SAME_STEP)
            self.env = w.VectorRecordWorld(envs, self.world)
        elif kind == "sb3":
            self.env = VecRecorder(DummyVecEnv([lambda: self.inner]), self.world)
        else:
            self.env = DummyVecEnv([lambda: self.inner])

    def reset(self, options=None):
        if self.kind in ("sb3", "callback"):
            self.env.set_options(options)
            self.env.reset()
        else:
            self.env.reset(options=options)

    def run(self, way, goal, actions):
        options = {"goal": goal} if way == "option" else None
        if way == "frozen":
            with w.freeze(self.env):
                self.reset({"goal": goal})
        elif way == "beneath":
            self.inner.unwrapped.reset(options={"goal": goal})
        elif way == "wrapper":
            self.inner.next_goal = goal
        if self.kind == "callback":
            return self.learn(options, actions)
        self.reset(options)
        for action in actions:
            if self.kind in ("vector", "sb3"):
                self.env.step(np.array([action]))
            elif any(self.env.step(action)[2:4]):
                self.env.reset()

    def learn(self, options, actions):
        model = DQN(
            "MlpPolicy", self.env, learning_starts=99, buffer_size=9, train_freq=1, policy_kwargs={"net_arch": []}
        )
        script = iter(actions)
        model._sample_action = lambda *_: (np.array([next(script)]),) * 2
        self.env.set_options(options)
        model.learn(len(actions), callback=WorldModelCallback(self.world))


def by_hand(stages):
    world, env, last = new_world(), corridor(), (0, 4)
    for _, goal, actions in stages:
        if goal != last:
            world.new_task()
        state, last = env.reset(options={"goal": goal})[0], goal
        world.begin(0, state)
        for action in actions:
            end, reward, terminated, truncated, _ = env.step(action)
            world.observe(state, action, reward, end, terminated)
            state = end
            if terminated or truncated:
                world.begin(0, state := env.reset()[0])
    return world


STAGE = st.tuples(
    st.sampled_from(["option", "frozen", "beneath", "wrapper"]),
    st.sampled_from(GOALS),
    st.lists(st.integers(0, 1), min_size=STEPS, max_size=STEPS),
)


@pytest.mark.parametrize("kind", ["single", "bare", "vector", "sb3", "callback"])
@given(stages=st.lists(STAGE, min_size=1, max_size=4))
@settings(max_examples=25)
def test_the_world_is_that_of_a_loop_which_calls_new_task_by_hand(kind, stages):
    driver = Driver(kind)
    for stage in stages:
        driver.run(*stage)
    wanted = by_hand(stages)
    assert (driver.world.counts.steps, driver.world.dynamics()) == (wanted.counts.steps, wanted.dynamics())
    assert driver.world.counts.starts == wanted.counts.starts
    np.testing.assert_array_equal(driver.world.plan(), wanted.plan())


@given(stages=st.lists(STAGE, min_size=1, max_size=4))
def test_an_export_and_shaping_hold_only_the_last_task(stages):
    driver = Driver("single")
    driver.env = export = w.MDPExport(shaping := w.ProgressShaping(driver.inner))
    for stage in stages:
        driver.run(*stage)
    wanted = by_hand(stages).counts
    assert export.export("observed").notes == (f"estimated from {wanted.steps} steps",)
    keys = by_hand(stages).graph.keys
    assert shaping.goals == {keys[end] for outcomes in wanted.task.values() for end, won in outcomes if won}


def test_an_evaluation_on_another_goal_costs_nothing_and_a_thaw_in_mid_episode_is_noticed():
    env = w.RecordWorld(corridor(), new_world())
    env.reset(), env.step(1), env.step(1)
    with w.freeze(env):
        env.reset(options={"goal": (0, 0)})
    env.reset(options={"goal": (0, 4)})
    assert env.world.counts.steps == 2
    with w.freeze(env):
        env.reset(options={"goal": (0, 0)})
    env.step(0)
    assert env.world.counts.steps == 1


def test_a_world_remembers_its_goal_in_its_file_and_the_explorer_notices_too():
    agent = gt.Explorer(corridor()).learn(51)
    for env, steps in ((corridor(), 52), (corridor(goal=(0, 0)), 1)):
        assert gt.Explorer(env, gt.WorldModel.load(agent.world.to_bytes())).learn(1).world.counts.steps == steps
    agent.env.reset(options={"goal": (0, 0)})
    assert agent.learn(40).world.counts.steps == 40
    assert agent.act(2) == 0
    assert sum(agent.episode_lengths) <= agent.steps == 91


class Silent(gym.Env):
    """Another library's environment, which takes a goal as an option and does not tell it."""

    observation_space, action_space = gym.spaces.Discrete(5), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        return 2, {}

    def step(self, action):
        return 3, 0.0, False, False, {}


@pytest.mark.parametrize("kind", ["single", "vector", "sb3"])
def test_of_other_environments_the_option_counts(kind, monkeypatch):
    monkeypatch.setitem(globals(), "corridor", Silent)
    driver, steps = Driver(kind), []
    for way, goal in (("none", None), ("option", 1), ("option", 1), ("none", None), ("frozen", np.array([2, 2]))):
        driver.run(way, goal, [0])
        steps.append(driver.world.counts.steps)
    assert steps == [1, 1, 2, 3, 1]


@pytest.mark.parametrize("kind", [AsyncVectorEnv, partial(SubprocVecEnv, start_method="fork")])
def test_goals_are_read_in_workers_and_several_at_once_are_pointed_out(kind):
    base = kind([corridor, partial(corridor, goal=(0, 0))])
    env = w.VectorProgressShaping(base) if kind is AsyncVectorEnv else VecProgressShaping(base)
    with pytest.warns(UserWarning, match="different goals"):
        env.reset()
    env.close()
