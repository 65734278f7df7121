"""Start one maze's Q-table from another's, with SS2.

Prints that 6 of 42 states are planned, and goals reached: 0 from scratch, and 109 with transfer, as with planning.
"""

import gymnasium as gym

import gym_transfer as gt
from gym_transfer.wrappers import MDPExport

source_env = gym.make("GymTransfer/RandomObstacles-v0", layout_seed=0)
target_env = gym.make("GymTransfer/RandomObstacles-v0", layout_seed=1, rotate=True)
source, target = MDPExport(source_env).export(), MDPExport(target_env).export()

learned = gt.QLearning(source, epsilon=1.0).learn(1_000_000).q  # compiled, since it is given an MDP
distance = gt.ss2_distance(source, target)
print(f"beyond the source's reach, and so planned: {len(distance.beyond_reach())} of {target.n_states} states")
transferred = gt.transfer_q(learned, distance, method="state-act", extend=True)

for name, q in [("scratch", None), ("transfer", transferred), ("planning", gt.value_iteration(target))]:
    print(f"{name}: {gt.QLearning(target_env, q=q).learn(2500).total_reward:.0f} goals in 2,500 steps")
