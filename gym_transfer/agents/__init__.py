"""The tabular agents: Q-learning, and the Explorer, which plans on a world model."""
