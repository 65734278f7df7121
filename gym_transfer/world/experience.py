"""An import path that 0.2.0 documented. It only forwards to the present one."""

from gym_transfer.data.transition import Listener as Listener
from gym_transfer.data.transition import Transition as Transition
