import pickle
import tracemalloc
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import python
from learned_worlds import cells, grid_data, grid_world, new_world, pictured, puck, puck_data, puck_world, seen_at

import gym_transfer as gt
from gym_transfer import storage
from gym_transfer.experiments import success_rate
from gym_transfer.states.actions import Actions
from gym_transfer.worlds.experience.segments import Segment, cut
from gym_transfer.worlds.places.fit import training
from gym_transfer.worlds.places.memory.history import History
from gym_transfer.worlds.places.perception import inputs
from gym_transfer.worlds.places.perception.features import Features
from gym_transfer.worlds.places.perception.jumps import StepSizes
from gym_transfer.worlds.places.perception.networks import Networks, first_weights
from gym_transfer.worlds.places.perception.series import Rows, Series

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_each_cell_gets_places_of_its_own_and_the_check_passes():
    world = grid_world()
    env = pictured()
    places = [{world.place(seen_at(env, cell, seed)) for seed in range(30)} for cell in cells(env)]
    assert sum(map(len, places)) == len(set().union(*places))
    assert world.check()
    assert world.check().action_skill > 0.2
    assert all(world.place(world.example(place)) == place for place in range(world.n_places))
    assert f"time_scale={world.choices.time_scale}" in repr(world)


@pytest.mark.slow
@pytest.mark.own_fits
def test_equal_seeds_give_equal_worlds_and_no_global_generator_is_touched():
    before = pickle.dumps((np.random.get_state(), torch.get_rng_state().numpy()))  # noqa: NPY002
    again = new_world(pictured()).fit(grid_data())
    assert before == pickle.dumps((np.random.get_state(), torch.get_rng_state().numpy()))  # noqa: NPY002
    assert again.to_bytes() == grid_world().to_bytes()
    assert new_world(pictured(), seed=1).fit(grid_data()).place != again.place


def test_each_choice_can_be_overridden():
    world = new_world(puck(), time_scale=5, look_ahead=7, n_places=30, dim=6).fit(puck_data())
    assert tuple(world.choices) == (5, 7, 30, 150)
    assert world.embedding.encode([world.example(0)]).shape == (1, 6)


@pytest.mark.slow
def test_a_slower_world_gets_a_longer_time_scale():
    class Repeated(gym.Wrapper):
        def step(self, action):
            for _ in range(4):
                result = self.env.step(action)
                if result[2] or result[3]:
                    break
            return result

    slow, fast = (
        new_world(env, updates=400).fit(gt.Trajectories.collect(env, 15_000)).choices
        for env in (puck(start="random"), Repeated(puck(start="random")))
    )
    assert slow.time_scale > fast.time_scale
    assert slow.look_ahead > fast.look_ahead


def test_the_networks_in_numpy_are_those_that_are_trained():
    rng = np.random.default_rng(0)
    weights = first_weights(7, 3, rng)
    features = rng.standard_normal((3000, 7), dtype=np.float32)
    tensors = list(map(torch.from_numpy, weights))
    trained = training._last_layer(tensors, training._hidden_layers(tensors, torch.from_numpy(features)))
    np.testing.assert_allclose(Networks(weights, []).points(features), trained, atol=1e-5)


def test_no_training_pair_crosses_a_reset_an_unseen_end_or_the_split():
    rng = np.random.default_rng(0)
    terminated = rng.random(3000) < 0.05
    clock = np.arange(3000, dtype=np.float32)[:, None]
    with pytest.warns(UserWarning, match="successor|unknown"):
        data = gt.Trajectories.from_arrays(
            clock, rng.integers(2, size=3000), np.zeros(3000), terminated, np.zeros(3000)
        )
    space = spaces.Box(0, 3000, (1,))
    data = data.in_spaces(space, spaces.Discrete(2))
    segments = list(cut(data, 0))
    actions = Actions.fit(spaces.Discrete(2), data.actions)
    rows = Rows.of(segments, Features.fit(inputs.parts_of(space), segments, rng), actions)
    no_history = History.fit(0, rows.features, rows.ages, 1, 2)
    series = Series.of(rows, actions, no_history, StepSizes.fit(rows.features[:, :1], rows.room))
    times = data.observations[:, 0].astype(int)
    rows = np.arange(len(times))
    np.testing.assert_array_equal(times[rows + series.room] - times, series.room)
    np.testing.assert_array_equal(
        np.cumsum(terminated)[times[rows + series.room] - 1][series.room > 0],
        np.append(0, np.cumsum(terminated))[times][series.room > 0],
    )
    np.testing.assert_array_equal(series.is_held_out[rows + series.room], series.is_held_out)
    assert 0.08 < series.is_held_out.mean() < 0.12


def test_a_pixel_that_is_rarely_lit_survives_and_noise_does_not():
    rng = np.random.default_rng(0)
    pictures = rng.normal(0, 0.1, (5000, 20, 20)).astype(np.float32)
    pictures[:, 0, :] += np.sin(np.arange(5000) / 20)[:, None]
    pictures[[100, 2000, 4000], 7, 7] += 2
    segment = Segment(pictures, np.zeros(4999), np.zeros(4999), False, True, True, True, 0)
    features = Features.fit(inputs.parts_of(spaces.Box(-3, 3, (20, 20))), [segment], rng)
    assert features.projections[0].columns.tolist() == [*range(20), 147]


def test_a_large_picture_is_shrunk_wherever_its_channels_are():
    picture = np.random.default_rng(0).integers(256, size=(1, 210, 160, 3), dtype=np.uint8)
    last, first = (
        inputs.parts_of(spaces.Box(0, 255, x.shape[1:], np.uint8))[0].read(x)
        for x in (picture, np.moveaxis(picture, 3, 1))
    )
    assert last.shape == first.shape == (1, 53 * 40 * 3)
    assert last[0, 0] == first[0, 0] == picture[0, :4, :4, 0].mean()


class Mixed(gym.ObservationWrapper):
    """The picture among a category, a constant, a mission and the goal's entries of Gymnasium-Robotics."""

    def __init__(self, env):
        super().__init__(env)
        point = spaces.Box(0, 1, (2,))
        others = spaces.Tuple([spaces.Discrete(2, start=3), spaces.MultiDiscrete([2, 3]), spaces.Text(9)])
        parts = {"view": env.observation_space, "others": others, "achieved_goal": point, "desired_goal": point}
        self.observation_space = spaces.Dict(parts)

    def observation(self, observation):
        others = (4, np.array([1, 2]), "go")
        desired = self.np_random.random(2, dtype=np.float32)
        return {
            "view": observation,
            "others": others,
            "achieved_goal": np.zeros(2, np.float32),
            "desired_goal": desired,
        }


@pytest.mark.slow
def test_a_dict_of_all_kinds_is_learned_stored_and_planned_in(tmp_path):
    env = Mixed(pictured(start="random"))
    new_world(env).fit(gt.Trajectories.collect(env, 4000)).save(tmp_path / "world")
    world = gt.LearnedWorld.load(tmp_path / "world")
    goal = env.observation(seen_at(env, (0, 3)))
    assert success_rate(Mixed(pictured(goal=(0, 3))), world.plan(goal=goal)) == 1
    assert world.embedding.encode([goal, goal]).shape == (2, 16)
    with pytest.raises(ValueError, match="different values of desired_goal"):
        world.plan()


@pytest.mark.parametrize(
    "observations, actions, options, cause",
    [
        (spaces.Text(5), spaces.Discrete(2), {}, "no numbers"),
        (spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2), {}, "no fixed shape"),
        (spaces.Discrete(10**6), spaces.Discrete(2), {}, "the limit is 8,192"),
        (spaces.Discrete(3), spaces.MultiBinary(2), {}, "Discrete or a Box of floats"),
        (spaces.Discrete(3), spaces.Box(0, 3, (1,), int), {}, "Discrete or a Box of floats"),
        (spaces.Discrete(3), spaces.Discrete(2), {"n_places": 10**5}, "n_places"),
        (spaces.Discrete(3), spaces.Discrete(2), {"time_scale": 0}, "time_scale"),
        (spaces.Discrete(3), spaces.Discrete(2), {"memory": 5}, "memory"),
        (spaces.Discrete(3), spaces.Discrete(2), {"device": "nowhere"}, "cannot be used here"),
    ],
)
def test_what_cannot_work_is_refused_at_once(observations, actions, options, cause):
    with pytest.raises(ValueError, match=cause):
        gt.LearnedWorld(observations, actions, **options)


@pytest.mark.own_fits
def test_refused_data_and_an_interrupt_leave_the_world_as_it_was(monkeypatch):
    world = puck_world()
    before = world.to_bytes()
    with pytest.raises(ValueError, match="is needed"):
        world.fit(grid_data())
    with pytest.raises(ValueError, match="shape"):
        world.fit(gt.Trajectories.from_arrays(np.zeros((301, 5)), np.zeros((300, 2))))
    with pytest.raises(TypeError, match="must be Trajectories"):
        world.fit(np.zeros((300, 64)))
    poisoned = replace(puck_data(), observations=puck_data().observations.copy())
    poisoned.observations[77, 3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        world.fit(poisoned)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(training.Trainer, "embedding_loss", interrupt)
    with pytest.raises(KeyboardInterrupt):
        world.fit(replace(puck_data(), goals=((0, 1),) * puck_data().n_episodes))
    assert world.to_bytes() == before


def test_the_world_keeps_its_own_copy_of_the_data():
    data = replace(grid_data(), observations=grid_data().observations.copy())
    world = new_world(pictured()).fit(data)
    data.observations[:] = 0
    assert world.to_bytes() == grid_world().to_bytes()


def test_too_little_data_is_named_by_fit_and_by_each_plan():
    env = puck(start="random")
    with pytest.raises(ValueError, match="at least 200 steps"):
        new_world(env).plan()
    with pytest.warns(UserWarning, match="too little data") as caught:
        world = new_world(env).fit(gt.Trajectories.collect(env, 600))
    assert caught[0].filename == __file__
    assert not world.check()
    with pytest.warns(UserWarning) as caught:
        world.plan(goal=world.example(0))
    assert "may not have learned" in str(caught[0].message)


@pytest.mark.slow
@pytest.mark.parametrize("data, env", [(grid_data, pictured), (puck_data, puck)])
def test_actions_without_effect_are_named(data, env):
    shuffled = replace(data(), actions=np.random.default_rng(0).permutation(data().actions))
    with pytest.warns(UserWarning, match="no visible effect"):
        new_world(env()).fit(shuffled)


@pytest.mark.parametrize("scale", [0, 1])
def test_constant_observations_and_pure_noise_teach_nothing_and_say_so(scale):
    rng = np.random.default_rng(0)
    for shape in [(3,), (12, 12)]:
        observations = scale * rng.standard_normal((4001, *shape))
        data = gt.Trajectories.from_arrays(observations, rng.uniform(-1, 1, (4000, 1)))
        world = gt.LearnedWorld(spaces.Box(-9, 9, shape), spaces.Box(-np.inf, np.inf, (1,)), updates=50)
        with pytest.warns(UserWarning, match="no visible effect"):
            action = world.fit(data).plan(goal=observations[0]).predict(observations[1]).actions
        assert np.abs(action) <= 1


def test_the_check_tells_held_out_steps_of_this_world_from_those_of_another():
    world = grid_world()
    same = world.check(gt.Trajectories.collect(pictured(start="random"), 1000, seed=1))
    assert same
    assert same.familiar > 0.995
    other_walls = world.check(gt.Trajectories.collect(pictured(["S...", "....", "...G"], start="random"), 1000))
    assert other_walls.familiar < 0.1
    assert "are like any that the world has seen" in str(other_walls)
    swapped = gym.wrappers.TransformAction(pictured(start="random"), lambda action: 3 - action, None)
    assert world.check(gt.Trajectories.collect(swapped, 1000)).action_skill < 0.02


@pytest.mark.slow
def test_memory_is_bounded_and_the_latest_wins_are_kept():
    env = gym.wrappers.TimeLimit(pictured(["S" + "." * 3, "###.", "G..."]), 12)
    world = new_world(env, memory=2**22)
    env = gt.wrappers.RecordWorld(env, world)
    env.reset(seed=0)
    for action in [1, 1, 1, 3, 3, 0, 0, 0]:
        env.step(action)
    tracemalloc.start()
    with pytest.warns(UserWarning, match="outgrown memory") as caught:
        for _ in range(400):
            env.reset()
            for _ in range(12):
                env.step(1)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(caught) == 1
    assert 0.8 * 2**22 < size < 1.1 * 2**22
    assert world.n_steps == 4808
    assert world.planner().present.wins().sum() == 1


def test_a_fit_learns_from_all_that_it_is_given_whatever_the_bound():
    with pytest.warns(UserWarning, match="outgrown memory"):
        world = new_world(pictured(), memory=2**20).fit(grid_data())
    assert world.place == grid_world().place
    assert len(world.to_bytes()) < len(grid_world().to_bytes()) / 4
    np.testing.assert_array_equal(world.plan().values, grid_world().plan().values)


@pytest.mark.slow
@pytest.mark.parametrize("world", [grid_world, puck_world])
def test_files_and_pickles_give_the_same_world_and_the_same_plan(world, tmp_path):
    world = world()
    plan = world.plan()
    world.save(tmp_path / "whole")
    world.save(tmp_path / "small", experience=False)
    plan.save(tmp_path / "plan")
    whole, small = (gt.LearnedWorld.load(tmp_path / name) for name in ("whole", "small"))
    assert whole.to_bytes() == world.to_bytes() == pickle.loads(pickle.dumps(world)).to_bytes()
    for same in (whole.plan(), small.plan(), gt.Plan.load(tmp_path / "plan"), pickle.loads(pickle.dumps(plan))):
        assert same.to_bytes() == plan.to_bytes()
    assert small.check() == world.check()
    with pytest.raises(ValueError, match="saved without its experience"):
        small.fit()
    (tmp_path / "cut").write_bytes((tmp_path / "small").read_bytes()[:5000])
    for name in ("cut", "plan"):
        with pytest.raises(storage.FileFormatError):
            gt.LearnedWorld.load(tmp_path / name)


def test_a_loaded_world_fits_again_as_the_original_would():
    loaded = gt.LearnedWorld.load(grid_world().to_bytes())
    assert loaded.fit().place == grid_world().place


@pytest.mark.slow
def test_a_stored_plan_runs_without_pytorch(tmp_path):
    puck_world().save(tmp_path / "world", experience=False)
    script = (
        "import sys, gym_transfer as gt; world = gt.LearnedWorld.load('world'); "
        "world.plan().predict(world.example(0)); print('torch' in sys.modules)"
    )
    assert python("-c", script, cwd=tmp_path).strip() == "False"


@pytest.mark.slow
def test_recorded_steps_begin_a_new_task_only_where_their_goal_has_moved():
    world = grid_world()
    moved = pictured(start="random", goal=(0, 3))
    world.fit(gt.Trajectories.collect(pictured(start="random"), 300, seed=1))
    assert world.task_number == 0

    world.fit(gt.Trajectories.collect(moved, 1000))
    assert world.task_number == 1
    assert success_rate(moved, world.plan()) == 1
