"""An import path that 0.2.0 documented. It only forwards to the present one."""

from gym_transfer.transfer.entry import StoredTask as StoredTask
