"""Writing tables, figures and reports."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gym_transfer import storage

_MARKDOWN_SYNTAX = re.compile(
    r"""
    [\\|<>*`~$]         # a character that always means something
    | (?<=\])[(\[]      # the second half of a link
    | &(?=\#?\w+;)      # an HTML entity
    | (?<![^\W_])_      # an underscore at a word's start ...
    | _(?![^\W_])       # ... or at its end
    """,
    re.VERBOSE,
)
_FORMULA_START = re.compile(r"\s*[=+@-]|[\t\r]")


def _escape_markdown(cell: object) -> str:
    one_line = " ".join(str(cell).split())
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line)


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA_START.match(cell):
        return f"'{cell}"
    return cell


def _rounded(cell: object) -> object:
    if isinstance(cell, float):
        return float(f"{cell:.6g}")
    return cell


def markdown_table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    """An aligned Markdown table in which every cell stays plain text.

    >>> print(markdown_table(["name"], [["a|b"]]))
    | name |
    |------|
    | a\\|b |
    """
    cells = [[_escape_markdown(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells]
    rule = "|" + "|".join("-" * (width + 2) for width in widths) + "|"
    lines.insert(1, rule)
    return "\n".join(lines)


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which a text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow(map(_escape_formula, row))
    return text.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table, with floats rounded to six digits."""
    rounded = [[_rounded(cell) for cell in row] for row in rows]
    storage.write_atomically(path, csv_text([header, *rounded]).encode())


def write_markdown(path: Path, blocks: Iterable[str]) -> None:
    """Write headings, paragraphs and tables."""
    storage.write_atomically(path, ("\n\n".join(blocks) + "\n").encode())


@contextmanager
def figure(path: Path, rows: int, columns: int, width: float = 4.5, height: float = 3.4) -> Iterator[Any]:
    """Yield a flat array of axes, each of the given size in inches, then save them. No window or pyplot is involved."""
    from matplotlib.figure import Figure

    canvas = Figure(figsize=(width * columns, height * rows), layout="constrained")
    yield canvas.subplots(rows, columns, squeeze=False).ravel()
    data = io.BytesIO()
    canvas.savefig(data, format=path.suffix[1:] or "png", dpi=110)
    storage.write_atomically(path, data.getvalue())
