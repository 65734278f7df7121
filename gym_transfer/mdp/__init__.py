"""Finite MDPs: the type, the ways to get one from an environment, and planning."""

from gym_transfer.mdp.env import MDPEnv
from gym_transfer.mdp.export.sandbox import ExportError
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.mdp.planning import value_iteration
from gym_transfer.mdp.qtable import QTable

__all__ = ["ExportError", "FiniteMDP", "MDPEnv", "QTable", "value_iteration"]
