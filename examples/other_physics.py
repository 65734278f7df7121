"""Learn a pendulum, and then meet one that is heavier and whose motor is wired the wrong way round.

Prints a cost of about 150 on the first. On the second, the stale plan costs over 1,000, and far less after 200 steps.
"""

import gymnasium as gym

import gym_transfer as gt
from gym_transfer.experiments import mean_return
from gym_transfer.wrappers import ScalePhysics

usual = gym.make("Pendulum-v1")
world = gt.DynamicsWorld(usual.observation_space, usual.action_space).fit(gt.Trajectories.collect(usual, 2000))
print(f"cost with the usual physics: {-mean_return(usual, world.plan(), 3):.0f}")

other = ScalePhysics(gym.make("Pendulum-v1"), {"m": 1.3, "motors": -1})
print(f"cost of the stale plan: {-mean_return(other, world.plan(), 3):.0f}")
world.new_task()
world.fit(gt.Trajectories.collect(other, 200))
print(f"cost after adapting: {-mean_return(other, world.plan(), 3):.0f}")
print(*world.check().changes)
