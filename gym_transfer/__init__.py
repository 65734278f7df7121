"""Transfer in reinforcement learning, for Gymnasium.

Importing the package registers its environments. Every other name loads on first use, so that ``gym.make`` never
pays for PyTorch, POT, Numba, pygame or Matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gym_transfer.envs import register_environments

if TYPE_CHECKING:
    from gym_transfer.embedding.baselines import PVF as PVF
    from gym_transfer.embedding.baselines import Node2Vec as Node2Vec
    from gym_transfer.embedding.baselines import SuccessorRepresentation as SuccessorRepresentation
    from gym_transfer.embedding.graph import TransitionGraph as TransitionGraph
    from gym_transfer.embedding.state2emb import State2Emb as State2Emb
    from gym_transfer.embedding.successor_features import DeepSuccessorFeatures as DeepSuccessorFeatures
    from gym_transfer.mdp import FiniteMDP as FiniteMDP
    from gym_transfer.mdp import MDPEnv as MDPEnv
    from gym_transfer.mdp import value_iteration as value_iteration
    from gym_transfer.similarity import MDPDistance as MDPDistance
    from gym_transfer.similarity import song_distance as song_distance
    from gym_transfer.similarity import ss2_distance as ss2_distance
    from gym_transfer.similarity import uniform_distance as uniform_distance
    from gym_transfer.states import BinningKey as BinningKey
    from gym_transfer.tabular import QLearning as QLearning
    from gym_transfer.tabular import load_q as load_q
    from gym_transfer.tabular import rank_sources as rank_sources
    from gym_transfer.tabular import save_q as save_q
    from gym_transfer.tabular import transfer_q as transfer_q

__version__ = "0.1.0"

_HOMES = {
    "BinningKey": "states",
    "DeepSuccessorFeatures": "embedding.successor_features",
    "FiniteMDP": "mdp",
    "MDPDistance": "similarity",
    "MDPEnv": "mdp",
    "Node2Vec": "embedding.baselines",
    "PVF": "embedding.baselines",
    "QLearning": "tabular",
    "State2Emb": "embedding.state2emb",
    "SuccessorRepresentation": "embedding.baselines",
    "TransitionGraph": "embedding.graph",
    "load_q": "tabular",
    "rank_sources": "tabular",
    "save_q": "tabular",
    "song_distance": "similarity",
    "ss2_distance": "similarity",
    "transfer_q": "tabular",
    "uniform_distance": "similarity",
    "value_iteration": "mdp",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in ("experiments", "plots", "sb3_ext", "wrappers"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


register_environments()
