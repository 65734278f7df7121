"""The reader of named arrays, whichever file or object they come from."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer.data import columns
from gym_transfer.data.readers.arrays import read_arrays
from gym_transfer.data.readers.episodes import Fields
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch

_OBSERVATIONS = ("observations", "observation", "obs", "states", "state", "s")

ROLES = {
    "observations": _OBSERVATIONS,
    "next_observations": (*(f"{word}_{name}" for word in ("next", "new") for name in _OBSERVATIONS), "obs2", "s2"),
    "actions": ("actions", "action", "acts", "act", "a"),
    "rewards": ("rewards", "reward", "rews", "rew", "r"),
    "terminated": ("terminated", "terminations", "termination", "terminals", "terminal", "is_terminal"),
    "truncated": ("truncated", "truncations", "truncation", "timeouts", "timeout"),
    "dones": ("dones", "done"),
    "is_last": ("episode_terminals", "is_last"),
    "is_first": ("episode_starts", "episode_start", "is_first"),
    "episode": ("episode", "episodes", "episode_id", "ep"),
    "indices": ("indices",),
    "ignored": ("episode_returns", "discrete_action", "version", "step", "timestep", "t", "index"),
}
"""What an array can stand for, and the names under which files hold it."""

Names = Mapping[str, str | None]
"""A user's own names, each with its role, or with None if it is to be left out."""


def plain(name: str) -> str:
    """Return a name in lower case, with underscores between its words."""
    return re.sub(r"[\s-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())).lower()


def role_of(name: str, names: Names) -> str | None:
    """Return what an array stands for, or None if that is not known."""
    if name not in names:
        return next((role for role, known in ROLES.items() if plain(name) in known), None)
    if names[name] is not None and names[name] not in ROLES:
        raise ValueError(f"names gives {name!r} the role {names[name]!r}, which is none of {', '.join(ROLES)}")
    return names[name] or "ignored"


def by_role(found: Iterable[str], names: Names, source: str) -> tuple[dict[str, str], list[str]]:
    """Return the name that has each role, and the names that are not understood."""
    found = list(found)
    missing = [name for name in names if name not in found]
    if missing:
        raise ValueError(f"names has {missing[0]!r}, but {source} holds only {', '.join(found[:20])}")
    roles: dict[str, str] = {}
    unknown = []
    for name in found:
        role = role_of(name, names)
        if role in roles:
            raise ValueError(f"{source} holds {roles[role]} and {name}, which both stand for {role}; keep one of them")
        if role is None:
            unknown.append(name)
        elif role != "ignored":
            roles[role] = name
    for role in ("observations", "actions"):
        if role not in roles:
            raise ValueError(
                f"{source} holds no {role}, but only {', '.join(found[:20])}; say which they are with names="
            )
    return roles, unknown


def say_what_is_left_out(unknown: list[str], source: str) -> None:
    """Name the arrays that are not understood."""
    if unknown:
        warnings.warn(
            f"{source} also holds {', '.join(unknown[:20])}, which is not understood and is left out. With names=, "
            "give each a role, or None",
            stacklevel=5,
        )


def read_named(
    found: Iterable[str],
    read: Callable[[str], Batch],
    source: str,
    names: Names,
    spaces: tuple[gym.Space | None, gym.Space | None],
) -> Fields:
    """Read the arrays of these names. ``read`` is called only for those that are needed."""
    roles, unknown = by_role(found, names, source)
    given = {role: read(name) for role, name in roles.items()}
    if not given.keys() & {"terminated", "dones"}:
        _refuse_unknown_flags(unknown, read, source)
    say_what_is_left_out(unknown, source)
    try:
        terminated, truncated, may_hold_limits = _flags(given, roles)
        steps = (given["observations"], given["actions"], given.get("rewards"), terminated, truncated)
        return read_arrays(
            *steps, given.get("next_observations"), *spaces, may_hold_limits=may_hold_limits, is_a_file=True
        )
    except ValueError as error:
        raise ValueError(f"in {source}, {error}") from None


def _refuse_unknown_flags(unknown: list[str], read: Callable[[str], Batch], source: str) -> None:
    """Without its endings, a task would be another one."""
    for name in unknown:
        try:
            flags = columns.read_flags(name, read(name))
        except (ValueError, TypeError):
            continue
        if 0 < flags.mean() <= 0.5:
            raise ValueError(
                f"{source} has no endings, but {name} looks like flags. Say what they are with names={{{name!r}: "
                "'terminated'}, or 'truncated', or None"
            )


def _last_rows(given: dict[str, Batch], roles: dict[str, str], n_steps: int) -> np.ndarray | None:
    """Return whether each row is its episode's last, if some array says so directly."""
    is_last = None
    if "is_last" in given:
        is_last = columns.read_flags(roles["is_last"], given["is_last"])
    elif "is_first" in given:
        is_last = np.append(columns.read_flags(roles["is_first"], given["is_first"])[1:], True)
    elif "episode" in given:
        labels = columns.read_batch(roles["episode"], given["episode"])
        is_last = np.append(labels[1:] != labels[:-1], True)
        if is_last.sum() > max(n_steps / 2, len(np.unique(labels))):
            raise ValueError(f"the rows of several episodes alternate; sort them by {roles['episode']}")
    elif "indices" in given:
        is_last = np.isin(np.arange(1, n_steps + 1), np.append(given["indices"], n_steps))
    if is_last is not None:
        columns.check_lengths({"the borders of the episodes": is_last}, n_steps, "actions")
    return is_last


def _flags(given: dict[str, Batch], roles: dict[str, str]) -> tuple[Any, Any, bool]:
    """Return ``terminated`` and ``truncated``, and whether the first may mark time limits too."""
    n_steps = batches.length(columns.read_batch("actions", given["actions"]))
    flags = {
        role: columns.read_flags(roles[role], given[role])
        for role in ("terminated", "truncated", "dones")
        if role in given
    }
    is_last = _last_rows(given, roles, n_steps)
    terminated, truncated, dones = (flags.get(role) for role in ("terminated", "truncated", "dones"))
    if "indices" in given and is_last is not None and terminated is not None:
        # The imitation library has a flag for each episode, and may raise it at a time limit.
        columns.check_lengths({roles["terminated"]: terminated}, int(is_last.sum()), "the list of episodes")
        of_rows = np.zeros(n_steps, dtype=bool)
        of_rows[is_last] = terminated
        return of_rows, is_last & ~of_rows, bool(terminated.all())

    columns.check_lengths({roles[role]: column for role, column in flags.items()}, n_steps, "actions")
    if terminated is not None and "rewards" not in given and len(flags) == 1 and is_last is None:
        lengths = np.diff(np.flatnonzero(terminated), prepend=-1)
        if len(lengths) and (lengths == lengths[0]).all() and terminated[-1]:  # OGBench, in which nothing ends
            return None, terminated, False
    may_hold_limits = terminated is None and truncated is None and dones is not None
    if dones is not None and terminated is not None:
        truncated = dones & ~terminated if truncated is None else truncated
    elif dones is not None:
        terminated = dones if truncated is None else dones & ~truncated
    if is_last is not None:
        # Some of d3rlpy's files raise the flag on the row before an episode's last too.
        terminated = None if terminated is None else terminated & is_last
        truncated = is_last if terminated is None else is_last & ~terminated
    return terminated, truncated, may_hold_limits
