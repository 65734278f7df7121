"""Finding the avatar: the one thing on the grid whose moves the actions decide."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.rules.board import Board
from gym_transfer.worlds.rules.game import Controls
from gym_transfer.worlds.rules.learning.controls import Moves, find_controls, find_headings
from gym_transfer.worlds.rules.learning.records import Block
from gym_transfer.worlds.rules.scenes import DIRECTIONS, OUTSIDE, REACH, Avatar, find_avatar, hashed, mapped
from gym_transfer.worlds.rules.windows import PLACES

_STEPS_IN_THE_SAMPLE = 3000
_NEARLY_ALWAYS = 0.98
# The avatar draws on a channel if this share of its moves take a value along. A heading may well look like a blank.
_SHARE_OF_A_LOOK = 0.1
# So many steps that change the grid are enough to see that those changes are not local; or that no avatar is there.
_CHANGES_THAT_SHOW_A_VIEW = 20
_CHANGES_THAT_SHOW_NO_AVATAR = 300
_CELLS_OF_A_LOCAL_CHANGE = len(PLACES) // 3

_NO_WHOLE_GRID = (
    "A RuleWorld needs the whole level as a grid of symbols, with one avatar drawn in it. On MiniGrid, wrap the "
    "environment in FullView. For pictures or a partial view, use a LearnedWorld, or a WorldModel on one level"
)


class TooFewSteps(ValueError):
    """The avatar has not been seen to move yet."""


class _Sample(NamedTuple):
    """Steps of one size of level that did not end their episodes."""

    before: np.ndarray
    after: np.ndarray
    extras_before: np.ndarray
    extras_after: np.ndarray
    actions: np.ndarray


def discover(blocks: Sequence[Block], board: Board, n_actions: int) -> tuple[Avatar, Controls]:
    """Return the avatar, which watches nothing yet, and its controls.

    Raises:
        TooFewSteps: If more steps may yet show an avatar.
        ValueError: If the observations are not of a whole grid with one avatar.
    """
    samples = _samples(blocks, board)
    n_changed = np.concatenate([[], *((each.before != each.after).any(axis=3).sum(axis=(1, 2)) for each in samples)])
    n_changed = n_changed[n_changed > 0]
    if len(n_changed) >= _CHANGES_THAT_SHOW_A_VIEW and np.median(n_changed) > _CELLS_OF_A_LOCAL_CHANGE:
        raise ValueError(
            f"a step changes {np.median(n_changed):.0f} cells as a rule, as in a picture or in a view that moves with "
            f"the agent. {_NO_WHOLE_GRID}"
        )

    candidates = [(channel, symbols) for channel in range(board.n_channels) for symbols in _covers(samples, channel)]
    moves = {candidate: _moves(samples, *candidate) for candidate in candidates}
    candidates = [candidate for candidate in candidates if moves[candidate].has_moved.any()]
    if not candidates:
        if len(n_changed) >= _CHANGES_THAT_SHOW_NO_AVATAR:
            raise ValueError(f"no symbol is on the grid exactly once and moves in short steps. {_NO_WHOLE_GRID}")
        raise TooFewSteps("the avatar has not been seen to move yet; let an agent run, or fit more steps")
    channel, symbols = max(candidates, key=lambda candidate: _obedience(moves[candidate]))
    avatar = _describe(board, channel, symbols, moves[channel, symbols])
    return avatar, find_controls(moves[channel, symbols], avatar.headings, n_actions)


def _samples(blocks: Sequence[Block], board: Board) -> list[_Sample]:
    stride = 1 + sum(len(block.rows) for block in blocks) // _STEPS_IN_THE_SAMPLE
    samples = []
    for block in blocks:
        steps = np.flatnonzero(~block.endings & block.is_seen)[::stride]
        if len(steps):
            cells, extras = board.read(block.observations)
            rows = block.rows[steps]
            samples.append(_Sample(cells[rows], cells[rows + 1], extras[rows], extras[rows + 1], block.actions[steps]))
    return samples


def _covers(samples: list[_Sample], channel: int) -> Iterator[tuple[int, ...]]:
    """Yield each set of a channel's symbols of which exactly one is on the grid, nearly always."""
    layers = [np.concatenate([each.before[..., channel], each.after[..., channel]]) for each in samples]
    activity: Counter[int] = Counter()
    for layer in layers:
        before, after = np.split(layer, 2)
        is_changed = before != after
        activity.update(before[is_changed].tolist() + after[is_changed].tolist())

    presence = {}
    for symbol, _ in activity.most_common(32):
        counts = np.concatenate([np.count_nonzero(layer == symbol, axis=(1, 2)) for layer in layers])
        if np.mean(counts <= 1) >= _NEARLY_ALWAYS:
            presence[symbol] = counts > 0
    left = list(presence)
    while left:
        cover = [left[0]]
        is_covered = presence[left[0]].copy()
        for symbol in left[1:]:
            if not (presence[symbol] & is_covered).any():
                cover.append(symbol)
                is_covered |= presence[symbol]
        if is_covered.mean() >= _NEARLY_ALWAYS:
            yield tuple(cover)
        left = left[1:]


def _moves(samples: list[_Sample], channel: int, symbols: tuple[int, ...]) -> Moves:
    parts = []
    for sample in samples:
        start, has_start = find_avatar(sample.before, channel, symbols)
        end, has_end = find_avatar(sample.after, channel, symbols)
        at_start = (np.arange(len(start)), *start.T)
        at_end = (np.arange(len(end)), *end.T)
        moves = Moves(
            actions=sample.actions,
            steps=end - start,
            before=np.hstack([sample.before[at_start], sample.extras_before]),
            after=np.hstack([sample.after[at_end], sample.extras_after]),
            left_behind=sample.after[at_start],
            neighbours=_neighbours(sample.before, start),
        )
        is_local = has_start & has_end & (np.abs(moves.steps).sum(axis=1) <= REACH)
        parts.append([array[is_local] for array in moves])
    return Moves(*map(np.concatenate, zip(*parts, strict=True)))


def _neighbours(cells: np.ndarray, positions: np.ndarray) -> np.ndarray:
    beside = positions[:, None] + DIRECTIONS
    inside = beside.clip(0, np.array(cells.shape[1:3]) - 1)
    contents = cells[np.arange(len(cells))[:, None], inside[..., 0], inside[..., 1]]
    return np.where((beside == inside).all(axis=2), hashed(contents), OUTSIDE)


def _obedience(moves: Moves) -> float:
    """Return the mutual information between the actions and the moves. A monster's is near 0."""
    _, kinds = np.unique(moves.steps @ [2 * REACH + 1, 1], return_inverse=True)
    joint = np.zeros((moves.actions.max() + 1, kinds.max() + 1))
    np.add.at(joint, (moves.actions, kinds), 1 / len(kinds))
    independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    is_seen = joint > 0
    return float(np.sum(joint[is_seen] * np.log(joint[is_seen] / independent[is_seen])))


def _most_common(values: np.ndarray) -> int:
    return Counter(values.tolist()).most_common(1)[0][0]


def _describe(board: Board, channel: int, symbols: tuple[int, ...], moves: Moves) -> Avatar:
    """What the avatar usually leaves behind in a cell is taken to lie beneath it."""
    beneath = {}
    for each in range(board.n_channels):
        looks = moves.before[moves.has_moved, each]
        left = moves.left_behind[moves.has_moved, each]
        table = {look: _most_common(left[looks == look]) for look in np.unique(looks).tolist()}
        if np.mean(looks != mapped(looks, table, looks)) > _SHARE_OF_A_LOOK:
            seen = np.unique([moves.before[:, each], moves.after[:, each]]).tolist()
            beneath[each] = dict.fromkeys(seen, _most_common(left)) | table

    headings = find_headings(moves, [*beneath, *range(board.n_channels, moves.before.shape[1])])
    following = {}
    for each in beneath.keys() - headings.keys():
        seen = np.unique([moves.before[:, each], moves.after[:, each]])
        table = dict(zip(mapped(seen, beneath[each], seen).tolist(), seen.tolist(), strict=True))
        if len(table) == len(seen):
            following[each] = table
    return Avatar(board, channel, symbols, beneath, following, headings, np.zeros((0, board.n_channels), np.int16))
