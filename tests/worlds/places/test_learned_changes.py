"""A learned world after a change of its motors or its walls."""

from copy import deepcopy
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from learned_worlds import grid_data, grid_world, new_world, pictured, puck, run_episode, seen_at

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.states.actions import Actions

GOAL = np.array([0.7, 0.3], np.float32)
SAME = np.eye(2)
REVERSED = np.diag([-1.0, 1])
SWAPPED = np.eye(2)[::-1]
TURNED = np.array([[-1, 1], [-1, -1]]) / np.sqrt(2)
OPEN = ["S...G", ".###.", "....."]
CLOSED = ["S.#.G", ".###.", "....."]


class Point(gym.Env):
    """A point in the unit square, whose velocity is its action times a matrix."""

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, motors):
        self.motors = motors

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.n_steps = self.np_random.random(2), 0
        return self.at.astype(np.float32), {}

    def step(self, action):
        self.at = np.clip(self.at + 0.05 * action @ self.motors, 0, 1)
        self.n_steps += 1
        has_arrived = bool(np.linalg.norm(self.at - GOAL) < 0.08)
        return self.at.astype(np.float32), float(has_arrived), has_arrived, self.n_steps == 60, {}


def steps_of(motors, n_steps, seed=1):
    return gt.Trajectories.collect(Point(motors), n_steps, seed=seed)


@cache
def _point_world(is_reversed):
    return new_world(Point(SAME), updates=400).fit(steps_of(REVERSED if is_reversed else SAME, 5000, 0))


def point_world(is_reversed=False):
    return deepcopy(_point_world(is_reversed))


def record(world, env, n_steps):
    recorded = gt.wrappers.RecordWorld(env, world)
    gt.Trajectories.collect(recorded, n_steps, seed=2)


@pytest.mark.parametrize(
    ("motors", "words"),
    [(REVERSED, "action 0 is reversed"), (SWAPPED, "action 0 does what action 1 did"), (TURNED, "turned by about 1")],
)
@pytest.mark.parametrize("is_announced", [True, False])
def test_other_motors_are_noticed_and_the_map_stays(motors, words, is_announced):
    world = point_world()
    places = world.place
    (problem,) = world.check(steps_of(motors, 4000)).problems
    assert "act otherwise" in problem
    assert words in problem
    if is_announced:
        world.new_task()
    record(world, Point(motors), 400)
    assert success_rate(Point(motors), world.plan(goal=GOAL), 20) >= 0.9
    assert world.place == places
    (change,) = world.check().changes
    assert words in change


def test_the_same_motors_are_no_change():
    world = point_world()
    world.new_task()
    gt.Explorer(Point(SAME), world).learn(600)
    assert world.check().changes == ()
    assert world.check(steps_of(SAME, 500)).other_motors == ""


@pytest.mark.slow
def test_later_fits_and_files_keep_each_change_and_the_true_steps():
    world = point_world()
    for motors in (SWAPPED, REVERSED):
        world.new_task()
        world.fit(steps_of(motors, 300))
        world = gt.LearnedWorld.load(world.to_bytes())
    assert success_rate(Point(REVERSED), world.plan(goal=GOAL), 20) >= 0.9
    assert len(world.check().changes) == 2
    np.testing.assert_array_equal(world.experience.actions[:5000], steps_of(SAME, 5000, 0).actions)


def test_an_explorer_teaches_even_a_world_without_experience():
    world = point_world().without_experience()
    world.new_task()
    gt.Explorer(Point(SWAPPED), world).learn(600)
    assert success_rate(Point(SWAPPED), world.plan(goal=GOAL), 20) >= 0.9


def test_discrete_actions_that_have_changed_places():
    def crossed(**task):
        return gym.wrappers.TransformAction(pictured(**task), [1, 0, 2, 3].__getitem__, None)

    world = grid_world()
    world.new_task()
    record(world, crossed(start="random"), 300)
    assert success_rate(crossed(start="random"), world.plan(goal=seen_at(pictured(), (2, 3))), 20) == 1
    assert world.check().changes == (
        "The motors have changed: action 0 does what action 1 did, action 1 does what action 0 did.",
    )


def test_a_library_tells_motors_apart():
    library = gt.TaskLibrary()
    library.add("usual", point_world())
    library.add("reversed", point_world(is_reversed=True))
    found = [library.recognize(steps_of(motors, 200)) for motors in (SAME, REVERSED, SWAPPED)]
    assert found == ["usual", "reversed", None]


def grid(layout, seen=np.float32, dtype=np.float32, **task):
    env = gym.make("GymTransfer/Grid-v0", layout=layout, observation="coords", **task)
    return gym.wrappers.TransformObservation(env, seen, spaces.Box(-2e9, 2e9, (2,), dtype))


@pytest.mark.parametrize("is_announced", [True, False])
def test_a_new_wall_overrules_only_the_moves_through_it_until_it_goes(is_announced):
    def route():
        plan = world.plan(goal=np.float32([0, 4]))
        return [tuple(world.example(place)) for place in plan.route(np.float32([0, 0]))]

    world = new_world(grid(OPEN)).fit(gt.Trajectories.collect(grid(OPEN, start="random"), 4000))
    for layout, length in ((CLOSED, 9), (OPEN, 5)):
        if is_announced:
            world.new_task()
        record(world, grid(layout, start="random"), 550)
        assert len(route()) == length
        assert all("A way is closed" in change for change in world.check().changes)
        if layout is CLOSED:
            assert len(world.check().changes) == 1


@pytest.mark.parametrize(("origin", "unit"), [(122.3321, 1e-6), (1e9, 1.0)])
def test_doubles_keep_their_last_digits(origin, unit):
    def seen(cell):
        return origin + unit * np.asarray(cell, dtype=float)

    env = grid(OPEN, seen, np.float64, start="random")
    world = gt.LearnedWorld.load(new_world(env).fit(gt.Trajectories.collect(env, 4000)).to_bytes())
    assert world.n_places == 12
    assert success_rate(grid(OPEN, seen, np.float64, goal=(2, 2)), world.plan(goal=seen((2, 2)))) == 1


def test_each_combination_of_choices_has_a_column():
    space = spaces.MultiDiscrete([[2, 3], [1, 2]], start=[[-1, 0], [5, 1]])
    actions = Actions.of_bounded(space)
    decoded = actions.decode(np.arange(actions.width))
    assert len(np.unique(decoded, axis=0)) == 12
    assert all(action in space for action in decoded)
    np.testing.assert_array_equal(actions.encode(decoded), np.arange(12))
    with pytest.raises(ValueError, match="combination of choices"):
        gt.LearnedWorld(spaces.Box(0, 1, (2,)), spaces.MultiDiscrete([10] * 30))


def test_several_choices_are_explored_and_planned_for():
    def paired(**task):
        space = spaces.MultiDiscrete([2, 2])
        return gym.wrappers.TransformAction(grid(OPEN, **task), lambda pair: int(2 * pair[0] + pair[1]), space)

    world = gt.Explorer(paired(), new_world(paired())).learn(3600).world
    plan = gt.Plan.load(world.plan(goal=np.float32([2, 2])).to_bytes())
    assert success_rate(paired(goal=(2, 2)), plan) == 1


def test_a_counted_world_takes_several_choices_too(tmp_path):
    def paired(**task):
        env = gym.make("GymTransfer/Grid-v0", layout=OPEN, **task)
        space = spaces.MultiDiscrete([2, 2], start=[0, 3])
        return gym.wrappers.TransformAction(env, lambda pair: int(2 * pair[0] + pair[1] - 3), space)

    data = gt.Trajectories.collect(paired(start="random"), 1500)
    for world in (gt.Explorer(paired()).learn(300).world, gt.fit_world(data)):
        assert isinstance(world, gt.WorldModel)
        assert world.check(world.experience)
        world = gt.load(world.to_bytes())
        world.plan().save(tmp_path / "table")
        world.to_mdp().save(tmp_path / "mdp")
        for table in (gt.load(tmp_path / "table"), gt.value_iteration(gt.load(tmp_path / "mdp"))):
            assert success_rate(paired(), table) == 1
            assert table.predict(np.array([0, 1, 2])).actions.shape == (3, 2)
    with pytest.raises(ValueError, match="an action must lie in"):
        world.observe(0, np.array([0, 0]), 0.0, 1, False)


@pytest.mark.parametrize("is_announced", [True, False])
def test_a_wall_that_is_drawn_changes_the_background_and_keeps_the_places(is_announced):
    walled = ["S.#.", ".##.", "...G"]
    world = grid_world()
    places = world.place
    if is_announced:
        world.new_task()
    record(world, pictured(walled, start="random"), 700)
    world = gt.LearnedWorld.load(world.to_bytes())
    assert world.place == places
    assert "background" in world.check().changes[0]
    env = pictured(walled, goal=(2, 2))
    for each in (world, deepcopy(world).fit()):
        assert run_episode(env, each.plan(goal=seen_at(env, (2, 2))))[0] == 4
        assert each.check().connected > 0.95
    np.testing.assert_array_equal(world.experience.observations[:50], grid_data().observations[:50])


def test_an_agent_that_lingers_is_no_part_of_a_new_background_and_shows_no_other_motors():
    world = grid_world()
    places = world.place
    world.new_task()
    env = gt.wrappers.RecordWorld(pictured(["S.#.", ".##.", "...G"]), world)
    gt.Trajectories.collect(env, 300, lambda observation: 0)
    (change,) = world.check().changes
    assert "background" in change
    assert world.place == places


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:this world may not have learned")
def test_the_swapped_motors_of_a_sluggish_body_are_noticed():
    env = gym.make("gymnasium_robotics:PointMaze_UMaze-v3")
    world = new_world(env, time_scale=12, updates=1000).fit(gt.Trajectories.collect(env, 20_000))
    swapped = gym.wrappers.TransformAction(env, lambda action: action[::-1], env.action_space)
    world.new_task()
    world.fit(gt.Trajectories.collect(swapped, 1500, seed=5))
    assert "The motors have changed" in world.check().changes[0]


@pytest.mark.slow
def test_continuous_steps_that_push_at_a_new_wall_close_the_way():
    def ring(middle, **task):
        return puck([f"S.{middle}..", ".###.", ".....", "##G##"], "position", **task)

    def way_down():
        plan = world.plan(goal=[0, 4], on=[0, 1])
        return max(world.example(place)[0] for place in plan.route(np.zeros(4, np.float32)))

    world = new_world(ring("."), updates=600).fit(gt.Trajectories.collect(ring(".", start="random"), 20_000))
    plan = world.plan(goal=[0, 4], on=[0, 1])
    for middle, is_closed in ((".", False), ("#", True)):
        world.new_task()
        gt.Trajectories.collect(gt.wrappers.RecordWorld(ring(middle, max_steps=60), world), 500, plan)
        assert (way_down() > 1.5) == is_closed
        assert any("A way is closed" in change for change in world.check().changes) == is_closed
