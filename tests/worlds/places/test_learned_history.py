"""Places that depend on the episode so far."""

import pickle
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from learned_worlds import grid_world, new_world, puck_world, run_episode
from matplotlib.figure import Figure

import gym_transfer as gt
from gym_transfer.plots import plot_places, plot_route
from gym_transfer.worlds.places.memory.aliased_kernel import expected_counts
from gym_transfer.worlds.places.memory.history import History

# The long sides look alike, and the way to the goal runs in opposite directions along them.
HAIRPIN = ["S....", "####.", "G...."]
LOOKS = np.array([0, 1, 1, 1, 2, 3, 4, 1, 1, 1, 5])


def look_alike(**task):
    env = gym.make("GymTransfer/Grid-v0", layout=HAIRPIN, **task)
    return gym.wrappers.TransformObservation(env, lambda state: LOOKS[state], spaces.Discrete(6))


def blind_pendulum():
    return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda state: state[:2], spaces.Box(-1, 1, (2,)))


@cache
def look_alike_data():
    return gt.Trajectories.collect(look_alike(start="random"), 6000)


@cache
def cloned_world():
    return new_world(look_alike(), history=2).fit(look_alike_data())


@pytest.mark.slow
def test_the_check_suggests_a_history_where_rooms_look_alike_and_only_there():
    with pytest.warns(UserWarning, match="One place behaves like several.*history="):
        new_world(look_alike()).fit(look_alike_data())
    assert cloned_world().check()
    assert grid_world().check().hidden_state < 0.01
    assert puck_world().check().hidden_state < 0.01


def test_each_cell_that_looks_like_another_gets_a_place_and_the_way_is_found():
    world = cloned_world()
    assert len(LOOKS) <= world.n_places <= 1.5 * len(LOOKS)
    for plan in (world.plan(), world.plan(goal=4), pickle.loads(pickle.dumps(world)).plan()):
        steps, reward = run_episode(look_alike(), pickle.loads(pickle.dumps(plan)))
        assert steps == 10
        assert reward > 0


def test_each_environment_of_a_batch_keeps_its_own_history():
    plan = cloned_world().plan()
    _, state = plan.predict(np.array([0, 5]))
    actions, state = plan.predict(np.array([1, 1]), state)
    assert actions.tolist() == [1, 0]
    actions, _ = plan.predict(np.array([5, 1]), state, episode_start=np.array([True, False]))
    assert actions.tolist() == [0, 0]


def test_what_needs_the_place_of_one_observation_says_so():
    world = cloned_world()
    for use in (lambda: world.place, lambda: world.embedding, world.to_mdp, lambda: world.plan().place):
        with pytest.raises(ValueError, match="depends on the episode so far"):
            use()
    left, right = Figure().subplots(1, 2)
    plot_places(left, world, world.plan(), 0)
    assert plot_route(right, world.plan(), 0).images[0].get_array().shape[0] == 11


def test_an_explorer_finds_a_new_goal_between_rooms_that_look_alike():
    world = pickle.loads(pickle.dumps(cloned_world()))
    world.new_task()
    agent = gt.Explorer(look_alike(goal=(2, 2)), world).learn(300)
    assert run_episode(look_alike(goal=(2, 2)), agent)[0] == 8


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:this world may not have learned")
def test_a_history_reveals_a_hidden_velocity():
    data = gt.Trajectories.collect(blind_pendulum(), 6000)
    assert new_world(blind_pendulum()).fit(data).check().hidden_state > 0.2
    world = new_world(blind_pendulum(), history=2, updates=300).fit(data)
    assert world.check().hidden_state < 0.01
    assert world.check(data).hidden_state < 0.01

    # A live episode is located exactly as a recorded one is.
    planner = world.planner()
    memory = None
    places = []
    for observation, action in zip(data.observations[:50], data.actions, strict=False):
        percept = planner.place_map.perceive(planner.place_map.features(observation[None]), [memory])
        memory = planner.place_map.remembered(percept, 0, action)
        places.append(percept.places[0])
    np.testing.assert_array_equal(places, planner.steps.origins[:50])


def test_a_history_never_reaches_into_another_episode():
    values = np.arange(6, dtype=np.float32)[:, None]
    history = History(np.ones(2, dtype=np.float32), 1, 1)
    before = history.before(values, 10 + values, np.array([3, 4, 5]), ages=np.array([0, 1, 2]))
    assert before.tolist() == [[0, 0, 0, 0], [-1, 13, -1, 0], [-1, 14, -2, 13]]
    assert history.after(values, np.array([0, 1, 2]), room=np.array([2, 1, 0]))[:, ::2].tolist() == [
        [1, 2],
        [1, 1],
        [0, 0],
    ]


def test_the_kernel_agrees_with_a_sum_over_all_paths():
    chances = np.random.default_rng(0).random(12)
    forth = chances[:6].reshape(2, 3)
    back = chances[6:].reshape(3, 2)
    paths = np.einsum("ab,bc,cd->abcd", forth, back, forth)
    paths /= paths.sum()
    expected = np.append(paths.sum(axis=(2, 3)) + paths.sum(axis=(0, 1)), paths.sum(axis=(0, 3)))
    arrays = ([0, 6, 12], [2, 3], [3, 2], [0, 1, 0], [0, 3])
    np.testing.assert_allclose(expected_counts(chances, *map(np.array, arrays)), expected)


@pytest.mark.parametrize("history", [-1, 33, 1.5])
def test_an_impossible_history_is_refused(history):
    with pytest.raises((ValueError, TypeError), match="history"):
        new_world(look_alike(), history=history)
