"""The learned world with default settings, and what is left of it without one of its parts."""

import time
import warnings
from copy import deepcopy
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
import torch

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.worlds.places.fit.training import Trainer
from gym_transfer.worlds.places.planning.problem import NO_ACTION
from gym_transfer.wrappers import DiscreteObservation
from protocols import sensed

MAPPING_STEPS = 30_000
HIDDEN_GOALS = 8
HIDDEN_STEPS = 2000
N_TRIALS_OF_A_BASELINE = 50


def new_world(env: gym.Env, seed: int) -> gt.LearnedWorld:
    return gt.LearnedWorld(env.observation_space, env.action_space, seed, progress=False)


def fitted(case: str, seed: int) -> tuple[gt.LearnedWorld, gt.Trajectories]:
    env = sensed.make(case, seed)
    data = gt.Trajectories.collect(env, sensed.STEPS[case], seed=seed, progress=False)
    return new_world(env, seed).fit(data), data


def local_policy_alone(world: gt.LearnedWorld, goal: Any) -> Any:
    """Heads straight for the goal's point, from anywhere."""
    plan = world.plan(goal=goal)
    targets = np.repeat(plan.place_map.points(goal[None]), world.n_places, axis=0)
    solution = plan.course.solution._replace(targets=targets, columns=np.full(world.n_places, NO_ACTION))
    direct = gt.Plan(plan.course.problem, solution)
    return lambda observation: direct.predict(observation, episode_start=True).actions


def fit_on_principal_components(world: gt.LearnedWorld, data: gt.Trajectories) -> gt.LearnedWorld:
    """The same fit at the same time scale, in which the encoder only learns to give the first principal components."""
    features = world.planner().place_map.features(data.observations[::5])
    _, strengths, axes = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    projection = torch.from_numpy(axes[: world.settings.dim].T * np.sqrt(len(features)) / strengths[0]).float()

    def loss(trainer: Trainer, features: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
        return (points - features @ projection).square().sum(dim=1).mean()

    spaces = (world.observation_space, world.action_space)
    other = gt.LearnedWorld(*spaces, world.settings.seed, time_scale=world.choices.time_scale, progress=False)
    with mock.patch.object(Trainer, "embedding_loss", loss):
        return other.fit(data)


def seek(case: str, seed: int, world: gt.LearnedWorld, goal: Any, most_steps: int) -> list[float]:
    """The steps to the first win and to 90% success, which is tested after each win, and the success in the end.

    It ends at the first 90%, but not before `HIDDEN_STEPS`.
    """
    agent = gt.Explorer(sensed.make(case, seed, goal=goal), world, seed=seed)
    test = sensed.make(case, seed, goal=goal)
    found = np.inf
    solved = np.inf
    while agent.steps < most_steps and solved == np.inf:
        wins = agent.total_reward
        agent.learn(most_steps - agent.steps, episodes=1)
        if agent.total_reward > wins:
            found = min(found, agent.steps)
            if world.n_steps >= HIDDEN_STEPS and success_rate(test, agent) >= 0.9:
                solved = agent.steps
    agent.learn(max(HIDDEN_STEPS - agent.steps, 0))
    return [found, solved, success_rate(test, agent)]


def given(case: str, seed: int) -> dict[str, Any]:
    """Fit on random steps. Then reach goals that are given as observations, and on pictures find hidden ones."""
    warnings.simplefilter("ignore")
    world, data = fitted(case, seed)
    result = {"choices": list(world.choices), "problems": len(world.check().problems)}
    result["plan"] = sensed.given_goals(case, seed, lambda goal, _: world.plan(goal=goal))
    result["alone"] = sensed.given_goals(
        case, seed, lambda goal, _: local_policy_alone(world, goal), N_TRIALS_OF_A_BASELINE
    )
    plain = fit_on_principal_components(world, data)
    result["components"] = sensed.given_goals(case, seed, lambda goal, _: plain.plan(goal=goal), N_TRIALS_OF_A_BASELINE)
    if case in (sensed.GRID, sensed.PICTURE):
        world.new_task()
        goals = sensed.hidden_goals(case, seed, HIDDEN_GOALS)
        result["hidden"] = [seek(case, seed, deepcopy(world), goal, 5000) for goal in goals]
    return result


def nothing_carried(case: str, seed: int) -> dict[str, Any]:
    """The seed's first hidden goal, with an empty world."""
    warnings.simplefilter("ignore")
    (goal,) = sensed.hidden_goals(case, seed, 1)
    return {"hidden": seek(case, seed, new_world(sensed.make(case, seed), seed), goal, 50_000)}


def mapping(case: str, seed: int) -> dict[str, Any]:
    """Explore from the map's own start. Then reach given goals from there, and from anywhere."""
    warnings.simplefilter("ignore")
    env = sensed.make(case, seed, start=None)
    world = new_world(env, seed)
    began = time.perf_counter()
    gt.Explorer(env, world, seed=seed).learn(MAPPING_STEPS)
    seconds = time.perf_counter() - began

    def plan(goal: Any, env: gym.Env) -> gt.Plan:
        return world.plan(goal=goal)

    return {
        "from the start": sensed.given_goals(case, seed, plan, start=env.unwrapped.start),
        "from anywhere": sensed.given_goals(case, seed, plan),
        "seconds": seconds,
    }


def similarity(seed: int) -> dict[str, Any]:
    """Learn two mazes from pictures, move the first one's table to the second by SS2, and go on with Q-learning."""
    warnings.simplefilter("ignore")
    envs = []
    worlds = []
    for layout_seed in (2 * seed, 2 * seed + 1):
        options = {"size": 9, "layout_seed": layout_seed, "observation": "picture"}
        env = gym.make("GymTransfer/RandomObstacles-v0", start="random", **options)
        worlds.append(new_world(env, seed).fit(gt.Trajectories.collect(env, 15_000, seed=seed, progress=False)))
        envs.append(gym.make("GymTransfer/RandomObstacles-v0", **options))
    source, target = [world.to_mdp() for world in worlds]
    moved = gt.transfer_q(
        gt.value_iteration(source), gt.ss2_distance(source, target, progress=False), extend=False, rescale=False
    )
    tables = {"scratch": None, "SS2": moved, "planning": gt.value_iteration(target)}
    result = {}
    for name, table in tables.items():
        agent = gt.QLearning(DiscreteObservation(envs[1], target, worlds[1].place), table, seed=seed).learn(2000)
        result[name] = agent.total_reward
    return result
