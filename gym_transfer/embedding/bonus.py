"""Where replay buffers saved by 0.1.0 look for their counts."""

from gym_transfer.rewards.bonus import NeighborCounts as NeighborCounts
