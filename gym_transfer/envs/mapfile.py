"""Reading maps as people write and save them."""

import csv
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gym_transfer.envs.layout import MAX_SIDE, Cell, Layout
from gym_transfer.storage import PathLike

MAX_MAP_BYTES = 2**24
_LEGEND = "# wall, . or F floor, S start, G goal, H hole"


def read_layout(source: PathLike | Sequence[str]) -> Layout:
    """Read a map from its rows, from one string of several lines, or from a file.

    Cells may be separated by commas, semicolons, tabs or spaces, as a spreadsheet saves them.

    >>> read_layout(["s, ., #", "F, H, G"]).rows()
    ['..#', '.H.']
    """
    if isinstance(source, str) and "\n" in source:
        return _parse(source.splitlines(), "layout")
    if isinstance(source, str | os.PathLike):
        return _parse(_read_text(Path(source)).splitlines(), os.fspath(source))
    if not isinstance(source, Sequence | np.ndarray):
        raise TypeError(f"layout must be a list of rows or the path of a map file, got {source!r}")
    return _parse([row if isinstance(row, str) else ",".join(np.asarray(row).astype(str)) for row in source], "layout")


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(f"layout={str(path)!r} is not a file; pass the path of a map, or a list of rows")
    if (size := path.stat().st_size) > MAX_MAP_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, and a map file may have {MAX_MAP_BYTES:,}")
    data = path.read_bytes()
    # Maps are ASCII, so JSON's test tells UTF-8, -16 and -32 apart. A stray byte is reported with its position later.
    return data.decode(json.detect_encoding(data), errors="replace")


def _split(line: str) -> list[tuple[int, str]]:
    """The cells of a line, each with the column in which a text editor or a spreadsheet shows it."""
    line = line.replace("\0", "\ufffd")  # Python 3.10's csv module raises at NUL
    separator = next((mark for mark in ",;\t" if mark in line), ",")
    fields = [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    filled = [(column, field) for column, field in enumerate(fields, 1) if field]
    if len(filled) != 1 or (len(fields) > 1 and len(filled[0][1]) == 1):
        return filled
    text = filled[0][1]
    cells = list(enumerate(text, line.find(text) + 1))
    spaced = all(len(word) == 1 for word in text.split())
    return [cell for cell in cells if not cell[1].isspace()] if spaced else cells


def _parse(lines: Sequence[str], name: str) -> Layout:
    rows: list[list[str]] = []
    marks: dict[str, Cell] = {}
    first: list[tuple[int, str]] = []
    for number, line in enumerate(lines, 1):
        if not rows and line.strip().lower().startswith("sep="):  # Excel's hint
            continue
        if len(line) > 8 * MAX_SIDE or len(cells := _split(line.rstrip())) > MAX_SIDE:
            raise ValueError(f"{name}, line {number}: a map may have at most {MAX_SIDE} columns")
        if not cells:
            continue
        if len(rows) == MAX_SIDE:
            raise ValueError(f"{name}, line {number}: a map may have at most {MAX_SIDE} rows")
        first = first or cells
        for place, (column, text) in enumerate(cells):
            letter, where = text.upper(), f"{name}, line {number}, column {column}"
            if not text.isascii() or letter not in ("#", ".", "F", "S", "G", "H"):
                raise ValueError(f"{where}: {text[:20]!r} is no map cell; use {_LEGEND}")
            if letter in marks:
                raise ValueError(f"{where}: a second {letter}; a map has at most one start and one goal")
            if letter in "SG":
                marks[letter] = (len(rows), place)
        _check_alignment(line, cells, first, f"{name}, line {number}")
        rows.append([text.upper() for _, text in cells])
    if not rows:
        raise ValueError(f"{name} holds no map; write rows of {_LEGEND}")
    letters = np.array(rows)
    if np.isin(letters, ("#", "H")).sum() > letters.size - 2:
        raise ValueError(f"{name} needs at least two floor cells, for a start and a goal")
    return Layout(letters == "#", marks.get("S"), marks.get("G"), letters == "H")


def _check_alignment(line: str, cells: list[tuple[int, str]], first: list[tuple[int, str]], where: str) -> None:
    """Refuse a row in which a blank might stand for a cell."""
    columns = [column for column, _ in cells]
    wanted = [column for column, _ in first]
    if cells is first and any(mark in line.strip() for mark in ",;\t"):
        wanted = list(range(columns[0], columns[0] + len(columns)))
    for column, expected in zip(columns, wanted, strict=False):
        if column != expected:
            raise ValueError(f"{where}, column {min(expected, column)}: a cell is empty here or above; use {_LEGEND}")
    if len(cells) != len(first):
        raise ValueError(
            f"{where}, column {max(columns, wanted, key=len)[min(len(cells), len(first))]}: this row has {len(cells)} "
            f"cells and the first has {len(first)}; make all rows equally long"
        )
