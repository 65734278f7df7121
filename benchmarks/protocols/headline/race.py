"""The one rule for all methods: learn until a test is passed, first in the source task and then in the target."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Protocol

import gymnasium as gym

from gym_transfer.policy import Actor
from gym_transfer.studies.curves import SOLVED
from protocols.headline.cases import CASES, Case, Task

_GROWTH_BETWEEN_TESTS = 0.2
_TEST_SEEDS = 10**6


class Learner(Protocol):
    """A method in one task."""

    @property
    def steps(self) -> int:
        """The steps that it has taken there."""

    def learn(self, steps: int) -> None:
        """Take at least so many more steps."""

    def actors(self) -> list[tuple[gym.Env, Actor]]:
        """Return each way in which it can act now, with an environment to test that in."""


Method = Callable[[Case, Task, int, Any], Learner]
"""Makes a learner for a task, from a seed and from the source task's learner, or None."""


def _wins(case: Case, env: gym.Env, actor: Actor, seed: int) -> bool:
    observation, _ = env.reset(seed=seed)
    actor.reset()
    observations = [observation]
    while True:
        observation, reward, terminated, truncated, _ = env.step(actor(observation))
        observations.append(observation)
        if terminated or truncated:
            return case.is_won(observations, reward)


def _passes(case: Case, env: gym.Env, actor: Actor, seed: int) -> bool:
    """Whether 90% of a test's episodes are won. It ends as soon as too many are lost."""
    may_lose = case.n_episodes - math.ceil(SOLVED * case.n_episodes)
    for number in range(case.n_episodes):
        if not _wins(case, env, actor, _TEST_SEEDS + seed * case.n_episodes + number):
            may_lose -= 1
        if may_lose < 0:
            return False
    return True


def steps_to_solve(case: Case, learner: Learner, seed: int) -> float:
    """Return the learner's steps at the first test that it passes, or infinity. Nothing is learned from a test."""
    while not any(_passes(case, env, actor, seed) for env, actor in learner.actors()):
        if learner.steps >= case.limit:
            return math.inf
        interval = max(case.shortest_interval, round(_GROWTH_BETWEEN_TESTS * learner.steps))
        learner.learn(min(interval, case.limit - learner.steps))
    return learner.steps


def run(name: str, method: Method, carries: bool, seed: int) -> dict[str, float]:
    """Return the steps in a case's source task and in its target. A source that is never solved counts to its limit."""
    case = CASES[name]
    source, target = case.tasks(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # early plans say that they know too little
        earlier = None
        if carries:
            earlier = method(case, source, 2 * seed, None)
            steps_to_solve(case, earlier, seed)
        source_steps = earlier.steps if earlier else 0
        learner = method(case, target, 2 * seed + 1, earlier)
        return {"source": source_steps, "target": steps_to_solve(case, learner, seed)}
