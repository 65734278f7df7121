"""Import paths of earlier releases. The code is in ``agents``, ``transfer`` and ``mdp``."""

from gym_transfer.agents.explorer import Explorer
from gym_transfer.agents.qlearning import QLearning
from gym_transfer.mdp.qfiles import load_q, save_q
from gym_transfer.transfer.ranking import rank_sources
from gym_transfer.transfer.tables import transfer_q

__all__ = ["Explorer", "QLearning", "load_q", "rank_sources", "save_q", "transfer_q"]
