"""What the environments, the bonus and the embedding cost, as ratios from one run."""

import tracemalloc

import gymnasium as gym
import numpy as np
import torch
from harness import best_time, main, show
from scipy.stats import spearmanr
from stable_baselines3 import PPO

import gym_transfer as gt
from gym_transfer.envs.grid import GridEnv
from gym_transfer.sb3_ext import State2EmbCallback, State2EmbExtractor
from gym_transfer.studies import deep
from gym_transfer.wrappers import NeighborCountBonus


def walk(env, steps):
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(min(4, env.action_space.n), size=steps).tolist():
        if any(env.step(action)[2:4]):
            env.reset()


def step_time(env, steps):
    return best_time(lambda: walk(env, steps)) / steps


def stepping():
    ours = step_time(gym.make("GymTransfer/FourRooms-v0"), 100_000)
    theirs = step_time(gym.make("minigrid:MiniGrid-FourRooms-v0"), 3_000)
    show("FourRooms through `gym.make`", f"{theirs / ours:.0f}x MiniGrid's ({ours * 1e6:.1f} µs a step)")
    plain = step_time(gym.make("FrozenLake-v1"), 100_000)
    added = step_time(NeighborCountBonus(gym.make("FrozenLake-v1")), 100_000) - plain
    show("The bonus on FrozenLake", f"adds {added / plain:.2f} of a step ({added * 1e6:.1f} µs)")


def callback():
    def learn(embedded):
        venv = deep.make_venv({"world": "FourRooms", "start": "random"})
        kwargs = State2EmbExtractor.policy_kwargs(gt.State2Emb(venv.observation_space)) if embedded else None
        model = PPO("MlpPolicy", venv, policy_kwargs=kwargs, seed=0, **deep.SETTINGS["ppo"])
        return best_time(lambda: model.learn(40_000, callback=State2EmbCallback() if embedded else None), 1)

    stock, ours = np.min([[learn(False), learn(True)] for _ in range(3)], axis=0)
    show("Callback and extractor, in 40,000 steps of one-hot PPO", f"add {ours / stock - 1:.0%}")


def large_graph():
    layout = GridEnv("FourRooms", size=321).layout
    embedding = gt.State2Emb(gym.spaces.Discrete(layout.n_states))
    for state, ends in enumerate(layout.moves.tolist()):
        for end in ends:
            embedding.observe(state, end)
    seconds = best_time(lambda: embedding.update(1000), 1)
    origins, ends = np.random.default_rng(0).integers(layout.n_states, size=(2, 100))
    hops = np.concatenate([layout.distances(origin)[ends] for origin in origins])
    correlation = spearmanr(embedding.distance(np.repeat(origins, 100), np.tile(ends, 100)), hops)[0]
    show(f"1,000 updates on {layout.n_states:,} states", f"rank correlation {correlation:.3f} in {seconds:.0f} s")


def memory():
    tracemalloc.start()
    env = NeighborCountBonus(gym.make("GymTransfer/FourRooms-v0", start="random"))
    embedding = gt.State2Emb(env.observation_space)
    sizes = []
    rng = np.random.default_rng(0)
    state, _ = env.reset(seed=0)
    for _ in range(10):
        for action in rng.integers(4, size=100_000):
            end, _, terminated, truncated, _ = env.step(action)
            embedding.observe(state, end)
            state = env.reset()[0] if terminated or truncated else end
        embedding.update(10)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    show("Memory of bonus and embedding after 1,000,000 steps", f"{sizes[-1] / sizes[0]:.2f}x that after 100,000")


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(stepping, callback, large_graph, memory)
