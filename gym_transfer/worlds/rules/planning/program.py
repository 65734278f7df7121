"""Turning a game and a scene into the arrays that the kernel reads."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gym_transfer.worlds.rules.game import Game
from gym_transfer.worlds.rules.planning import kernel
from gym_transfer.worlds.rules.rule import touched_slots
from gym_transfer.worlds.rules.scenes import OUTSIDE, Scenes, hash_weights, hashed
from gym_transfer.worlds.rules.windows import OFFSETS, to_grid

# What fills more of a level than this is its floor or its walls.
_SHARE_OF_A_RARE_CONTENT = 0.1


def _starts(lists: Sequence[Sequence[Any]]) -> np.ndarray:
    return np.cumsum([0, *map(len, lists)])


def _rows(lists: Sequence[Sequence[Any]], *shape: int) -> np.ndarray:
    return np.array([row for rows in lists for row in rows], dtype=np.int64).reshape(-1, *shape)


@lru_cache(maxsize=8)
def program_of(game: Game, n_rows: int, n_columns: int) -> kernel.Program:
    """Return the rules for scenes whose cells have this shape."""
    window = game.window
    n_channels = window.cells.shape[1]
    in_cells = (OFFSETS @ [n_columns, 1])[:, :, None] * n_channels + np.arange(n_channels)
    after_cells = n_rows * n_columns * n_channels + np.arange(window.size - window.cells.size)
    addresses = np.hstack([in_cells.reshape(4, -1), np.tile(after_cells, (4, 1))])

    lists = [rules for pair in zip(game.effects, game.outcomes, strict=True) for rules in pair]
    rules = [rule for each in lists for rule in each]
    conditions = [rule.conditions for rule in rules]
    touched = [touched_slots(rule.writes, window) for rule in rules]
    writes = []
    moves = []
    turns = []
    for rule in rules:
        of_things = [write for write in rule.writes if write.slot < window.heading]
        writes.append([(*write, window.low[write.slot], window.high[write.slot]) for write in of_things])
        amounts = {write.slot: write.amount for write in rule.writes}
        move = np.array([amounts.get(slot, 0) for slot in window.move.tolist()])
        moves.append(to_grid(move, np.arange(4)) @ [n_columns, 1])
        turns.append(amounts.get(window.heading, -1))
    winning = game.winning_rules
    endings = [kernel.WINS if rule in winning else kernel.ENDS if rule.ends else kernel.GOES_ON for rule in rules]
    return kernel.Program(
        groups=game.controls.groups.astype(np.int64),
        directions=game.controls.directions.astype(np.int64),
        addresses=addresses,
        first_rules=_starts(lists),
        first_conditions=_starts(conditions),
        conditions=_rows(conditions, 4),
        first_writes=_starts(writes),
        writes=_rows(writes, 5),
        first_touched=_starts(touched),
        touched=_rows(touched),
        moves=_rows([moves], 4),
        turns=_rows([turns]),
        rewards=np.array([rule.reward for rule in rules], dtype=float),
        endings=_rows([endings]),
        watched=hashed(window.watched),
        channel_weights=hash_weights(n_channels),
        usual_reward=float(game.usual_reward),
        n_cell_slots=window.cells.size,
        heading_slot=window.heading,
        direction_slot=window.direction,
    )


def level_of(game: Game, scene: Scenes) -> kernel.Level:
    """Return the entries of one scene."""
    (window,) = game.window.read(scene, np.zeros(1, dtype=int))
    entries = np.concatenate([scene.cells.ravel(), window[game.window.cells.size :], scene.counts[0]])
    weights = np.zeros(len(entries), np.int64)
    n_hashed = scene.cells.size + scene.extras.size
    weights[:n_hashed] = hash_weights(n_hashed)

    contents = hashed(scene.cells).ravel()
    _, numbers, counts = np.unique(contents, return_inverse=True, return_counts=True)
    n_on_the_grid = np.count_nonzero(scene.cells[..., 0] != OUTSIDE)
    n_cells = len(contents)
    return kernel.Level(
        first=entries,
        before=entries.copy(),
        after=entries.copy(),
        weights=weights,
        is_rare=counts[numbers] <= max(1, _SHARE_OF_A_RARE_CONTENT * n_on_the_grid),
        written=np.empty(game.window.size + len(game.window.watched), np.int64),
        facts=np.empty(4 * n_cells + 1, np.int64),
        contents=np.empty(2 * n_cells, np.int64),
        tallies=np.empty(2 * n_cells, np.int64),
        n_cells=n_cells,
        n_extras=scene.extras.size,
    )


def empty_tree(level: kernel.Level, n_actions: int, limit: int, pruning: int, records: bool) -> kernel.Tree:
    """Return room for so many states. The system hands over only the memory that the search comes to use."""
    capacity = limit + n_actions
    table_size = 2 ** int(2 * capacity).bit_length()
    n_recorded = capacity if records else 0
    counters = np.zeros(9, np.int64)
    counters[[kernel.WIN_FROM, kernel.GAIN_FROM]] = -1
    return kernel.Tree(
        counters=counters,
        codes=np.empty(capacity, np.int64),
        parents=np.zeros(capacity, np.int32),
        actions=np.zeros(capacity, np.int16),
        gains=np.zeros(capacity, np.float64),
        state_table=np.zeros(table_size, np.int32),
        hashes=np.zeros(capacity, np.int64),
        first_differences=np.zeros(capacity + 1, np.int64),
        differences=np.empty((16 * capacity + n_actions * len(level.first), 2), np.int32),
        arrangement_table=np.zeros(table_size, np.int32),
        seen_pairs=np.zeros(0 if pruning == kernel.ALL_STATES else min(16 * table_size, 2**22), np.bool_),
        successors=np.full((n_recorded, n_actions), kernel.LEFT_OUT, np.int32),
        step_rewards=np.zeros((n_recorded, n_actions), np.float64),
    )
