"""An import path that 0.1.0 documented. It only forwards to the present one."""

from gym_transfer.mdp.qfiles import load_q as load_q
from gym_transfer.mdp.qfiles import save_q as save_q
