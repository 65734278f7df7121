"""Warm starts of Stable-Baselines3's agents."""
