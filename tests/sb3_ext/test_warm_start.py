import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import CLIFF, grid, rollout, trained
from protocols import warm
from sb3_contrib import QRDQN, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import gym_transfer as gt
from gym_transfer.sb3_ext import State2EmbExtractor, warm_start
from gym_transfer.wrappers import MDPExport


def optimal(env, gamma=0.99):
    return gt.value_iteration(MDPExport(env).export(), gamma)


def path_length(model, env):
    return len(rollout(env, lambda seen: int(model.predict(seen, deterministic=True)[0]), 0, limit=50)[0])


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [DQN, QRDQN, PPO, A2C, MaskablePPO])
def test_every_agent_takes_the_table_and_keeps_it_in_its_file(algorithm, tmp_path):
    env = gym.make(CLIFF)
    small = {"policy_kwargs": {"n_quantiles": 8}} if algorithm is QRDQN else {}
    report = warm_start(model := algorithm("MlpPolicy", env, seed=0, **small), optimal(env))
    model.save(tmp_path / "model")
    assert report.agreement == 1
    assert report.value_error < 0.5
    assert path_length(algorithm.load(tmp_path / "model"), env) == 13


@pytest.mark.slow
@pytest.mark.parametrize("observation", ["coords", "onehot", "dict", "image", "embedded"])
def test_a_plan_fits_any_kind_of_observation(observation):
    env, options = grid(observation={"dict": "coords", "embedded": "index"}.get(observation, observation)), {}
    if observation == "dict":
        space = gym.spaces.Dict(at=env.observation_space)
        env = gym.wrappers.TransformObservation(env, lambda seen: {"at": seen}, space)
    if observation == "embedded":
        (embedding := trained(env)).freeze()
        options = State2EmbExtractor.policy_kwargs(embedding)
    policy = {"dict": "MultiInputPolicy", "image": "CnnPolicy"}.get(observation, "MlpPolicy")
    model = PPO(policy, env, policy_kwargs=options, seed=0)
    assert warm_start(model, gt.Explorer(env).learn(300).q, max_steps=400).agreement == 1
    assert path_length(model, env) == 5


def test_a_table_from_ss2_fits():
    envs = [gym.make("GymTransfer/RandomObstacles-v0", layout_seed=seed) for seed in (1, 0)]
    source, target = (MDPExport(env).export() for env in envs)
    model = DQN("MlpPolicy", envs[1], seed=0)
    warm_start(model, gt.transfer_q(gt.value_iteration(source, 0.99), gt.ss2_distance(source, target)))
    assert path_length(model, envs[1]) == envs[1].unwrapped.shortest_path


@pytest.mark.slow
def test_learning_keeps_the_route_only_with_the_hold():
    assert warm.keep("holes", "dqn", True, 0, steps=3000)["lowest"] == 1
    assert warm.keep("holes", "dqn", False, 0, steps=3000)["lowest"] == 0


@pytest.mark.slow
def test_a_table_for_the_wrong_goal_is_unlearned():
    wrong, right = grid(["G.S.."]), grid(["..S.G"], max_steps=20)
    model = DQN("MlpPolicy", right, seed=0, gamma=0.9, learning_rate=2e-3, target_update_interval=200)
    warm_start(model, optimal(wrong, 0.9))
    assert path_length(model, right) == 20
    with pytest.warns(UserWarning, match="has let go"):
        model.learn(5000)
    assert path_length(model, grid(["..S.G"])) == 2


def test_a_table_that_does_not_fit_leaves_the_model_alone():
    model = DQN("MlpPolicy", grid(), seed=0)
    weights, state = torch.nn.utils.parameters_to_vector(model.policy.parameters()), torch.get_rng_state()
    for q, message in (
        (np.eye(4), "a row for each"),
        (np.eye(11), "a column for each"),
        (np.zeros((11, 4)), "prefers no action"),
        (np.full((11, 4), np.nan), "finite"),
        (gt.Explorer(grid(observation="coords")).learn(99).q, "the model observes"),
    ):
        with pytest.raises(ValueError, match=message):
            warm_start(model, q)
    assert torch.equal(weights, torch.nn.utils.parameters_to_vector(model.policy.parameters()))
    assert (model.learning_starts, model.exploration_initial_eps) == (100, 1)
    warm_start(model, optimal(grid()))
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(TypeError, match="model must be"):
        warm_start(SAC("MlpPolicy", "Pendulum-v1", buffer_size=1), np.eye(2))


def test_the_model_comes_to_agree_with_its_table_and_a_poor_fit_is_named():
    normalized = VecNormalize(make_vec_env(grid), norm_obs=False)
    model = PPO("MlpPolicy", normalized, seed=0)
    warm_start(model, optimal(grid(), 0.5), max_steps=300)
    assert (model.gamma, model.rollout_buffer.gamma, normalized.norm_reward) == (0.5, 0.5, False)
    with pytest.warns(UserWarning, match="agrees with the table in only"):
        warm_start(DQN("MlpPolicy", grid(), seed=0), optimal(grid(), 0.99), max_steps=1)
