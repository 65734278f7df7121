"""Checking and storing Q-tables."""

import numpy as np
from numpy.typing import ArrayLike

from gym_transfer import storage
from gym_transfer.mdp import FiniteMDP


def as_table(q: ArrayLike, mdp: object = None) -> np.ndarray:
    """A checked float copy. ``-inf`` marks an unavailable action.

    If ``mdp`` is a `FiniteMDP` that ends in a terminal state and the table lacks just that row, it is added.
    """
    table = np.array(q, dtype=float, order="C")
    if table.ndim != 2 or not table.size:
        raise ValueError(f"q must have shape (states, actions), got {table.shape}")
    if (bad := np.isnan(table) | np.isposinf(table)).any():
        raise ValueError(
            f"q{np.argwhere(bad)[0].tolist()} is {table[bad][0]}; values must be finite, or -inf if unavailable"
        )
    if isinstance(mdp, FiniteMDP) and mdp.terminal[-1] and len(table) == mdp.n_states - 1:
        return np.pad(table, ((0, 1), (0, 0)))
    return table


def finite_table(q: np.ndarray) -> np.ndarray:
    """Replace each ``-inf`` by a value just below the rest of its row, so that it can be averaged and learned.

    >>> finite_table(np.array([[-np.inf, 2.0, 3.0], [-np.inf, -np.inf, -np.inf]])).round(6).tolist()
    [[2.0, 2.0, 3.0], [0.0, 0.0, 0.0]]
    """
    known = np.isfinite(q)
    lowest = np.min(q, axis=1, keepdims=True, where=known, initial=np.inf)
    return np.where(known, q, np.where(np.isfinite(lowest), np.nextafter(lowest, -np.inf), 0))


def save_q(path: storage.PathLike, q: ArrayLike) -> None:
    """Write a Q-table."""
    storage.save(path, "q-table", {}, {"q": as_table(q)})


def load_q(path: storage.PathLike) -> np.ndarray:
    """Read what `save_q` wrote."""
    return storage.load(path, "q-table", lambda _, arrays: as_table(arrays["q"]))
