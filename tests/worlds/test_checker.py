"""`check_world` passes our worlds, and names each promise that a broken one breaks."""

from functools import partial
from itertools import count

import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
from helpers import grid
from learned_worlds import puck
from own_worlds import NeighborPlan, NeighborWorld

import gym_transfer as gt


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1", "MiniGrid-Empty-5x5-v0"])
def test_the_counted_world_passes(name):
    gt.check_world(gt.WorldModel, gym.make(name), steps=500)


def test_a_counted_world_with_a_key_of_the_users_passes():
    env = gym.make("CartPole-v1")
    key = lambda observation: tuple(np.sign(observation).tolist())  # noqa: E731
    gt.check_world(lambda: gt.WorldModel(env.observation_space, env.action_space, key), env, steps=500)


@pytest.mark.own_fits
def test_the_learned_world_passes():
    gt.check_world(partial(gt.LearnedWorld, updates=20, n_places=12), puck(start="random"), steps=600)


_COUNTER = count()


class Unseeded(NeighborWorld):
    def learn(self):
        model = super().learn()
        model.tried = np.roll(model.tried, next(_COUNTER))
        return model


class Restless(NeighborWorld):
    def plan_for(self, task, gamma):
        self.n_neighbors += 1
        return super().plan_for(task, gamma)


class Unsaved(NeighborWorld):
    shift = 0

    def fit(self, data=None):
        self.shift = 1
        return super().fit(data)

    def plan_for(self, task, gamma):
        plan = super().plan_for(task, gamma)
        return NeighborPlan(plan.model, np.roll(plan.worth, self.shift))


class Careless(NeighborWorld):
    def fit(self, data=None):
        if self.n_steps:
            self.new_task()
        return super().fit(data)


class Credulous(NeighborWorld):
    def fit(self, data=None):
        return self if self.n_steps else super().fit(data)


class OnePlan(NeighborPlan):
    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return super().predict(np.atleast_2d(observation)[0])


class Unbatched(NeighborWorld):
    def plan_for(self, task, gamma):
        plan = super().plan_for(task, gamma)
        return OnePlan(plan.model, plan.worth)


class Deaf(NeighborWorld):
    def observe(self, transition):
        pass


class Stubborn(NeighborWorld):
    def new_task(self):
        pass


class Unchecked(NeighborWorld):
    def check(self, data=None):
        return True


@pytest.mark.parametrize(
    "kind, promise",
    [
        (Unseeded, "equal seeds"),
        (Restless, "planning must change nothing"),
        (Unsaved, "a saved world must plan the same"),
        (Careless, "a failed fit must lose nothing"),
        (Credulous, "fit must refuse"),
        (Unbatched, "one observation or a batch"),
        (Deaf, "observe must add one"),
        (Stubborn, "new_task must call"),
        (Unchecked, "check must return a Check"),
    ],
)
def test_a_broken_promise_is_named(kind, promise):
    with pytest.raises(AssertionError, match=promise):
        gt.check_world(kind, grid(observation="coords", start="random"), steps=200)


def test_what_makes_no_new_world_is_refused():
    env = grid()
    world = gt.WorldModel(env.observation_space, env.action_space)
    with pytest.raises(TypeError, match="make_world must be a class of world"):
        gt.check_world(world, env)
    with pytest.raises(AssertionError, match="new, empty world at each call"):
        gt.check_world(lambda: world, env, steps=200)
