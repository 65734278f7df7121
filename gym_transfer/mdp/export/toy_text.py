"""All that is particular to Gymnasium's toy-text environments, and to others that keep a table as they do."""

from collections.abc import Callable
from typing import Any

from gymnasium import spaces

from gym_transfer.mdp.export.sandbox import ExportError


class NoModel(ExportError):
    """The environment has no table to read."""


def read_table(base: Any) -> tuple[range, Callable[[int, Any], list[Any]]]:
    """The states of a bare environment, and the function from a state and an action to their outcomes."""
    space = base.observation_space
    if not isinstance(getattr(base, "P", None), dict | list) or not isinstance(space, spaces.Discrete):
        raise NoModel(f"{type(base).__name__} has no table P[state][action] of outcomes")
    return range(space.start, space.start + space.n), lambda state, action: base.P[state][action]


def refuse_hidden_rules(base: Any) -> None:
    """Refuse what is known to escape both table and state, and may be too rare for any check to meet."""
    if getattr(base, "fickle_passenger", False):
        raise ExportError("Taxi's fickle passenger changes destination by a rule that neither P nor the state shows")
