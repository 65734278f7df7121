"""Recorded steps as pairs of windows, from which the rules are learned."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_transfer.worlds.rules.game import Controls
from gym_transfer.worlds.rules.learning.records import Block
from gym_transfer.worlds.rules.scenes import REACH, Avatar, hashed
from gym_transfer.worlds.rules.windows import AHEAD, PLACES, Window

_MOST_WATCHED = 16
_SHARE_OF_A_RESTLESS_GAME = 0.2


class Steps(NamedTuple):
    """One row for each step that began with the avatar in sight.

    Attributes:
        before: The window of its action.
        after: The same cells afterwards. The slots that no rule changes are as before.
        is_shown: Whether ``after`` shows all that happened to the avatar. If not, it means nothing.
        has_far_change: Whether a cell outside the window has changed.
        counts: The watched contents before the step.
        actions: Like `Block`'s, and so are the rest.
    """

    before: np.ndarray
    after: np.ndarray
    is_shown: np.ndarray
    has_far_change: np.ndarray
    counts: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    endings: np.ndarray
    is_present: np.ndarray

    def select(self, rows: Any) -> "Steps":
        """Return the steps in some rows."""
        return Steps(*(array[rows] for array in self))

    @property
    def is_changed(self) -> np.ndarray:
        """Whether anything is known to have happened in the window."""
        return self.is_shown & (self.before != self.after).any(axis=1)


def read_steps(blocks: Sequence[Block], avatar: Avatar, controls: Controls) -> Steps:
    """Return the steps of all blocks."""
    window = Window(avatar)
    parts = []
    for block in blocks:
        scenes = avatar.parse(block.observations)
        first = scenes.select(block.rows)
        second = scenes.select(block.rows + 1)
        directions = controls.directions_in(first, block.actions)
        before = window.read(first, directions)
        before[:, window.is_present] = block.is_present
        after = window.read(second, directions, around=first.positions)
        after[:, window.direction :] = before[:, window.direction :]

        is_near = np.abs(second.positions - first.positions).sum(axis=1) <= REACH
        is_shown = block.is_seen & second.is_valid & is_near
        n_changes = np.count_nonzero((first.cells != second.cells).reshape(len(before), -1), axis=1)
        has_far_change = n_changes > np.count_nonzero((before != after)[:, : window.cells.size], axis=1)
        recorded = (block.actions, block.rewards, block.endings, block.is_present)
        steps = Steps(before, after, is_shown, has_far_change, first.counts, *recorded)
        parts.append(steps.select(first.is_valid))
    return Steps(*map(np.concatenate, zip(*parts, strict=True)))


def dwindling_contents(steps: Steps, window: Window) -> np.ndarray:
    """Return the contents of which steps have most often left fewer in the level."""
    changed = steps.select(steps.is_shown & (steps.before != steps.after)[:, : window.cells.size].any(axis=1))
    contents = window.contents(changed.before)
    before = hashed(contents)
    after = hashed(window.contents(changed.after))
    rows, places = np.nonzero(before != after)
    gone = before[rows, places][:, None]
    is_fewer = (after[rows] == gone).sum(axis=1) < (before[rows] == gone).sum(axis=1)
    counts = Counter(map(tuple, contents[rows[is_fewer], places[is_fewer]].tolist()))
    most = [content for content, _ in counts.most_common(_MOST_WATCHED)]
    return np.array(most, dtype=np.int16).reshape(-1, window.cells.shape[1])


def is_restless(steps: Steps, window: Window) -> bool:
    """Whether things move by themselves: cells often change that are neither next to the avatar nor straight ahead."""
    aside = [
        place for place, (ahead, right) in enumerate(PLACES) if abs(ahead) + abs(right) > 1 and (right or ahead < 0)
    ]
    slots = window.cells[aside].ravel()
    has_changed_aside = steps.has_far_change | (steps.before[:, slots] != steps.after[:, slots]).any(axis=1)
    return bool(np.mean(has_changed_aside & ~steps.endings) > _SHARE_OF_A_RESTLESS_GAME)


def without_bystanders(steps: Steps, window: Window) -> Steps:
    """Return the steps as if only the cell ahead could change, for a game in which things move by themselves."""
    others = np.delete(window.cells, AHEAD, axis=0).ravel()
    after = steps.after.copy()
    after[:, others] = steps.before[:, others]
    return steps._replace(after=after)


def has_conflicts(steps: Steps) -> bool:
    """Whether an action has had different effects in the very same window."""
    shown = steps.select(steps.is_shown & ~steps.endings)
    situations = hashed(np.column_stack([shown.before, shown.actions]))
    results = situations + hashed(shown.after)
    return len(np.unique(results)) > len(np.unique(situations))
