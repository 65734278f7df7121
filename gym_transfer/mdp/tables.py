"""Fitting Q-tables to an MDP."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.mdp.qtable import Origin, QTable, checked_values


def table_of(mdp: FiniteMDP, values: ArrayLike, gamma: float | None) -> QTable:
    """The values as a table that knows its MDP."""
    table = QTable(np.asarray(values), gamma, codec=mdp.codec)
    if mdp.method != "observed":
        table.origin = Origin(mdp.fingerprint, mdp.extra_end)
    return table


def is_of_another_mdp(q: object, mdp: FiniteMDP) -> bool:
    """Whether ``q`` knows that it was made for another MDP. An estimate changes with each step, so it fits any."""
    if not isinstance(q, QTable) or q.origin is None or mdp.method == "observed":
        return False
    return q.origin.fingerprint != mdp.fingerprint


def check_rows(q: object, n_states: int, task: object = None) -> None:
    """Refuse a table that was made for an MDP of another size. Only an appended end may make up the difference."""
    if not isinstance(q, QTable) or q.origin is None or q.states is not None:
        return
    fewest_rows = n_states
    most_rows = n_states
    if isinstance(task, FiniteMDP) and task.extra_end:
        fewest_rows -= 1
    may_have_extra_end = q.origin.extra_end is None and not isinstance(task, FiniteMDP)
    if q.origin.extra_end or may_have_extra_end:
        most_rows += 1
    if not fewest_rows <= len(q) <= most_rows:
        raise ValueError(
            f"q is a table of another MDP: it has shape {q.shape}, where there are {n_states} states; "
            "transfer_q moves a table from its own MDP to another"
        )


def _numbered_space(task: FiniteMDP | gym.Env) -> Any:
    """The observations of a task whose states have no keys of their own."""
    if isinstance(task, gym.Env):
        return task.observation_space
    if task.codec.numbered:
        return task.codec.observation_space
    return spaces.Discrete(task.n_states)


def _aligned(q: QTable, task: FiniteMDP | gym.Env) -> np.ndarray:
    """The rows of a table with ``states``, in the task's order. A state that the table lacks gets zeros."""
    if isinstance(task, FiniteMDP) and task.keys is not None:
        rows = q.rows(task.keys)
    else:
        space = _numbered_space(task)
        observations = range(space.start, space.start + space.n)
        if q.observation_space == space:  # only a table of these very observations can put them through its state_key
            rows = q.locate(np.array(observations))
        else:
            rows = q.rows(observations)
    if (rows < 0).all():
        raise ValueError(f"q is a table of other states, such as {q.states and q.states[0]!r}; see transfer_q")
    return np.where(rows[:, None] < 0, 0.0, q[rows])


def as_table(q: ArrayLike, task: object = None) -> np.ndarray:
    """Return a checked float copy of a table, in which ``-inf`` marks an unavailable action.

    If a `QTable` names its states, its rows are put in the order of the ``task``'s states. If the task is a `FiniteMDP`
    whose last state is terminal, and the table lacks just that row, it is added.
    """
    if isinstance(task, FiniteMDP):
        check_rows(q, task.n_states, task)
    elif isinstance(task, gym.Env) and isinstance(task.observation_space, spaces.Discrete):
        check_rows(q, int(task.observation_space.n))
    if isinstance(q, QTable) and q.states is not None and isinstance(task, FiniteMDP | gym.Env):
        q = _aligned(q, task)
    table = checked_values(q)
    if isinstance(task, FiniteMDP) and task.terminal[-1] and len(table) == task.n_states - 1:
        return np.pad(table, ((0, 1), (0, 0)))
    return table


def finite_table(q: np.ndarray) -> np.ndarray:
    """Replace each ``-inf`` by a value just below the rest of its row, so that it can be averaged and learned.

    >>> finite_table(np.array([[-np.inf, 2.0, 3.0], [-np.inf, -np.inf, -np.inf]])).round(6).tolist()
    [[2.0, 2.0, 3.0], [0.0, 0.0, 0.0]]
    """
    known = np.isfinite(q)
    lowest = np.min(q, axis=1, keepdims=True, where=known, initial=np.inf)
    just_below = np.where(np.isfinite(lowest), np.nextafter(lowest, -np.inf), 0)
    return np.where(known, q, just_below)


def best_actions(q: np.ndarray) -> np.ndarray:
    """Return which known actions are best in each state. Values that differ only by rounding count as equal.

    >>> best_actions(np.array([[0.3, 0.1 + 0.2, 0.2], [-np.inf, -np.inf, -np.inf]])).tolist()
    [[True, True, False], [False, False, False]]
    """
    values = finite_table(q)
    top = values.max(axis=1, keepdims=True)
    return np.isfinite(q) & (values >= top - 1e-9 * np.abs(top))


def state_values(mdp: FiniteMDP, q: np.ndarray) -> np.ndarray:
    """The value of each state's best available action, and 0 where it has none."""
    return np.where(mdp.live, np.max(np.asarray(q), axis=1, where=mdp.action_mask, initial=-np.inf), 0)
