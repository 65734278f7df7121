"""The rule world on levels that it has never seen, with its baselines."""

import os
import time
import warnings
from collections import deque
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation
from minigrid.wrappers import ReseedWrapper
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.states import batches
from gym_transfer.worlds.rules.planning import kernel
from gym_transfer.worlds.rules.planning.search import Search
from gym_transfer.wrappers import EmbedObservation, FullView, ProgressShaping
from protocols.levels import PPO_SETTINGS

BOXOBAN = Path(os.environ.get("BOXOBAN", "boxoban"))
"""A folder with the first 1,000 levels of four Boxoban sets, in files named like ``boxoban-hard.txt``."""

ROWS = {
    "DoorKey": ({"DoorKey-6x6": 1000}, ["DoorKey-16x16"]),
    "MultiRoom": ({"MultiRoom-N2-S4": 1500}, ["MultiRoom-N6"]),
    "LavaCrossing": ({"LavaCrossingS9N1": 500}, ["LavaCrossingS11N5"]),
    "KeyCorridor": ({"KeyCorridorS3R1": 2500, "KeyCorridorS3R2": 2500}, ["KeyCorridorS6R3"]),
    "ObstructedMaze": (
        {"ObstructedMaze-1Dlhb": 2500, "ObstructedMaze-2Dlh": 2500},
        ["ObstructedMaze-2Dlhb", "ObstructedMaze-Full"],
    ),
    "Boxoban": (
        {"boxoban-unfiltered-train": 2000},
        ["boxoban-unfiltered-test", "boxoban-medium-valid", "boxoban-hard"],
    ),
}

# Those of examples/sb3_transfer.py, whose eight environments make one update for eight steps.
_DQN_SETTINGS = {"learning_rate": 5e-3, "gamma": 0.9, "n_steps": 3, "batch_size": 128, "train_freq": 8}
_DQN_SETTINGS |= {"target_update_interval": 200, "learning_starts": 500, "exploration_fraction": 0.5}


class _LevelOfTheSeed(gym.Wrapper):
    """Consecutive seeds play consecutive levels, so that no test level comes twice."""

    def reset(self, *, seed=None, options=None):
        level = None if seed is None else {"level": seed % len(self.unwrapped.levels)}
        return self.env.reset(seed=seed, options=level)


class _Slipping(gym.ActionWrapper):
    def action(self, action):
        return int(self.np_random.integers(self.action_space.n)) if self.np_random.random() < 0.2 else action


class _Outcomes(gym.Wrapper):
    """Appends to a list whether each episode was won."""

    def __init__(self, env, outcomes):
        super().__init__(env)
        self.outcomes = outcomes

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            self.outcomes.append(terminated and info.get("extrinsic_reward", reward) > 0)
        return observation, reward, terminated, truncated, info


def make(name, slips=False):
    if name.startswith("boxoban"):
        return _LevelOfTheSeed(gym.make("GymTransfer/Sokoban-v0", levels=BOXOBAN / f"{name}.txt"))
    version = 1 if name in ("ObstructedMaze-2Dlhb", "ObstructedMaze-Full") else 0  # their v0 has unsolvable levels
    env = FullView(gym.make(f"minigrid:MiniGrid-{name}-v{version}"))
    return _Slipping(env) if slips else env


def explore(sources, seed, world=None, slips=False):
    for name, steps in sources.items():
        env = make(name, slips)
        world = world or gt.RuleWorld(env.observation_space, env.action_space)
        gt.Explorer(env, world, seed=seed).learn(steps)
    return world


def _success(name, policy, n_levels, seed, slips=False):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "no route|no episode was won")
        return success_rate(make(name, slips), policy, n_levels, 10**6 + 100 * seed)


def frozen(row, seed):
    """Success on 100 levels of each target, which differ from seed to seed, and the CPU seconds of each part."""
    sources, targets = ROWS[row]
    explore({"Empty-5x5": 50}, 0)  # compiles the search
    start = time.process_time()
    world = explore(sources, seed)
    explored = time.process_time()
    loaded = gt.RuleWorld.load(world.to_bytes())
    n_rules = len(loaded.rules)
    found = {"exploring": explored - start, "fit": time.process_time() - explored, "rules": n_rules}
    for name in targets:
        start = time.process_time()
        found[name] = _success(name, loaded.plan(), 100, seed)
        found[f"{name} seconds"] = (time.process_time() - start) / 100
    return found


def nothing_carried(name, steps, seed):
    """An empty world explores the target itself for as many steps, and is then tested on 20 levels."""
    world = explore({name: steps}, seed)
    return {"success": _success(name, world.best_effort(0.99), 20, seed) if world.model.winning_rules else 0.0}


def one_hot(env, levels):
    """The same view for an MLP: a flag for each value of each number, less its mean over some first views of `levels`.

    Most flags never change. Without the centring they saturate the first layer, and PPO learns next to nothing.
    """
    space = env.observation_space
    parts = space.values() if isinstance(space, gym.spaces.Dict) else [space]
    high = np.concatenate([part.high.ravel() for part in parts]).astype(int)
    firsts = np.cumsum(high + 1) - high - 1

    def flags(observation):
        vector = np.zeros(firsts[-1] + high[-1] + 1, np.float32)
        vector[firsts + np.concatenate([array.ravel() for array in batches.arrays_of(observation)])] = 1
        return vector

    mean = np.mean([flags(levels.reset(seed=seed)[0]) for seed in range(50)], axis=0)
    return TransformObservation(env, lambda observation: flags(observation) - mean, gym.spaces.Box(-1, 1, mean.shape))


def _ppo(make_env, seed, n_envs=8):
    return PPO("MlpPolicy", DummyVecEnv([make_env] * n_envs), seed=8 * seed, device="cpu", **PPO_SETTINGS)


def ppo(name, seed, steps=50_000):
    """The share of its last 100 episodes that PPO has won, while it trains on the target itself."""
    outcomes = []
    _ppo(lambda: _Outcomes(one_hot(make(name), make(name)), outcomes), seed).learn(steps)
    return {"success": np.mean(outcomes[-100:])}


def with_slip(seed):
    """A fifth of the actions are replaced by random ones."""
    world = explore({"DoorKey-6x6": 2000}, seed, slips=True)
    return {"success": _success("DoorKey-16x16", world.plan(), 20, seed, slips=True)}


def first_locked_door(carried, seed):
    """The steps on DoorKey-8x8 until the first win, with or without the rules of MultiRoom, which has no keys."""
    env = make("DoorKey-8x8")
    world = explore(ROWS["MultiRoom"][0], seed) if carried else gt.RuleWorld(env.observation_space, env.action_space)
    agent = gt.Explorer(env, world, seed=seed)
    while not any(agent.episode_returns):
        agent.learn(episodes=1)
    return {"steps": agent.steps}


def _plain_search(level):
    """Breadth-first search in Python, written for Sokoban alone. It returns the number of states."""
    width = level.shape[1]
    is_wall = (level[..., 0] == 1).ravel().tolist()
    first = (int((level[..., 1] == 2).argmax()), frozenset(np.flatnonzero(level[..., 1] == 1).tolist()))
    seen = {first}
    waiting = deque([first])
    while waiting:
        player, boxes = waiting.popleft()
        for step in (-width, 1, width, -1):
            ahead = player + step
            if is_wall[ahead] or (ahead in boxes and (is_wall[ahead + step] or ahead + step in boxes)):
                continue
            state = (ahead, boxes - {ahead} | {ahead + step} if ahead in boxes else boxes)
            if state not in seen:
                seen.add(state)
                waiting.append(state)
    return len(seen)


def states_a_second(row, n_levels=5):
    """Different states a second in whole searches of up to a million, and on Boxoban those of `_plain_search`."""
    sources, targets = ROWS[row]
    game = explore(sources, 0).model
    starts = [make(targets[0]).reset(seed=seed)[0] for seed in range(n_levels)]

    def search(start):
        return Search(game, game.avatar.one_scene(start)[1], 10**6, kernel.ALL_STATES).run().n_states

    speeds = []
    for function in [search, _plain_search] if row == "Boxoban" else [search]:
        begun = time.process_time()
        speeds.append(sum(map(function, starts)) / (time.process_time() - begun))
    return speeds


def ss2(row, source, target, seed):
    """Q-learning's reward in 2,500 steps of a level, from the tables that the rules make possible."""
    world = explore(ROWS[row][0], seed)
    old, new = (world.to_mdp(start=make(name).reset(seed=10**6 + seed)[0]) for name in (source, target))
    q = gt.value_iteration(old)
    distance = gt.ss2_distance(old, new)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tables = {
            "scratch": None,
            "SS2 as published": gt.transfer_q(q, distance, extend=False, rescale=False),
            "SS2, extended": gt.transfer_q(q, distance),
            "planning": gt.value_iteration(new),
        }
    return {
        name: np.mean(
            [gt.QLearning(new, q=table, max_steps=300, seed=run).learn(2500).total_reward for run in range(10)]
        )
        for name, table in tables.items()
    }


def state2emb(seed, steps=6_000):
    """DQN's wins in one unseen level, with and without an embedding that was learned from 20,000 steps in `as_env`."""
    world = explore(ROWS["LavaCrossing"][0], seed)

    def level():
        return ReseedWrapper(make("LavaCrossingS9N1"), seeds=[10**6 + seed])

    # Random steps die in the lava before they get far, so the imagined episodes begin all along the planned route.
    route = world.plan().route(level().reset()[0]).observations
    imagined = world.as_env(batches.select(route, slice(0, -1)), max_steps=100)
    data = gt.Trajectories.collect(imagined, 20_000, seed=seed, hold=1)
    embedding = gt.State2Emb(imagined.observation_space, seed=seed).fit(data)
    embedding.freeze()
    goal = batches.value_at(route, -1)
    envs = {
        "the view": one_hot(level(), make("LavaCrossingS9N1")),
        "the embedding": EmbedObservation(level(), embedding),
        "the embedding and shaping": EmbedObservation(ProgressShaping(level(), embedding, goal=goal), embedding),
    }
    found = {}
    for name, env in envs.items():
        outcomes = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            DQN("MlpPolicy", _Outcomes(env, outcomes), seed=seed, device="cpu", **_DQN_SETTINGS).learn(steps)
        found[name] = sum(outcomes)
    return found
