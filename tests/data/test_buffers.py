import gymnasium as gym
import numpy as np
import pytest
from helpers import grid
from minigrid.wrappers import ImgObsWrapper
from recordings import Log, assert_same_outcomes, new_world, observed, steps_of
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_transfer as gt
from gym_transfer.sb3_ext import BonusCallback, BonusReplayBuffer, VecNeighborCountBonus

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
from_buffer = gt.Trajectories.from_buffer
UNMARKED = {"replay_buffer_kwargs": {"handle_timeout_termination": False}}


def lake():
    return gym.make("FrozenLake-v1", max_episode_steps=7)


def fill(make, n_envs, steps, size, algorithm=DQN, policy="MlpPolicy", **options):
    """A model whose buffer SB3 has filled with random steps, and the logs of those steps."""
    logs = [Log(make()) for _ in range(n_envs)]
    venv = DummyVecEnv([lambda log=log: log for log in logs])
    model = algorithm(policy, venv, buffer_size=size * n_envs, learning_starts=10**6, train_freq=1, seed=0, **options)
    return model.learn(steps * n_envs), logs


def latest(logs, n):
    return [step for log in logs for step in log.steps[-n:]]


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("steps", [70, 100, 245])
def test_the_ring_is_read_oldest_first_and_a_time_limit_ends_nothing(n_envs, steps):
    model, logs = fill(lake, n_envs, steps, 100)
    data = from_buffer(model.replay_buffer)
    expected = latest(logs, 100)
    assert any(truncated and not terminated for _, _, _, terminated, truncated, _ in expected)
    assert steps_of(data) == [(*step[:4], step[5]) for step in expected]
    world = new_world(lake()).fit(data)
    starts = {world.graph.keys[node]: count for node, count in world.counts.starts.items()}
    # A full ring cannot tell whether its oldest step began an episode, so only a step after an end counts there.
    n_after_an_end = sum(step[3] or step[4] for log in logs for step in log.steps[-100:-1])
    assert starts == {0: n_after_an_end + (n_envs if steps < 100 else 0)}
    assert set(data.observations[data.rows[data.last_steps - data.lengths + 1]][data.begins_at_reset]) == {0}


def test_a_second_call_of_learn_is_a_border():
    model, logs = fill(lambda: grid(["S......G"], max_steps=500), 1, 25, 100, exploration_final_eps=1)
    model.learn(25)
    assert logs[0].steps[24][5] != logs[0].steps[25][0]
    assert steps_of(from_buffer(model.replay_buffer))[24][4] == logs[0].steps[24][5]


@pytest.mark.parametrize("steps", [90, 245])
def test_optimize_memory_usage(steps):
    model, logs = fill(lake, 2, steps, 100, optimize_memory_usage=True, **UNMARKED)
    with pytest.warns(UserWarning, match="no successor"):
        data = from_buffer(model.replay_buffer, time_limit=7)
    real = latest(logs, 99)
    going_on = [(*step[:4], step[5]) for step in real if not (step[3] or step[4])]
    assert [step for step in steps_of(data) if not step[3]] == going_on
    endings = [step[:2] for step in steps_of(data) if step[3]]
    sure_endings = [step[:2] for step in real if step[3] and not step[4]]
    assert set(endings) <= set(sure_endings)
    assert len(sure_endings) - 2 <= len(endings) <= len(sure_endings)


def test_unmarked_time_limits_must_be_given():
    model, logs = fill(lake, 2, 90, 100, **UNMARKED)
    with pytest.raises(ValueError, match=r"does not mark time limits.* of 7 steps"):
        from_buffer(model.replay_buffer)
    data = from_buffer(model.replay_buffer, time_limit=7)
    assert data.terminated.tolist() == [step[3] and not step[4] for step in latest(logs, 90)]
    with pytest.raises(ValueError, match=r"time_limit is 5, but .* 7 steps"):
        from_buffer(model.replay_buffer, time_limit=5)


def picture():
    return grid(["S..", "..G"], observation="image", reward="constant", max_steps=9)


def as_dict(env):
    space = gym.spaces.Dict(view=env.observation_space, one=gym.spaces.Discrete(2))
    return gym.wrappers.TransformObservation(env, lambda view: {"view": view, "one": 1}, space)


@pytest.mark.parametrize(("make", "policy"), [(picture, "CnnPolicy"), (lambda: as_dict(picture()), "MultiInputPolicy")])
def test_images_get_their_channels_back_and_are_stored_once(make, policy):
    model, logs = fill(make, 2, 75, 50, policy=policy)
    data = from_buffer(model.replay_buffer)
    images = data.observations["view"] if isinstance(data.observations, dict) else data.observations
    assert images.dtype == np.uint8
    assert images.shape == (100 + data.n_episodes, *picture().observation_space.shape)
    assert_same_outcomes(new_world(make()).fit(data), observed(make(), latest(logs, 50)))


def test_images_that_had_their_channels_first_need_their_space():
    def make():
        return gym.wrappers.FrameStackObservation(gym.wrappers.GrayscaleObservation(picture()), 2)

    model, logs = fill(make, 1, 30, 50, policy="CnnPolicy")
    with pytest.raises(ValueError, match="pass the environment's observation_space="):
        new_world(make()).fit(from_buffer(model.replay_buffer))
    data = from_buffer(model.replay_buffer, observation_space=make().observation_space)
    assert_same_outcomes(new_world(make()).fit(data), observed(make(), logs[0].steps))


@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_hers_buffer_gives_the_real_steps_alone():
    def make():
        return BitFlippingEnv(4, max_steps=4)

    model, logs = fill(make, 2, 75, 50, policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer)
    model.replay_buffer.sample(64)
    data = from_buffer(model.replay_buffer)
    assert_same_outcomes(new_world(make()).fit(data), observed(make(), latest(logs, 50)))


def test_sacs_actions_are_scaled_back():
    def make():
        return gym.wrappers.RescaleAction(gym.make("Pendulum-v1", max_episode_steps=20), np.float32(3), np.float32(8))

    model, logs = fill(make, 2, 75, 50, algorithm=SAC)
    data = from_buffer(model.replay_buffer)
    np.testing.assert_allclose(data.actions, [step[1] for step in latest(logs, 50)], rtol=1e-6)
    np.testing.assert_array_equal(data.observations[data.rows + 1], [step[5] for step in latest(logs, 50)])
    assert not data.terminated.any()
    assert data.lengths.tolist() == [15, 20, 15] * 2


def test_minigrid_views_that_hide_the_state_are_named():
    model, (log,) = fill(lambda: ImgObsWrapper(gym.make("MiniGrid-FourRooms-v0")), 1, 1500, 1500)
    with pytest.raises(ValueError, match="do not tell the states apart"):
        new_world(log).fit(from_buffer(model.replay_buffer))


def test_our_own_buffer_gives_the_reward_without_the_bonus():
    venv = VecNeighborCountBonus(DummyVecEnv([lake]), beta=0.5)
    model = DQN("MlpPolicy", venv, buffer_size=100, learning_starts=10**6, replay_buffer_class=BonusReplayBuffer)
    model.learn(40, callback=BonusCallback())
    assert model.replay_buffer.rewards[:40].min() > 0
    assert np.isin(from_buffer(model.replay_buffer).rewards.round(5), (0, 1)).all()


def test_what_is_no_filled_replay_buffer_is_refused():
    with pytest.raises(ValueError, match="empty"):
        from_buffer(DQN("MlpPolicy", lake(), buffer_size=10).replay_buffer)
    with pytest.raises(TypeError, match="on-policy"):
        from_buffer(PPO("MlpPolicy", lake()).rollout_buffer)
