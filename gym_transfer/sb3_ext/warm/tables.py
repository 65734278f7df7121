"""Finding the observation of a model behind each row of a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gym_transfer import _checks
from gym_transfer.mdp import QTable
from gym_transfer.mdp.tables import as_table, check_rows
from gym_transfer.sb3_view.layouts import own_layout
from gym_transfer.sb3_view.view import ModelView
from gym_transfer.states import Codec, KeyFunction, batches
from gym_transfer.states.batches import Batch
from gym_transfer.states.describe import MissingKey


class ObservedTable(NamedTuple):
    """The rows of a table that have an observation.

    Attributes:
        q: Their values.
        gamma: The table's discount, if it knows it.
        state_key: Its function from an observation to a state, if it has one.
        observations: One for each row.
        space: The space of those.
    """

    q: np.ndarray
    gamma: float | None
    state_key: KeyFunction | None
    observations: Batch
    space: gym.Space


def _may_differ_in_space(table: QTable, model: Any, observations: Sequence[Any] | None) -> bool:
    """Whether something else than the table's space can say which observation of the model each row is."""
    venv = model.get_env()
    is_renumbered = venv is not None and venv.has_attr("mdp")  # by DiscreteObservation
    is_of_an_export = table.origin is not None or isinstance(table.state_key, MissingKey)
    return observations is not None or is_renumbered or is_of_an_export


def _numbering_task(model: Any, space: spaces.Discrete) -> Any:
    """What says which state has which number: the MDP under `DiscreteObservation`, or else the space itself."""
    venv = model.get_env()
    if venv is not None and venv.has_attr("mdp"):
        return venv.get_attr("mdp", 0)[0]
    task: gym.Env = gym.Env()
    task.observation_space = space
    return task


def _observations_in(space: gym.Space, states: list[Any]) -> Batch | None:
    """Return the states as a batch in the space's own layout and dtype, or None if they are not all in it."""
    try:
        cast = [own_layout(state, space) for state in states]
    except (ValueError, TypeError, KeyError, IndexError):
        return None
    if not all(map(space.contains, cast)):
        return None
    return batches.stack(cast, space)


def _states_of(table: QTable, space: gym.Space) -> list[Any]:
    if isinstance(space, spaces.Discrete):
        return list(range(int(space.start), int(space.start + space.n)))
    if table.states is None:
        raise ValueError(f"a plain array fits Discrete observations only, not {space}; pass observations=, one a row")
    return [table.codec.observation_of(key, space) for key in table.states]


def observed_table(model: Any, q: ArrayLike, observations: Sequence[Any] | None) -> ObservedTable:
    """Return a table with its observations, or refuse one that does not fit the model."""
    table = QTable(q)
    actions = _checks.discrete_actions(model.action_space)
    view = ModelView(model)
    candidates = [level.space for level in view.readable]
    can_read = table.observation_space is not None and not isinstance(table.state_key, MissingKey)
    fitting = [space for space in candidates if can_read and table.codec.fits(space)]
    if fitting:
        candidates = fitting[:1]
    elif table.observation_space is None or _may_differ_in_space(table, model, observations):
        table.codec = Codec(states=table.states, examples=table.examples)
    else:
        raise ValueError(f"q is a table of {table.observation_space}, but the model observes {model.observation_space}")
    if table.shape[1] != actions.n:
        raise ValueError(f"q must have a column for each of the model's {actions.n} actions, got shape {table.shape}")

    # Without observations of its own, a table is one of single frames if the model stacks them.
    space = candidates[0] if fitting else view.frame.space
    states = _states_of(table, space) if observations is None else list(observations)
    if observations is None and isinstance(space, spaces.Discrete):
        check_rows(table, len(states))
        if table.states is not None:
            table = QTable(as_table(table, _numbering_task(model, space)), table.gamma)
    if len(table) - len(states) not in (0, 1):
        raise ValueError(
            f"q must have a row for each of the {len(states)} states, or one more, got shape {table.shape}"
        )

    for space in candidates:
        batch = _observations_in(space, states)
        if batch is not None:
            return ObservedTable(np.array(table[: len(states)]), table.gamma, table.state_key, batch, space)
    raise ValueError(
        f"the table's states cannot be read as observations of {candidates[0]}; pass observations=, one a row"
    )
