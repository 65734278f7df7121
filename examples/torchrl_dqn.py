"""TorchRL's DQN on our wrappers. A random walk teaches the embedding, which is frozen before the replay fills.

Prints the greedy policy's mean return before and after training: under 0.3, and about 0.8.
"""

import gymnasium as gym
import torch
from tensordict.nn import TensorDictSequential
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import GymWrapper
from torchrl.modules import MLP, EGreedyModule, QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate

import gym_transfer as gt
from gym_transfer.wrappers import EmbedObservation, NeighborCountBonus

torch.manual_seed(0)
maze = gym.make("GymTransfer/FourRooms-v0", size=9, start="random", max_steps=30)
embedding = gt.State2Emb(maze.observation_space)
bonus = NeighborCountBonus(maze, centered=True)
env = GymWrapper(EmbedObservation(bonus, embedding, update_every=4))
env.set_seed(0)

env.rollout(2_000, break_when_any_done=False)
embedding.freeze()

actor = QValueActor(MLP(embedding.dim, 4, num_cells=[64, 64], activation_class=torch.nn.ReLU), spec=env.action_spec)
explorer = TensorDictSequential(actor, EGreedyModule(env.action_spec, eps_init=0.5, eps_end=0.5))
loss = DQNLoss(actor, action_space=env.action_spec, delay_value=True)
loss.make_value_estimator(gamma=0.9)
optimizer, target = torch.optim.Adam(loss.parameters(), lr=2e-3), SoftUpdate(loss, tau=0.05)
replay = TensorDictReplayBuffer(storage=LazyTensorStorage(10_000), batch_size=128)


@torch.no_grad()
def evaluate():
    bonus.frozen = True
    returns = [env.rollout(30, actor)["next", "reward"].sum().item() for _ in range(30)]
    bonus.frozen = False
    return sum(returns) / len(returns)


print(f"first: {evaluate():.2f} mean return")
for _ in range(20):
    with torch.no_grad():
        replay.extend(env.rollout(150, explorer, break_when_any_done=False))
    for _ in range(40):
        optimizer.zero_grad()
        loss(replay.sample())["loss"].backward()
        optimizer.step()
        target.step()
print(f"last: {evaluate():.2f} mean return")
