"""Q-tables as files."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gym_transfer import storage
from gym_transfer.mdp.qtable import Origin, QTable
from gym_transfer.states import KeyFunction, describe


def examples_to_arrays(
    examples: Mapping[Hashable, object], keys: Sequence[Hashable], space: Any
) -> dict[str, np.ndarray]:
    """Observations of ``space`` for some of ``keys``, as a file holds them."""
    places = [place for place, key in enumerate(keys) if key in examples]
    flat = [spaces.flatten(space, examples[keys[place]]) for place in places]
    return {"example_places": np.array(places), "examples": np.array(flat)} if places else {}


def examples_from_arrays(arrays: storage.Arrays, keys: Sequence[Hashable], space: Any) -> dict[Hashable, object]:
    """Invert `examples_to_arrays`."""
    stored = zip(arrays.get("example_places", ()), arrays.get("examples", ()), strict=True)
    return {keys[place]: spaces.unflatten(space, flat) for place, flat in stored}


def save_q(path: storage.PathLike, q: ArrayLike) -> None:
    """Write a Q-table, with all that a `QTable` knows of itself."""
    table = QTable(q)
    header = {
        "gamma": table.gamma,
        "first_action": table.first_action,
        "origin": table.origin,
        "state_key": describe.key_to_json(table.state_key),
    }
    header["states"] = None if table.states is None else storage.keys_to_json(table.states)
    header["space"] = None if table.observation_space is None else describe.space_to_json(table.observation_space)
    examples = examples_to_arrays(table.examples or {}, table.states or (), table.observation_space)
    storage.save(path, "q-table", header, {"q": np.asarray(table), **examples})


def load_q(path: storage.PathLike, *, state_key: KeyFunction | None = None) -> QTable:
    """Read what `save_q` or ``numpy.save`` wrote. Pass a ``state_key`` again, unless it was a `BinningKey`."""
    if (plain := storage.load_npy(path)) is not None:
        return QTable(plain)

    def build(header: dict[str, Any], arrays: storage.Arrays) -> QTable:
        states = None if header.get("states") is None else storage.keys_from_json(header["states"])
        space = None if header.get("space") is None else describe.space_from_json(header["space"])
        table = QTable(
            arrays["q"],
            header.get("gamma"),
            states,
            observation_space=space,
            state_key=describe.key_from_json(header.get("state_key"), state_key),
            first_action=header.get("first_action"),
            examples=examples_from_arrays(arrays, states or (), space) or None,
        )
        table.origin = Origin(*header["origin"]) if header.get("origin") else None
        return table

    return storage.load(path, "q-table", build)
