"""What a carried world is worth on a new goal, beside the same agent with nothing carried and beside DQN."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import MAPS as LAKES

from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments.success import greedy_success
from gym_transfer.mdp import value_iteration
from gym_transfer.mdp.backups import policy_values
from gym_transfer.mdp.export.grid import grid_mdp
from gym_transfer.similarity import ss2_distance
from gym_transfer.studies import deep
from gym_transfer.studies.curves import SOLVED
from gym_transfer.studies.demo.goal import carry, grid_success
from gym_transfer.studies.state2emb import recipe
from gym_transfer.transfer.tables import transfer_q
from gym_transfer.worlds.counted.model import WorldModel
from gym_transfer.worlds.explorer import Explorer
from gym_transfer.wrappers import MDPExport

MAPS = {"FR": ("FR", 0.0), "MR": ("MR", 0.0), "FR31": ("FR31", 0.0), "FR, slip 0.1": ("FR", 0.1)}
"""The recipe's map, and the slip."""

BUDGETS = (100, 200, 400, 800)
"""Steps in the target after which SS2 is held against planning."""


def task(name: str, seed: int, target: bool) -> dict[str, Any]:
    """Arguments of the source or the target task: the same walls, another goal, and random starts."""
    return recipe.task(MAPS[name][0], seed, target) | {"slip": MAPS[name][1]}


def dqn_from_scratch(name: str, tuned: bool, seed: int) -> dict[str, float]:
    """Steps until one-hot DQN solves the target. Its tuned settings are the recipe study's for that map."""
    world = MAPS[name][0]
    settings: dict[str, Any] = recipe.TUNED[world]["scratch"] if tuned else {}
    venv = deep.make_venv(task(name, seed, target=True))
    record = deep.train(venv, "dqn", seed, steps=recipe.MAPS[world].target_steps, until_solved=True, **settings)
    return {"steps": record.steps_to_solve}


def steps_to_plan(agent: Explorer, success: Callable[[Explorer], float] = grid_success, most: int = 50_000) -> float:
    """Steps until the agent's plan has 90% success, checked every 10; infinite if ``most`` do not do."""
    while agent.learn(10).steps <= most:
        if success(agent) >= SOLVED:
            return agent.steps
    return np.inf


def _with_and_without(
    source: gym.Env, target: gym.Env, seed: int, success: Callable[[Explorer], float] = grid_success
) -> dict[str, float]:
    first = carry(source, seed)
    worlds: dict[str, WorldModel | None] = {"carried": first.world, "nothing carried": None}
    steps = {name: steps_to_plan(Explorer(target, world, seed=seed), success) for name, world in worlds.items()}
    return steps | {"source": first.steps}


def new_goal(name: str, seed: int) -> dict[str, float]:
    """Explore the source until nothing is left, then solve the target with that world and without."""
    source, target = (GridEnv(**task(name, seed, target)) for target in (False, True))
    return _with_and_without(source, target, seed) | {"states": target.layout.n_states}


def new_lake_goal(slippery: bool, seed: int) -> dict[str, float]:
    """The same on FrozenLake 8x8, with its goal moved into the lower half. Success is the share of the best value."""
    cells = np.array([list(row.replace("G", "F")) for row in LAKES["8x8"]])
    cells.flat[np.random.default_rng(seed).choice(32 + np.flatnonzero(cells[4:].ravel()[:-1] == "F"))] = "G"
    source, target = (gym.make("FrozenLake8x8-v1", desc=rows, is_slippery=slippery) for rows in (None, cells))
    mdp = MDPExport(target).export()
    best = value_iteration(mdp, 0.99)[0].max()

    def success(agent: Explorer) -> float:
        due = agent.total_reward and agent.steps % (100 if slippery else 10) == 0
        return policy_values(mdp, np.eye(4)[agent.q.argmax(axis=1)], 0.99)[0] / best if due else 0.0

    return _with_and_without(source, target, seed, success)


def ss2_on_a_learned_model(carried: bool, seed: int) -> dict[str, list[float]]:
    """The share of FR's cells solved after each of ``BUDGETS``: by planning on the model, and by SS2 onto it."""
    source, target = (GridEnv(**task("FR", seed, target)) for target in (False, True))
    known = grid_mdp(source)
    agent = Explorer(target, carry(source, seed).world if carried else None, seed=seed)
    shares: dict[str, list[float]] = {"planning": [], "ss2": []}
    for budget in BUDGETS:
        learned = agent.learn(budget - agent.steps).world.to_mdp()
        distance = ss2_distance(known, learned, progress=False)
        q = transfer_q(value_iteration(known, 0.99), distance, extend=False, rescale=False)
        for name, table in (("planning", agent.q), ("ss2", q)):
            shares[name].append(greedy_success(target, table.argmax(axis=1)[: target.layout.n_states]))
    return shares
