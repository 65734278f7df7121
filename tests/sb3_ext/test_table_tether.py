"""The tether of a warm DQN: what it hears, when it lets go, and what becomes of the model's own settings."""

import io
import itertools
import pickle
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from helpers import grid
from stable_baselines3 import DQN, PPO, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.sb3_ext import BonusCallback, VecNeighborCountBonus, get_hold, release_hold, warm_start
from gym_transfer.wrappers import MDPExport

LETS_GO = "has let go, because .* earns next to none"


class Watch(BaseCallback):
    def __init__(self):
        super().__init__()
        self.epsilons = []
        self.shares = []
        self.n_inits = 0

    def _init_callback(self):
        self.n_inits += 1

    def _on_step(self):
        self.epsilons.append(self.model.exploration_rate)
        self.shares.append(self.logger.name_to_value.get("gym_transfer/hold"))
        return True


def optimal(env):
    return gt.value_iteration(MDPExport(env).export(), 0.99)


def small_dqn(env, policy="MlpPolicy", **settings):
    return DQN(policy, env, **{"seed": 0, "train_freq": 16, "buffer_size": 5000} | settings)


def misled(env=None, **options):
    model = small_dqn(env or grid(["..S..G"]))
    warm_start(model, np.array(optimal(grid(["G.S..."]))), max_steps=300, **options)
    return model


def through_a_file(model):
    file = io.BytesIO()
    model.save(file)
    file.seek(0)
    return DQN.load(file, model.get_env())


def test_an_optimal_table_stays_under_slip_and_under_our_bonus():
    venv = VecNeighborCountBonus(make_vec_env("FrozenLake-v1", 4), beta=1.0)
    model = small_dqn(venv)
    warm_start(model, optimal(gym.make("FrozenLake-v1")), max_steps=300)
    watch = Watch()
    model.learn(6000, callback=[BonusCallback(), watch])
    assert max(watch.epsilons) <= 0.1
    assert set(watch.shares) == {1.0}
    assert watch.n_inits == 1
    assert repr(get_hold(model)) == "Tether(taut in 11 states)"
    assert (model.learning_starts, model.exploration_initial_eps, model.exploration_schedule(1.0)) == (100, 1, 1)


@pytest.mark.parametrize(
    "copied", [lambda model: model, through_a_file, deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_wrong_table_is_let_go_with_its_reason_and_leaves_a_stock_model(copied):
    model = copied(misled().learn(100))
    watch = Watch()
    with pytest.warns(UserWarning, match=LETS_GO):
        model.learn(1500, callback=watch)
    assert watch.shares[0] == 1
    assert watch.shares[-1] == 0
    assert max(watch.epsilons[:100]) <= 0.1
    assert max(watch.epsilons) > 0.95
    assert get_hold(model) is None
    assert "_init_callback" not in vars(model)
    assert model.learning_starts == 100

    stock = Watch()
    later = Watch()
    small_dqn(grid(["..S..G"])).learn(320, callback=stock)
    model.learn(320, callback=later)
    assert later.epsilons[1:] == stock.epsilons[1:]


def test_a_checkpoint_and_an_interrupt_lose_no_setting(tmp_path):
    def interrupt(values, _):
        if values["self"].num_timesteps == 40:
            raise KeyboardInterrupt
        return True

    model = misled()
    with pytest.raises(KeyboardInterrupt):
        model.learn(100, callback=interrupt)
    model.learn(32, callback=CheckpointCallback(20, str(tmp_path)))
    loaded = DQN.load(tmp_path / "rl_model_20_steps.zip", model.get_env())
    warm_start(loaded, optimal(grid(["..S..G"])), max_steps=100, hold=False)
    release_hold(model)
    for each in (model, loaded):
        assert (each.learning_starts, each.exploration_schedule(1.0)) == (100, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_given_observations_are_recognised_whatever_their_dtype(dtype):
    space = gym.spaces.Box(0, 1, (1,), np.float32)
    env = gym.wrappers.TransformObservation(grid(["..S..G"]), lambda state: np.float32([(state + 1) / 10]), space)
    model = misled(env, observations=[np.array([(state + 1) / 10], dtype) for state in range(6)])
    with pytest.warns(UserWarning, match=LETS_GO):
        model.learn(1000)


def test_a_table_that_knows_no_observation_is_judged_by_the_returns():
    space = gym.spaces.Box(0, 1, (1,), np.float32)
    env = gym.wrappers.TransformObservation(grid(["..S..G"]), lambda state: np.float32([(state + 1.01) / 10]), space)
    model = misled(env, observations=[[(state + 1) / 10] for state in range(6)])
    model.learn(1100)
    assert repr(get_hold(model)).startswith("Tether(length")


def test_her_keeps_its_warm_up():
    states = [np.array(bits, np.int8) for bits in itertools.product((0, 1), repeat=4)]
    seen = [{"observation": bits, "achieved_goal": bits, "desired_goal": np.ones(4, np.int8)} for bits in states]
    env = BitFlippingEnv(n_bits=4, continuous=False, max_steps=10)
    model = small_dqn(env, "MultiInputPolicy", replay_buffer_class=HerReplayBuffer, train_freq=1)
    q = np.array([0.1 * (1 - bits) - (4 - bits.sum()) for bits in states])
    warm_start(model, q, observations=seen, max_steps=300)
    model.learn(200)
    assert [
        bits[model.predict(each, deterministic=True)[0]] for bits, each in zip(states[:-1], seen, strict=False)
    ] == [0] * 15


def normalized(venv):
    return VecNormalize(venv, norm_reward=False)


STACKS = {
    "stack": lambda make: VecFrameStack(make_vec_env(make, 2), 3),
    "Gymnasium's stack": lambda make: make_vec_env(lambda: gym.wrappers.FrameStackObservation(make(), 3), 2),
    "normalised": lambda make: normalized(make_vec_env(make, 2)),
    "normalised stack": lambda make: normalized(VecFrameStack(make_vec_env(make, 2), 3)),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stack", "observation"),
    [
        *[(stack, "floats") for stack in STACKS],
        ("Gymnasium's stack", "coords"),
        ("stack", "image"),
        ("Gymnasium's stack", "index"),
    ],
)
def test_a_table_of_single_frames_is_followed_and_checked_through_wrappers(stack, observation):
    def make(layout=("S..", "##.", "G..")):
        if observation != "floats":
            return grid(list(layout), observation=observation)
        env = grid(list(layout), observation="coords")
        return gym.wrappers.TransformObservation(env, np.float32, gym.spaces.Box(0, 2, (2,)))

    key = tuple if observation == "floats" else None
    world = gt.WorldModel(make().observation_space, make().action_space, key)
    gt.Explorer(make(), world).learn(200)
    model = small_dqn(STACKS[stack](make), policy_kwargs={"net_arch": [32]})
    assert warm_start(model, world.plan(), max_steps=600).agreement == 1
    model.learn(1100)
    assert np.mean([episode["l"] for episode in model.ep_info_buffer]) < 8
    hold = get_hold(model)
    assert hold.share == 1
    assert hold._steps_outside == 0


def test_the_environments_own_images_are_taken_as_observations():
    env = grid(["S..", "..G"], observation="image")
    images = [env.unwrapped.observe(state) for state in range(6)]
    model = PPO("MlpPolicy", env, seed=0)
    assert warm_start(model, np.array(optimal(grid(["S..", "..G"]))), observations=images, max_steps=100).agreement == 1


def test_an_actor_follows_a_table_through_a_stack_of_normalised_frames_whose_statistics_stay():
    def make():
        env = grid(["S..", "##.", "G.."], observation="coords")
        return gym.wrappers.TransformObservation(env, np.float32, gym.spaces.Box(0, 2, (2,)))

    normalizer = normalized(make_vec_env(make, 2))
    model = PPO("MlpPolicy", VecFrameStack(normalizer, 3), n_steps=128, seed=0)
    world = gt.WorldModel(make().observation_space, make().action_space, tuple)
    warm_start(model, gt.Explorer(make(), world).learn(200).q, max_steps=400)
    mean = normalizer.obs_rms.mean.copy()
    model.learn(256)
    assert np.mean([episode["l"] for episode in model.ep_info_buffer]) < 8
    np.testing.assert_allclose(normalizer.obs_rms.mean, mean, atol=1e-6)


@pytest.mark.parametrize(("hold", "lowest"), [(True, 1), (False, 0)])
def test_a_high_learning_rate_loses_no_action_under_the_tether(hold, lowest):
    def rooms():
        return gym.make("GymTransfer/FourRooms-v0", size=9, start="random")

    model = small_dqn(rooms(), learning_rate=3e-3, train_freq=4)
    warm_start(model, optimal(rooms()), hold=hold, max_steps=600)
    curve = [success_rate(rooms(), model.learn(300, reset_num_timesteps=False)) for _ in range(4)]
    assert int(min(curve)) == lowest
