"""Guessing the steps out of a recorded goal, which no episode has taken because each ended there."""

import warnings

import numpy as np

from gym_transfer.mdp.assemble import Steps

_UNKNOWN = -1


class NoReverse(ValueError):
    """No action undoes a winning one."""


def steps_out_of_goals(steps: Steps, wins: np.ndarray, n_nodes: int, n_actions: int) -> Steps:
    """Return the reverse of each winning step, unless that action's outcome in the goal is known.

    An action's reverse is the one that has undone it in most of the places where it was tried. Under noise, each
    action counts by its likeliest outcome.
    """
    origins, actions = np.divmod(steps.pairs, n_actions)
    successors = np.full((n_nodes, n_actions), _UNKNOWN)
    by_weight = np.argsort(steps.weights, kind="stable")
    successors[origins[by_weight], actions[by_weight]] = steps.next_states[by_weight]  # the likeliest is written last

    if not wins.any():
        warnings.warn(
            "reversible=True changes nothing, since the present task has no recorded win. Data without rewards shows "
            "none, and new_task() forgets them",
            stacklevel=5,
        )
    moves = (steps.next_states != origins) & (steps.next_states == successors[origins, actions])
    rows = {}
    for action in np.unique(actions[wins & moves]).tolist():
        taken = moves & (actions == action)
        after_next = successors[steps.next_states[taken]]
        times_tried = np.count_nonzero(after_next != _UNKNOWN, axis=0)
        times_undone = np.count_nonzero(after_next == origins[taken, None], axis=0)
        reverse = int(times_undone.argmax())
        if 2 * times_undone[reverse] <= times_tried[reverse]:
            raise NoReverse(
                f"reversible=True needs an action that undoes each winning one, and none has undone action number "
                f"{action} in most places"
            )
        for origin, goal in zip(origins[taken & wins].tolist(), steps.next_states[taken & wins].tolist(), strict=True):
            if successors[goal, reverse] == _UNKNOWN:
                pair = goal * n_actions + reverse
                rows[pair] = (pair, origin, False, 1.0, 0.0)
    return Steps.from_rows(rows.values())
