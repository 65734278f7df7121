"""Any policy into any of Stable-Baselines3's agents."""

import copy
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import grid
from learned_worlds import grid_world, new_world, pictured, puck, puck_data, puck_world, seen_at
from sb3_contrib import QRDQN, TQC, MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.sb3_ext import WarmStartCallback, get_hold, release_hold, warm_start

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

QUICK = {"env_steps": 1200, "max_steps": 350}
OFF_POLICY = {"buffer_size": 5000, "batch_size": 32, "policy_kwargs": {"net_arch": [64, 64]}}
SETTINGS = {
    PPO: {"n_steps": 128},
    A2C: {},
    SAC: OFF_POLICY,
    TQC: OFF_POLICY,
    TD3: OFF_POLICY | {"action_noise": NormalActionNoise(np.zeros(2), np.full(2, 0.3))},
    DQN: OFF_POLICY,
    QRDQN: OFF_POLICY | {"policy_kwargs": {"n_quantiles": 3}},
}


class KeepingLogger(Logger):
    def dump(self, step=0):
        pass


def new_model(algorithm, env, policy="MlpPolicy", **settings):
    model = algorithm(policy, env, seed=0, device="cpu", **copy.deepcopy(SETTINGS.get(algorithm, {})) | settings)
    model.set_logger(KeepingLogger(None, []))
    return model


def puck_plan():
    return puck_world().plan(goal=seen_at(puck(), (2, 0)))


def many(make, n=4):
    return DummyVecEnv([lambda: Monitor(make())] * n)


def critics_value(model, observation):
    tensor, _ = model.policy.obs_to_tensor(observation)
    if hasattr(model.policy, "predict_values"):
        return model.policy.predict_values(tensor).item()
    return torch.cat(list(model.critic_target(tensor, model.policy(tensor, deterministic=True)))).mean().item()


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [PPO, A2C, SAC, TD3, TQC])
def test_a_continuous_agent_wins_at_once_explores_and_goes_on_winning(algorithm):
    model = new_model(algorithm, many(puck))
    report = warm_start(model, puck_plan(), **QUICK)
    assert report.env_steps == 1200
    assert model.num_timesteps == 0
    assert success_rate(puck(), model, 3) == 1
    assert 0.4 < critics_value(model, seen_at(puck(), (0, 1))) < critics_value(model, seen_at(puck(), (2, 1))) < 1.1
    if algorithm is not TD3:
        drawn, _ = model.predict(np.array([seen_at(puck(), (0, 1))] * 200))
        assert 0.1 < drawn.std(axis=0).max() < 0.45
    if algorithm is SAC:
        assert model.log_ent_coef.exp() < 0.01
    model.learn(1000)
    assert success_rate(puck(), model, 3) == 1
    assert model.logger.name_to_value["gym_transfer/hold"] > 0.5


@pytest.mark.slow
def test_the_tether_is_what_keeps_the_start_and_it_survives_files_and_copies(tmp_path):
    model = new_model(TD3, many(puck), learning_rate=0.01, learning_starts=0)
    warm_start(model, puck_plan(), **QUICK)
    model.save(tmp_path / "model")
    free = TD3.load(tmp_path / "model", many(puck))
    assert isinstance(get_hold(free), gt.Tether)
    release_hold(free)
    held = TD3.load(tmp_path / "model", many(puck))
    seen = puck_data().observations[::100]
    start, _ = model.predict(seen)
    gaps = []
    for loaded in (held, free):
        loaded.set_logger(Logger(None, []))
        gaps.append(np.abs(loaded.learn(400).predict(seen)[0] - start).mean())
    assert gaps[0] < 0.1
    assert gaps[1] > 0.3
    assert get_hold(free) is None
    assert isinstance(get_hold(pickle.loads(pickle.dumps(model))), gt.Tether)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [DQN, QRDQN, PPO])
def test_a_plan_from_pictures_starts_an_agent_with_discrete_actions(algorithm):
    model = new_model(algorithm, pictured(start="random"))
    warm_start(model, grid_world().plan(), env_steps=500, max_steps=300)
    assert success_rate(pictured(start="random"), model) == 1
    if algorithm is DQN:
        value = model.q_net_target(model.policy.obs_to_tensor(seen_at(pictured(), (0, 0)))[0]).max().item()
        assert 0.7 < value < 1.05
        model.learn(300)
        assert model.exploration_rate <= 0.1
        assert model.learning_starts == 100
        assert success_rate(pictured(start="random"), model) == 1


STACKS = {
    "stack": lambda venv: VecFrameStack(venv, 2),
    "normalise": VecNormalize,
    "stack, then normalise": lambda venv: VecNormalize(VecFrameStack(venv, 2)),
    "normalise, then stack": lambda venv: VecFrameStack(VecNormalize(venv), 2),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_plan_of_single_frames_is_cloned_through_vector_wrappers(name):
    venv = STACKS[name](many(puck))
    model = new_model(PPO, venv)
    warm_start(model, puck_plan(), **QUICK)
    model.learn(512)
    returns, _ = evaluate_policy(model, venv, 4, return_episode_rewards=True)
    assert np.mean(returns) == 1


@pytest.mark.slow
def test_pictures_are_cloned_through_gymnasiums_frame_stack():
    env = gym.wrappers.FrameStackObservation(pictured(), 2)
    model = new_model(PPO, gym.wrappers.TransformObservation(env, lambda seen: seen, env.observation_space))
    warm_start(model, grid_world().plan(), env_steps=400, max_steps=300)
    assert success_rate(env, model, 3) == 1


def balance(observation):
    return int(observation[2] + 0.5 * observation[3] > 0)


def test_a_function_and_then_a_model_teach_under_normalisers_of_their_own():
    first = new_model(PPO, VecNormalize(many(lambda: gym.make("CartPole-v1", max_episode_steps=50))))
    report = warm_start(first, balance, env_steps=1600, max_steps=200)
    assert report.env_steps == 1600
    assert first.get_vec_normalize_env().obs_rms.var[2] < 0.01
    second = new_model(PPO, many(lambda: gym.make("CartPole-v1", max_episode_steps=50)))
    warm_start(second, first, env_steps=1200, max_steps=400)
    assert evaluate_policy(second, second.get_env(), 4)[0] == 50


def test_a_masked_agent_practises_only_allowed_actions():
    class Strict(gym.Wrapper):
        def step(self, action):
            assert action in (0, 1)
            return self.env.step(action)

    env = ActionMasker(Strict(grid(["S..G"])), lambda env: np.array([True, True, False, False]))
    assert warm_start(MaskablePPO("MlpPolicy", env), lambda state: 1, env_steps=200, max_steps=30).agreement == 1


class Reaching(gym.Wrapper):
    """A puck in an open room, with a goal that is drawn for each episode."""

    def __init__(self):
        super().__init__(puck(["....", "....", "....", "...G"], "position", start="random"))
        point = gym.spaces.Box(-1, 4, (2,))
        parts = {"observation": self.env.observation_space, "achieved_goal": point, "desired_goal": point}
        self.observation_space = gym.spaces.Dict(parts)

    def dressed(self, observation):
        return {"observation": observation, "achieved_goal": observation[:2], "desired_goal": self.target}

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.4) - 1.0

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed)
        self.target = self.np_random.uniform(0, 2, 2).astype(np.float32)
        self.age = 0
        return self.dressed(observation), info

    def step(self, action):
        observation, *_ = self.env.step(action)
        self.age += 1
        reward = float(self.compute_reward(observation[:2], self.target, {}))
        return self.dressed(observation), reward, False, self.age == 40, {"is_success": reward == 0}


@pytest.mark.slow
def test_a_goal_policy_reaches_each_desired_goal_and_starts_sac_with_her():
    world = new_world(Reaching(), updates=600, n_places=64).fit(gt.Trajectories.collect(Reaching(), 12_000))
    policy = world.goal_policy()
    assert success_rate(Reaching(), policy) >= 0.9
    model = new_model(SAC, Reaching(), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the network's agreement")  # most steps are small corrections at the goal
        warm_start(model, policy, env_steps=2000, max_steps=600)
    assert success_rate(Reaching(), model.learn(400)) >= 0.8

    with pytest.raises(ValueError, match="goal_policy"):
        warm_start(model, policy.plan_for([1, 1]), env_steps=100, max_steps=1)
    with pytest.raises(ValueError, match="no achieved_goal"):
        puck_world().goal_policy()


def test_what_cannot_be_cloned_is_refused():
    with pytest.raises(ValueError, match="the policy was made for observations of"):
        warm_start(new_model(PPO, puck(observation="position")), puck_plan())
    with pytest.raises(TypeError, match="a world is no policy"):
        warm_start(new_model(PPO, puck()), puck_world())
    with pytest.raises(TypeError, match="RecurrentPPO"):
        warm_start(RecurrentPPO("MlpLstmPolicy", puck()), puck_plan())
    with pytest.raises(ValueError, match="takes no env_steps"):
        warm_start(new_model(PPO, grid(["SG"])), np.eye(2, 4), env_steps=10)
    with pytest.warns(UserWarning, match="no action_noise"):
        warm_start(new_model(TD3, puck(), action_noise=None), puck_plan(), env_steps=0, max_steps=200)


@pytest.mark.slow
def test_a_callback_explores_a_stored_worlds_new_task_and_starts_only_a_new_model(tmp_path):
    grid_world().save(tmp_path / "world.npz")
    env = pictured(goal=(0, 3), start="random")
    model = new_model(DQN, env)
    callback = WarmStartCallback(tmp_path / "world.npz", explore_steps=200, env_steps=400, max_steps=300)
    model.learn(100, callback)
    logged = model.logger.name_to_value
    assert logged["gym_transfer/warm_start_env_steps"] == 600
    assert logged["gym_transfer/hold"] > 0.5
    assert model.exploration_rate <= 0.1
    assert model.learning_starts == 100
    assert success_rate(env, model.learn(20, callback)) == 1
    with pytest.warns(UserWarning, match="trained or started before"):
        model.learn(4, WarmStartCallback(tmp_path / "world.npz"))
    with pytest.raises(ValueError, match="need a world"):
        WarmStartCallback(puck_plan(), explore_steps=5)


def test_the_tether_compares_the_actors_on_observations_of_every_environment(monkeypatch):
    def showing(number):
        space = gym.spaces.Box(0, 3, (1,))
        return lambda: gym.wrappers.TransformObservation(grid(["S.G"]), lambda _: np.float32([number]), space)

    model = new_model(PPO, DummyVecEnv([showing(number) for number in range(4)]), n_steps=400, n_epochs=1)
    warm_start(model, lambda observation: 0, env_steps=500, max_steps=50)
    compared = []
    monkeypatch.setattr(gt.Tether, "pull", lambda self, weights, behavior: compared.append(behavior.args[0]))
    model.learn(1600)
    assert np.bincount(compared[-1].astype(int).ravel()).tolist() == [16] * 4
