"""What counts as the same state. Export, the reward terms and the embeddings all ask this package."""

from gym_transfer.states.binning import BinningKey
from gym_transfer.states.codec import Codec
from gym_transfer.states.index import StateIndex
from gym_transfer.states.keys import KeyFunction, ObservationKey, as_key
from gym_transfer.states.minigrid import MiniGridKey
from gym_transfer.states.readers import INFO_KEY, WorkerKey, env_key

__all__ = [
    "INFO_KEY",
    "BinningKey",
    "Codec",
    "KeyFunction",
    "MiniGridKey",
    "ObservationKey",
    "StateIndex",
    "WorkerKey",
    "as_key",
    "env_key",
]
