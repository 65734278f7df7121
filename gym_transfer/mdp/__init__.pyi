from .env import MDPEnv
from .export.sandbox import ExportError
from .finite import FiniteMDP
from .planning import value_iteration
from .qtable import QTable

__all__ = ["ExportError", "FiniteMDP", "MDPEnv", "QTable", "value_iteration"]
