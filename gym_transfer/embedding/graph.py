"""Where models saved by 0.1.0 look for the graph."""

from gym_transfer.world.graph import TransitionGraph as TransitionGraph
