"""A DQN in plain PyTorch. Its replay holds raw states and encodes them when sampled, so it never goes stale.

Prints the mean return of its first and of its last episodes: about 0.1 and 0.9.
"""

import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import gym_transfer as gt
from gym_transfer.wrappers import EmbedObservation, NeighborCountBonus

STEPS, BATCH, GAMMA = 8_000, 64, 0.9

torch.manual_seed(0)
rng = np.random.default_rng(0)
env = gym.make("GymTransfer/FourRooms-v0", size=11, start="random")
embedding = gt.State2Emb(env.observation_space)
env = EmbedObservation(NeighborCountBonus(env, centered=True), embedding, update_every=8)

network = nn.Sequential(nn.Linear(embedding.dim, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))
target, optimizer = copy.deepcopy(network), torch.optim.Adam(network.parameters(), lr=2e-3)
replay, returns = [], []

features, info = env.reset(seed=0)
for step in range(STEPS):
    explore = rng.random() < max(0.05, 1 - 2 * step / STEPS)
    action = int(rng.integers(4) if explore else network(torch.as_tensor(features)).argmax())
    state = info["state"]
    features, reward, terminated, truncated, info = env.step(action)
    replay.append((state, action, reward, info["state"], terminated))
    if terminated or truncated:
        returns.append(info["extrinsic_return"])
        features, info = env.reset()

    if step >= 500 and step % 2 == 0:
        states, actions, rewards, ends, done = zip(
            *(replay[i] for i in rng.integers(len(replay), size=BATCH)), strict=True
        )
        with torch.no_grad():
            future = target(torch.as_tensor(embedding.encode(ends))).max(dim=1).values
            wanted = torch.tensor(rewards) + GAMMA * future * ~torch.tensor(done)
        values = network(torch.as_tensor(embedding.encode(states)))[range(BATCH), actions]
        optimizer.zero_grad()
        nn.functional.mse_loss(values, wanted).backward()
        optimizer.step()
    if step % 100 == 0:
        target.load_state_dict(network.state_dict())

print(f"first: {np.mean(returns[:20]):.2f} mean return\nlast: {np.mean(returns[-50:]):.2f} mean return")
