"""Objectives and partial goals mean the same in every kind of world."""

from copy import deepcopy
from functools import cache, partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import grid
from learned_worlds import new_world, puck, run_episode

import gym_transfer as gt
from gym_transfer.experiments import success_rate

on_few_steps = pytest.mark.filterwarnings("ignore:this world may not have learned")

FIELD = ["S....", ".....", ".....", "....G"]
LEFT, RIGHT, UP, DOWN = range(4)
field = partial(grid, FIELD, observation="coords")
each_world = pytest.mark.parametrize("kind", ["counted", "learned"])


@cache
def world_of(kind):
    env = field(start="random")
    data = gt.Trajectories.collect(env, 5000)
    if kind == "counted":
        return gt.WorldModel(env.observation_space, env.action_space).fit(data)
    return new_world(env).fit(data)


@cache
def located_puck():
    env = puck(["S...", "....", "...G"], "position", start="random")
    return new_world(env, updates=400).fit(gt.Trajectories.collect(env, 12_000))


def walk(plan, n_steps, start=(0, 0)):
    env = field(start=start)
    observation, _ = env.reset()
    cells = []
    for _ in range(n_steps):
        observation = env.step(plan.predict(observation)[0])[0]
        cells.append(tuple(observation.tolist()))
    return cells


@each_world
def test_a_partial_goal_is_met_at_the_nearest_state_that_has_its_values(kind):
    plan = world_of(kind).plan(goal=[3], on=[1])
    assert walk(plan, 3, start=(0, 0))[-1] == (0, 3)
    assert walk(plan, 2, start=(2, 1))[-1] == (2, 3)
    swapped = world_of(kind).plan(goals=[[4, 1]], on=[1, 0])
    assert walk(swapped, 5)[-1] == (1, 4)


@each_world
def test_an_objective_of_the_entered_observation_is_the_same_task_as_a_reward(kind):
    world = world_of(kind)
    one = world.plan(0.9, reward=lambda cell: -1.0, terminal=lambda cell: cell[0] == 2)
    batched = world.plan(0.9, objective=gt.Objective(lambda o, a, n: -np.ones(len(a)), lambda o, a, n: n[:, 0] == 2))
    np.testing.assert_allclose(getattr(batched, "values", batched), getattr(one, "values", one))
    assert walk(batched, 2)[-1] == (2, 0)


@each_world
def test_an_objective_pays_by_the_action_and_by_the_state_that_is_left(kind):
    def arrives(observations, actions, next_observations):
        return (next_observations == (2, 2)).all(axis=1)

    def toll(row, action):
        return lambda observations, actions, _: -1.0 - 5 * ((observations[:, 0] != row) & (actions == action))

    by_the_top = world_of(kind).plan(objective=gt.Objective(toll(0, RIGHT), arrives))
    by_the_bottom = world_of(kind).plan(objective=gt.Objective(toll(2, RIGHT), arrives))
    assert walk(by_the_top, 4) == [(0, 1), (0, 2), (1, 2), (2, 2)]
    assert walk(by_the_bottom, 4) == [(1, 0), (2, 0), (2, 1), (2, 2)]
    assert world_of(kind).to_mdp(objective=gt.Objective(toll(0, RIGHT), arrives)).rewards.min() == -6


@each_world
def test_a_function_may_return_a_tensor_and_write_into_its_arguments(kind):
    def reward(observations, actions, next_observations):
        column = torch.tensor(next_observations[:, 1:], dtype=torch.float32, requires_grad=True)
        next_observations[:] = 0
        return -((column - 2) ** 2)

    world = world_of(kind)
    before = world.to_bytes()
    assert walk(world.plan(objective=gt.Objective(reward)), 3)[-1][1] == 2
    assert walk(world.plan(reward=lambda cell: -torch.tensor(cell[1] - 2.0, requires_grad=True).abs()), 3)[-1][1] == 2
    assert world.to_bytes() == before


@each_world
@pytest.mark.parametrize(
    "task, cause",
    [
        ({"goal": [1, 1], "objective": gt.Objective(np.add)}, "only one of"),
        ({"on": [0]}, "goes with goal"),
        ({"goal": [1], "on": [2]}, "on names 2"),
        ({"goal": [1], "on": ["x"]}, "on names 'x'"),
        ({"goal": [1, 1], "on": [0, 0]}, "each of them once"),
        ({"goal": [1, 1, 1], "on": [0]}, "must give the numbers of those entries"),
        ({"goal": [np.nan], "on": [0]}, "finite"),
        ({"goal": [1.5], "on": [0]}, "whole numbers"),
        ({"objective": np.add}, "must be an Objective"),
        ({"objective": gt.Objective(lambda o, a, n: np.linalg.norm(n))}, "a number for each"),
        ({"objective": gt.Objective(lambda o, a, n: n)}, "a number for each"),
        ({"objective": gt.Objective(lambda o, a, n: np.where(a == 1, np.inf, 0))}, "must be finite"),
        ({"objective": gt.Objective(lambda o, a, n: a, lambda o, a, n: a)}, "True or False"),
        ({"objective": gt.Objective(lambda o, a, n: a), "terminal": bool}, "put it into the Objective"),
    ],
)
def test_what_names_no_task_is_refused(kind, task, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        world_of(kind).plan(**task)


def test_a_partial_goal_that_was_never_seen_is_named():
    with pytest.raises(ValueError, match="was never seen"):
        world_of("counted").plan(goal=[9], on=[1])
    with pytest.raises(ValueError, match="like nothing that this world has seen"):
        world_of("learned").plan(goal=[9], on=[1])


@pytest.mark.parametrize(
    "goal, on", [({"column": 3}, ["column"]), (3, "column"), ([3], ["column"]), ({"row": 9, "column": 3}, "column")]
)
def test_on_names_the_keys_of_a_dict(goal, on):
    space = spaces.Dict(row=spaces.Discrete(4), column=spaces.Discrete(5))

    def named(**options):
        return gym.wrappers.TransformObservation(
            field(**options), lambda cell: {"row": cell[0], "column": cell[1]}, space
        )

    world = gt.Explorer(named()).learn(1000, until_explored=True).world
    assert run_episode(named(goal=(0, 3)), world.plan(goal=goal, on=on))[0] == 3


def test_under_bins_a_partial_goal_is_the_bins_that_hold_it():
    env = gym.make("MountainCar-v0")
    world = gt.WorldModel(env.observation_space, env.action_space, gt.BinningKey(env.observation_space, 20))
    world.fit(gt.Trajectories.collect(env, 3000, hold=20))
    mdp = world.to_mdp(goal=[-0.9], on=[0])
    paid = {mdp.keys[state] for state in mdp.outcomes.next_states[mdp.outcome_rewards > 0]}
    assert len(paid) > 1
    assert {key[0] for key in paid} == {world.key(np.float32([-0.9, 0]))[0]}

    blind = gt.WorldModel(env.observation_space, env.action_space, lambda observation: round(observation[0] * 10))
    with pytest.raises(ValueError, match="does not tell states apart by the entries"):
        blind.fit(gt.Trajectories.collect(env, 500)).plan(goal=[0.0], on=[1])


@pytest.mark.slow
@on_few_steps
def test_the_puck_reaches_a_position_at_any_speed_and_an_objectives_summit():
    env = puck(["S...", "....", "...G"], "position", goal=(0, 3))
    position = env.unwrapped.observation_at((0, 3), 0)[:2]
    assert success_rate(env, located_puck().plan(goal=position, on=[0, 1])) >= 0.9

    def nearness(observations, actions, next_observations):
        return -np.linalg.norm(next_observations[:, :2] - position, axis=1) - 0.01 * np.square(actions).sum(axis=1)

    assert success_rate(env, located_puck().plan(objective=gt.Objective(nearness))) >= 0.9


@pytest.mark.slow
@on_few_steps
def test_an_objective_that_places_cannot_express_or_have_no_steps_for_is_refused():
    with pytest.raises(ValueError, match="depends on the action's direction"):
        located_puck().plan(objective=gt.Objective(lambda o, a, n: a[:, 0] * a[:, 1]))
    with pytest.raises(ValueError, match="only charges for force"):
        located_puck().plan(objective=gt.Objective(lambda o, a, n: -np.square(a).sum(axis=1)))
    with pytest.raises(ValueError, match="saved without them"):
        deepcopy(world_of("learned")).without_experience().plan(objective=gt.Objective(lambda o, a, n: a))
