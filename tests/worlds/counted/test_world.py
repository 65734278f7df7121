import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import CORRIDOR, ROOM, edges, grid, random_mdp, rollout, true_edges
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import gym_transfer as gt
from gym_transfer.sb3_ext import VecNeighborCountBonus, WorldModelCallback
from gym_transfer.storage import FileFormatError
from gym_transfer.wrappers import (
    EmbedObservation,
    MDPExport,
    NeighborCountBonus,
    ProgressShaping,
    RecordWorld,
    VectorRecordWorld,
    freeze,
)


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
    assert P[0, 1].tolist() == [0, 0.75, 0.25]
    assert R[0, 1] == 1.5
    world.new_task()
    mdp = world.to_mdp()
    assert mdp.to_arrays().P[0, 1].tolist() == [0, 0.75, 0.25]
    assert not mdp.rewards.any()
    assert not mdp.terminal.any()
    assert not mdp.exact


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
        ((99, 0, 0, 1, False), "not in the counted world"),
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
    assert world.counts.steps == 0
    assert world.counts.carried


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "observation"), [(DQN, "index"), (PPO, "coords"), (DQN, "image")])
def test_the_callback_learns_the_true_edges_and_a_working_plan(algorithm, observation):
    def make():
        return grid(observation=observation, reward="constant", max_steps=30)

    world, settings = model_of(make()), {"learning_starts": 9999, "buffer_size": 99} if algorithm is DQN else {}
    venv = VecNeighborCountBonus(make_vec_env(make, 2, seed=0))
    algorithm("MlpPolicy", venv, seed=0, **settings).learn(2000, callback=WorldModelCallback(world))
    assert world.graph.n_edges == len(true_edges(make()))
    assert world.to_mdp().rewards.max() == 1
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


def test_a_table_is_an_array_that_keeps_its_facts(tmp_path):
    env = grid(observation="coords")
    q = explored(env, gamma=0.9).q
    gt.save_q(tmp_path / "q", q)
    for same in (gt.load_q(tmp_path / "q"), pickle.loads(pickle.dumps(q)), copy.deepcopy(q), gt.QTable(q)):
        assert (same.gamma, same.states) == (0.9, q.states)
        assert np.array_equal(same, q)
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


@pytest.mark.parametrize("seed", [8, 9])
def test_a_carried_world_with_slip_is_the_same_after_loading(seed):
    specs = gt.task_sequence("GymTransfer/FourRooms-v0", 2, "walls", seed, size=9, n_walls=4, slip=0.2, start="random")
    world = gt.Explorer(gym.make(specs[0]), seed=seed).learn(1200).world
    world.new_task()
    agent = gt.Explorer(gym.make(specs[1]), world, seed=seed)
    for steps in (30, 70, 200, 700):
        agent.learn(steps)
        loaded = gt.WorldModel.load(world.to_bytes())
        np.testing.assert_array_equal(loaded.plan(), world.plan())
        assert loaded.counts.refuted == world.counts.refuted
        assert loaded.dynamics() == world.dynamics()


def lake_world(*rows):
    return gt.Explorer(gym.make("FrozenLake-v1", desc=list(rows), is_slippery=False)).learn(100).world


@pytest.mark.filterwarnings("error::UserWarning")
def test_merging_another_task_adds_only_its_dynamics():
    doubled = gym.wrappers.TransformReward(grid(reward="constant"), lambda reward: 2 * reward)
    for first, second in [
        (gt.Explorer(grid()).learn(2).world, gt.Explorer(grid(goal=(0, 3))).learn(2).world),
        (lake_world("SFF", "FFG"), lake_world("SFG", "FFF")),
        (gt.Explorer(grid()).learn(200).world, gt.Explorer(doubled).learn(200).world),
    ]:
        own_steps = first.counts.steps
        with pytest.warns(UserWarning, match="different tasks"):
            first.merge(second)
        assert (first.counts.steps, first.counts.carried_steps) == (own_steps, second.counts.steps)
        first.merge(copy.deepcopy(first))
        second.new_task()
        first.merge(second)


def test_solving_leaves_its_argument_alone():
    world = gt.WorldModel(spaces.Discrete(3), spaces.Discrete(2))
    world.observe(0, 1, -1.0, 1, False)
    steps = world.counts.estimate()
    assert world.solve(steps, 0.5)[0, 1] == world.solve(steps, 0.5)[0, 1] == -2
    assert steps.rewards.tolist() == [-1]


def test_too_many_pairs_are_refused_before_anything_is_built():
    world = gt.WorldModel(spaces.Discrete(10**15), spaces.Discrete(11))  # no index of these would fit in memory
    world.observe(0, 1, 1.0, 1, True)
    for call in (world.plan, world.to_mdp):
        with pytest.raises(ValueError, match="50,000,000 state-action pairs"):
            call()


class Static(gym.Env):
    observation_space, action_space = spaces.Box(0, 255, (4, 4, 3), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(0, 256, (4, 4, 3), dtype=np.uint8), 0.0, False, False, {}


@pytest.mark.parametrize(
    "run",
    [
        lambda env: gt.Explorer(env).learn(1100),
        lambda env: rollout(RecordWorld(env, model_of(env)), lambda _: 0, 0, 1100),
        lambda env: rollout(EmbedObservation(env, gt.PVF(env.observation_space)), lambda _: 0, 0, 1100),
        lambda env: rollout(ProgressShaping(env), lambda _: 0, 0, 1100),
        lambda env: rollout(NeighborCountBonus(env), lambda _: 0, 0, 1100),
    ],
)
def test_states_that_never_recur_are_pointed_out(run):
    with pytest.warns(UserWarning, match=r"nearly every observation is a new state.*noisy"):
        run(Static())


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_large_world_is_not_taken_for_noise():
    env = gym.make("GymTransfer/FourRooms-v0", size=61, observation="coords", start="random")
    assert gt.Explorer(env).learn(6000).world.n_states > 1000
