"""A learned world's plan starts a plain PyTorch actor and critic, which then learn on in a CleanRL-style loop."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import gym_transfer as gt
from gym_transfer.experiments import success_rate

GAMMA = 0.99
NOISE = 0.3

torch.manual_seed(0)
env = gym.make("GymTransfer/Puck-Grid-v0", layout=["S...", "###.", "G..."], observation="sensor", start="random")


def network(n_outputs):
    return nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, n_outputs))


actor = network(2)
critic = network(1)


@torch.no_grad()
def act(observation):
    return actor(torch.as_tensor(observation)).numpy()


print(f"new actor: {success_rate(env, act, 10):.2f}")

# Random steps give a world, and the world gives a plan.
data = gt.Trajectories.collect(env, 12_000)
world = gt.LearnedWorld(env.observation_space, env.action_space, updates=600).fit(data)
plan = world.plan(goal=env.unwrapped.observation_at((2, 0)))

report = gt.warm_start_module(actor, plan, env, critic=critic, gamma=GAMMA, env_steps=2000, max_steps=500)
print(f"steps of the warm start: {report.env_steps}")
print(f"started actor: {success_rate(env, act, 10):.2f}")

# From here on it is an ordinary actor-critic, with one update for each episode. The tether is optional.
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=3e-4)
tether = gt.Tether(actor.parameters())
for episode in range(60):
    observation, _ = env.reset(seed=episode)
    observations = []
    actions = []
    rewards = []
    is_over = False
    while not is_over:
        action = act(observation) + NOISE * torch.randn(2).numpy()
        observations.append(observation)
        actions.append(action)
        observation, reward, terminated, truncated, _ = env.step(action)
        rewards.append(reward)
        is_over = terminated or truncated

    seen = torch.as_tensor(np.array(observations))
    discounts = GAMMA ** torch.arange(len(rewards))
    returns = (discounts * torch.tensor(rewards)).flip(0).cumsum(0).flip(0) / discounts
    advantages = returns - critic(seen).flatten()
    log_probabilities = torch.distributions.Normal(actor(seen), NOISE).log_prob(torch.as_tensor(np.array(actions)))
    loss = advantages.square().mean() - (advantages.detach() * log_probabilities.sum(dim=1)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

    tether.hear(returns[0].item())
    tether.pull(actor.parameters(), lambda seen=seen: actor(seen).clamp(-1, 1))

print(f"after further training: {success_rate(env, act, 10):.2f}")
