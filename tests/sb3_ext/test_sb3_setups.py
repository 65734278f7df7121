"""Set-ups of Stable-Baselines3 in which a number could go wrong without a word."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward
from helpers import CORRIDOR, counts, grid, trained
from stable_baselines3 import A2C, DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecNormalize, VecTransposeImage

import gym_transfer as gt
from gym_transfer import wrappers as w
from gym_transfer.sb3_ext import (
    BonusCallback,
    BonusReplayBuffer,
    State2EmbCallback,
    State2EmbExtractor,
    VecNeighborCountBonus,
    VecProgressShaping,
    VecWaypoints,
)

Forked = partial(SubprocVecEnv, start_method="fork")
hopeless = partial(grid, CORRIDOR, max_steps=3)


def dqn(env, **options):
    return DQN("MlpPolicy", env, **{"buffer_size": 500, "learning_starts": 20, "seed": 0} | options)


def embedded(env, embedding=None, algorithm=dqn):
    embedding = embedding or gt.State2Emb(env.observation_space, dim=3)
    return algorithm(env, policy_kwargs=State2EmbExtractor.policy_kwargs(embedding))


def test_logged_returns_are_extrinsic_wherever_the_limit_and_the_monitor_are():
    model = dqn(TimeLimit(w.NeighborCountBonus(grid(CORRIDOR), beta=1.0), 5)).learn(50, callback=BonusCallback())
    assert [episode["r"] for episode in model.ep_info_buffer] == [0] * 10
    scaled = DummyVecEnv([lambda: TransformReward(Monitor(grid(["SG"], reward="constant")), lambda r: 10 * r)])
    model = dqn(VecNeighborCountBonus(scaled)).learn(50, callback=BonusCallback())
    assert {episode["r"] for episode in model.ep_info_buffer} == {1}


@pytest.mark.parametrize("kind", [DummyVecEnv, Forked])
def test_evaluation_freezes_every_layer(kind):
    venv = kind([lambda: w.ProgressShaping(w.NeighborCountBonus(hopeless(), beta=1.0), goal=1)])
    evaluation = EvalCallback(venv, eval_freq=10, verbose=0, warn=False)
    dqn(hopeless()).learn(10, callback=[evaluation, BonusCallback()])
    assert evaluation.last_mean_reward == 0
    venv.close()


def test_a_shared_embedding_learns_from_training_alone():
    embedding = gt.State2Emb(hopeless().observation_space)
    training, other = (w.EmbedObservation(hopeless(), embedding) for _ in range(2))
    dqn(training).learn(40, callback=[EvalCallback(other, eval_freq=10, verbose=0, warn=False), BonusCallback()])
    assert sum(counts(embedding.graph).values()) == 40
    assert not embedding.frozen
    venv = Forked([lambda: training])
    with pytest.raises(ValueError, match="own copy of the embedding"):
        dqn(venv).learn(1, callback=BonusCallback())
    venv.close()


def test_her_is_told_that_it_drops_the_bonus():
    venv = VecNeighborCountBonus(DummyVecEnv([lambda: BitFlippingEnv(4, max_steps=4)]))
    with pytest.raises(ValueError, match="HerReplayBuffer"):
        DQN("MultiInputPolicy", venv, replay_buffer_class=HerReplayBuffer, buffer_size=50).learn(8, BonusCallback())


class Tenfold(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, 10 * rewards, dones, infos


def test_the_buffer_keeps_a_transformed_reward_or_refuses():
    def learn(wrap, scale=1):
        def part():
            inner = w.ProgressShaping(grid(["SG"], reward="constant"), scale=0.0)
            return TransformReward(inner, lambda reward: scale * reward)

        model = dqn(wrap(DummyVecEnv([part])), replay_buffer_class=BonusReplayBuffer).learn(40, BonusCallback())
        return model.replay_buffer.sample(200).rewards.max().item()

    bonus = partial(VecNeighborCountBonus, beta=0.0)
    assert learn(bonus, scale=10) == learn(lambda venv: bonus(Tenfold(venv))) == 10
    assert learn(lambda venv: VecProgressShaping(bonus(venv))) == pytest.approx(1.1)
    for wrap in (Tenfold, lambda venv: VecProgressShaping(Tenfold(venv))):
        with pytest.raises(ValueError, match="inside the bonus"):
            learn(lambda venv, wrap=wrap: wrap(bonus(venv)))


def test_the_buffer_trains_frozen_and_after_a_change_of_task():
    class Anneal(BaseCallback):
        def _on_step(self):
            self.training_env.set_attr("beta", 0.0)
            return True

    venv = VecNeighborCountBonus(DummyVecEnv([hopeless]), beta=5.0, frozen=True)
    model = dqn(venv, replay_buffer_class=BonusReplayBuffer).learn(40, BonusCallback())
    assert not model.replay_buffer.sample(99).rewards.any()
    venv.frozen = False
    model.learn(40, [BonusCallback(), Anneal()])
    np.testing.assert_allclose(model.replay_buffer.sample(999).rewards, 0, atol=1e-6)
    model.set_env(VecProgressShaping(DummyVecEnv([hopeless]), venv.graph, goal=0))
    model.learn(40, BonusCallback())
    assert model.replay_buffer.sample(999).rewards.min().item() == pytest.approx(-0.1)
    model.set_env(VecNeighborCountBonus(DummyVecEnv([hopeless])))
    with pytest.raises(ValueError, match="no counts for this environment"):
        model.learn(1)


def test_shaping_over_transposed_images_says_so():
    images = partial(grid, observation="image")
    with pytest.raises(ValueError, match=r"VecTransposeImage\(VecProgressShaping"):
        VecProgressShaping(VecTransposeImage(DummyVecEnv([images])), trained(images(), gt.PVF))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_traced_policy_is_the_policy():
    network = embedded(grid(), trained(grid(), dim=3)).q_net
    torch.testing.assert_close(torch.jit.trace(network, torch.tensor([0]))(torch.arange(11)), network(torch.arange(11)))
    with pytest.raises(ValueError, match="traced for Discrete"):
        torch.jit.trace(embedded(grid(observation="coords")).q_net, torch.tensor([[0, 0]]))


def test_large_integers_and_a_float64_default():
    space = gym.spaces.Box(0, 2**40, (1,), np.int64)
    with pytest.raises(ValueError, match="float32"):
        embedded(TransformObservation(grid(), lambda s: np.array([2**26 + s]), space)).learn(50, State2EmbCallback())
    torch.set_default_dtype(torch.float64)
    try:
        for algorithm in (dqn, partial(A2C, "MlpPolicy")):
            model = embedded(grid(), algorithm=algorithm).learn(300, State2EmbCallback())
            assert model.policy.obs_to_tensor(0)[0].shape == (1,)
            assert model.predict(0)[0] in range(4)
    finally:
        torch.set_default_dtype(torch.float32)


def test_evaluation_under_vec_normalize():
    def learn(wrap):
        def stack(wrap):
            return VecNormalize(wrap(DummyVecEnv([partial(hopeless, observation="coords")])), norm_obs=False)

        evaluation = EvalCallback(stack(wrap), eval_freq=10, verbose=0, warn=False)
        dqn(stack(VecNeighborCountBonus)).learn(10, [evaluation, BonusCallback()])
        return evaluation.last_mean_reward

    assert learn(VecNeighborCountBonus) == 0
    with pytest.raises(ValueError, match="same vector wrappers"):
        learn(lambda venv: venv)


def test_the_extractor_joins_the_whole_observation(tmp_path):
    env = grid(["S..G"])
    embedding = trained(env, dim=3)
    PPO("MlpPolicy", env, policy_kwargs=State2EmbExtractor.policy_kwargs(embedding, join=True)).save(tmp_path / "m")
    policy = PPO.load(tmp_path / "m").policy
    features = policy.extract_features(torch.arange(4))
    np.testing.assert_allclose(features, np.hstack([embedding.encode(range(4)), np.eye(4)]), atol=1e-6)
    for join, error in [(["goal"], ValueError), ({"goal"}, TypeError)]:
        with pytest.raises(error, match="join must"):
            State2EmbExtractor(env.observation_space, embedding, join)


@pytest.mark.parametrize("make", [PPO, SAC])
def test_the_extractor_embeds_one_entry_and_joins_others(make):
    env = gym.make("gymnasium_robotics:PointMaze_UMaze-v3")
    space = env.observation_space["achieved_goal"]
    embedding = gt.State2Emb(space, 3, network="mlp", state_key=gt.BinningKey(space, 30, low=-1.5, high=1.5))
    kwargs = State2EmbExtractor.policy_kwargs(embedding, embed="achieved_goal", join=["observation", "desired_goal"])
    settings = {"n_steps": 128} if make is PPO else {"train_freq": 128, "buffer_size": 999}
    model = make("MultiInputPolicy", env, policy_kwargs=kwargs, seed=0, **settings).learn(256, State2EmbCallback())
    seen, actor = env.reset(seed=0)[0], getattr(model.policy, "actor", model.policy)
    features = actor.features_extractor({name: torch.tensor(x[None]).float() for name, x in seen.items()})[0]
    wanted = np.hstack([embedding.encode([seen["achieved_goal"]])[0], seen["observation"], seen["desired_goal"]])
    np.testing.assert_allclose(features, wanted, atol=1e-3)
    assert embedding.loss is not None
    for options in ({"embed": "position"}, {"embed": "achieved_goal", "join": "velocity"}):
        with pytest.raises(ValueError, match="must name keys"):
            State2EmbExtractor(env.observation_space, embedding, **options)


def test_an_evaluations_own_empty_waypoints_use_the_training_graph():
    def guided():
        venv = make_vec_env(lambda: gym.make("GymTransfer/Puck-Grid-v0", layout=["S.G"], max_steps=40))
        return VecWaypoints(venv, 0.5, position=lambda seen: seen[:2], goal=(0.0, 2.0))

    training = guided()
    evaluation = guided()
    callbacks = [BonusCallback(), EvalCallback(evaluation, eval_freq=64, n_eval_episodes=1, verbose=0)]
    PPO("MultiInputPolicy", training, n_steps=64, seed=0).learn(64, callback=callbacks)
    assert evaluation.graph is training.graph
    assert evaluation.frozen
    assert training.graph.n_edges
