"""The places and the embedding, with the features that take a state_key or an embedding."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from learned_worlds import cells, grid_data, grid_world, new_world, pictured, puck, puck_world, seen_at
from matplotlib.figure import Figure
from stable_baselines3 import DQN, PPO

import gym_transfer as gt
from gym_transfer import plots
from gym_transfer.experiments import success_rate
from gym_transfer.sb3_ext import State2EmbCallback, State2EmbExtractor, get_embedding, warm_start
from gym_transfer.storage import FileFormatError
from gym_transfer.wrappers import DiscreteObservation, EmbedObservation, MDPExport, NeighborCountBonus, ProgressShaping

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_the_embedding_is_frozen_ignores_noise_and_keeps_neighbours_near():
    embedding = grid_world().embedding
    env = pictured()
    here = [seen_at(env, (0, 0), seed) for seed in range(3)]
    same, next_door, far = embedding.distance(here, [seen_at(env, cell, 9) for cell in [(0, 0), (0, 1), (1, 3)]])
    assert 3 * same < next_door < far
    features = embedding.encode([seen_at(env, cell) for cell in cells(env)])
    assert features.dtype == np.float32
    assert features.shape == (10, 16)
    assert 0.5 < features.std(axis=0).max() < 2
    assert embedding.frozen
    with pytest.raises(ValueError, match="fit the world again"):
        embedding.unfreeze()
    with pytest.raises(ValueError, match="expected observations"):
        embedding.encode(here[0])


def test_the_embedding_opens_without_its_world(tmp_path):
    world = puck_world()
    world.embedding.save(tmp_path / "embedding")
    observations = [world.example(place) for place in range(5)]
    for same in (gt.Embedding.load(tmp_path / "embedding"), pickle.loads(pickle.dumps(world.embedding))):
        np.testing.assert_array_equal(same.encode(observations), world.embedding.encode(observations))
        assert same.state_key == world.place
        assert same.graph.edges == world.embedding.graph.edges


def test_the_wrapper_embeds_observations():
    embedding = puck_world().embedding
    env = EmbedObservation(puck(), embedding)
    env.reset(seed=0)
    features, _, _, _, info = env.step(np.ones(2, np.float32))
    np.testing.assert_array_equal(features, embedding.encode([info["state"]])[0])


def test_an_sb3_model_trains_on_it_and_stores_it(tmp_path):
    world = grid_world()
    options = State2EmbExtractor.policy_kwargs(world.embedding)
    model = PPO("MlpPolicy", pictured(), policy_kwargs=options, n_steps=64, n_epochs=1, seed=0)
    model.learn(64, State2EmbCallback()).save(tmp_path / "model")
    loaded = PPO.load(tmp_path / "model")
    picture = seen_at(pictured(), (0, 1))
    assert get_embedding(loaded).state_key == world.place
    features = loaded.policy.extract_features(loaded.policy.obs_to_tensor(picture)[0])
    np.testing.assert_allclose(features, world.embedding.encode([picture]), atol=1e-5)


def test_the_bonus_counts_places():
    world = grid_world()
    env = NeighborCountBonus(pictured(), state_key=world.place)
    gt.Trajectories.collect(env, 1000)
    assert len(cells(env)) <= env.graph.n_states <= world.n_places
    assert sum(env.graph.visits) > 1000


@pytest.mark.parametrize("distance", ["hops", "embedding"])
def test_shaping_pays_for_progress_towards_a_pictured_goal(distance):
    env = pictured(goal=(0, 3), start=(0, 1))
    env = ProgressShaping(env, grid_world().embedding, distance=distance, goal=seen_at(env, (0, 3)))
    env.reset(seed=0)
    towards, away = (env.step(action)[4]["shaping_reward"] for action in (1, 0))
    assert away < 0 < towards


def test_shaping_says_what_to_pass_in_place_of_the_world():
    with pytest.raises(TypeError, match=r"world\.embedding"):
        ProgressShaping(pictured(), grid_world())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_export_by_places_plans_on_pictures():
    mdp = MDPExport(pictured(start="random"), state_key=grid_world().place).export(steps=3000)
    assert not mdp.exact
    assert success_rate(pictured(), gt.value_iteration(mdp)) == 1


@pytest.mark.slow
def test_q_learning_counts_by_places_and_its_table_opens_only_with_the_same_ones(tmp_path):
    place = grid_world().place
    mdp = grid_world().to_mdp()
    env = DiscreteObservation(pictured(), mdp, place)
    assert success_rate(env, gt.QLearning(env, seed=0).learn(4000)) == 1
    gt.value_iteration(mdp).save(tmp_path / "q")
    assert success_rate(pictured(), gt.QTable.load(tmp_path / "q", state_key=place)) == 1
    other = new_world(pictured(), seed=1).fit(grid_data()).place
    with pytest.raises(FileFormatError, match="another learned world"):
        gt.QTable.load(tmp_path / "q", state_key=other)
    models = [gt.WorldModel(pictured().observation_space, gym.spaces.Discrete(4), key) for key in (place, other)]
    with pytest.raises(ValueError, match="same state_key"):
        models[0].merge(models[1])


@pytest.mark.slow
def test_a_table_of_the_places_starts_an_sb3_model():
    table = gt.value_iteration(grid_world().to_mdp(), gamma=0.99)
    model = DQN("MlpPolicy", pictured(), buffer_size=100, seed=0)
    warm_start(model, table)
    assert success_rate(pictured(), model) >= 0.9


@pytest.mark.parametrize("world, make", [(grid_world, pictured), (puck_world, puck)])
def test_the_pictures_show_each_place_and_the_route(world, make):
    world = world()
    plan = world.plan()
    start = seen_at(make(), (0, 0))
    route = plan.route(start)
    left, right = Figure().subplots(1, 2)
    plots.plot_places(left, world, plan, start)
    assert len(left.collections[1].get_offsets()) == world.n_places
    assert len(left.lines[0].get_xdata()) == len(route)
    plots.plot_route(right, plan, start)
    n_shown = len(right.images) if make is pictured else len(right.images[0].get_array())
    assert n_shown == len(route) > 4
    with pytest.raises(ValueError, match="other places"):
        plots.plot_places(left, world, (puck_world if make is pictured else grid_world)().plan())
