import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import CLIFF, CORRIDOR, ROOM, TAXI, edges, grid, random_mdp, rollout, true_edges
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import gym_transfer as gt
from gym_transfer.experiments.success import greedy_success
from gym_transfer.mdp.backups import policy_values
from gym_transfer.sb3_ext import VecNeighborCountBonus, WorldModelCallback
from gym_transfer.storage import FileFormatError
from gym_transfer.wrappers import MDPExport, NeighborCountBonus, ProgressShaping, RecordWorld, VectorRecordWorld, freeze


def model_of(env, **options):
    return gt.WorldModel(env.observation_space, env.action_space, **options)


def explored(env, world=None, **options):
    agent = gt.Explorer(env, world, **options).learn(50_000, until_explored=True)
    assert agent.explored
    return agent


def assert_same_mdp(found, true):
    np.testing.assert_array_equal(found.action_mask, true.action_mask)
    np.testing.assert_allclose(found.transitions.toarray(), true.transitions.toarray())
    np.testing.assert_allclose(found.rewards, true.rewards)


def test_counts_by_hand():
    world = gt.WorldModel(spaces.Discrete(3), spaces.Discrete(2))
    for reward, end in ((0, 1), (2, 1), (0, 1), (4, 2)):
        world.observe(0, 1, reward, end, end == 2)
    P, R = world.to_mdp().to_arrays()
    assert P[0, 1].tolist() == [0, 0.75, 0.25] and R[0, 1] == 1.5
    world.new_task()
    mdp = world.to_mdp()
    assert mdp.to_arrays().P[0, 1].tolist() == [0, 0.75, 0.25]
    assert not mdp.rewards.any() and not mdp.terminal.any() and not mdp.exact


@given(st.integers(0, 10**6), st.integers(1, 59))
def test_merging_saving_and_pickling_keep_the_estimate(seed, split):
    env, rng = gt.MDPEnv(random_mdp(seed, masked=False), max_steps=7), np.random.default_rng(seed)
    whole, first, second = (model_of(env) for _ in range(3))
    state = env.reset(seed=seed)[0]
    for step in range(60):
        end, reward, terminated, truncated, _ = env.step(action := int(rng.integers(3)))
        for world in (whole, first if step < split else second):
            world.observe(state, action, reward, end, terminated)
        state = env.reset()[0] if terminated or truncated else end
    first.merge(second)
    for same in (first, gt.WorldModel.load(whole.to_bytes()), pickle.loads(pickle.dumps(whole))):
        assert_same_mdp(same.to_mdp(), whole.to_mdp())
        assert edges(same.graph) == edges(whole.graph)
    whole.new_task()
    assert_same_mdp(gt.WorldModel.load(whole.to_bytes()).to_mdp(), whole.to_mdp())


def test_bad_steps_and_files_are_refused(tmp_path):
    world = model_of(grid())
    for step, message in (
        ((99, 0, 0, 1, False), "not in the world model"),
        ((0, 4, 0, 1, False), "action must be"),
        ((0, 0, np.nan, 1, False), "finite"),
    ):
        with pytest.raises(ValueError, match=message):
            world.observe(*step)
    assert world.n_states == 0
    with pytest.raises(ValueError, match="seen no step"):
        world.plan()
    for use in (gt.Explorer, RecordWorld, lambda env, world: world.merge(model_of(env))):
        with pytest.raises(ValueError, match="was made for"):
            use(grid(CORRIDOR), world)
    with pytest.raises(ValueError, match="continuous"):
        model_of(gym.make("CartPole-v1"))
    with pytest.raises(ValueError, match="twice"):
        gt.Explorer(RecordWorld(grid(), world), world)
    explored(grid(), world).world.save(tmp_path / "world")
    with pytest.raises(FileFormatError, match="cut off"):
        gt.WorldModel.load((tmp_path / "world").read_bytes()[:-9])


def test_a_forgotten_new_task_is_pointed_out():
    world = gt.Explorer(grid(CORRIDOR)).learn(200).world
    with pytest.warns(UserWarning, match=r"new_task\(\)"):
        world.observe(5, 1, 0.0, 6, False)


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode)[:2])
def test_vector_recording_gives_the_true_model(mode):
    envs = gym.vector.SyncVectorEnv([lambda: grid(reward="constant", max_steps=30)] * 3, autoreset_mode=mode)
    envs, rng = VectorRecordWorld(envs, model_of(grid())), np.random.default_rng(0)
    envs.reset(seed=0)
    for _ in range(600):
        envs.step(rng.integers(4, size=3))
    assert_same_mdp(envs.world.to_mdp(), MDPExport(grid()).export())


def test_the_wrapper_records_the_extrinsic_constant_reward_and_can_be_frozen():
    env, rng = RecordWorld(NeighborCountBonus(grid()), world := model_of(grid())), np.random.default_rng(0)
    for seed in range(40):
        rollout(env, lambda _: rng.integers(4), seed)
    assert_same_mdp(world.to_mdp(), MDPExport(grid()).export())
    before = world.to_bytes()
    with freeze(env):
        rollout(env, lambda _: 1, 0)
    assert world.to_bytes() == before
    env.reset(options={"goal": (0, 3)})
    assert world.counts.steps == 0 and world.counts.carried


@pytest.mark.parametrize(("algorithm", "observation"), [(DQN, "index"), (PPO, "coords"), (DQN, "image")])
def test_the_callback_learns_the_true_edges_and_a_working_plan(algorithm, observation):
    def make():
        return grid(observation=observation, reward="constant", max_steps=30)

    world, settings = model_of(make()), {"learning_starts": 9999, "buffer_size": 99} if algorithm is DQN else {}
    venv = VecNeighborCountBonus(make_vec_env(make, 2, seed=0))
    algorithm("MlpPolicy", venv, seed=0, **settings).learn(2000, callback=WorldModelCallback(world))
    assert world.graph.n_edges == len(true_edges(make())) and world.to_mdp().rewards.max() == 1
    assert evaluate_policy(world.plan(), make_vec_env(make, 2), return_episode_rewards=True)[1] == [5] * 10


def test_its_graph_feeds_shaping_and_an_embedding():
    world = explored(grid()).world
    shaped = ProgressShaping(grid(), world, goal=10)
    shaped.reset(seed=0)
    assert shaped.step(1)[1] == pytest.approx(0.1)
    embedding = gt.State2Emb(grid().observation_space)
    embedding.graph.merge(world.graph)
    embedding.update(200)
    assert embedding.distance([0], [1]) < embedding.distance([0], [10])


@pytest.mark.parametrize("name", [CLIFF, TAXI, "FrozenLake8x8-v1"])
def test_exploring_ends_with_an_optimal_plan(name):
    env = gym.make(name, **({"is_slippery": False} if "Lake" in name else {}))
    mdp, q = MDPExport(env).export(), explored(env).q
    starts = np.flatnonzero(mdp.initial)
    np.testing.assert_allclose(q[starts].max(axis=1), gt.value_iteration(mdp, 0.99)[starts].max(axis=1))


@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", CLIFF])
def test_unlucky_tries_do_not_lock_a_slippery_world_into_a_poor_plan(name):
    env = gym.make(name, is_slippery=True)
    mdp, plans = MDPExport(env).export(), [gt.Explorer(env, seed=seed).learn(15_000).q for seed in range(3)]
    best = mdp.initial @ gt.value_iteration(mdp, 0.99).max(axis=1)
    values = [mdp.initial @ policy_values(mdp, np.eye(4)[q.argmax(axis=1)], 0.99) for q in plans]
    assert np.median(values) > best - 0.2 * abs(best)


@pytest.mark.parametrize("name", ["LavaGapS5", "DoorKey-5x5"])
def test_exploring_minigrid(name):
    env = gym.make(f"minigrid:MiniGrid-{name}-v0")
    agent = explored(env)
    assert rollout(env, agent.act, seed=0)[0][-1] > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_carried_world_solves_a_new_goal_in_fewer_steps_than_it_has_states(seed):
    old, new = (gym.make("GymTransfer/FourRooms-v0", start="random", task_seed=2 * seed + i) for i in (0, 1))
    world = explored(old, seed=seed).world
    world.new_task()
    carried, fresh = (gt.Explorer(new, one, seed=seed).learn(400).q.argmax(axis=1) for one in (world, None))
    assert greedy_success(new.unwrapped, carried) > 0.9 > greedy_success(new.unwrapped, fresh)


def test_what_it_sees_overrules_what_it_carried():
    old, new = (grid(rows, observation="coords") for rows in (["S.G", ".#.", "..."], ["S#G", ".#.", "..."]))
    world = gt.Explorer(old).learn(2000).world
    world.new_task()
    assert gt.Explorer(new, world).learn(100).episode_lengths[-1] == 6


def test_learning_in_pieces_is_learning_at_once():
    whole, pieces = (gt.Explorer(grid(slip=0.2), seed=3) for _ in range(2))
    for _ in range(100):
        pieces.learn(7)
    assert whole.learn(700).episode_lengths == pieces.episode_lengths


def test_a_table_is_an_array_that_keeps_its_facts(tmp_path):
    env = grid(observation="coords")
    q = explored(env, gamma=0.9).q
    gt.save_q(tmp_path / "q", q)
    for same in (gt.load_q(tmp_path / "q"), pickle.loads(pickle.dumps(q)), copy.deepcopy(q), gt.QTable(q)):
        assert (same.gamma, same.states) == (0.9, q.states) and np.array_equal(same, q)
        assert len(rollout(env, lambda seen, same=same: same.predict(seen).actions, 0)[0]) == 5
    assert {type(x) for x in (q + 1, q[:2], q.max(axis=1))} == {np.ndarray}
    assert q.predict(np.array([[2, 2], [1, 1]])).actions.tolist() == [1, 0]  # the second is a wall
    with pytest.raises(ValueError, match="expected observations"):
        q.predict(np.zeros(3))


def test_a_plan_starts_q_learning_whatever_order_its_states_are_in():
    env = gt.wrappers.DiscreteObservation(grid(ROOM, observation="coords"))
    plan = explored(grid(ROOM, observation="coords"), gamma=0.95).q
    assert plan.states != env.mdp.keys
    assert gt.QLearning(env, plan, epsilon=0).learn(episodes=3).episode_lengths == [5] * 3
