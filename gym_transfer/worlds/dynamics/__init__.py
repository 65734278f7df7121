"""The dynamics world: a network that predicts the next observation, and a planner that tries actions in it."""
