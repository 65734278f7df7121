"""An import path that pickles of `QLearning` from 0.1.0 and 0.2.0 name. It only forwards to the present one."""

from gym_transfer.agents.kernels import CompiledMDP
from gym_transfer.agents.kernels import Rules as Rules

World = CompiledMDP
