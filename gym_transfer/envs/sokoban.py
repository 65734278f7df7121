"""Sokoban, with the text format and the rewards of Boxoban (Guez et al., 2018)."""

import os
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer.storage import PathLike

FLOOR, WALL, TARGET = range(3)
NOTHING, BOX, PLAYER = range(3)

_CELLS = {
    " ": (FLOOR, NOTHING),
    "#": (WALL, NOTHING),
    ".": (TARGET, NOTHING),
    "$": (FLOOR, BOX),
    "*": (TARGET, BOX),
    "@": (FLOOR, PLAYER),
    "+": (TARGET, PLAYER),
}
_OTHER_FLOORS = str.maketrans("-_\u00a0", "   ")
_MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
_STEP_REWARD = -0.1
_BOX_REWARD = 1.0
_WIN_REWARD = 10.0
_MOST_BYTES = 2**26
_LONGEST_SIDE = 256
_TILE = 16
_GROUND_COLOURS = np.array([(235, 230, 215), (90, 80, 75), (240, 150, 140)], dtype=np.uint8)
_THING_COLOURS = {BOX: (190, 130, 40), PLAYER: (40, 100, 200)}

_OUR_LEVELS = """
#######   #######   #######   #######   #######   #######
#     #   #.    #   #  #  #   #     #   # .   #   ###  .#
# $ . #   # $ # #   # $ $ #   # #$. #   # $#  #   #  $  #
#  @  #   #  @$ #   #. @ .#   # @$. #   #.$ @ #   # #$@ #
# .$  #   #    .#   #     #   #  #  #   # $ . #   # .$. #
#     #   #     #   ##   ##   #     #   #     #   #     #
#######   #######   #######   #######   #######   #######
"""


def _our_levels() -> list[np.ndarray]:
    rows = _OUR_LEVELS.strip().splitlines()
    return [_level([row[left : left + 7] for row in rows], "our levels") for left in range(0, len(rows[0]), 10)]


def _is_row(line: str) -> bool:
    """Titles and comments have letters or begin with a semicolon. Any other line with a wall in it is a row."""
    return "#" in line and not line.lstrip().startswith(";") and sum(map(str.isalpha, line)) < 3


def _level(rows: list[str], where: str) -> np.ndarray:
    rows = [row.translate(_OTHER_FLOORS).rstrip() for row in rows]
    width = max(map(len, rows))
    if max(width, len(rows)) > _LONGEST_SIDE:
        raise ValueError(f"{where} is {len(rows)} by {width}, and a level has at most {_LONGEST_SIDE} cells a side")
    unknown = sorted(set("".join(rows)) - _CELLS.keys())
    if unknown:
        raise ValueError(f"{where} has {unknown[0]!r}, which is none of Sokoban's characters, {''.join(_CELLS)!r}")
    cells = np.array([[_CELLS[letter] for letter in row.ljust(width, "#")] for row in rows], dtype=np.uint8)
    ground, things = cells.transpose(2, 0, 1)
    n_players, n_boxes, n_targets = (int(each.sum()) for each in (things == PLAYER, things == BOX, ground == TARGET))
    if n_players != 1:
        raise ValueError(f"{where} must have one player, @ or +, got {n_players}; an empty line parts two levels")
    if n_boxes != n_targets or not ((things == BOX) & (ground != TARGET)).any():
        raise ValueError(
            f"{where} needs as many boxes as targets, and a box that is on none; got {n_boxes} boxes and {n_targets} "
            "targets"
        )
    return cells


def read_levels(source: PathLike | Sequence[str]) -> list[np.ndarray]:
    """Read levels from a file, from one string of several lines, or from a list of rows or of such strings."""
    name = "levels"
    if isinstance(source, os.PathLike) or (isinstance(source, str) and "\n" not in source):
        name = os.fspath(source)
        path = Path(name).expanduser()
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"{name} is larger than {_MOST_BYTES:,} bytes; split it")
        try:
            source = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise ValueError(f"{name} is not UTF-8 text; save it as that") from error
    if not isinstance(source, str):
        if not np.iterable(source) or not all(isinstance(part, str) for part in source):
            raise TypeError(f"levels must be a path, a string or a list of strings, got {source!r:.200}")
        source = "\n".join(part + "\n" if "\n" in part else part for part in source)

    levels = []
    for is_level, run in groupby(enumerate(source.splitlines(), 1), lambda pair: _is_row(pair[1])):
        if is_level:
            numbers, rows = zip(*run, strict=True)
            levels.append(_level(list(rows), f"{name}, the level at line {numbers[0]},"))
    if not levels:
        raise ValueError(f"{name} holds no level; write rows of # for a wall, @ the player, $ a box and . a target")
    return levels


class SokobanEnv(gym.Env):
    """Push every box onto a target. Each reset draws a level, or takes ``options={"level": number}``.

    An observation has the shape (rows, columns, 2): the ground (floor, wall or target), and the thing on it (nothing,
    a box or the player). Smaller levels are filled up with walls. The actions are up, right, down and left. A step
    pays -0.1, a box onto a target 1 more, a box off one 1 less, and the last box a further 10.

    Args:
        levels: A file in Boxoban's format, its text, or a list of rows. The default is six small levels of our own.
        max_steps: The time limit.
        render_mode: ``"ansi"`` or ``"rgb_array"``.

    Attributes:
        levels: The first observation of each level.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self, levels: PathLike | Sequence[str] | None = None, max_steps: int = 120, render_mode: str | None = None
    ) -> None:
        found = _our_levels() if levels is None else read_levels(levels)
        rows, columns, _ = np.max([level.shape for level in found], axis=0)
        _checks.fits_in_memory(f"{len(found):,} levels", 2 * len(found) * int(rows * columns), "split the file")
        self.levels = np.zeros((len(found), rows, columns, 2), dtype=np.uint8)
        self.levels[..., 0] = WALL
        for padded, level in zip(self.levels, found, strict=True):
            padded[: len(level), : level.shape[1]] = level
        self.max_steps = _checks.integer("max_steps", max_steps, 1)
        self.render_mode = _checks.choice("render_mode", render_mode, [None, *self.metadata["render_modes"]])
        self.action_space = spaces.Discrete(4)
        self.observation_space = spaces.Box(0, 2, self.levels.shape[1:], np.uint8)
        self.observation_space.names = {  # type: ignore[attr-defined]
            "grid": {"ground": ["floor", "wall", "target"], "thing": ["nothing", "box", "player"]},
            "actions": ["up", "right", "down", "left"],
        }
        self.cells = self.levels[0].copy()
        self._n_steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        options = dict(options or {})
        number = options.pop("level", self.np_random.integers(len(self.levels)))
        if options:
            raise ValueError(f"Sokoban's only reset option is 'level', got {options!r}")
        number = _checks.integer("level", number, 0, len(self.levels) - 1)
        self.cells = self.levels[number].copy()
        self._n_steps = 0
        return self.cells.copy(), {"level": number}

    def _is_open(self, cell: tuple[int, int]) -> bool:
        is_inside = 0 <= cell[0] < self.cells.shape[0] and 0 <= cell[1] < self.cells.shape[1]
        return is_inside and self.cells[cell][0] != WALL

    def _n_loose_boxes(self) -> int:
        return int(np.count_nonzero((self.cells[..., 1] == BOX) & (self.cells[..., 0] != TARGET)))

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        down, right = _MOVES[_checks.action(action, len(_MOVES))]
        things = self.cells[..., 1]
        row, column = np.argwhere(things == PLAYER)[0].tolist()
        ahead = (row + down, column + right)
        beyond = (row + 2 * down, column + 2 * right)
        n_loose_before = self._n_loose_boxes()
        if self._is_open(ahead) and things[ahead] == BOX and self._is_open(beyond) and things[beyond] == NOTHING:
            things[beyond] = BOX
            things[ahead] = NOTHING
        if self._is_open(ahead) and things[ahead] == NOTHING:
            things[ahead] = PLAYER
            things[row, column] = NOTHING

        self._n_steps += 1
        n_loose = self._n_loose_boxes()
        is_won = n_loose == 0
        reward = _STEP_REWARD + _BOX_REWARD * (n_loose_before - n_loose) + _WIN_REWARD * is_won
        truncated = self._n_steps >= self.max_steps and not is_won
        return self.cells.copy(), reward, is_won, truncated, {"is_success": is_won}

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render() does nothing without a render_mode; pass one to gym.make")
            return None
        if self.render_mode == "ansi":
            letters = {cell: letter for letter, cell in _CELLS.items()}
            return "".join("".join(letters[tuple(cell)] for cell in row) + "\n" for row in self.cells.tolist())
        tiles = np.tile(_GROUND_COLOURS[self.cells[..., 0]][:, None, :, None], (1, _TILE, 1, _TILE, 1))
        for thing, colour in _THING_COLOURS.items():
            rows, columns = np.nonzero(self.cells[..., 1] == thing)
            tiles[rows, 3:-3, columns, 3:-3] = colour
        return tiles.reshape(_TILE * len(self.cells), -1, 3)
