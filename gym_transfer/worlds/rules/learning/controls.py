"""Finding whether the avatar has a heading, and which actions are the same but for their direction."""

from collections import Counter
from itertools import permutations
from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.rules.game import OWN_HEADING, Controls
from gym_transfer.worlds.rules.scenes import DIRECTIONS, REACH, mapped
from gym_transfer.worlds.rules.windows import from_grid

_SIDE = 2 * REACH + 1
# A heading must explain so many times as much as none, since the best of many orders gains a little by chance.
_LEAD_OF_A_HEADING = 1.1
# An action has a direction if it pulls that way by this share of the strongest action's pull.
_SHARE_OF_A_PULL = 0.4


class Moves(NamedTuple):
    """What some steps did to an avatar.

    Attributes:
        actions: The action of each.
        steps: How far it went along the rows and the columns.
        before: The variables of `Avatar` before the step.
        after: Those after it.
        left_behind: What its first cell then held.
        neighbours: The hash of the cell in each direction, before the step.
    """

    actions: np.ndarray
    steps: np.ndarray
    before: np.ndarray
    after: np.ndarray
    left_behind: np.ndarray
    neighbours: np.ndarray

    @property
    def has_moved(self) -> np.ndarray:
        """Whether it changed its cell."""
        return np.abs(self.steps).sum(axis=1) > 0


def _codes(steps: np.ndarray) -> np.ndarray:
    return (steps + REACH) @ [_SIDE, 1]


def _n_usual(actions: np.ndarray, codes: np.ndarray) -> int:
    """Return in how many steps an action had its most common result."""
    counts = np.bincount(actions * _SIDE**2 + codes, minlength=(actions.max(initial=0) + 1) * _SIDE**2)
    return int(counts.reshape(-1, _SIDE**2).max(axis=1).sum())


def _regularity(moves: Moves, before: np.ndarray, after: np.ndarray) -> float:
    """Return how alike an action's moves are, as seen from these headings, and how many of them go straight ahead."""
    moved = moves.has_moved
    seen = from_grid(moves.steps[moved], after[moved])
    n_ahead = np.count_nonzero((seen[:, 0] > 0) & (seen[:, 1] == 0))
    # Regular turns only break ties, where the avatar has not yet moved with each heading.
    turned = before != after
    n_regular_turns = _n_usual(moves.actions[turned], (after - before)[turned] % 4)
    return _n_usual(moves.actions[moved], _codes(seen)) + n_ahead / 2 + n_regular_turns / (4 * len(before))


def find_headings(moves: Moves, variables: list[int]) -> dict[int, dict[int, int]]:
    """Return those of the variables that tell the heading, each with the direction that its values stand for."""
    constant = [np.full(len(moves.actions), direction) for direction in range(4)]
    best = _LEAD_OF_A_HEADING * max(_regularity(moves, each, each) for each in constant)
    found = None
    for variable in variables:
        both = np.array([moves.before[:, variable], moves.after[:, variable]])
        values = np.unique(both).tolist()
        if len(values) not in (3, 4) or (both[0] == both[1]).all():
            continue
        for directions in permutations(range(4), len(values)):
            headings = mapped(both, dict(zip(values, directions, strict=True)), 0)
            regularity = _regularity(moves, *headings)
            if regularity > best:
                best = regularity
                found = headings.ravel().tolist()
    if found is None:
        return {}

    tables = {}
    for variable in variables:
        values = moves.before[:, variable].tolist() + moves.after[:, variable].tolist()
        pairs = set(zip(values, found, strict=True))
        if len(pairs) == len(set(values)) == len(set(found)):
            tables[variable] = dict(sorted(pairs))
    return tables


def _pulls(moves: Moves, n_actions: int) -> np.ndarray:
    """Return how much likelier each action is to move the avatar in each direction than in the opposite one.

    Only steps count in which that way was open, since walls and the agent's own habits would bias the rest.
    """
    went = (np.sign(moves.steps)[:, None] == DIRECTIONS).all(axis=2)
    entered = Counter(moves.neighbours[went].tolist())
    is_open = np.isin(moves.neighbours, [content for content, _ in entered.most_common(1)])
    taken = np.eye(n_actions)[moves.actions].T
    chances = (taken @ (went & is_open)) / (taken @ is_open + 1)
    return chances - np.roll(chances, 2, axis=1)


def find_controls(moves: Moves, headings: dict[int, dict[int, int]], n_actions: int) -> Controls:
    """Actions that move the avatar in a fixed direction share their rules. Each other one has a group of its own."""
    pulls = _pulls(moves, n_actions)
    has_direction = pulls.max(axis=1) > _SHARE_OF_A_PULL * pulls.max()
    actions = moves.actions[moves.has_moved]
    steps = moves.steps[moves.has_moved]
    for variable, table in list(headings.items())[:1]:
        turned = from_grid(steps, mapped(moves.before[moves.has_moved, variable], table, 0))
        if _n_usual(actions, _codes(turned)) >= _n_usual(actions, _codes(steps)):
            has_direction[:] = False

    directions = np.where(has_direction, pulls.argmax(axis=1), OWN_HEADING)
    n_earlier: Counter[int] = Counter()
    labels = []
    for action, direction in enumerate(directions.tolist()):
        labels.append(("own", action) if direction == OWN_HEADING else ("shared", n_earlier[direction]))
        n_earlier[direction] += 1
    distinct = list(dict.fromkeys(labels))
    return Controls(np.array([distinct.index(label) for label in labels]), directions)
