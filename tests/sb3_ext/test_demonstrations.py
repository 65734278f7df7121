"""Starting an agent from recorded episodes."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import gym_transfer as gt
from gym_transfer.experiments import mean_return
from gym_transfer.sb3_ext import get_hold, warm_start


def pole():
    return gym.make("CartPole-v1", max_episode_steps=100)


def demonstrations():
    return gt.Trajectories.collect(pole(), 600, lambda seen: int(seen[2] + 0.5 * seen[3] > 0))


WRAPPERS = {"bare": lambda venv: venv, "normalised stacks": lambda venv: VecNormalize(VecFrameStack(venv, 2))}


@pytest.mark.parametrize("agent", [PPO, DQN])
@pytest.mark.parametrize("wrappers", WRAPPERS)
def test_a_clone_balances_with_no_step_and_is_tethered(agent, wrappers):
    model = agent("MlpPolicy", WRAPPERS[wrappers](make_vec_env(pole, 2)), seed=0)
    report = warm_start(model, demonstrations(), max_steps=300)
    assert report.env_steps == 0
    assert mean_return(pole(), model, 3) == 100
    assert get_hold(model).share == 1


@pytest.mark.parametrize("n_envs", [1, 3])
def test_an_off_policy_agents_buffer_holds_the_demonstrations_as_it_would_have_stored_them(n_envs):
    data = gt.Trajectories.collect(gym.make("Pendulum-v1"), 600, lambda seen: np.clip(-3 * seen[1:2], -2, 2))
    model = SAC("MlpPolicy", VecNormalize(make_vec_env("Pendulum-v1", n_envs)), buffer_size=3000, seed=0)
    warm_start(model, data, max_steps=100)
    stored = gt.Trajectories.from_buffer(model.replay_buffer)
    for ours, given in zip((*stored.steps(), stored.rewards), (*data.steps(), data.rewards), strict=True):
        np.testing.assert_allclose(ours, given, atol=1e-5)
    assert not stored.terminated.any()
    model.learn(6)


def test_what_does_not_fit_is_refused():
    model = PPO("MlpPolicy", gym.make("Acrobot-v1"))
    with pytest.raises(ValueError, match="the data was made for observations of"):
        warm_start(model, demonstrations())
    with pytest.raises(ValueError, match="take no env_steps"):
        warm_start(model, demonstrations(), env_steps=100)
