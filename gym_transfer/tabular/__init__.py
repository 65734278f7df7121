"""Q-learning, and starting one task's Q-table from another's."""

from gym_transfer.mdp.qfiles import load_q, save_q
from gym_transfer.tabular.explorer import Explorer
from gym_transfer.tabular.qlearning import QLearning
from gym_transfer.tabular.ranking import rank_sources
from gym_transfer.tabular.transfer import transfer_q

__all__ = ["Explorer", "QLearning", "load_q", "rank_sources", "save_q", "transfer_q"]
