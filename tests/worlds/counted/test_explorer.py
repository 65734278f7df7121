import gymnasium as gym
import numpy as np
import pytest
from helpers import CLIFF, TAXI, grid, rollout

import gym_transfer as gt
from gym_transfer.experiments.success import greedy_success
from gym_transfer.mdp.backups import policy_values
from gym_transfer.wrappers import (
    MDPExport,
)


def explored(env, world=None, **options):
    agent = gt.Explorer(env, world, **options).learn(50_000, until_explored=True)
    assert agent.explored
    return agent


@pytest.mark.parametrize("name", [CLIFF, TAXI, "FrozenLake8x8-v1"])
def test_exploring_ends_with_an_optimal_plan(name):
    env = gym.make(name, **({"is_slippery": False} if "Lake" in name else {}))
    mdp, q = MDPExport(env).export(), explored(env).q
    starts = np.flatnonzero(mdp.initial)
    np.testing.assert_allclose(q[starts].max(axis=1), gt.value_iteration(mdp, 0.99)[starts].max(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", CLIFF])
def test_unlucky_tries_do_not_lock_a_slippery_world_into_a_poor_plan(name):
    env = gym.make(name, is_slippery=True)
    mdp, plans = MDPExport(env).export(), [gt.Explorer(env, seed=seed).learn(15_000).q for seed in range(3)]
    best = mdp.initial @ gt.value_iteration(mdp, 0.99).max(axis=1)
    values = [mdp.initial @ policy_values(mdp, np.eye(4)[q.argmax(axis=1)], 0.99) for q in plans]
    assert np.median(values) > best - 0.2 * abs(best)


@pytest.mark.parametrize("name", ["LavaGapS5", "DoorKey-5x5"])
def test_exploring_minigrid(name):
    env = gym.make(f"minigrid:MiniGrid-{name}-v0")
    agent = explored(env)
    assert rollout(env, agent.act, seed=0)[0][-1] > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_carried_world_solves_a_new_goal_in_fewer_steps_than_it_has_states(seed):
    old, new = (gym.make("GymTransfer/FourRooms-v0", start="random", task_seed=2 * seed + i) for i in (0, 1))
    world = explored(old, seed=seed).world
    world.new_task()
    carried, fresh = (gt.Explorer(new, one, seed=seed).learn(400).q.argmax(axis=1) for one in (world, None))
    assert greedy_success(new.unwrapped, carried) > 0.9 > greedy_success(new.unwrapped, fresh)


def test_what_it_sees_overrules_what_it_carried():
    old, new = (grid(rows, observation="coords") for rows in (["S.G", ".#.", "..."], ["S#G", ".#.", "..."]))
    world = gt.Explorer(old).learn(2000).world
    world.new_task()
    assert gt.Explorer(new, world).learn(100).episode_lengths[-1] == 6


def test_learning_in_pieces_is_learning_at_once():
    whole, pieces = (gt.Explorer(grid(slip=0.2), seed=3) for _ in range(2))
    for _ in range(100):
        pieces.learn(7)
    assert whole.learn(700).episode_lengths == pieces.episode_lengths
