"""The reader of plain arrays: users' own logs, and the layouts of D4RL and OGBench."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer.data import columns
from gym_transfer.data.readers import borders
from gym_transfer.data.readers.episodes import (
    Fields,
    StepRows,
    breaks,
    cut_into_episodes,
)
from gym_transfer.data.readers.shifted import put_shifted_actions_right
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch


def read_arrays(
    observations: Any,
    actions: Any,
    rewards: Any,
    terminated: Any,
    truncated: Any,
    next_observations: Any,
    observation_space: gym.Space | None,
    action_space: gym.Space | None,
    *,
    may_hold_limits: bool = False,
    is_a_file: bool = False,
) -> Fields:
    """Do the work of `Trajectories.from_arrays`.

    ``may_hold_limits`` says that ``terminated`` is of a kind that marks time limits too. A file's ``truncated`` cannot
    be taken for its user's word, so resets that it misses are sought there too.
    """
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
    if steps.next_observations is None:
        if truncated is None or is_a_file:
            borders.cut_at_hidden_resets(steps)
        put_shifted_actions_right(steps)
    if truncated is None or may_hold_limits:
        borders.take_out_time_limits(steps, may_hold_limits)
    knows_no_limit = truncated is None and not may_hold_limits and not (steps.is_last & ~steps.terminated)[:-1].any()
    if knows_no_limit and steps.next_observations is None:
        warnings.warn(
            "the borders of the episodes are taken from terminated alone. No reset at a time limit shows in the "
            "observations, but a rare one may have been missed; pass truncated, as all zeros if there was none",
            stacklevel=3,
        )
    return cut_into_episodes(steps, observation_space, action_space, is_ours=is_a_file)


def _read_values(name: str, values: Any, space: gym.Space | None) -> Batch:
    if space is not None:
        batches.check_stackable(space)
    batch = columns.read_batch(name, values, space)
    first_name = next(iter(batches.named_arrays(batch, name)))
    columns.check_lengths({name: batch}, batches.length(batch), first_name)
    if space is None:
        return batch
    return columns.conform_actions(batch, space) if name == "actions" else columns.conform(name, batch, space)


def _step_rows(observations: Batch, actions: Batch, given: dict[str, Batch]) -> StepRows:
    """Find the borders of the episodes, and the successors that are known."""
    n_steps = batches.length(actions)
    never = np.zeros(n_steps, dtype=bool)
    next_observations = given.get("next_observations")
    is_break = None
    if next_observations is not None:
        columns.check_lengths({"observations": observations}, n_steps, "actions")
        _check_same_form(observations, next_observations)
        is_break = breaks(observations, next_observations)
    flags = {name: given.get(name, never) for name in ("terminated", "truncated")}
    if batches.length(observations) == n_steps:
        borders.put_late_flags_right(flags, observations, is_break)
    terminated = flags["terminated"].copy()
    is_last = terminated | flags["truncated"]
    has_flags = "truncated" in given or is_last.any()
    is_last[-1] = True
    has_successor = ~never

    if is_break is not None:
        borders.refuse_recorded_resets(observations, next_observations, terminated, is_break)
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
