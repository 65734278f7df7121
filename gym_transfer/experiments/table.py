"""A table for a paper, as Markdown, LaTeX or CSV."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gym_transfer import storage
from gym_transfer.experiments.estimates import Estimate
from gym_transfer.experiments.report import csv_text, markdown_table

_LATEX = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}


class TableEntry(NamedTuple):
    """An estimate, how to format it, and a ``remark`` that stands in its place unless it is finite."""

    estimate: Estimate
    spec: str = ".2f"
    remark: str = ""

    def __str__(self) -> str:
        if not math.isfinite(self.estimate.value):
            return self.remark or "undefined"
        value, low, high = (
            re.sub(r"^-(?=[0.]+$)", "", format(x, self.spec)) if math.isfinite(x) else "open" for x in self.estimate
        )
        return f"{value} [{low}, {high}]" + f" ({self.remark})" * bool(self.remark)

    def fields(self) -> list[Any]:
        """The value, its interval and the remark, with nothing for a number that there is not."""
        return [*(x if math.isfinite(x) else "" for x in self.estimate), self.remark]


def _latex(cell: object) -> str:
    text = " ".join(str(cell).split())
    text = re.sub(r"[\\~^<>|&%$#_{}]", lambda m: f"\\{_LATEX[m[0]]}{{}}" if m[0] in _LATEX else f"\\{m[0]}", text)
    if isinstance(cell, TableEntry):
        return re.sub(r"-(?=\d)", "$-$", text)
    return re.sub(r"^(?=[\[*])|(?<=-)(?=-)", "{}", text)  # or it would join the line break before it, or a dash


@dataclass(frozen=True)
class Table:
    """Results by method. It prints as Markdown. Names stay plain text in every form.

    Attributes:
        rows: For each method, its cells by column.
    """

    rows: Mapping[str, Mapping[str, TableEntry | str]]

    def _grid(self) -> list[list[Any]]:
        return [
            ["method", *next(iter(self.rows.values()))],
            *([name, *row.values()] for name, row in self.rows.items()),
        ]

    def markdown(self) -> str:
        """An aligned Markdown table."""
        header, *rows = self._grid()
        return markdown_table(header, rows)

    __str__ = markdown

    def latex(self) -> str:
        """A ``tabular`` for the booktabs package."""
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in self._grid())
        begin = rf"\begin{{tabular}}{{l{'r' * (len(self._grid()[0]) - 1)}}}"
        return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])

    def csv(self) -> str:
        """Unrounded numbers, with a column for each end of an interval and one for remarks."""
        header, *rows = self._grid()
        parts = ("", "_low", "_high", "_remark")
        names = [
            name + part
            for name, x in zip(header, rows[0], strict=True)
            for part in parts[: 4 if isinstance(x, TableEntry) else 1]
        ]
        return csv_text(
            [names, *([y for x in row for y in (x.fields() if isinstance(x, TableEntry) else [x])] for row in rows)]
        )

    def save(self, path: storage.PathLike) -> None:
        """Write the form that the path's ending names: ``.md``, ``.tex`` or ``.csv``."""
        forms = {".md": self.markdown, ".tex": self.latex, ".csv": self.csv}
        if (suffix := storage.as_path(path).suffix.lower()) not in forms:
            raise ValueError(f"path must end in .md, .tex or .csv, got {path!r}")
        storage.write_atomically(path, (forms[suffix]().rstrip("\n") + "\n").encode())
