"""Cutting rows of steps into episodes, for the readers of arrays and of replay buffers."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_transfer.data import columns
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch

Fields = dict[str, Any]
"""The arguments of `Trajectories`."""


class GivenRows(NamedTuple):
    """Where in the user's own arrays each row came from, so that an error at ``fit`` can point there."""

    observations: np.ndarray
    is_successor: np.ndarray
    actions: np.ndarray

    def name_observation(self, name: str, row: int) -> str:
        prefix = "next_" if self.is_successor[row] else ""
        return columns.plain_row_name(prefix + name, self.observations[row])

    def name_action(self, name: str, row: int) -> str:
        return columns.plain_row_name(name, self.actions[row])


@dataclass
class StepRows:
    """Checked columns with a row for each step, in the order of time.

    Attributes:
        next_observations: The successor of each row. If it is None, that is the next row.
        is_last: Whether an episode is known to stop after each row. The final row always counts as such.
        has_successor: Whether each row's successor is known. Only a last row may lack one.
        is_cut_in: Whether each row is the first that is left of an episode which began earlier.
    """

    observations: Batch
    actions: Batch
    rewards: np.ndarray | None
    terminated: np.ndarray
    next_observations: Batch | None
    is_last: np.ndarray
    has_successor: np.ndarray
    is_cut_in: np.ndarray


def differing_rows(first: Batch, second: Batch) -> np.ndarray:
    """Return whether two batches differ, for each row."""
    differences = batches.map_arrays(lambda a, b: (a != b).any(axis=tuple(range(1, a.ndim))), first, second)
    return np.logical_or.reduce(batches.arrays_of(differences))


def breaks(observations: Batch, next_observations: Batch) -> np.ndarray:
    """Return whether the next row fails to begin where each step has ended."""
    ends = batches.select(next_observations, slice(None, -1))
    beginnings = batches.select(observations, slice(1, None))
    return np.append(differing_rows(ends, beginnings), True)


def episode_lengths(is_last: np.ndarray) -> np.ndarray:
    """Return the number of rows in each episode."""
    return np.diff(np.flatnonzero(is_last), prepend=-1)


def cut_into_episodes(
    steps: StepRows, observation_space: gym.Space | None, action_space: gym.Space | None, is_ours: bool = False
) -> Fields:
    """Store each observation once. A step without a successor is kept only if it terminated.

    The user's arrays are copied. One that ``is_ours``, since we have read it from a file, need not be.
    """
    _say_what_happens_to_last_steps(steps)
    last_rows = np.flatnonzero(steps.is_last)
    n_rows = episode_lengths(steps.is_last)
    first_rows = last_rows - n_rows + 1
    is_step = steps.has_successor | steps.terminated
    keeps_last_step = is_step[last_rows]
    lengths = n_rows - ~keeps_last_step
    has_steps = lengths > 0

    # A last step that is left out leaves its observation as the episode's end. Any other needs one more row.
    repeats = np.ones(len(is_step), dtype=np.int8)
    repeats[last_rows[keeps_last_step]] = 2
    repeats[last_rows[~has_steps]] = 0
    given_rows = np.repeat(np.arange(len(is_step), dtype=np.uint32), repeats)
    observations = steps.observations
    if not is_ours or (repeats != 1).any():
        observations = batches.map_arrays(lambda array: array.take(given_rows, axis=0), observations)

    is_successor = np.zeros(len(given_rows), dtype=bool)
    if steps.next_observations is not None:
        end_rows = np.cumsum(lengths[has_steps] + 1) - 1
        is_successor[end_rows] = steps.has_successor[last_rows[has_steps]]
        ends = batches.select(steps.next_observations, given_rows[is_successor])
        observations = batches.map_arrays(lambda a, b: _with_rows(a, is_successor, b), observations, ends)

    end_is_seen = steps.has_successor[last_rows] | ~keeps_last_step
    knows_spaces = observation_space is not None and action_space is not None
    return {
        "observations": observations,
        "actions": batches.map_arrays(lambda array: array.compress(is_step, axis=0), steps.actions),
        "rewards": None if steps.rewards is None else steps.rewards[is_step],
        "terminated": steps.terminated[is_step],
        "lengths": lengths[has_steps],
        "begins_at_reset": ~steps.is_cut_in[first_rows[has_steps]],
        "end_is_seen": end_is_seen[has_steps],
        "goals": (None,) * int(has_steps.sum()),
        "observation_space": observation_space,
        "action_space": action_space,
        "given_rows": None
        if knows_spaces
        else GivenRows(given_rows, is_successor, np.flatnonzero(is_step).astype(np.uint32)),
    }


def _with_rows(array: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Write ``values`` into some rows, in a dtype that holds both."""
    array = array.astype(np.result_type(array, values), copy=False)
    array[rows] = values
    return array


def _say_what_happens_to_last_steps(steps: StepRows) -> None:
    kept = np.flatnonzero(~steps.has_successor & steps.terminated)
    if len(kept):
        warnings.warn(
            f"{len(kept):,} last steps terminated and have no successor, the first in row {kept[0]}. They are kept, "
            "with their rewards, as endings in an unknown state. So the states that they entered, such as the recorded "
            "goal, cannot be planned for; only the real next observations would tell them",
            stacklevel=5,
        )
    if steps.rewards is None:
        return
    is_dropped = ~steps.has_successor & ~steps.terminated
    stride = 1 + len(is_dropped) // 50_000
    usual_rewards = steps.rewards[::stride][steps.has_successor[::stride]]
    if is_dropped.any() and len(usual_rewards):
        may_have_won = np.flatnonzero(is_dropped & (steps.rewards > np.median(usual_rewards)))
        if len(may_have_won):
            warnings.warn(
                f"{len(may_have_won):,} last steps paid more than usual, the first in row {may_have_won[0]}, but did "
                "not terminate and have no successor. They are left out, and their rewards with them",
                stacklevel=5,
            )
