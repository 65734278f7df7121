"""Gymnasium wrappers, for single and for vector environments."""

from gym_transfer.envs.physics import ScalePhysics
from gym_transfer.wrappers.controls import BonusControls, RewardControls, ShapingControls
from gym_transfer.wrappers.discrete import DiscreteObservation
from gym_transfer.wrappers.embed import EmbedObservation
from gym_transfer.wrappers.export import MDPExport
from gym_transfer.wrappers.recorder import Recorder
from gym_transfer.wrappers.rewards import FirstVisitBonus, NeighborCountBonus, ProgressShaping, RecordStateKey
from gym_transfer.wrappers.stack import freeze
from gym_transfer.wrappers.vector import (
    VectorEmbedObservation,
    VectorNeighborCountBonus,
    VectorProgressShaping,
    VectorWaypoints,
)
from gym_transfer.wrappers.vector_recorder import VectorRecorder
from gym_transfer.wrappers.view import FullView, OneHotView
from gym_transfer.wrappers.waypoints import Waypoints
from gym_transfer.wrappers.world import RecordWorld, VectorRecordWorld

__all__ = [
    "BonusControls",
    "DiscreteObservation",
    "EmbedObservation",
    "FirstVisitBonus",
    "FullView",
    "MDPExport",
    "NeighborCountBonus",
    "OneHotView",
    "ProgressShaping",
    "RecordStateKey",
    "RecordWorld",
    "Recorder",
    "RewardControls",
    "ScalePhysics",
    "ShapingControls",
    "VectorEmbedObservation",
    "VectorNeighborCountBonus",
    "VectorProgressShaping",
    "VectorRecordWorld",
    "VectorRecorder",
    "VectorWaypoints",
    "Waypoints",
    "freeze",
]
