"""The reader of plain arrays: users' own logs, and the layouts of D4RL and OGBench."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer.data import columns
from gym_transfer.data.readers.episodes import (
    Fields,
    StepRows,
    breaks,
    cut_into_episodes,
    differing_rows,
    episode_lengths,
)
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch

# A pattern at the borders of episodes is taken for a mistake only if it holds at so many of them.
_FEWEST_BORDERS = 3


def read_arrays(
    observations: Any,
    actions: Any,
    rewards: Any,
    terminated: Any,
    truncated: Any,
    next_observations: Any,
    observation_space: gym.Space | None,
    action_space: gym.Space | None,
) -> Fields:
    """Do the work of `Trajectories.from_arrays`."""
    actions = _read_values("actions", actions, action_space)
    n_steps = batches.length(actions)
    if not n_steps:
        raise ValueError("actions is empty, so the data holds no step")
    observations = _read_values("observations", observations, observation_space)
    given: dict[str, Batch] = {}
    if rewards is not None:
        given["rewards"] = columns.read_rewards(rewards)
    if terminated is not None:
        given["terminated"] = columns.read_flags("terminated", terminated)
    if truncated is not None:
        given["truncated"] = columns.read_flags("truncated", truncated)
    if next_observations is not None:
        given["next_observations"] = _read_values("next_observations", next_observations, observation_space)
    columns.check_lengths(given, n_steps, "actions")

    steps = _step_rows(observations, actions, given)
    if truncated is None:
        _look_for_time_limits(steps)
    return cut_into_episodes(steps, observation_space, action_space)


def _read_values(name: str, values: Any, space: gym.Space | None) -> Batch:
    if space is not None:
        batches.check_stackable(space)
    batch = columns.read_batch(name, values, space)
    first_name = next(iter(batches.named_arrays(batch, name)))
    columns.check_lengths({name: batch}, batches.length(batch), first_name)
    if space is None:
        return batch
    return columns.conform(name, batch, space)


def _step_rows(observations: Batch, actions: Batch, given: dict[str, Batch]) -> StepRows:
    """Find the borders of the episodes, and the successors that are known."""
    n_steps = batches.length(actions)
    never = np.zeros(n_steps, dtype=bool)
    terminated = given.get("terminated", never)
    is_last = terminated | given.get("truncated", never)
    has_flags = "truncated" in given or is_last.any()
    is_last[-1] = True
    has_successor = ~never

    next_observations = given.get("next_observations")
    if next_observations is not None:
        columns.check_lengths({"observations": observations}, n_steps, "actions")
        _check_same_form(observations, next_observations)
        is_break = breaks(observations, next_observations)
        _refuse_recorded_resets(observations, next_observations, terminated, is_break)
        is_last |= is_break
    elif batches.length(observations) == n_steps + is_last.sum():  # each episode has its last observation too
        rows = np.arange(n_steps) + np.cumsum(is_last) - is_last
        next_observations = batches.select(observations, rows + 1)
        observations = batches.select(observations, rows)
    else:
        columns.check_lengths({"observations": observations}, n_steps, "actions")
        if not has_flags:
            raise ValueError(
                f"the borders of the episodes cannot be told: no row from 0 to {n_steps - 1} is marked in terminated, "
                "and there is neither truncated nor next_observations. Pass one of them; for one unbroken episode, "
                "pass truncated as all zeros"
            )
        has_successor = ~is_last
    rewards = given.get("rewards")
    return StepRows(observations, actions, rewards, terminated, next_observations, is_last, has_successor, never)


def _check_same_form(observations: Batch, next_observations: Batch) -> None:
    forms = []
    for batch in (observations, next_observations):
        arrays = batches.named_arrays(batch, "observations")
        forms.append({name: (array.shape[1:], array.dtype.kind == "U") for name, array in arrays.items()})
    if forms[0] != forms[1]:
        shapes = [{name: shape for name, (shape, _) in form.items()} for form in forms]
        raise ValueError(
            f"the rows of next_observations must be like those of observations, {shapes[0]}; got {shapes[1]}"
        )


def _refuse_recorded_resets(
    observations: Batch, next_observations: Batch, terminated: np.ndarray, is_break: np.ndarray
) -> None:
    """Refuse a log whose rows run on through every termination, as they do straight from a vector environment."""
    endings = np.flatnonzero(terminated[:-1])
    if len(endings) < _FEWEST_BORDERS or is_break[endings].any():
        return
    moved = differing_rows(batches.select(observations, endings), batches.select(next_observations, endings))
    if moved.any():
        raise ValueError(
            f"after every termination, the first in row {endings[0]}, the next row of observations equals that row of "
            "next_observations, so a step would join two episodes. Either the next row is a reset, as under "
            "Gymnasium's next-step autoreset, and must be dropped; or next_observations holds the next episode's "
            "start, and must be left out; or the agent went on, and the flags belong in truncated"
        )


def _likely_time_limits(steps: StepRows) -> np.ndarray:
    """Return the rows where ``terminated`` seems to mark a time limit, as OGBench's ``terminals`` do.

    A time limit shows as several longest episodes that end at a usual reward, and not all in the same place.
    """
    last_rows = np.flatnonzero(steps.is_last)
    lengths = episode_lengths(steps.is_last)
    suspects = last_rows[(lengths == lengths.max()) & steps.terminated[last_rows]]
    if steps.rewards is not None:
        going_on = steps.rewards[~steps.is_last]
        is_too_low = steps.rewards[suspects] < going_on.min(initial=np.inf)
        is_too_high = steps.rewards[suspects] > going_on.max(initial=-np.inf)
        suspects = suspects[~is_too_low & ~is_too_high]
    if len(suspects) >= _FEWEST_BORDERS:
        places = steps.observations if steps.next_observations is None else steps.next_observations
        if differing_rows(batches.select(places, suspects), batches.select(places, suspects[:1])).any():
            return suspects
    return suspects[:0]


def _look_for_time_limits(steps: StepRows) -> None:
    """Make up for a missing ``truncated`` as far as that can be done, and say how."""
    rows = _likely_time_limits(steps)
    if len(rows):
        steps.terminated[rows] = False
        warnings.warn(
            f"terminated marks the end of {len(rows):,} episodes of exactly {episode_lengths(steps.is_last).max():,} "
            f"rows, the first in row {rows[0]}, and none is longer. That looks like a time limit, so they are taken as "
            "cut off and not as endings. Pass truncated to decide it yourself; OGBench's terminals belong there",
            stacklevel=4,
        )
    elif steps.next_observations is None:
        warnings.warn(
            "the borders of the episodes are taken from terminated alone. If a time limit has cut any episode off, "
            "its last step is now joined to the next one's start; pass truncated, as all zeros if there was none",
            stacklevel=4,
        )
