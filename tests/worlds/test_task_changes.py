"""A task that has changed is noticed from its steps alone, and one that is merely random is not."""

import pickle
import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from helpers import TAXI
from recordings import new_world

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.wrappers import RecordWorld, VectorRecordWorld

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
OLD, NEW = ["SFGF", "FFFF", "FFFF", "FFFF"], ["SFFF", "FHFF", "FFFF", "FFFG"]


def lake(desc, is_slippery=False):
    return gym.make("FrozenLake-v1", desc=desc, is_slippery=is_slippery)


def by_fits(envs):
    world = new_world(envs[0])
    for env in envs:
        world.fit(gt.Trajectories.collect(env, 3000))
    return world


def by_one_fit(envs):
    return new_world(envs[0]).fit(sum(gt.Trajectories.collect(env, 3000) for env in envs))


def by_recorders(envs):
    world = new_world(envs[0])
    for env in envs:
        gt.Trajectories.collect(RecordWorld(env, world), 3000)
    return world


def by_explorers(envs):
    world = new_world(envs[0])
    for env in envs:
        gt.Explorer(env, world).learn(3000)
    return world


each_way = pytest.mark.parametrize("teach", [by_fits, by_one_fit, by_recorders, by_explorers])


@each_way
@pytest.mark.parametrize("is_slippery", [False, True])
def test_a_moved_goal_begins_a_new_task(teach, is_slippery):
    with pytest.warns(UserWarning, match="the task has changed"):
        world = teach([lake(OLD, is_slippery), lake(NEW, is_slippery)])
    assert success_rate(lake(NEW, is_slippery), world.plan()) >= 0.9
    assert world.n_steps == 6000


@each_way
def test_other_rewards_begin_a_new_task(teach):
    with pytest.warns(UserWarning, match="the task has changed"):
        world = teach([lake(OLD), gym.wrappers.TransformReward(lake(OLD), lambda reward: -reward)])
    assert world.to_mdp().outcome_rewards.max() == 0


class Unreliable(gym.Wrapper):
    """Now and then a step ends the episode, or pays."""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        ends, pays = self.np_random.random(2) < 0.01
        return observation, reward + pays, terminated or ends, truncated, info


@each_way
@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("Blackjack-v1"),
        lambda: gym.make(TAXI, is_rainy=True),
        lambda: gym.make("FrozenLake8x8-v1"),
        lambda: Unreliable(lake(NEW)),
    ],
)
def test_a_random_task_is_not_taken_for_a_changed_one(teach, make):
    assert teach([make(), make()]).task_number == 0


def test_a_suspicion_survives_a_file():
    world = new_world(lake(OLD))
    for terminated in [True] * 20 + [False] * 2:
        world.observe(1, 2, float(terminated), 2, terminated)
    world = pickle.loads(pickle.dumps(world))
    with pytest.warns(UserWarning, match="the task has changed"):
        world.observe(1, 2, 0.0, 2, False)
    assert (world.counts.steps, world.counts.carried_steps) == (3, 20)


def test_steps_without_rewards_become_dynamics_once_steps_with_rewards_follow():
    world = new_world(lake(NEW)).fit(replace(gt.Trajectories.collect(lake(NEW), 2000), rewards=None))
    assert success_rate(lake(NEW), gt.Explorer(lake(NEW), world).learn(200).world.plan()) == 1


@pytest.mark.slow
def test_a_learned_world_plans_for_the_task_of_its_latest_steps():
    world = gt.LearnedWorld(lake(OLD).observation_space, lake(OLD).action_space, updates=300)
    world.fit(sum(gt.Trajectories.collect(lake(desc), 4000) for desc in (OLD, NEW)))
    assert success_rate(lake(NEW), world.plan()) == 1


def test_an_environment_that_a_masked_reset_has_given_another_goal_is_left_out():
    envs = gym.vector.SyncVectorEnv([lambda: gym.make("GymTransfer/Grid-v0", layout=["G.S.."])] * 2)
    world = gt.WorldModel(envs.single_observation_space, envs.single_action_space)
    envs = VectorRecordWorld(envs, world)
    envs.reset(seed=0)
    with pytest.warns(UserWarning, match="different goals"):
        envs.reset(options={"goal": (0, 4), "reset_mask": np.array([True, False])})
    for _ in range(2):
        envs.step(np.array([1, 0]))
    assert (world.known_goal, world.counts.steps, world.n_states) == ((0, 0), 2, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert set(gt.Trajectories.collect(envs.env, 200).goals) == {(0, 0), (0, 4)}


@pytest.mark.parametrize("steps", [2100, 2650])
@pytest.mark.parametrize("name", ["Grid-v0", "Puck-Grid-v0"])
@pytest.mark.filterwarnings("ignore:this world may not")
def test_a_pause_changes_nothing_for_an_explorer_in_a_learned_world(name, steps, tmp_path):
    def make():
        options = {"observation": "coords"} if name == "Grid-v0" else {}
        return gym.make(f"GymTransfer/{name}", layout=["S...", ".##.", "...G"], start="random", **options)

    agent = gt.Explorer(make(), gt.LearnedWorld(make().observation_space, make().action_space, updates=30)).learn(steps)
    agent.save(tmp_path / "agent")
    copies = [gt.Explorer.load(tmp_path / "agent", make()), pickle.loads(pickle.dumps(agent))]
    agent.learn(200)
    for copy in copies:
        assert copy.learn(200).episode_lengths == agent.episode_lengths
        np.testing.assert_array_equal(copy.world.experience.actions, agent.world.experience.actions)
