"""Our environments through gym.make: one world, two tasks.

Prints each map, and that a random walk reaches the first goal in 82 steps and the second in 488.
"""

import gymnasium as gym

env = gym.make("gym_transfer:GymTransfer/FourRooms-v0", size=9, max_steps=10_000, render_mode="ansi")
env.action_space.seed(0)

for goal in [(1, 7), (7, 1)]:
    state, info = env.reset(seed=0, options={"start": (1, 1), "goal": goal})  # a new task, the same walls
    print(env.render())
    steps, terminated, truncated = 0, False, False
    while not (terminated or truncated):
        state, reward, terminated, truncated, info = env.step(env.action_space.sample())
        steps += 1
    print(f"steps to {goal}: {steps}\nreward at {goal}: {reward:.3f}\n")
