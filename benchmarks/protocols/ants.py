"""OGBench's ant (Park et al., 2025), which maps a maze on its own legs and then gets that benchmark's five tasks."""

import math
import time
import warnings

import gymnasium as gym
import numpy as np
from harness import RESULTS

import gym_transfer as gt
from gym_transfer.policy import Actor
from protocols.ogbench_mazes import N_TASKS, seeded

FRAME = gt.BodyFrame(position=[0, 1], quaternion=[3, 4, 5, 6], vectors=[[15, 16]])
STEPS = {"medium": 25_000, "large": 50_000, "giant": 100_000}
STEPS_FROM_ONE_START = 30_000
STEPS_WITH_A_PENALTY = 100_000

_STEPS_OF_AN_EPISODE = 250
_STEPS_OF_AN_EPISODE_FROM_ONE_START = 1000
_STEPS_BETWEEN_TESTS = 2500
_N_EPISODES = 25
_N_EPISODES_OF_A_TEST = 10
_TEST_SEEDS = 10**6
_WORLDS = RESULTS / "ants/worlds"


class Starts(gym.Wrapper):
    """Begins each episode in one cell, or else in a random one. There is no goal to find, so no step pays."""

    def __init__(self, env, cell=None):
        super().__init__(env)
        self.cells = np.argwhere(env.unwrapped.maze_map == 0) if cell is None else [cell]

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
            self.env.action_space.seed(seed)
        cell = tuple(self.rng.choice(self.cells))
        return self.env.reset(seed=seed, options={"task_info": {"init_ij": cell, "goal_ij": (0, 0)}})


def make(maze, **settings):
    return gym.make(f"ogbench:antmaze-{maze}-v0", **settings)


def explorer(maze, seed, world=None, cell=None):
    limit = _STEPS_OF_AN_EPISODE if cell is None else _STEPS_OF_AN_EPISODE_FROM_ONE_START
    env = Starts(make(maze, max_episode_steps=limit), cell)
    world = world or gt.DynamicsWorld(env.observation_space, env.action_space, seed, frame=FRAME)
    return gt.Explorer(env, world, seed=seed)


def tilt(observations):
    """It is 0 for an upright ant, and 1 for one on its back."""
    return np.square(observations[..., 4:6]).sum(axis=-1)


def _begin(env, world, task, steerer=None):
    """Return the first observation and the plan, which is None if it knows no route."""
    observation, info = env.reset(options={"task_id": task})
    try:
        plan = world.plan(goal=info["goal"][:2], on=[0, 1])
    except ValueError:  # the goal is off the map
        return observation, None
    if steerer is not None:
        plan = gt.RoutePlan(steerer, plan.atlas, plan.goals)
    return observation, plan if plan.covers(observation) else None


def episode(env, world, task, steerer=None):
    """Return the observations of one episode, and whether it was won. One with no known route is lost at once."""
    observation, plan = _begin(env, world, task, steerer)
    observations = [observation]
    if plan is None:
        return np.array(observations), False
    actor = Actor(plan, env)
    while True:
        observation, _, terminated, truncated, info = env.step(actor(observation))
        observations.append(observation)
        if terminated or truncated:
            return np.array(observations), bool(info["success"])


def _test_env(maze, seed):
    env = make(maze)
    env.action_space.seed(_TEST_SEEDS + seed)
    env.reset(seed=_TEST_SEEDS + seed)
    return env


def _wins_nine_in_ten(maze, world, seed):
    """A task with no route loses two episodes, and the second loss ends the test."""
    with seeded(seed + world.n_steps):
        env = _test_env(maze, seed)
        if any(_begin(env, world, task + 1)[1] is None for task in range(N_TASKS)):
            return False
        n_lost = 0
        for number in range(_N_EPISODES_OF_A_TEST):
            n_lost += not episode(env, world, number % N_TASKS + 1)[1]
            if n_lost > 1:
                return False
    return True


def _steps_to_nine_in_ten(agent, maze, seed):
    while agent.steps < STEPS[maze]:
        agent.learn(_STEPS_BETWEEN_TESTS)
        if _wins_nine_in_ten(maze, agent.world, seed):
            return agent.steps
    return math.inf


def evaluate(maze, world, seed, steerer=None):
    """Return the share of episodes that are won, that end on the ant's back, and that have no route."""
    with seeded(_TEST_SEEDS + seed):
        env = _test_env(maze, seed)
        runs = [episode(env, world, number % N_TASKS + 1, steerer) for number in range(_N_EPISODES)]
    return {
        "success": np.mean([has_won for _, has_won in runs]),
        "fallen": np.mean([tilt(observations[-1]) > 0.5 for observations, _ in runs]),
        "no route": np.mean([len(observations) == 1 for observations, _ in runs]),
    }


def learn(maze, seed):
    """Map a maze with an empty world. The large one is also tested on the way, which its seconds include."""
    warnings.simplefilter("ignore")
    began = time.process_time()
    with seeded(seed):
        agent = explorer(maze, seed)
        steps = _steps_to_nine_in_ten(agent, maze, seed) if maze == "large" else math.nan
        agent.learn(STEPS[maze] - agent.steps)
    seconds = time.process_time() - began
    _WORLDS.mkdir(parents=True, exist_ok=True)
    agent.world.save(_WORLDS / f"{maze}-{seed}.world")
    found = {"steps to 90%": steps, "seconds": seconds, "changes": len(agent.world.check().changes)}
    return found | evaluate(maze, agent.world, seed)


def carried(seed):
    """Map the large maze with the world that `learn` has made of the medium one."""
    warnings.simplefilter("ignore")
    world = gt.DynamicsWorld.load(_WORLDS / f"medium-{seed}.world")
    world.new_task()
    with seeded(seed):
        return {"steps to 90%": _steps_to_nine_in_ten(explorer("large", seed, world), "large", seed)}


def upright(seed):
    """Map the large maze for longer, and plan with a penalty for tilting. Its steering is the same for all goals."""
    warnings.simplefilter("ignore")
    with seeded(seed):
        world = explorer("large", seed).learn(STEPS_WITH_A_PENALTY).world
    plan = world.plan(goal=[0, 0], on=[0, 1], penalty=lambda observations, actions, entered: tilt(entered))
    return evaluate("large", world, seed, plan.steerer)


def from_one_start(seed):
    """Map the medium maze from one corner, in long episodes."""
    warnings.simplefilter("ignore")
    with seeded(seed):
        world = explorer("medium", seed, cell=(1, 1)).learn(STEPS_FROM_ONE_START).world
    return evaluate("medium", world, seed)
