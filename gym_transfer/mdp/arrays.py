"""Reading users' dense and sparse arrays as a list of outcomes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

Matrix = ArrayLike | sparse.sparray | sparse.spmatrix

MAX_PAIRS = 50_000_000
"""The most state-action pairs that an MDP may have."""


class Outcomes(NamedTuple):
    """One entry for each possible outcome. ``pairs`` holds ``state * n_actions + action``."""

    pairs: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray


class DenseArrays(NamedTuple):
    """``P[s, a, s']`` and the expected ``R[s, a]``."""

    P: np.ndarray
    R: np.ndarray


def check_size(n_states: int, n_actions: int) -> None:
    """Refuse an MDP that is empty or past the limit."""
    if n_states < 1 or n_actions < 1 or n_states * n_actions > MAX_PAIRS:
        raise ValueError(
            f"an MDP needs 1 to {MAX_PAIRS:,} state-action pairs, got {n_states:,} states and {n_actions:,} actions"
        )


def _numeric(name: str, values: Any) -> Any:
    if sparse.issparse(values):
        return values
    if _is_sparse_list(values):
        raise ValueError(
            f"{name} is a list of sparse matrices; for one matrix per action use FiniteMDP.from_mdptoolbox"
        )
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be an array whose rows are equally long ({error})") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}")
    return array


def _is_sparse_list(values: Any) -> bool:
    is_object_array = isinstance(values, np.ndarray) and values.dtype == object
    return (isinstance(values, list | tuple) or is_object_array) and any(map(sparse.issparse, values))


def _flat(name: str, values: Any, shape: tuple[int, int]) -> sparse.csr_array:
    flat = sparse.csr_array(values.reshape(shape), dtype=float, copy=True)
    if not np.isfinite(flat.data).all():
        raise ValueError(f"{name} must be finite, got {flat.data[~np.isfinite(flat.data)][0]}; remove NaN and infinity")
    return flat


def _sizes(P: Any) -> tuple[int, int]:
    """The number of states and of actions."""
    if P.ndim == 3 and P.shape[0] == P.shape[2]:
        return P.shape[0], P.shape[1]
    if sparse.issparse(P) and P.ndim == 2:
        n_pairs, n_states = P.shape
        if n_states and n_pairs % n_states == 0:
            return n_states, n_pairs // n_states
    raise ValueError(
        f"P must have shape (states, actions, states), or (states * actions, states) if sparse, got {P.shape}; "
        "for action-first arrays use FiniteMDP.from_mdptoolbox"
    )


def read_arrays(P: Any, R: Any) -> tuple[int, int, Outcomes]:
    """Return the number of states and of actions, and the outcomes."""
    P = _numeric("P", P)
    R = _numeric("R", R)
    n_states, n_actions = _sizes(P)
    check_size(n_states, n_actions)
    flat_shape = (n_states * n_actions, n_states)
    pair_shape = (n_states, n_actions)
    full_shape = (n_states, n_actions, n_states)
    rewards_by_outcome = R.shape == full_shape or (sparse.issparse(R) and R.shape == flat_shape)
    if not rewards_by_outcome and R.shape != pair_shape:
        raise ValueError(f"R must have shape {pair_shape} or {full_shape} to go with P, got {R.shape}")

    entries = _flat("P", P, flat_shape).tocoo()
    if rewards_by_outcome:
        reward_table = _flat("R", R, flat_shape)
        reward_columns = entries.col
    else:
        reward_table = _flat("R", R, (n_states * n_actions, 1))
        reward_columns = np.zeros_like(entries.col)
    rewards = np.zeros(0)
    if entries.nnz:
        rewards = np.ravel(sparse.csr_matrix(reward_table)[entries.row, reward_columns])
    return n_states, n_actions, Outcomes(entries.row, entries.col, entries.data, rewards)


def _interleave(name: str, matrices: Any) -> sparse.csr_array:
    """Turn one (states, states) matrix for each action into one matrix with row ``state * n_actions + action``."""
    blocks = [_numeric(name, matrix) for matrix in matrices]
    shapes = {block.shape for block in blocks}
    if len(shapes) != 1 or blocks[0].ndim != 2 or blocks[0].shape[0] != blocks[0].shape[1]:
        raise ValueError(f"{name} must hold one (states, states) matrix for each action, got shapes {shapes}")
    check_size(blocks[0].shape[0], len(blocks))
    stacked = sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
    order = np.arange(stacked.shape[0]).reshape(len(blocks), -1).T.ravel()
    return stacked[order]


def state_first(P: Any, R: Any) -> tuple[Any, Any]:
    """Reorder pymdptoolbox's ``P[a][s, s']`` and ``R[s]``, ``R[s, a]`` or ``R[a][s, s']``."""
    transitions = _interleave("P", P)
    if _is_sparse_list(R) or (not sparse.issparse(R) and np.ndim(R) == 3):
        return transitions, _interleave("R", R)
    if np.ndim(R) == 1:
        return transitions, np.repeat(np.asarray(R)[:, None], len(P), axis=1)
    return transitions, R


def read_terminal(terminal: Any, n_states: int) -> np.ndarray:
    """A boolean mask from a mask or from a list of states."""
    if terminal is None:
        return np.zeros(n_states, dtype=bool)
    given = np.asarray(sorted(terminal) if isinstance(terminal, set) else terminal)
    if given.dtype == bool and given.shape == (n_states,):
        return given.copy()
    if not _lists_states(given, n_states):
        raise ValueError(
            f"terminal must be {n_states} booleans, or a list of distinct states below that, got {terminal!r}"
        )
    return np.isin(np.arange(n_states), given)


def _lists_states(values: np.ndarray, n_states: int) -> bool:
    if values.ndim != 1:
        return False
    if not values.size:
        return True
    if values.dtype.kind not in "iu" or values.min() < 0 or values.max() >= n_states:
        return False
    # With repeats, or with an entry for each state, zeros and ones could be meant as a mask.
    return len(np.unique(values)) == values.size and values.size != n_states
