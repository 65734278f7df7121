"""Recorded steps between numbered states, the form from which counted worlds and embeddings count."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from gym_transfer.data.labels import label_rows
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.states import Codec, MiniGridKey, StateIndex, batches

UNSEEN = -1
"""The end of a step whose successor was not recorded."""


class NumberedSteps(NamedTuple):
    """The steps of a data set, between states that are numbered in order of first appearance.

    Attributes:
        keys: The key of each state.
        states: For each, what a recorder would have handed over first: an observation, or a hidden state's key.
        origins: The state that each step left.
        ends: The state that it entered, or `UNSEEN`.
    """

    keys: list[Hashable]
    states: list[Any]
    origins: np.ndarray
    ends: np.ndarray


def _hidden_states(data: Trajectories, codec: Codec) -> np.ndarray | None:
    """Return the keys that a live recorder would read from the environment, if it would read any."""
    if codec.state_key is None:
        return data.hidden_states.get("with_goal")
    if not isinstance(codec.state_key, MiniGridKey):
        return None
    if "without_goal" not in data.hidden_states:
        raise ValueError(
            "MiniGridKey reads the state from the environment, and this data holds observations alone. Record it with "
            "Trajectories.collect, under RecordStateKey(env, MiniGridKey()) in a vector environment; or record "
            "FullyObsWrapper's observations, and pass a state_key that reads them"
        )
    return data.hidden_states["without_goal"]


def number_steps(data: Trajectories, codec: Codec) -> NumberedSteps:
    """Number the states of data that is in the codec's spaces. Each distinct observation is keyed only once."""
    hidden = _hidden_states(data, codec)
    labels = label_rows(data.observations if hidden is None else hidden)
    index = StateIndex()
    states: list[Any] = []
    number_of_label = []
    for row in labels.first_rows.tolist():
        state = batches.value_at(data.observations, row) if hidden is None else hidden[row].tobytes()
        number = index.add(codec.key(state))
        if number == len(states):
            states.append(state)
        number_of_label.append(number)

    numbers = labels.of_row
    if len(states) < len(number_of_label):  # the state_key has lumped some together
        numbers = np.array(number_of_label)[numbers]
    rows = data.rows
    origins = numbers[rows]
    ends = numbers[1:][rows]
    ends[data.last_steps[~data.end_is_seen]] = UNSEEN
    return NumberedSteps(index.states, states, origins, ends)
