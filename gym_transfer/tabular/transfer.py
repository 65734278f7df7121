"""An import path that 0.1.0 and 0.2.0 documented. It only forwards to the present one."""

from gym_transfer.transfer.tables import transfer_q as transfer_q
