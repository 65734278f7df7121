"""How a learned world's plan steers: the cost of force, small worlds, and callers that keep no state."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from learned_worlds import new_world, puck, puck_world

import gym_transfer as gt
from gym_transfer.experiments import mean_return, success_rate
from gym_transfer.worlds.places.planning.steering import Clearance


class Line(gym.Env):
    """A point between 0 and 1. The right end pays 10, and force may have a cost."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, cost, start=None):
        self.cost, self.start = cost, start

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.np_random.uniform(0, 0.9) if self.start is None else self.start
        self.n_steps = 0
        return np.float32([self.at]), {}

    def step(self, action):
        self.at = float(np.clip(self.at + 0.1 * action[0], 0, 1))
        self.n_steps += 1
        has_won = self.at >= 0.95
        return np.float32([self.at]), 10 * has_won - self.cost * action[0] ** 2, has_won, self.n_steps == 100, {}


@cache
def line_world(cost):
    return new_world(Line(cost), updates=400).fit(gt.Trajectories.collect(Line(cost), 6000))


def test_a_world_that_few_steps_cross_keeps_places_enough_to_steer_by():
    plan = line_world(0).plan()
    assert plan.place_map.n_places > 10
    assert success_rate(Line(0, start=0.0), plan, 1) == 1
    assert plan.predict(np.float32([0.3])).actions[0] > 0.4


def test_a_plan_pushes_gently_where_force_costs():
    def paid(observations, actions, next_observations):
        return 10 * (next_observations[:, 0] >= 0.95) - 1.5 * actions[:, 0] ** 2

    named = gt.Objective(paid, lambda observations, actions, next_observations: next_observations[:, 0] >= 0.95)
    at_full_force = mean_return(Line(1.5, start=0.2), lambda observation: np.float32([1]), 1)
    assert at_full_force < 0
    for plan in (line_world(1.5).plan(), line_world(0).plan(objective=named)):
        assert mean_return(Line(1.5, start=0.2), gt.Plan.load(plan.to_bytes()), 1) > 6


def test_a_cost_of_force_is_not_taken_for_a_reward():
    world = deepcopy(line_world(1.5))
    world.new_task()
    near_the_left = gym.wrappers.TimeLimit(Line(1.5, start=0.1), 5)
    gt.Trajectories.collect(gt.wrappers.RecordWorld(near_the_left, world), 300)
    with pytest.raises(ValueError, match="nothing to plan for"):
        world.plan()


def test_aims_move_away_from_a_loss_and_only_near_it():
    place_map = puck_world().planner().place_map
    loss = place_map.centers[:1] + 0.1
    clearance = Clearance.of(place_map, loss)
    assert clearance.shifts[0] @ (place_map.centers[0] - loss[0]) > 0
    farthest = clearance.steps.argmax()
    assert np.linalg.norm(clearance.shifts[farthest]) < 0.01 * np.linalg.norm(clearance.shifts[0])
    assert not Clearance.of(place_map, loss[:0]).shifts.any()


def grid(layout, **task):
    env = gym.make("GymTransfer/Grid-v0", layout=layout, observation="coords", **task)
    return gym.wrappers.TransformObservation(env, np.float32, spaces.Box(0, 10, (2,)))


def test_a_caller_that_keeps_no_state_gets_round_a_closed_corridor_and_steady_answers():
    env = grid(["S...G", ".###.", "....."], start="random")
    plan = new_world(env).fit(gt.Trajectories.collect(env, 4000)).plan()
    cells = env.unwrapped.layout.cells.astype(np.float32)
    table = plan.predict(cells, episode_start=True).actions.tolist()
    assert [plan.predict(cell).actions for cell in cells for _ in range(3)] == np.repeat(table, 3).tolist()
    closed = grid(["S.#.G", ".###.", "....."])
    assert success_rate(closed, lambda observation: plan.predict(observation)[0], 3) == 1
    assert plan.predict(cells, episode_start=True).actions.tolist() == table


@pytest.mark.filterwarnings("ignore:this world may not")
def test_held_actions_are_no_hidden_state():
    env = puck(observation="position", start="random")
    rng = np.random.default_rng(0)
    actions = iter(rng.uniform(-1, 1, (4000, 2)).astype(np.float32).repeat(3, axis=0))
    data = gt.Trajectories.collect(env, 10_000, lambda observation: next(actions), epsilon=0)
    assert new_world(env, updates=300).fit(data).check().hidden_state < 0.01


def test_the_check_names_one_start_as_the_cause_of_a_thin_map():
    env = puck(["S........", ".###.###.", ".#.....#.", ".#.###.#.", "...#G...."])
    with pytest.warns(UserWarning, match="episodes all start in one part"):
        world = new_world(env, updates=400).fit(gt.Trajectories.collect(env, 5000))
    assert world.check().rarely_seen > 0.15
    assert puck_world().check().sturdy > 0.9
    assert not puck_world().check().has_one_start


def test_swinging_between_two_places_is_a_stall():
    plan = line_world(0).plan()
    routes = plan.course.routes
    better = int(plan.place(np.float32([0.5])))
    behind = routes.centers[plan.place(np.float32([0.2]))] - routes.centers[better]
    swing = 1.5 * routes.stall_radius * behind / np.linalg.norm(behind)
    state = plan.first_state()
    for step in range(3 * routes.look_ahead):
        state = state.moved_to(better, routes.centers[better] + step % 2 * swing)
    assert state.headway.n_stalls == 1
    assert state.n_given_up == 0


def test_many_ways_to_change_are_excused_only_in_a_grid_whose_edges_are_known():
    grid_like = replace(puck_world().check(), has_distinct_states=True, hidden_state=0.0, growth=10.0)
    assert replace(grid_like, known_edges=0.99).problems == []
    (problem,) = replace(grid_like, known_edges=0.63).problems
    assert "too many ways" in problem


def test_a_second_cut_leaves_no_gap_where_the_first_has_thinned_the_reach():
    plan = line_world(0).plan()
    place_map = plan.place_map
    place = int(plan.place(np.float32([0.5])))
    cut = plan.course.without_edges(plan.values <= plan.values[place], plan.values > plan.values[place])
    is_close = place_map.steps_between(place, np.arange(place_map.n_places)) <= place_map.choices.look_ahead
    first = replace(plan.first_state(), course=cut)
    assert not first.around(place)[is_close].all()
    assert replace(first, n_given_up=1).around(place)[is_close].all()
