"""The reader of a list of episodes."""

from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer.data import columns
from gym_transfer.data.readers.borders import take_out_time_limits
from gym_transfer.data.readers.episodes import Fields, StepRows, cut_into_episodes, differing_rows
from gym_transfer.data.readers.names import Names, by_role, role_of, say_what_is_left_out
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch


def _named(episode: Any, names: Names) -> Mapping[str, Any]:
    """Return an episode's columns by name. Of an object, only the attributes that have a role are read."""
    if isinstance(episode, Mapping):
        return episode
    if hasattr(episode, "columns"):  # a pandas frame
        return {name: episode[name] for name in episode.columns}
    if isinstance(episode, list) and episode and all(isinstance(step, Mapping) for step in episode):
        return {name: [step[name] for step in episode] for name in episode[0]}
    attributes = {name: getattr(episode, name) for name in dir(episode) if name != "index" and role_of(name, names)}
    if not attributes:
        raise TypeError(
            "an episode must be a dict of columns, such as observations and actions, or a list with such a dict for "
            f"each step, or an object with such attributes; got {episode!r:.200}"
        )
    return attributes


def _read(name: str, values: Any, space: gym.Space | None) -> Batch:
    if space is None:
        return columns.read_batch(name, values)
    return columns.read_recorded(name, values, space)


def _last_flag(name: str, values: Any) -> bool:
    """Only the last step can have ended an episode, which went on after the others."""
    return bool(values is not None and columns.read_flags(name, np.atleast_1d(values))[-1])


def _rows_of(given: dict[str, Any], observation_space: gym.Space | None, action_space: gym.Space | None) -> StepRows:
    actions = columns.read_batch("actions", given["actions"], action_space)
    seen = _read("observations", given["observations"], observation_space)
    n_steps = batches.length(actions)
    is_last = np.arange(n_steps) == n_steps - 1
    has_successor = np.ones(n_steps, dtype=bool)
    before = batches.select(seen, slice(n_steps))
    if "next_observations" in given:
        after = _read("next_observations", given["next_observations"], observation_space)
        columns.check_lengths({"observations": seen, "next_observations": after}, n_steps, "actions")
        is_break = differing_rows(batches.select(after, slice(-1)), batches.select(seen, slice(1, None)))
        if is_break.any():
            raise ValueError(f"row {is_break.argmax() + 1} of observations is not where the step before it has ended")
    elif batches.length(seen) == n_steps:
        after = batches.select(seen, np.minimum(np.arange(1, n_steps + 1), n_steps - 1))
        has_successor = ~is_last
    else:
        columns.check_lengths({"observations": seen}, n_steps + 1, "an episode of so many actions")
        after = batches.select(seen, slice(1, None))

    rewards = None if given.get("rewards") is None else columns.read_rewards(given["rewards"])
    columns.check_lengths({} if rewards is None else {"rewards": rewards}, n_steps, "actions")
    has_ended = _last_flag("terminated", given.get("terminated"))
    if "terminated" not in given:
        has_ended = _last_flag("dones", given.get("dones")) and not _last_flag("truncated", given.get("truncated"))
    return StepRows(
        before, actions, rewards, is_last & has_ended, after, is_last, has_successor, np.zeros_like(is_last)
    )


def read_episodes(
    episodes: Iterable[Any],
    observation_space: gym.Space | None,
    action_space: gym.Space | None,
    names: Names,
    source: str = "an episode",
) -> Fields:
    """Do the work of `Trajectories.from_episodes`."""
    if isinstance(episodes, Mapping | str) or not isinstance(episodes, Iterable):
        raise TypeError(f"episodes must be a list, got {episodes!r:.200}; for whole columns, use from_arrays")
    parts = []
    unknown: dict[str, None] = {}
    marks_limits = True
    for number, episode in enumerate(episodes):
        named = _named(episode, names)
        roles, others = by_role(named, names, source)
        unknown |= dict.fromkeys(others)
        marks_limits &= "truncated" in roles
        given = {role: named[name] for role, name in roles.items()}
        try:
            if batches.length(columns.read_batch("actions", given["actions"], action_space)):
                parts.append(_rows_of(given, observation_space, action_space))
        except ValueError as error:
            raise ValueError(f"in episode {number}, {error}") from None
    if not parts:
        raise ValueError("the episodes hold no step")
    if len({part.rewards is None for part in parts}) > 1:
        raise ValueError("some episodes have rewards and others have none")
    say_what_is_left_out(list(unknown), source)

    joined: dict[str, Any] = {}
    for name, first in vars(parts[0]).items():
        joined[name] = None if first is None else batches.concatenate([getattr(part, name) for part in parts])
    steps = StepRows(**joined)
    if action_space is not None:
        steps.actions = columns.conform_actions(steps.actions, action_space)
    if not marks_limits:
        take_out_time_limits(steps, may_hold_limits="terminated" not in roles or roles["terminated"] == "terminal")
    return cut_into_episodes(steps, observation_space, action_space)
