"""Adapters for Stable-Baselines3."""

from gym_transfer.sb3_ext.buffers import BonusReplayBuffer
from gym_transfer.sb3_ext.callbacks import BonusCallback, State2EmbCallback, get_graph
from gym_transfer.sb3_ext.extractor import State2EmbExtractor, get_embedding
from gym_transfer.sb3_ext.recorder import VecRecorder
from gym_transfer.sb3_ext.vec_env import VecNeighborCountBonus, VecProgressShaping
from gym_transfer.sb3_ext.warm.callback import WarmStartCallback
from gym_transfer.sb3_ext.warm.start import warm_start
from gym_transfer.sb3_ext.warm.table_fit import WarmStart
from gym_transfer.sb3_ext.warm.tether_callback import get_hold, release_hold
from gym_transfer.sb3_ext.waypoints import VecWaypoints
from gym_transfer.sb3_ext.world_callback import WorldModelCallback

__all__ = [
    "BonusCallback",
    "BonusReplayBuffer",
    "State2EmbCallback",
    "State2EmbExtractor",
    "VecNeighborCountBonus",
    "VecProgressShaping",
    "VecRecorder",
    "VecWaypoints",
    "WarmStart",
    "WarmStartCallback",
    "WorldModelCallback",
    "get_embedding",
    "get_graph",
    "get_hold",
    "release_hold",
    "warm_start",
]
