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
    listed = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.dtype == object)
    return listed and any(map(sparse.issparse, values))


def _flat(name: str, values: Any, shape: tuple[int, int]) -> sparse.csr_array:
    flat = sparse.csr_array(values.reshape(shape), dtype=float, copy=True)
    if not np.isfinite(flat.data).all():
        raise ValueError(f"{name} must be finite, got {flat.data[~np.isfinite(flat.data)][0]}; remove NaN and infinity")
    return flat


def read_arrays(P: Any, R: Any) -> tuple[int, int, Outcomes]:
    """Return the number of states and of actions, and the outcomes."""
    P, R = _numeric("P", P), _numeric("R", R)
    n = P.shape[-1] if P.ndim else 0
    if P.ndim == 3 and P.shape[0] == n:
        n_actions = P.shape[1]
    elif sparse.issparse(P) and P.ndim == 2 and n and P.shape[0] % n == 0:
        n_actions = P.shape[0] // n
    else:
        raise ValueError(
            f"P must have shape (states, actions, states), or (states * actions, states) if sparse, got {P.shape}; "
            "for action-first arrays use FiniteMDP.from_mdptoolbox"
        )
    check_size(n, n_actions)
    by_outcome = R.shape == (n, n_actions, n) or (sparse.issparse(R) and R.shape == (n * n_actions, n))
    if not by_outcome and R.shape != (n, n_actions):
        raise ValueError(f"R must have shape {(n, n_actions)} or {(n, n_actions, n)} to go with P, got {R.shape}")
    entries = _flat("P", P, (n * n_actions, n)).tocoo()
    table = sparse.csr_matrix(_flat("R", R, (n * n_actions, n if by_outcome else 1)))
    rewards = np.ravel(table[entries.row, entries.col * by_outcome]) if entries.nnz else np.zeros(0)
    return n, n_actions, Outcomes(entries.row, entries.col, entries.data, rewards)


def state_first(P: Any, R: Any) -> tuple[Any, Any]:
    """Reorder pymdptoolbox's ``P[a][s, s']`` and ``R[s]``, ``R[s, a]`` or ``R[a][s, s']``."""

    def interleave(name: str, matrices: Any) -> Any:
        blocks = [_numeric(name, matrix) for matrix in matrices]
        shapes = {block.shape for block in blocks}
        if len(shapes) != 1 or blocks[0].ndim != 2 or len(set(blocks[0].shape)) != 1:
            raise ValueError(f"{name} must hold one (states, states) matrix for each action, got shapes {shapes}")
        check_size(blocks[0].shape[0], len(blocks))
        stacked = sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
        return stacked[np.arange(stacked.shape[0]).reshape(len(blocks), -1).T.ravel()]

    flat = interleave("P", P)
    if _is_sparse_list(R) or (not sparse.issparse(R) and np.ndim(R) == 3):
        return flat, interleave("R", R)
    return flat, np.repeat(np.asarray(R)[:, None], len(P), axis=1) if np.ndim(R) == 1 else R


def read_terminal(terminal: Any, n_states: int) -> np.ndarray:
    """A boolean mask from a mask or from a list of states."""
    given = np.asarray(() if terminal is None else sorted(terminal) if isinstance(terminal, set) else terminal)
    if given.dtype == bool and given.shape == (n_states,):
        return given.copy()
    listed = given.ndim == 1 and (
        not given.size or (given.dtype.kind in "iu" and 0 <= given.min() <= given.max() < n_states)
    )
    if not listed or len(np.unique(given)) < given.size or given.size == n_states:  # zeros and ones could mean either
        raise ValueError(
            f"terminal must be {n_states} booleans, or a list of distinct states below that, got {terminal!r}"
        )
    return np.isin(np.arange(n_states), given)
