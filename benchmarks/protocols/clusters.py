"""Places with no embedding at all: clusters of the features themselves, and a counted world between them."""

import warnings
from typing import Any

import numpy as np

import gym_transfer as gt
from gym_transfer.control.places import Cutter, nearest
from gym_transfer.worlds.experience.segments import cut
from gym_transfer.worlds.places.perception.features import Features, regrouped
from gym_transfer.worlds.places.perception.inputs import parts_of
from protocols import sensed

N_PLACES = 512
N_TRIALS = 50


def given(case: str, seed: int) -> dict[str, Any]:
    """The case needs Discrete actions, since there is no local policy."""
    warnings.simplefilter("ignore")
    env = sensed.make(case, seed)
    data = gt.Trajectories.collect(env, sensed.STEPS[case], seed=seed, progress=False)
    chunks = list(regrouped([data.observations]))
    features = Features.fit(parts_of(env.observation_space), list(cut(data, 0)), np.random.default_rng(seed))
    centers = Cutter(np.vstack([features(chunk) for chunk in chunks])).centers(N_PLACES)

    def place(observation: np.ndarray) -> int:
        return int(nearest(features(observation[None]), centers)[0])

    world = gt.WorldModel(env.observation_space, env.action_space, place).fit(data)

    def plan(goal: np.ndarray, env: Any) -> Any:
        try:
            return world.plan(goal=goal)
        except ValueError:  # no step enters the goal's place
            return lambda observation: 0

    return {"score": sensed.given_goals(case, seed, plan, N_TRIALS)}
