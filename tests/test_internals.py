"""Each private attribute of a dependency that we rely on. After an upgrade, a failure here names the one that moved."""

import re

import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT, grid
from scipy import sparse
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor

from gym_transfer._internals import gymnasium, minigrid, sb3, scipy
from gym_transfer.similarity.sweeps import commit


def test_sb3_has_last_obs_and_current_progress_remaining():
    model = DQN("MlpPolicy", grid(["S" + "." * 9 + "G"]), buffer_size=10, train_freq=1, seed=0)
    assert sb3.last_observations(model) is None
    assert sb3.progress_remaining(model) == 1
    model.learn(4)
    assert sb3.last_observations(model).tolist() == model.get_env().get_attr("s")
    assert sb3.progress_remaining(model) == 0


def test_sb3_makes_its_callback_by_init_callback():
    model = DQN("MlpPolicy", grid(), buffer_size=10, seed=0)
    steps = []

    def factory(callback, progress_bar):
        return sb3.stock_callback(model, lambda values, _: steps.append(values["self"]) or True, progress_bar)

    setattr(model, sb3.CALLBACK_FACTORY, factory)
    assert steps == [model.learn(4)] * 4


def test_sb3_has_n_updates_and_last_episode_starts():
    model = DQN("MlpPolicy", grid(["S" + "." * 9 + "G"]), buffer_size=10, learning_starts=0, train_freq=1, seed=0)
    assert not sb3.has_been_updated(model)
    assert sb3.has_been_updated(model.learn(4))
    assert {"_last_episode_starts", "_last_original_obs"} <= vars(model).keys()
    sb3.begin_episodes(model)
    assert sb3.last_observations(model).tolist() == [0]


def test_sb3_keeps_reset_options_in_options():
    venv = VecMonitor(DummyVecEnv([grid, grid]))
    venv.set_options({"goal": (0, 1)})
    assert sb3.pending_reset_options(venv) == [{"goal": (0, 1)}] * 2
    venv.reset()
    assert sb3.pending_reset_options(venv) == [{}, {}]


def test_gymnasium_has_np_random_seed():
    env = grid()
    generator = np.random.default_rng(7)
    gymnasium.set_generator(env, generator, 7)
    assert env.np_random is generator
    assert env.np_random_seed == 7
    gymnasium.set_generator(env, generator, None)
    assert env.np_random_seed == -1


def test_gymnasium_has_max_episode_steps():
    assert gymnasium.time_limit(gym.wrappers.TimeLimit(grid(), 12)) == 12
    assert gymnasium.time_limit(grid()) == np.inf


def test_a_space_keeps_its_generator_in_np_random():
    space = gym.spaces.Discrete(3)
    assert space.np_random is vars(space)[gymnasium.SPACE_GENERATOR]


def test_minigrid_has_reward():
    env = gym.make("minigrid:MiniGrid-Empty-5x5-v0", max_steps=10)
    env.reset(seed=0)
    env.step(0)
    assert minigrid.goal_reward_now(env) == pytest.approx(0.91)


def test_scipy_caches_has_sorted_indices_and_has_canonical_format():
    matrix = sparse.csr_array((np.ones(1), np.zeros(1, int), np.arange(2)), shape=(1, 1))
    before = set(vars(matrix))
    assert matrix.has_sorted_indices
    assert matrix.has_canonical_format
    assert set(vars(matrix)) - before == scipy.SPARSE_CACHES


def test_numba_has_cache_load_overload():
    assert commit._cache.load_overload.__name__ == "load_or_forget"


@pytest.mark.parametrize(
    ("base", "name"),
    [
        (NStepReplayBuffer, "_get_samples"),
        (VecEnv, "_get_indices"),
        (ActorCriticPolicy, "_get_action_dist_from_latent"),
        (gym.vector.VectorWrapper, "_add_info"),
    ],
)
def test_the_protected_methods_that_our_subclasses_use_exist(base, name):
    assert callable(getattr(base, name))


def test_no_other_module_reaches_for_them():
    private = re.compile(
        r"\.(_last_obs|_options|_current_progress_remaining|_np_random\w*|_max_episode_steps|_cache|_n_updates)\b"
    )
    users = {path.parent.name for path in (ROOT / "gym_transfer").rglob("*.py") if private.search(path.read_text())}
    assert users == {"_internals"}
