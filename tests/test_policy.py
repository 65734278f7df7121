"""Tables, plans and agents are all policies, and MiniGrid's hidden state is never read from the wrong place."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from helpers import grid, rollout
from minigrid.wrappers import ImgObsWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.sb3_ext import WorldModelCallback, warm_start
from gym_transfer.wrappers import MDPExport, RecordStateKey, RecordWorld, VectorRecordWorld


def lake():
    return gym.make("FrozenLake-v1", is_slippery=False)


@pytest.mark.parametrize(("make", "steps"), [(lake, 6), (grid, 5)])
def test_every_policy_is_evaluated_alike(make, steps):
    mdp = MDPExport(make()).export()
    table = gt.value_iteration(mdp)
    explorer = gt.Explorer(make()).learn(600)
    model = PPO("MlpPolicy", make(), seed=0)
    warm_start(model, gt.value_iteration(mdp, 0.99))
    for policy in (
        table,
        explorer,
        explorer.world.plan(),
        gt.QLearning(make(), table),
        gt.QLearning(mdp, table),
        model,
    ):
        assert evaluate_policy(policy, make_vec_env(make, 2), 4, return_episode_rewards=True)[1] == [steps] * 4
        assert success_rate(make(), policy) == 1
    assert success_rate(make(), explorer.act) == 1
    assert success_rate(make(), gt.QLearning(make())) == 0


def test_a_recurrent_policy_gets_its_state_back():
    class Scripted:
        def predict(self, observation, state=None, episode_start=None, deterministic=True):
            assert (state is None) == episode_start[0]
            step = state or 0
            return np.array([1, 0, 1, 1][step % 4]), step + 1

    assert success_rate(grid(["S.G"], max_steps=4), Scripted()) == 1
    assert success_rate(grid(["S.G"], max_steps=3), Scripted()) == 0


def test_a_policy_of_other_spaces_and_what_is_no_policy_are_refused():
    with pytest.raises(ValueError, match="was made for observations of Discrete"):
        success_rate(lake(), gt.QLearning(grid()))
    with pytest.raises(TypeError, match="QTable"):
        success_rate(lake(), np.zeros((16, 4)))


def empty():
    return gym.make("minigrid:MiniGrid-Empty-5x5-v0")


def test_a_minigrid_policy_acts_in_a_copy_or_says_why_not(tmp_path):
    agent = gt.Explorer(empty()).learn(400)
    agent.q.save(tmp_path / "q")
    tables = [gt.load_q(tmp_path / "q"), pickle.loads(pickle.dumps(gt.value_iteration(MDPExport(empty()).export())))]
    for policy in (agent, *tables):
        assert success_rate(empty(), policy) == 1
    with pytest.raises(ValueError, match=r"not from the environment.*BoundPolicy"):
        success_rate(empty(), lambda observation: agent.act(observation))
    assert success_rate(empty(), agent.act) == 1
    for table in tables:
        with pytest.raises(ValueError, match="BoundPolicy"):
            table.predict(empty().reset()[0])
    with pytest.raises(ValueError, match="read from a MiniGrid"):
        gt.BoundPolicy(agent, lake())


def test_evaluate_policy_takes_a_bound_policy():
    agent = gt.Explorer(ImgObsWrapper(empty())).learn(400)
    env = Monitor(ImgObsWrapper(empty()))
    assert evaluate_policy(gt.BoundPolicy(agent, env), env, 2, return_episode_rewards=True)[1] == [5, 5]
    with pytest.raises(ValueError, match="not from the environment"):
        evaluate_policy(agent, env)
    with pytest.raises(ValueError, match="no batch of 2"):
        evaluate_policy(agent, make_vec_env(lambda: ImgObsWrapper(empty()), 2))


def test_another_level_is_pointed_out():
    agent = gt.Explorer(gym.make("minigrid:MiniGrid-LavaGapS6-v0")).learn(100)
    with pytest.warns(UserWarning, match="drawn anew"):
        success_rate(gym.make("MiniGrid-LavaGapS6-v0", max_steps=3), agent)


def rooms(goal):
    return gym.make("minigrid:MiniGrid-FourRooms-v0", agent_pos=(2, 2), goal_pos=goal, max_steps=400)


@pytest.mark.slow
def test_a_world_carries_to_another_goal_of_a_stock_level():
    source = gt.Explorer(rooms((16, 16)), state_key=gt.MiniGridKey()).learn(30_000, until_explored=True)
    world = gt.WorldModel.load(source.world.to_bytes())
    world.new_task()
    carried = gt.Explorer(rooms((3, 15)), world).learn(1500)
    assert world.n_states <= source.world.n_states + 4  # the old goal's cell can now be turned in
    env = rooms((3, 15))
    bound = gt.BoundPolicy(carried, env)
    assert rollout(env, lambda seen: bound.predict(seen).actions, seed=0)[1]


def test_the_key_leaves_out_only_the_goal():
    def key(env, state_key):
        return RecordStateKey(env, state_key).reset(seed=0)[1]["state_key"]

    goals = [(16, 16), (3, 15)]
    assert len({key(rooms(goal), gt.MiniGridKey()) for goal in goals}) == 1
    assert len({key(rooms(goal), None) for goal in goals}) == 2
    env = RecordStateKey(rooms((16, 16)), gt.MiniGridKey())
    assert len({env.reset(seed=seed)[1]["state_key"] for seed in (0, 1)}) == 2  # other doors
    with pytest.raises(ValueError, match="needs a MiniGrid"):
        gt.Explorer(lake(), state_key=gt.MiniGridKey())


def test_every_recorder_reads_the_ready_key():
    def part(state_key):
        return RecordStateKey(ImgObsWrapper(empty()), state_key)

    def new_world():
        return gt.WorldModel(part(None).observation_space, part(None).action_space, gt.MiniGridKey())

    single = RecordWorld(part(None), new_world())
    single.reset()
    vector = VectorRecordWorld(gym.vector.SyncVectorEnv([lambda: part(gt.MiniGridKey())]), new_world())
    vector.reset()
    callback = WorldModelCallback(new_world())
    PPO("MlpPolicy", part(gt.MiniGridKey()), n_steps=2, batch_size=2).learn(2, callback=callback)
    assert single.world.graph.keys[0] == vector.world.graph.keys[0] == callback.world.graph.keys[0]
    with pytest.raises(ValueError, match=r"RecordStateKey\(env, MiniGridKey\(\)\)"):
        VectorRecordWorld(gym.vector.SyncVectorEnv([lambda: part(None)]), new_world()).reset()
    with pytest.raises(ValueError, match="no observation shows it"):
        single.world.observe(single.observation_space.sample(), 0, 0.0, single.observation_space.sample(), False)


@pytest.mark.parametrize("state_key", [None, lambda seen: (seen["image"].tobytes(), int(seen["direction"]))])
def test_a_world_takes_minigrids_own_observations(state_key):
    env = empty()
    before, after = env.reset(seed=0)[0], env.step(2)[0]
    world = gt.WorldModel(env.observation_space, env.action_space, state_key)
    world.observe(before, 2, 1.0, after, True)
    for same in (world, pickle.loads(pickle.dumps(world))):
        assert same.plan().predict(before).actions == 2
    if state_key is None:
        with pytest.raises(ValueError, match="both observations and states that were read"):
            gt.Explorer(env, world).learn(1)
    else:
        assert success_rate(empty(), gt.Explorer(env, state_key=state_key).learn(400).act) == 1
