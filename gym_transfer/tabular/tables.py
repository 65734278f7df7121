"""Where 0.1.0 documented `save_q` and `load_q`."""

from gym_transfer.mdp.qfiles import load_q as load_q
from gym_transfer.mdp.qfiles import save_q as save_q
