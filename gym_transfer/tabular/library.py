"""An import path that 0.2.0 documented. It only forwards to the present one."""

from gym_transfer.transfer.library import RankedTask as RankedTask
from gym_transfer.transfer.library import TaskLibrary as TaskLibrary
