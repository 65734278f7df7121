"""The reader of CSV logs, which pandas parses."""

import csv
import re
import warnings
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from gym_transfer.data.readers.episodes import Fields
from gym_transfer.data.readers.names import ROLES, Names, plain, read_named, role_of

_SEPARATORS = ",;\t|"
_LINES_ABOVE_THE_HEADER = 50
_VECTORS = ("next_observations", "observations", "actions")
_FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_WRAPPING = re.compile(r"np\.\w+|array|tensor|dtype=[\w.]+|[\[\](),]")


def _split(column: str, names: Names) -> tuple[str, str] | None:
    """Return the role of a column such as ``next_state_3`` or ``obs.x``, and which entry of that vector it is."""
    role = role_of(column, names)
    if role is not None:
        return (role, "") if role in _VECTORS else None
    for role in _VECTORS:
        stems = "|".join(sorted(ROLES[role], key=len, reverse=True))
        match = re.fullmatch(rf"(?:{stems})(?:[_.\[/]|(?=\d))(.+?)\]?", plain(column))
        if match:
            return role, match[1]
    return None


def _header(path: Path, names: Names) -> tuple[int, str]:
    """Return the number of the line that names both observations and actions, and its separator."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file, _LINES_ABOVE_THE_HEADER))
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            found = {split[0] for cell in cells if (split := _split(cell.strip(), names))}
            if {"observations", "actions"} <= found:
                return number, separator
    first = next((line.strip() for line in lines if line.strip()), "")
    raise ValueError(
        f"{path} is no .npz or HDF5 file, and as CSV it has no header with columns such as state and action; it begins "
        f"with {first!r:.120}. Say which they are with names="
    )


def _frame(path: Path, names: Names) -> pd.DataFrame:
    """Return the rows that hold anything, by their line numbers."""
    try:
        n_above, separator = _header(path, names)
        options: Any = {"sep": separator, "skiprows": n_above, "encoding": "utf-8-sig", "skipinitialspace": True}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # a column with some text in it is named later
            warnings.simplefilter("error", pd.errors.ParserWarning)  # it would drop the cells beyond the header's
            frame = pd.read_csv(path, skip_blank_lines=False, index_col=False, on_bad_lines="error", **options)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is no .npz or HDF5 file, and no UTF-8 text; save a CSV log as UTF-8") from error
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise ValueError(f"{path} cannot be read as CSV: {str(error).strip()}") from None
    frame.index = frame.index + n_above + 2
    frame.columns = frame.columns.str.strip()
    frame.attrs["has_decimal_commas"] = separator != ","
    is_nameless = frame.columns.str.startswith("Unnamed: ")
    is_index = is_nameless & (np.arange(len(is_nameless)) == 0)
    for name, is_unused in zip(frame.columns[is_nameless], is_index[is_nameless], strict=True):
        if is_unused or frame[name].isna().all():
            del frame[name]
    if frame.iloc[:, 0].hasnans:  # an empty row has turned whole numbers into floats
        frame = frame.dropna(how="all")
        frame = frame.astype({name: np.int64 for name in frame.select_dtypes(float) if (frame[name] % 1 == 0).all()})
    return frame


def _are_numbers(words: list[str], count: int) -> bool:
    try:
        return np.array(words, dtype=float).size == count
    except ValueError:
        return False


def _numbers(frame: pd.DataFrame, name: str) -> np.ndarray:
    """Return a column's numbers, with a row for each line. A cell may hold a whole vector, as Python prints it."""
    column = frame[name]
    if column.isna().any():
        raise ValueError(f"line {column.index[column.isna()][0]} has no value for {name}")
    if column.dtype.kind in "biuf":
        return column.to_numpy()
    cells = column.astype(str).str.strip().str.lower().str.replace("\N{MINUS SIGN}", "-").replace(_FLAGS)
    if frame.attrs["has_decimal_commas"]:
        cells = cells.str.replace(r"^([-+]?\d+),(\d+(?:e[-+]?\d+)?)$", r"\1.\2", regex=True)
    # Without brackets, a comma may as well group thousands or mark decimals.
    is_unclear = cells.str.contains(r"^[^\[(]*,") | cells.str.contains(r"^[^\[(]*\d\s+\d{3}\b")
    is_unclear |= cells.str.fullmatch(r"\([^,\s]*\)")  # a spreadsheet's negative number
    rows = [_WRAPPING.sub(" ", cell).split() for cell in cells]
    try:
        if not is_unclear.any():
            numbers = np.array(rows, dtype=float)
            is_whole = not cells.str.contains(r"[.e]").any()
            return numbers.astype(np.int64) if is_whole and np.isfinite(numbers).all() else numbers
    except ValueError:
        is_unclear |= np.array([not _are_numbers(row, len(rows[0])) for row in rows])
    line = column.index[is_unclear][0]
    raise ValueError(f"line {line} has {column[line]!r:.100} for {name}, which is not a number, or as many as above it")


def read_csv(path: Path, names: Names, spaces: tuple[gym.Space | None, gym.Space | None]) -> Fields:
    """Read a log with a header, and then a row for each step."""
    frame = _frame(path, names)
    missing = [name for name in names if name not in frame]
    if missing:
        raise ValueError(f"names has {missing[0]!r}, but {path} has only the columns {', '.join(frame.columns[:20])}")
    if frame.empty:
        raise ValueError(f"{path} has a header, and no step")
    vectors: dict[str, list[tuple[str, str]]] = {}
    others = []
    for name in frame.columns:
        split = _split(name, names)
        if split is None:
            others.append(name)
        else:
            vectors.setdefault(split[0], []).append((split[1], name))
    ordered = _in_order(vectors, names, path)

    def read(name: str) -> Any:
        try:
            if name in ordered:
                parts = [_numbers(frame, column) for column in ordered[name]]
                return parts[0] if len(parts) == 1 else np.column_stack(parts)
            return frame[name].to_numpy() if role_of(name, names) == "episode" else _numbers(frame, name)
        except ValueError as error:
            raise ValueError(f"in {path}, {error}") from None

    return read_named(
        [*ordered, *others], read, str(path), {name: names[name] for name in others if name in names}, spaces
    )


def _in_order(vectors: dict[str, list[tuple[str, str]]], names: Names, path: Path) -> dict[str, list[str]]:
    """Return the columns of each vector. Numbered entries are sorted, and successors follow the observations."""
    ordered = {}
    for role, pairs in vectors.items():
        unnamed = [name for entry, name in pairs if not entry and name not in names]
        if unnamed and len(pairs) > 1:
            other = next(name for _, name in pairs if name != unnamed[0])
            raise ValueError(
                f"{path} has {unnamed[0]} and {other}, which both stand for {role}; leave one out with names="
            )
        if all(entry.isdecimal() for entry, _ in pairs):
            pairs.sort(key=lambda pair: int(pair[0]))
        ordered[role] = [name for _, name in pairs]
    entries = [[entry for entry, _ in vectors.get(role, [])] for role in ("observations", "next_observations")]
    if entries[1] and all(entries[0]) and all(entries[1]):
        if sorted(entries[0]) != sorted(entries[1]):
            raise ValueError(
                f"in {path}, the observations have the entries {entries[0]}, but their successors {entries[1]}"
            )
        ordered["next_observations"] = [dict(vectors["next_observations"])[entry] for entry in entries[0]]
    return ordered
