"""An import path that 0.2.0 documented. It only forwards to the present one."""

from gym_transfer.agents.explorer import Explorer as Explorer
