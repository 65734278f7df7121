"""Opening any of our files, so that a configuration can name a path wherever an object is taken."""

import os
import pkgutil
from typing import Any, TypeVar

from gym_transfer import storage
from gym_transfer.worlds.registry import load_world

Value = TypeVar("Value")

# Each class is imported only when a file of its kind is opened, since some load PyTorch.
_CLASSES = {
    "cells": "CellGraph",
    "embedding": "Embedding",
    "graph": "TransitionGraph",
    "mdp": "FiniteMDP",
    "plan": "Plan",
    "q-table": "QTable",
    "trajectories": "Trajectories",
}


def load(path: storage.PathLike) -> Any:
    """Open a world, plan, table, graph, embedding, MDP or set of trajectories, whichever the file holds.

    What was made with a ``state_key`` of your own needs that again, so open it with its own class's ``load``.
    """
    kind = storage.kind_of(path)
    if kind == "plan-recipe":
        return pkgutil.resolve_name("gym_transfer.worlds.recipe:load_recipe")(path)
    if kind not in _CLASSES:
        return load_world(path)
    return pkgutil.resolve_name(f"gym_transfer:{_CLASSES[kind]}").load(path)


def opened(value: Value | storage.PathLike) -> Value:
    """Return what a path's file holds, and anything else as it is."""
    if isinstance(value, str | os.PathLike):
        return load(value)
    return value
