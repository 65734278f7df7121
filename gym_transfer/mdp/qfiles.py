"""Q-tables as files."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_transfer import storage
from gym_transfer.mdp.qtable import Origin, QTable
from gym_transfer.states import Codec, KeyFunction


def save_q(path: storage.PathLike, q: ArrayLike) -> None:
    """Write a Q-table, with all that a `QTable` knows of itself."""
    table = QTable(q)
    header, arrays = table.codec.to_parts(table.states or ())
    header["states"] = None if table.states is None else storage.keys_to_json(table.states)
    header["gamma"] = table.gamma
    header["origin"] = table.origin
    arrays["q"] = np.asarray(table)
    if table.covered is not None:
        arrays["covered"] = table.covered
    storage.save(path, "q-table", header, arrays)


def load_q(path: storage.PathLike, *, state_key: KeyFunction | None = None) -> QTable:
    """Read what `save_q` or ``numpy.save`` wrote. To ``predict``, it needs a ``state_key`` of your own again."""
    plain = storage.load_npy(path)
    if plain is not None:
        return QTable(plain)

    def build(header: dict[str, Any], arrays: storage.Arrays) -> QTable:
        states = None if header.get("states") is None else storage.keys_from_json(header["states"])
        codec = Codec.from_parts(header, arrays, states or (), state_key)
        # Files of 0.2.0 name the first action, but not the number of actions.
        table = QTable(arrays["q"], header.get("gamma"), states, codec=codec, first_action=header.get("first_action"))
        if header.get("origin"):
            table.origin = Origin(*header["origin"])
        if "covered" in arrays:
            table.covered = arrays["covered"].astype(bool).reshape(len(table))
        return table

    return storage.load(path, "q-table", build)
