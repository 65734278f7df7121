"""An import path that 0.1.0 and 0.2.0 documented. It only forwards to the present one."""

from gym_transfer.transfer.ranking import RankedSource as RankedSource
from gym_transfer.transfer.ranking import rank_sources as rank_sources
