from . import experiments as experiments
from . import mdp as mdp
from . import plots as plots
from . import sb3_ext as sb3_ext
from . import wrappers as wrappers
from .embedding.base import Embedding as Embedding
from .embedding.baselines import PVF as PVF
from .embedding.baselines import Node2Vec as Node2Vec
from .embedding.baselines import SuccessorRepresentation as SuccessorRepresentation
from .embedding.graph import TransitionGraph as TransitionGraph
from .embedding.state2emb import State2Emb as State2Emb
from .embedding.successor_features import DeepSuccessorFeatures as DeepSuccessorFeatures
from .mdp import FiniteMDP as FiniteMDP
from .mdp import MDPEnv as MDPEnv
from .mdp import value_iteration as value_iteration
from .similarity import MDPDistance as MDPDistance
from .similarity import song_distance as song_distance
from .similarity import ss2_distance as ss2_distance
from .similarity import uniform_distance as uniform_distance
from .states import BinningKey as BinningKey
from .tabular import QLearning as QLearning
from .tabular import load_q as load_q
from .tabular import rank_sources as rank_sources
from .tabular import save_q as save_q
from .tabular import transfer_q as transfer_q
from .tabular.ranking import RankedSource as RankedSource

__version__: str
