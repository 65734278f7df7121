"""How alike the states and actions of two finite MDPs are."""

from gym_transfer.similarity.distance import MDPDistance
from gym_transfer.similarity.metrics import song_distance, ss2_distance, uniform_distance

__all__ = ["MDPDistance", "song_distance", "ss2_distance", "uniform_distance"]
