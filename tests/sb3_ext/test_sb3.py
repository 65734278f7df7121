import pickle
from functools import partial

import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
import torch
from helpers import ROOM, counts, edges, grid, python, rollout, trained, true_edges
from minigrid.wrappers import ImgObsWrapper
from sb3_contrib import QRDQN, MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor, VecNormalize

import gym_transfer as gt
from gym_transfer import wrappers as w
from gym_transfer.sb3_ext import (
    BonusCallback,
    BonusReplayBuffer,
    State2EmbCallback,
    State2EmbExtractor,
    VecNeighborCountBonus,
    VecProgressShaping,
    get_embedding,
)
from gym_transfer.studies import deep

SETTINGS = {
    DQN: {"learning_starts": 50, "buffer_size": 5000, "target_update_interval": 50},
    QRDQN: {"learning_starts": 50, "buffer_size": 5000},
    A2C: {},
    PPO: {"n_steps": 32, "n_epochs": 2},
    MaskablePPO: {"n_steps": 32, "n_epochs": 2},
}
each_algorithm = pytest.mark.parametrize("algorithm", SETTINGS, ids=lambda algorithm: algorithm.__name__)


def make(**options):
    env = grid(**{"start": "random", "max_steps": 6, "reward": "constant", **options})
    return ActionMasker(env, lambda _: np.ones(4, dtype=bool))


def build(algorithm, env, embedding=None, policy="MlpPolicy", **options):
    embedding = embedding or gt.State2Emb(env.observation_space)
    kwargs = State2EmbExtractor.policy_kwargs(embedding, net_arch=[16])
    return algorithm(policy, env, policy_kwargs=kwargs, seed=0, **SETTINGS[algorithm] | options)


@pytest.mark.slow
@each_algorithm
def test_dummy_and_subprocess_runs_are_identical_and_record_only_real_edges(algorithm):
    results = []
    for kind in (DummyVecEnv, partial(SubprocVecEnv, start_method="fork")):
        venv = VecProgressShaping(VecNeighborCountBonus(kind([partial(make, reward="timed")] * 2)))
        model = build(algorithm, venv).learn(640, callback=State2EmbCallback())
        embedding = get_embedding(model)
        assert edges(embedding.graph) == edges(venv.venv.graph) == edges(venv.graph) <= true_edges(grid())
        assert embedding.graph.n_edges > 15
        assert embedding.loss is not None
        results.append((embedding.to_bytes(), counts(venv.venv.graph), model.policy.parameters_to_vector()))
        venv.close()
    np.testing.assert_equal(*results)


@each_algorithm
@pytest.mark.parametrize("frozen", [True, False])
def test_nothing_of_the_policy_reaches_the_embedding(algorithm, frozen):
    embedding = trained(grid())
    embedding.frozen = frozen
    before = embedding.to_bytes()
    model = build(algorithm, DummyVecEnv([make] * 2), embedding)
    weights = model.policy.parameters_to_vector()
    model.learn(256, callback=State2EmbCallback() if frozen else None)
    assert embedding.to_bytes() == before
    assert (model.policy.parameters_to_vector() != weights).any()


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["dqn", "a2c", "ppo"])
def test_an_agent_learns_online_and_then_a_new_goal_on_the_frozen_embedding(algorithm):
    task = {"world": "FourRooms", "size": 9, "start": "random", "max_steps": 30}
    embedding = gt.State2Emb(deep.make_venv(task).observation_space)
    for task_seed in (0, 1):
        venv = deep.make_venv({**task, "task_seed": task_seed})
        record = deep.train(venv, algorithm, 0, embedding, steps=30_000, until_solved=True)
        assert record.success[0] < 0.3
        assert record.success[-1] >= 0.9
        embedding.freeze()


class StopEvery(BaseCallback):
    def _on_step(self):
        return self.n_calls % 7 != 0


@pytest.mark.parametrize("algorithm", [DQN, PPO])
def test_no_false_edge_after_early_stops_evaluations_and_new_learn_calls(algorithm):
    venv = VecNeighborCountBonus(DummyVecEnv([partial(make, max_steps=50)] * 2))
    model, callback, stop = build(algorithm, venv), State2EmbCallback(), StopEvery()
    for call in range(60):
        model.learn(
            100, callback=[stop, callback if call % 2 else State2EmbCallback()], reset_num_timesteps=call % 5 == 0
        )
        if call % 3 == 0:
            venv.reset()
    assert len(edges(get_embedding(model).graph)) > 15
    assert edges(get_embedding(model).graph) <= true_edges(grid())
    assert edges(venv.graph) <= true_edges(grid())


def test_features_stand_still_from_a_ppo_rollout_to_its_update():
    class Checked(PPO):
        def train(self):
            batch = next(self.rollout_buffer.get())
            now = self.policy.evaluate_actions(batch.observations, batch.actions.long().flatten())[1]
            torch.testing.assert_close(now, batch.old_log_prob)
            super().train()

    venv = DummyVecEnv([make] * 4)
    embedding = gt.State2Emb(venv.observation_space)
    kwargs = State2EmbExtractor.policy_kwargs(embedding)
    Checked("MlpPolicy", venv, n_steps=64, policy_kwargs=kwargs, seed=0).learn(1024, callback=State2EmbCallback())
    assert embedding.loss is not None


@pytest.mark.parametrize("observation", ["index", "coords", "onehot", "image", "dict"])
def test_the_extractor_and_the_wrapper_see_the_same_features(observation):
    env = grid(observation=observation.replace("dict", "image"), max_steps=9)
    if observation == "dict":
        space = gym.spaces.Dict(view=env.observation_space, cell=gym.spaces.Discrete(11))
        env = gym.wrappers.TransformObservation(
            env, lambda view, base=env.unwrapped: {"view": view, "cell": base.s}, space
        )
    model = build(A2C, env, policy="MultiInputPolicy" if observation == "dict" else "MlpPolicy")
    embedding = get_embedding(model.learn(300, callback=State2EmbCallback()))
    assert 5 < embedding.graph.n_states <= 11
    embedding.freeze()
    features, info = w.EmbedObservation(env, embedding).reset()
    np.testing.assert_equal(
        model.policy.extract_features(model.policy.obs_to_tensor(info["state"])[0])[0].numpy(), features
    )


class Memory(KVWriter):
    def write(self, values, excluded, step=0):
        self.values = dict(values)


@pytest.mark.parametrize(
    "env",
    [
        lambda: VecMonitor(VecNeighborCountBonus(DummyVecEnv([make] * 2), beta=5.0)),
        lambda: VecNeighborCountBonus(DummyVecEnv([lambda: Monitor(make())] * 2), beta=5.0),
        lambda: w.NeighborCountBonus(make(), beta=5.0),
    ],
)
def test_logs_hold_extrinsic_returns_and_our_keys(env):
    model, memory = build(PPO, env(), batch_size=32), Memory()
    model.set_logger(Logger(None, [memory]))
    model.learn(384, callback=State2EmbCallback())
    assert {episode["r"] for episode in model.ep_info_buffer} == {0, 1}
    ours = {key.removeprefix("gym_transfer/"): x for key, x in memory.values.items() if key.startswith("gym_transfer/")}
    assert ours.keys() == {"states", "coverage", "edges", "bonus", "embedding_loss"}
    assert ours["coverage"] == 1


@pytest.mark.parametrize("single", [False, True])
def test_evaluation_changes_no_count_and_pays_no_bonus(single):
    graphs = []
    for evaluate in (False, True):
        venv = VecNeighborCountBonus(DummyVecEnv([make] * 2))
        shared = {"beta": 9.0, "graph": venv.graph}
        other = (
            w.NeighborCountBonus(make(), **shared) if single else VecNeighborCountBonus(DummyVecEnv([make]), **shared)
        )
        evaluation = EvalCallback(other, eval_freq=20, verbose=0, warn=False)
        build(PPO, venv).learn(128, callback=[evaluation] * evaluate + [BonusCallback()])
        graphs.append(counts(venv.graph))
    assert graphs[0] == graphs[1]
    assert 0 <= evaluation.best_mean_reward <= 1


def test_set_ups_that_would_be_silently_wrong_are_refused():
    def learn(env, *callbacks, **options):
        build(A2C, env, **options).learn(10, callback=[*callbacks, State2EmbCallback()])

    with pytest.raises(ValueError, match="no State2EmbExtractor"):
        A2C("MlpPolicy", make()).learn(10, callback=State2EmbCallback())
    with pytest.raises(ValueError, match=r"VecNormalize\(VecNeighborCountBonus\(venv\)\)"):
        VecNeighborCountBonus(VecNormalize(DummyVecEnv([make]), norm_obs=False))
    with pytest.raises(ValueError, match="use VecNeighborCountBonus"):
        learn(DummyVecEnv([lambda: w.NeighborCountBonus(make())] * 2))
    with pytest.raises(ValueError, match="give it its own"):
        learn(venv := DummyVecEnv([make]), EvalCallback(venv))
    car = VecNormalize(DummyVecEnv([lambda: gym.make("MountainCar-v0")]))
    with pytest.raises(ValueError, match="norm_obs=False"):
        learn(car, embedding=gt.State2Emb(car.observation_space, state_key=gt.BinningKey(car.observation_space)))
    with pytest.raises(ValueError, match="DiscreteObservation"):
        learn(ImgObsWrapper(gym.make("MiniGrid-Empty-5x5-v0")))
    with pytest.raises(ValueError, match="was made for"):
        learn(make(), embedding=gt.State2Emb(gym.spaces.Discrete(3)))
    with pytest.raises(ValueError, match="has no counts"):
        build(DQN, make(), replay_buffer_class=BonusReplayBuffer).learn(10)


def test_vec_normalize_outside_stores_the_bonus_and_passes_switches_on():
    venv = VecNormalize(VecNeighborCountBonus(DummyVecEnv([partial(make, observation="coords")] * 2)), norm_obs=False)
    venv.set_attr("beta", 2.0)
    model = build(DQN, venv).learn(16, callback=State2EmbCallback())
    assert (model.replay_buffer.rewards[:8] > 0.1).all()
    assert venv.get_attr("beta") == [2.0, 2.0]
    venv.set_attr("frozen", True)
    before = counts(venv.venv.graph)
    assert [info["intrinsic_reward"] for info in venv.step([0, 0])[3]] == [0, 0]
    assert counts(venv.venv.graph) == before


def test_minigrid_states_are_counted_across_workers():
    def stock():
        return ImgObsWrapper(w.RecordStateKey(gym.make("MiniGrid-Empty-16x16-v0", max_steps=10)))

    venv = VecNeighborCountBonus(SubprocVecEnv([stock] * 2, start_method="fork"))
    venv.reset()
    for _ in range(20):
        venv.step([2, 2])
    assert list(venv.graph.visits) == [6] + [4] * 10
    assert venv.graph.n_edges == 10
    venv.close()


@pytest.mark.parametrize("steps", [{"n_steps": 2}, {"replay_buffer_kwargs": {"n_steps": 2}}])
def test_the_buffer_pays_todays_bonus(steps):
    venv = VecNeighborCountBonus(DummyVecEnv([partial(make, max_steps=1)] * 2))  # one-step episodes: d is 1
    model = build(DQN, venv, replay_buffer_class=BonusReplayBuffer, gamma=0.5, **steps)
    model.learn(200, callback=BonusCallback())
    assert (model.replay_buffer.n_steps, model.replay_buffer.gamma) == (2, 0.5)
    model.replay_buffer = pickle.loads(pickle.dumps(model.replay_buffer))
    model.set_env(venv := VecNeighborCountBonus(DummyVecEnv([partial(make, max_steps=1)] * 2), beta=3.0))
    model.learn(200, callback=BonusCallback())
    batch = model.replay_buffer.sample(200)
    ends = batch.next_observations.flatten().tolist()
    np.testing.assert_allclose(
        batch.rewards.flatten(), [(end == 10) + 3 / venv.graph.count(end) ** 0.5 for end in ends], rtol=1e-5
    )


@pytest.mark.slow
def test_a_checkpoint_resumes_in_a_new_process(tmp_path):
    venv = VecNeighborCountBonus(DummyVecEnv([make] * 2))
    model = build(PPO, venv)
    saved = {}

    class Remember(CheckpointCallback):
        def _on_step(self):
            saved["embedding"] = get_embedding(model).to_bytes()
            return super()._on_step()

    model.learn(384, callback=[State2EmbCallback(), Remember(192, tmp_path, "run")])
    code = f"""
import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv
from gym_transfer.sb3_ext import *
venv = VecNeighborCountBonus(DummyVecEnv([lambda: gym.make("GymTransfer/Grid-v0", layout={ROOM}, max_steps=1)] * 2))
model = PPO.load("run_384_steps.zip", venv)
get_embedding(model).save("loaded")
for _ in range(2):
    model.learn(64, callback=State2EmbCallback(), reset_num_timesteps=False)
print(sum(venv.graph.visits), venv.graph.n_edges, sum(get_embedding(model).graph.visits))
"""
    printed = python("-c", code, cwd=tmp_path)
    assert (tmp_path / "loaded").read_bytes() == saved["embedding"]
    assert printed.split() == [str(x) for x in (sum(venv.graph.visits) + 2 + 2 * 128, venv.graph.n_edges, 384 + 2 * 62)]


def test_a_frozen_embedding_moves_between_algorithms(tmp_path):
    source = build(DQN, make()).learn(600, callback=State2EmbCallback())
    get_embedding(source).freeze()
    source.save(tmp_path / "dqn")
    embedding = get_embedding(DQN.load(tmp_path / "dqn"))
    np.testing.assert_equal(embedding.encode(range(11)), get_embedding(source).encode(range(11)))
    env = grid(goal=(2, 0), start=(0, 3), max_steps=20)
    model = build(PPO, env, embedding, learning_rate=0.01, gamma=0.8, n_steps=128).learn(2048)
    assert len(rollout(env, lambda state: model.predict(state, deterministic=True)[0], 0)[0]) == 5
    other = build(PPO, env)
    other.set_parameters(model.get_parameters())
    assert get_embedding(other).to_bytes() == embedding.to_bytes()
