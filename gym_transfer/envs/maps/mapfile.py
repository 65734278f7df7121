"""From a file, a text, rows or a matrix to a `Layout`."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_transfer.envs.layout import Layout
from gym_transfer.envs.maps.legends import USAGE, Alphabet, Legend, legends_for, read_legend
from gym_transfer.envs.maps.maptext import Row, check_size, from_fields, read_text
from gym_transfer.storage import PathLike

MAX_MAP_BYTES = 2**24
MapSource = PathLike | Sequence[Any] | ArrayLike

_D4RL_STRING = re.compile(r"[#.OSGH]+\\[#.OSGH\\]+", re.IGNORECASE)
_BLANKS = "if blanks are floor, pass legend={' ': '.'}"


def read_layout(source: MapSource, legend: Legend | None = None) -> Layout:
    """Read a map from its rows, from a matrix in which 1 is a wall, from one string of several lines, or from a file.

    Args:
        source: The map. In text, cells may be separated by commas, semicolons, tabs or spaces, under a title.
        legend: Another alphabet: its name, or a dict onto our characters.

    >>> read_layout(["s, ., #", "F, H, G"]).rows()
    ['..#', '.H.']
    >>> read_layout(["X X", "  X"], {"X": "#", " ": "."}).rows()
    ['#.#', '..#']
    """
    added = read_legend(legend)
    name = "layout"
    content: Any = source
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not _is_text(source)):
        name = os.fspath(source)
        content = _read_file(Path(name).expanduser())
    content = _as_text(content)
    if isinstance(content, str):
        rows, alphabet = read_text(content, name, added)
    else:
        rows, alphabet = _read_cells(content, name, added)

    letters = _letters(rows, alphabet, name)
    n_floor_cells = np.count_nonzero(~np.isin(letters, ("#", "H")))
    if n_floor_cells < 2:
        raise ValueError(
            f"{name} needs at least two floor cells, for a start and a goal; it is read as {alphabet.usage}"
        )
    return Layout(
        walls=letters == "#",
        start=np.argwhere(letters == "S"),
        goal=np.argwhere(letters == "G"),
        holes=letters == "H",
        either=np.argwhere(letters == "C"),
    )


def _letters(rows: list[Row], alphabet: Alphabet, name: str) -> np.ndarray:
    """Check the rows, and return them as an array of our own characters."""
    if not rows:
        raise ValueError(f"{name} holds no map; write rows of {USAGE}")
    check_size(name, len(rows), len(rows[0].cells))
    meanings = {cell: alphabet.meaning(cell) for cell in _distinct_cells(rows)}
    unknown = {cell for cell, meaning in meanings.items() if meaning is None}
    for row in rows:
        if not unknown.isdisjoint(row.cells):
            raise ValueError(_unknown_cell(row, rows, name, alphabet))
        _check_alignment(row, rows[0], f"{name}, line {row.number}")
    return np.array([[meanings[cell] for cell in row.cells] for row in rows])


def _distinct_cells(rows: list[Row]) -> set[str]:
    return set().union(*(row.cells for row in rows))


def _is_text(source: str) -> bool:
    return "\n" in source or bool(_D4RL_STRING.fullmatch(source))


def _read_file(path: Path) -> bytes | np.ndarray:
    if not os.path.isfile(path):
        raise FileNotFoundError(f"layout={str(path)[:200]!r} is not a file; pass the path of a map, or a list of rows")
    size = path.stat().st_size
    if size > MAX_MAP_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, and a map file may have {MAX_MAP_BYTES:,}")
    data = path.read_bytes()
    if data.startswith(b"PK\3\4"):
        raise ValueError(f"{path} is an archive or a workbook; save the map as text, CSV or .npy")
    if not data.startswith(np.lib.format.MAGIC_PREFIX):
        return data
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except Exception as error:  # a damaged header fails in many ways
        raise ValueError(f"{path} is no whole .npy file of numbers or text: {error}") from error


def _as_text(content: Any) -> Any:
    """Bytes, and lists of lines, as one string. Anything else stays as it is."""
    if isinstance(content, bytes):
        # JSON's test tells UTF-8, -16 and -32 apart. A stray byte is reported with its position later.
        return content.decode(json.detect_encoding(content), errors="replace")
    listed = isinstance(content, list | tuple) or getattr(content, "ndim", 0) == 1
    if listed and all(isinstance(row, str | bytes) for row in content):
        return "\n".join(_as_text(row).rstrip("\r\n") for row in content)
    return content


def _read_cells(matrix: Any, name: str, legend: dict[str, str]) -> tuple[list[Row], Alphabet]:
    if hasattr(matrix, "__array__"):
        matrix = np.asarray(matrix)
        if matrix.ndim != 2 and matrix.dtype != object:
            raise ValueError(f"{name} must have the shape (rows, columns), got {matrix.shape}")
    if not isinstance(matrix, Sequence | np.ndarray):
        raise TypeError(f"layout must be a list of rows, a matrix or the path of a map file, got {matrix!r}")
    check_size(name, len(matrix), 0)
    rows = []
    for number, row in enumerate(matrix, 1):
        if not isinstance(row, Sequence | np.ndarray):
            raise ValueError(f"{name}, line {number}: {row!r} is no row; pass a list of rows, each a list of cells")
        check_size(f"{name}, line {number}", 0, len(row))
        fields = _fields(row)
        rows.append(from_fields(number, ",".join(fields), fields, legend))
    return rows, Alphabet([row.cells for row in rows], legend)


def _fields(row: Any) -> list[str]:
    """The cells of a matrix's row, as text."""
    if isinstance(row, np.ndarray):
        row = row.tolist()
    elif isinstance(row, bytes):
        row = _as_text(row)
    return [_as_text(cell) if isinstance(cell, bytes) else str(cell) for cell in row]


def _unknown_cell(row: Row, rows: list[Row], name: str, alphabet: Alphabet) -> str:
    """The message for a row's first unknown cell, with the legend that would read it."""
    unknown = alphabet.unknown(row.cells)
    place = next(place for place, cell in enumerate(row.cells) if cell in unknown)
    cell = row.cells[place][:20]

    cells = _distinct_cells(rows)
    is_ragged = len({len(other.cells) for other in rows}) > 1
    if is_ragged and any(" " in other.text.strip() for other in rows):
        cells.add(" ")  # the spaces were taken for separators, but may be cells
    if cell == " ":
        ways = ["a legend such as {' ': '.'}"]
    else:
        ways = [f"legend={legend!r}" for legend in legends_for(cells)]
        ways.append(f"a legend such as {{{cell!r}: '#'}}")
    advice = f"use {alphabet.usage}, or pass {' or '.join(ways)}"
    return f"{name}, line {row.number}, column {row.columns[place]}: {cell!r} is no map cell; {advice}"


def _check_alignment(row: Row, first: Row, where: str) -> None:
    """Refuse a row in which a blank might stand for a cell."""
    if not row.cells:
        raise ValueError(f"{where}: a blank row inside the map; remove it, or keep one map to a file; {_BLANKS}")
    wanted = first.columns
    if row is first and len(wanted) > 1:  # the first row is held against even spacing, and the others against it
        step = 1 if row.delimited else int(np.diff(wanted).min())
        wanted = range(wanted[0], wanted[0] + step * len(wanted), step)
    for column, expected in zip(row.columns, wanted, strict=False):
        if column != expected:
            raise ValueError(f"{where}, column {min(expected, column)}: a cell is empty here or above; {_BLANKS}")
    if len(row.cells) != len(first.cells):
        longer_row = max(row.columns, wanted, key=len)
        column = longer_row[min(len(row.cells), len(first.cells))]
        raise ValueError(
            f"{where}, column {column}: this row has {len(row.cells)} cells and the first has {len(first.cells)}; "
            "make all rows equally long"
        )
