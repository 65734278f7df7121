"""Fitting recorded steps gives the world and the embedding that recording them live does, whatever read them."""

from copy import deepcopy
from importlib.util import find_spec
from itertools import count

import gymnasium as gym
import numpy as np
import pytest
from helpers import grid
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from recordings import Log, assert_same_world, new_world, walk
from stable_baselines3 import DQN

import gym_transfer as gt
from gym_transfer.wrappers import Recorder, RecordWorld

NUMBERS = count()


def by_collect(env, steps, seed):
    return gt.Trajectories.collect(env, steps, seed=seed)


def by_arrays(env, steps, seed):
    return gt.Trajectories.from_arrays(**walk(Log(env), steps, seed).columns())


def by_buffer(env, steps, seed):
    model = DQN("MlpPolicy", env, buffer_size=steps + 1, learning_starts=10**6, train_freq=1, seed=seed)
    return gt.Trajectories.from_buffer(model.learn(steps).replay_buffer)


def by_minari(env, steps, seed):
    import minari

    collector = walk(minari.DataCollector(env), steps, seed)
    return gt.Trajectories.from_minari(collector.create_dataset(f"test/data{next(NUMBERS)}-v0"))


READERS = [
    by_collect,
    by_arrays,
    by_buffer,
    pytest.param(by_minari, marks=pytest.mark.skipif(not find_spec("minari"), reason="Minari needs Python 3.11")),
]
MAPS = [["S..", ".H.", "..G"], ["S.#", "...", "#.G"]]


class LazyStarts(gym.Wrapper):
    """Holds a reset back from the recorder beneath it until a step follows, as only then it is in any data."""

    def __init__(self, env, world):
        super().__init__(env)
        self.world = world

    def reset(self, **options):
        self.observation, info = self.env.reset(**options)
        self.is_new = True
        return self.observation, info

    def step(self, action):
        if self.is_new:
            self.world.begin(0, self.observation)
            self.is_new = False
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.world.observe(self.observation, int(action), reward, observation, terminated)
        self.observation = observation
        return observation, reward, terminated, truncated, info


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("read", READERS)
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 100),
    steps=st.integers(1, 120),
    observation=st.sampled_from(["index", "coords", "onehot"]),
    slip=st.sampled_from([0, 0.3]),
    noisy_rewards=st.booleans(),
    is_keyed=st.booleans(),
    carried_map=st.sampled_from([None, 0, 1]),
)
def test_every_reader_gives_the_live_world(
    read, seed, steps, observation, slip, noisy_rewards, is_keyed, carried_map, tmp_path, monkeypatch
):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    if carried_map == 1:
        observation = "coords"  # these mean the same on both maps
    options = {"observation": observation, "slip": slip, "reward": "constant", "max_steps": 8, "start": "random"}
    env = grid(MAPS[0], **options)
    if noisy_rewards:
        rng = np.random.default_rng(seed)
        env = gym.wrappers.TransformReward(env, lambda reward: reward + rng.integers(4) / 4)
    world = new_world(env, (lambda value: np.ravel(value)[0] // 2) if is_keyed else None)
    if carried_map is not None:
        walk(RecordWorld(grid(MAPS[carried_map], **options), world), 300)
        world.new_task()
    live = deepcopy(world)
    world.fit(read(LazyStarts(env, live), steps, seed))
    assert_same_world(world, live)
    assert world.graph.keys == live.graph.keys
    assert world.codec.examples.keys() == live.codec.examples.keys()
    np.testing.assert_allclose(world.plan(0.9), live.plan(0.9), atol=1e-9)


@pytest.mark.filterwarnings("ignore:`.*` is set to None")
@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("method", "options"),
    [(gt.State2Emb, {}), (gt.State2Emb, {"network": "mlp"}), (gt.PVF, {}), (gt.SuccessorRepresentation, {})],
)
def test_every_reader_gives_the_live_embedding(read, method, options, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = grid(observation="coords", max_steps=20, slip=0.2)
    live = method(env.observation_space, dim=3, **options)
    recorder = Recorder(env, live, raw=True)
    data = read(Log(recorder), 150, 0)
    live.update(10)
    fitted = method(env.observation_space, dim=3, **options).fit(data, steps=10)
    assert (fitted.graph.keys, fitted.graph.edges) == (live.graph.keys, live.graph.edges)
    assert fitted.graph.visits == live.graph.visits
    np.testing.assert_array_equal(fitted.vectors, live.vectors)


def test_an_embedding_that_cannot_learn_says_so():
    data = gt.Trajectories.collect(grid(), 100)
    embedding = gt.PVF(grid().observation_space, dim=2).fit(data)
    embedding.freeze()
    with pytest.raises(ValueError, match="frozen"):
        embedding.fit(data)
    with pytest.raises(ValueError, match="nothing to learn"):
        gt.PVF(grid().observation_space).fit(gt.Trajectories.from_arrays([1, 1], [0]))


def test_continuous_actions_suit_an_embedding_but_no_world():
    env = gym.make("Pendulum-v1")
    data = gt.Trajectories.collect(env, 400)
    key = gt.BinningKey(env.observation_space, 6)
    assert gt.PVF(env.observation_space, dim=2, state_key=key).fit(data).graph.n_edges > 10
    with pytest.raises(ValueError, match="holds actions of Box"):
        gt.WorldModel(env.observation_space, gym.spaces.Discrete(3), key).fit(data)


def test_states_that_never_recur_are_named():
    env = gym.make("CartPole-v1")
    with pytest.warns(UserWarning, match="nearly every observation is a new state"):
        new_world(env, tuple).fit(gt.Trajectories.collect(env, 1500))


def test_a_state_key_that_fails_leaves_the_world_as_it_was():
    world = new_world(grid(), lambda state: 1 // (10 - state))
    with pytest.raises(ZeroDivisionError):
        world.fit(gt.Trajectories.collect(grid(), 500))
    assert world.n_states == 0


def test_spaces_that_start_elsewhere():
    world = gt.WorldModel(gym.spaces.Discrete(3, start=-1), gym.spaces.Discrete(2, start=5))
    world.fit(gt.Trajectories.from_arrays([-1, 0, 1, 0, -1], [6, 6, 5, 5]))
    assert world.plan(goal=1).predict([-1, 0]).actions.tolist() == [6, 6]
    assert world.plan(goal=-1).predict([1, 0]).actions.tolist() == [5, 5]
