import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import gym_transfer as gt

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
TAXI = next(name for name in ("Taxi-v4", "Taxi-v3") if name in gym.registry)
CLIFF = next(name for name in ("CliffWalking-v1", "CliffWalking-v0") if name in gym.registry)
CORRIDOR = ["S.....G"]
ROOM = ["S...", ".#..", "...G"]

needs_gensim = pytest.mark.skipif(find_spec("gensim") is None, reason="Gensim has no wheel for this Python")


def grid(layout=ROOM, **options):
    return gym.make("gym_transfer:GymTransfer/Grid-v0", layout=layout, **options)


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def true_edges(env):
    """Every move between two cells that an episode can contain."""
    base = env.unwrapped
    moves = enumerate(base.layout.moves.tolist())
    return {(s, end) for s, ends in moves for end in ends if end != s and s != base.task.goal}


def edges(graph):
    return {(graph.keys[origin], graph.keys[end]) for origin, end in graph.edges}


def counts(graph):
    return dict(zip(graph.keys, graph.visits, strict=True))


def observe_all(embedding, env):
    base = env.unwrapped
    for state, ends in enumerate(base.layout.moves.tolist()):
        for end in ends:
            embedding.observe(base.observe(state), base.observe(end))
    return embedding


def trained(env, method=None, steps=100, **options):
    embedding = observe_all((method or gt.State2Emb)(env.observation_space, **options), env)
    embedding.update(steps)
    return embedding


def random_mdp(seed, n=5, n_actions=3, support=3, masked=True):
    rng = np.random.default_rng(seed)
    P = np.zeros((n, n_actions, n))
    for pair in np.ndindex(n, n_actions):
        ends = rng.choice(n, rng.integers(1, min(support, n) + 1), replace=False)
        weights = rng.integers(1, 4, len(ends))  # small integers make degenerate transport problems
        P[pair][ends] = weights / weights.sum()
    mask = rng.random((n, n_actions)) < (0.8 if masked else 1)
    mask[np.arange(n), rng.integers(n_actions, size=n)] = True
    terminal = np.arange(n) >= n - rng.integers(2)
    return gt.FiniteMDP.from_arrays(P, rng.choice([0, 0, 0.3, 1], (n, n_actions)), terminal, mask)


def rollout(env, policy, seed, limit=500):
    """The rewards of one episode, and whether it terminated."""
    observation, rewards = env.reset(seed=seed)[0], []
    for _ in range(limit):
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        rewards.append(float(reward))
        if terminated or truncated:
            break
    return rewards, terminated
