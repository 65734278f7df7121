"""What the tests of recorded data share: a log of steps as a user would keep it, and a world in comparable form."""

import gymnasium as gym
import numpy as np
import pytest

import gym_transfer as gt


class Log(gym.Wrapper):
    """Keeps each step as (observation, action, reward, terminated, truncated, next observation)."""

    def __init__(self, env):
        super().__init__(env)
        self.steps = []

    def reset(self, **options):
        self.observation, info = self.env.reset(**options)
        return self.observation, info

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps.append((self.observation, action, reward, terminated, truncated, observation))
        self.observation = observation
        return observation, reward, terminated, truncated, info

    def columns(self):
        names = ("observations", "actions", "rewards", "terminated", "truncated", "next_observations")
        return dict(zip(names, map(list, zip(*self.steps, strict=True)), strict=True))


def walk(env, steps, seed=0):
    rng = np.random.default_rng(seed)
    is_over = True
    for step in range(steps):
        if is_over:
            env.reset(seed=seed + step)
        _, _, terminated, truncated, _ = env.step(int(env.action_space.start + rng.integers(env.action_space.n)))
        is_over = terminated or truncated
    return env


def new_world(env, state_key=None):
    return gt.WorldModel(env.observation_space, env.action_space, state_key)


def observed(env, steps, state_key=None):
    """The world that `observe` makes of logged steps."""
    world = new_world(env, state_key)
    for observation, action, reward, terminated, _, next_observation in steps:
        world.observe(observation, int(action), reward, next_observation, terminated)
    return world


def outcomes(world):
    """The count and the mean reward of each outcome, by keys, so that the order of the nodes makes no difference."""
    keys = world.graph.keys
    found = {}
    for pair, node, terminated, count, reward in zip(*world.counts.estimate(), strict=True):
        origin, column = divmod(pair, world.counts.n_actions)
        found[keys[origin], column, keys[node], terminated] = pytest.approx((count, reward), abs=1e-6)
    return found


def assert_same_outcomes(world, other):
    assert {key: value.expected for key, value in outcomes(world).items()} == outcomes(other)


def assert_same_world(world, other):
    assert_same_outcomes(world, other)
    described = []
    for one in (world, other):
        keys = one.graph.keys
        counts = one.counts
        described.append(
            {
                "visits": {key: count for key, count in zip(keys, one.graph.visits, strict=True) if count},
                "edges": {(keys[origin], keys[end]) for origin, end in one.graph.steps()},
                "starts": {keys[node]: count for node, count in counts.starts.items()},
                "refuted": {(keys[pair // counts.n_actions], pair % counts.n_actions) for pair in counts.refuted},
                "summary": (counts.steps, counts.noisy, counts.varied_rewards, counts.eventful, one.codec.hidden),
            }
        )
    assert described[0] == described[1]


def steps_of(data):
    """The steps of a data set with array observations, as (observation, action, reward, terminated, next)."""
    rows = data.rows
    columns = (data.observations[rows], data.actions, data.rewards, data.terminated, data.observations[rows + 1])
    return list(zip(*[column.tolist() for column in columns], strict=True))
