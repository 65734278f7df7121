"""The ready methods for pictures and continuous actions."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from learned_worlds import BEND, RING, pictured

import gym_transfer as gt
from gym_transfer.experiments import CarriedLearnedWorld, StockPPO, WarmStartedPPO, learning_curve, run_sequence
from gym_transfer.experiments.lifelong import learn_and_evaluate

OPTIONS = {"n_seeds": 1, "n_points": 2, "eval_episodes": 3, "n_jobs": 1, "progress": False, "baseline": "ppo"}


@pytest.mark.parametrize("change", ["goal", "walls"])
def test_a_sequence_of_pucks_has_one_space_and_plain_specs(change):
    specs = gt.task_sequence("GymTransfer/Puck-FourRooms-v0", 3, change, observation="picture", start="random")
    envs = [gym.make(spec) for spec in specs]
    assert len({env.observation_space.shape for env in envs}) == 1
    assert envs[0].action_space.shape == (2,)
    assert envs[0].unwrapped.goal != envs[1].unwrapped.goal
    assert (envs[0].unwrapped.layout.n_states == envs[1].unwrapped.layout.n_states) == (change == "goal")
    assert json.loads(specs[0].to_json())["id"] == "GymTransfer/Puck-Grid-v0"


@pytest.mark.slow
def test_the_carried_world_solves_later_goals_at_once_and_every_step_is_counted(tmp_path):
    tasks = gt.task_sequence("GymTransfer/Grid-v0", 2, layout=RING, observation="picture", start="random")
    methods = {
        "ppo": "ppo",
        "ppo-fine-tuning": "ppo-fine-tuning",
        "carried": partial(CarriedLearnedWorld, updates=150),
        "nothing carried": partial(CarriedLearnedWorld, carry=False, updates=150),
    }
    result = run_sequence(methods, tasks, 2000, out=tmp_path, **OPTIONS)
    assert all(taken.tolist() == [[2000, 2000]] for taken in result.taken.values())
    assert result.success["carried"][0, 1, 1:].tolist() == [1, 1]
    assert result.success["nothing carried"][0, 1, 1] < 1
    assert result.final["carried"].min() == 1


@pytest.mark.slow
def test_a_world_that_is_not_recognised_starts_anew_and_an_earlier_one_is_taken_up_again():
    agent = CarriedLearnedWorld(0, updates=150)
    for layout, steps in ((RING, 2100), (BEND, 2100), (RING, 200)):
        agent.learn(pictured(layout, start="random"), steps)
    assert len(agent.library) == 2
    assert gt.experiments.success_rate(pictured(RING), agent.act, 3) == 1


@pytest.mark.slow
def test_the_plan_hands_over_to_ppo_within_the_tasks_steps():
    agents = []

    def method(seed):
        agents.append(WarmStartedPPO(seed, max_steps=200, updates=150))
        return agents[0]

    _, scores = learning_curve(method, partial(pictured, start="random"), 4000, 0, n_points=4)
    assert scores[2:].min() == 1
    assert agents[0].model.num_timesteps == 1000


def test_stock_ppo_takes_the_policy_that_suits_the_observations():
    found = []
    for task in (
        pictured,
        "CartPole-v1",
        lambda: gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"), flatten=False),
    ):
        agent = StockPPO(0, n_steps=2, batch_size=8)
        learn_and_evaluate(agent, task, np.array([8]), lambda env, policy: 0, [0, 0])
        found.append(type(agent.model.policy.features_extractor).__name__)
    assert found == ["NatureCNN", "FlattenExtractor", "CombinedExtractor"]


@pytest.mark.slow
def test_a_users_own_success_can_call_each_ready_methods_policy():
    def success(env, policy):
        observation, _ = env.reset(seed=0)
        return float(policy(observation) in env.action_space)

    method = partial(WarmStartedPPO, max_steps=5, updates=20)
    options = {"n_seeds": 1, "n_points": 4, "n_jobs": 1, "progress": False, "success": success}
    result = run_sequence({"scratch": method}, [partial(pictured, start="random")], 4000, **options)
    assert result.success["scratch"].min() == result.final["scratch"].min() == 1

    result = run_sequence(["world"], ["MiniGrid-Empty-5x5-v0"], 100, baseline="world", **options)
    assert result.success["world"].min() == 1
