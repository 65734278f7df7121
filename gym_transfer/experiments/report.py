"""Writing tables, figures and reports."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gym_transfer import storage


def markdown_table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    """An aligned Markdown table in which every cell stays plain text.

    >>> print(markdown_table(["name"], [["a|b"]]))
    | name |
    |------|
    | a\\|b |
    """
    special = re.compile(r"[\\|<>*`~$]|(?<=\])[(\[]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
    cells = [[special.sub(r"\\\g<0>", " ".join(str(cell).split())) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells]
    return "\n".join([lines[0], "|" + "|".join("-" * (width + 2) for width in widths) + "|", *lines[1:]])


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which a text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    safe = [[f"'{x}" if isinstance(x, str) and re.match(r"\s*[=+@-]|[\t\r]", x) else x for x in row] for row in rows]
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table, with floats rounded to six digits."""
    rounded = ([float(f"{x:.6g}") if isinstance(x, float) else x for x in row] for row in rows)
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
