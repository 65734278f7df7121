"""Whatever runs or records a model agrees with what that model really receives, under any stack of wrappers."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, NormalizeObservation
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize
from torch import nn

import gym_transfer as gt
from gym_transfer.experiments import SB3Agent, StockPPO, learning_curve, success_rate
from gym_transfer.sb3_ext import State2EmbExtractor, WorldModelCallback, get_embedding, warm_start
from gym_transfer.sb3_view.running import ModelPolicy
from gym_transfer.states import batches

SPACES = {
    "vector": lambda: spaces.Box(100, 108, (3,), np.float32),
    "integers": lambda: spaces.Box(0, 9, (2,), np.int64),
    "small image": lambda: spaces.Box(0, 255, (7, 7, 3), np.uint8),
    "channels first": lambda: spaces.Box(0, 255, (1, 6, 8), np.uint8),
    "dict": lambda: spaces.Dict({"image": spaces.Box(0, 255, (36, 37, 1), np.uint8), "at": spaces.Box(0, 1, (2,))}),
}
SINGLE = {
    "stack": lambda env: FrameStackObservation(env, 3),
    "zero stack": lambda env: FrameStackObservation(env, 2, padding_type="zero"),
    "flatten": FlattenObservation,
}
VECTOR = {"stack": lambda venv: VecFrameStack(venv, 4), "normalize": VecNormalize, "monitor": VecMonitor}


class Noise(gym.Env):
    """Random observations in episodes of five steps, with a log of them all."""

    action_space = spaces.Discrete(2)

    def __init__(self, kind):
        self.observation_space = SPACES[kind]()
        self.sampler = SPACES[kind]()
        self.sampler.seed(0)
        self.episodes = []

    def reset(self, *, seed=None, options=None):
        self.episodes.append([self.sampler.sample()])
        return self.episodes[-1][-1], {}

    def step(self, action):
        self.episodes[-1].append(self.sampler.sample())
        return self.episodes[-1][-1], 0.0, len(self.episodes[-1]) == 6, False, {}


def wrapped(env, single):
    for name in single:
        env = SINGLE[name](env)
    return env


def model_under(venv, vector=()):
    for name in vector:
        venv = VECTOR[name](venv)
    policy = "MultiInputPolicy" if isinstance(venv.observation_space, spaces.Dict) else "MlpPolicy"
    return PPO(policy, venv, n_steps=12, batch_size=12, n_epochs=1, policy_kwargs={"net_arch": []})


def assert_inputs_are_the_models_own(model, space, episodes_of):
    venv = model.get_env()
    if model.get_vec_normalize_env() is not None:
        model.get_vec_normalize_env().training = False
    level = ModelPolicy(model, space, Noise("vector")).level
    received, is_first, pasts = venv.reset(), np.array([True]), None
    for _ in range(12):
        ours, pasts = level.inputs(batches.stack([episodes_of()[-1][-1]], space), pasts, is_first)
        batches.map_arrays(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5), ours, received)
        received, _, is_first, _ = venv.step(np.array([0]))


@given(
    st.sampled_from(list(SPACES)),
    st.lists(st.sampled_from(list(SINGLE)), max_size=2, unique_by=lambda name: "stack" in name),
    st.lists(st.sampled_from(list(VECTOR)), unique=True),
)
def test_any_stack_is_run_and_recorded_as_the_model_sees_it(kind, single, vector):
    if kind == "dict" and "flatten" not in single:
        single = []  # SB3 takes no stack of Gymnasium's in a Dict
    env = Noise(kind)
    model = model_under(DummyVecEnv([lambda: wrapped(env, single)]), vector)
    world = gt.LearnedWorld(SPACES[kind](), env.action_space)
    model.learn(12, callback=WorldModelCallback(world))
    seen = batches.stack([each for episode in env.episodes for each in episode], world.observation_space)
    assert batches.are_equal(world.experience.observations, seen)
    assert_inputs_are_the_models_own(model, world.observation_space, lambda: env.episodes)


@pytest.mark.parametrize("single", [["stack"], ["zero stack", "flatten"]])
def test_a_stack_inside_a_worker_is_found(single):
    venv = SubprocVecEnv([lambda: wrapped(Noise("vector"), single)], start_method="fork")
    model = model_under(venv, ["normalize"])
    callback = WorldModelCallback(learned=True)
    model.learn(12, callback=callback)
    assert callback.world.observation_space == SPACES["vector"]()
    assert_inputs_are_the_models_own(model, SPACES["vector"](), lambda: venv.get_attr("episodes")[0])
    venv.close()


def test_gymnasiums_normaliser_is_applied_only_where_the_environment_lacks_it():
    env = Noise("vector")
    normalizer = NormalizeObservation(env)
    model = model_under(DummyVecEnv([lambda: normalizer])).learn(12)
    normalizer.update_running_mean = False
    assert_inputs_are_the_models_own(model, env.observation_space, lambda: env.episodes)
    assert not ModelPolicy(model, normalizer.observation_space, normalizer).level.ahead


def test_a_model_of_other_observations_is_refused_and_a_lost_normaliser_is_named(tmp_path):
    model = model_under(DummyVecEnv([lambda: Noise("vector")]), ["normalize"]).learn(12)
    with pytest.raises(ValueError, match="the model takes observations of"):
        success_rate(Noise("integers"), model)
    model.save(tmp_path / "model")
    with pytest.warns(UserWarning, match="trained under VecNormalize"):
        success_rate(Noise("vector"), PPO.load(tmp_path / "model"), 1)


class Doors(gym.Env):
    """Six rooms in a row. One of four doors is allowed in each, and any other is an error."""

    observation_space = spaces.Discrete(7)
    action_space = spaces.Discrete(4)

    def action_masks(self):
        return np.arange(4) == self.room % 4

    def reset(self, *, seed=None, options=None):
        self.room = 0
        return 0, {}

    def step(self, action):
        assert self.action_masks()[action]
        self.room += 1
        return self.room, float(self.room == 6), self.room == 6, False, {}


def test_a_masked_model_gets_its_masks_everywhere():
    def make(env, seed):
        return MaskablePPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1, seed=seed)

    teacher = make(Doors(), 0)
    assert success_rate(Doors(), teacher) == 1
    for env in (Doors(), DummyVecEnv([Doors] * 2), gym.vector.SyncVectorEnv([Doors] * 2)):
        assert gt.Trajectories.collect(env, 60, teacher, epsilon=0.5).terminated.any()
    budget = {"env_steps": 60, "max_steps": 60}
    assert warm_start(make(Doors(), 1), teacher, **budget).agreement == 1
    assert (
        gt.warm_start_module(nn.Sequential(nn.Linear(7, 32), nn.Linear(32, 4)), teacher, Doors(), **budget).agreement
        == 1
    )
    assert learning_curve(lambda seed: SB3Agent(make, seed), Doors, 8, 0, n_points=1)[1].tolist() == [1, 1]


@pytest.mark.filterwarnings("ignore:the network's agreement", "ignore:the critic was not")
@pytest.mark.parametrize("kind", ["vector", "small image"])
@pytest.mark.parametrize("theirs", [[], ["normalize", "stack"], ["stack", "normalize"]])
def test_a_model_teaches_through_its_own_wrappers(kind, theirs):
    teacher = model_under(DummyVecEnv([lambda: Noise(kind)]), theirs)
    student = model_under(DummyVecEnv([lambda: Noise(kind)]), ["normalize", "stack"])
    assert warm_start(student, teacher, env_steps=20, max_steps=2).env_steps == 20


def test_the_extractor_takes_any_stack_and_scaled_images_and_outlives_its_file(tmp_path):
    stacked = VecFrameStack(DummyVecEnv([lambda: Noise("small image")]), 4)
    model = PPO("MlpPolicy", stacked, policy_kwargs=State2EmbExtractor.policy_kwargs())
    assert get_embedding(model).observation_space.shape == (7, 7, 12)

    env = gym.make("GymTransfer/Grid-v0", layout=["S..", "..G"], observation="image")
    data = gt.Trajectories.collect(env, 200)
    embedding = gt.State2Emb(env.observation_space, dim=4).fit(data, steps=10)
    embedding.save(tmp_path / "e")
    options = {
        "features_extractor_class": State2EmbExtractor,
        "features_extractor_kwargs": {"embedding": tmp_path / "e"},
    }
    PPO("MlpPolicy", env, policy_kwargs=options).save(tmp_path / "model")
    assert options["features_extractor_kwargs"] == {"embedding": tmp_path / "e"}
    (tmp_path / "e").unlink()
    policy = PPO.load(tmp_path / "model").policy
    features = policy.extract_features(policy.obs_to_tensor(data.observations[:20])[0])
    np.testing.assert_allclose(features, embedding.encode(data.observations[:20]), atol=1e-4)


def test_stock_ppo_takes_a_small_image_in_a_dict():
    def make():
        return gym.wrappers.FilterObservation(gym.make("minigrid:MiniGrid-Empty-5x5-v0"), ["image", "direction"])

    steps, _ = learning_curve(
        lambda seed: StockPPO(seed, n_steps=4, batch_size=16), make, 16, 0, n_points=1, success=lambda *_: 0
    )
    assert steps.tolist() == [0, 16]


@pytest.mark.parametrize("hold", [True, False])
def test_an_off_policy_agent_keeps_its_practice_and_acts_from_its_start(hold):
    env = gym.make("GymTransfer/Puck-Grid-v0", layout=["S...G"], max_steps=100)
    model = SAC("MlpPolicy", env, learning_starts=1000, policy_kwargs={"net_arch": [16]}, seed=0)
    warm_start(model, lambda _: np.float32([0, 1]), env_steps=200, max_steps=200, hold=hold)
    model.learn(100)
    data = gt.Trajectories.from_buffer(model.replay_buffer)
    assert len(data) == 300
    assert data.actions[200:, 1].mean() > 0.5
    assert (model.learning_starts, model.gradient_steps, model._n_updates) == (1000, 1, 0)


def test_actions_have_the_bounds_beneath_clip_action_and_stand_ins_for_infinity_are_refused():
    env = gym.wrappers.ClipAction(gym.make("GymTransfer/Puck-Grid-v0", layout=["S..G"]))
    actor = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
    gt.warm_start_module(actor, lambda _: np.float32([0, 0.5]), env, env_steps=200, max_steps=300)
    np.testing.assert_allclose(actor(torch.as_tensor(env.reset()[0])).detach(), [0, 0.5], atol=0.2)
    env.env.action_space = spaces.Box(-np.finfo(np.float32).max, np.finfo(np.float32).max, (2,))
    with pytest.raises(ValueError, match="must have bounds"):
        gt.warm_start_module(actor, lambda seen: seen[2:], env)
