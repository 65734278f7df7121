"""The situations in which an action is worth trying once, because a rule may hold there that holds nowhere else."""

from functools import lru_cache

import numpy as np

from gym_transfer.worlds.rules.game import Game
from gym_transfer.worlds.rules.scenes import hashed
from gym_transfer.worlds.rules.windows import AHEAD, BEYOND, HERE

LAST_RESORT = -1
"""The kind of `situations` that is sought only while no win is known, and once all others have been tried."""


def situations(game: Game, windows: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return the hashes of each action's situations, with a column for each kind, the most telling first."""
    window = game.window
    groups = game.controls.groups[actions]
    here, ahead, beyond = hashed(window.contents(windows)[:, [HERE, AHEAD, BEYOND]]).T
    moves, held = _what_matters(game)
    having = hashed(windows[:, held])
    task = windows[:, window.is_present]
    kinds = [
        (groups, ahead, task),
        (groups, ahead, having),
        (groups, ahead, beyond * moves[groups]),
        (groups, here, having),
        (groups, ahead, having + task + hashed(windows[:, window.census])),
    ]
    return hashed(np.array(kinds).transpose(2, 0, 1)) + np.arange(len(kinds))


@lru_cache(maxsize=4)
def _what_matters(game: Game) -> tuple[np.ndarray, list[int]]:
    """Return which groups of actions move the avatar, and the slots of what it can pick up and what can run out."""
    window = game.window
    written = [{write.slot for rule in rules for write in rule.writes} for rules in game.effects]
    moves = np.array([not slots.isdisjoint(window.move.tolist()) for slots in written])
    held = [slot for slot in window.extras.tolist() if any(slot in slots for slots in written)]
    return moves, held + window.census[game.plentiful].tolist()
