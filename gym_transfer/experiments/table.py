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
        value, low, high = map(self._format, self.estimate)
        text = f"{value} [{low}, {high}]"
        if self.remark:
            text += f" ({self.remark})"
        return text

    def _format(self, number: float) -> str:
        if not math.isfinite(number):
            return "open"
        return re.sub(r"^-(?=[0.]+$)", "", format(number, self.spec))  # what rounds to zero has no sign

    def fields(self) -> list[Any]:
        """The value, its interval and the remark, with nothing for a number that there is not."""
        return [*(x if math.isfinite(x) else "" for x in self.estimate), self.remark]


def _escape_latex(match: re.Match[str]) -> str:
    character = match[0]
    if character in _LATEX:
        return f"\\{_LATEX[character]}{{}}"
    return f"\\{character}"


def _latex(cell: object) -> str:
    text = " ".join(str(cell).split())
    text = re.sub(r"[\\~^<>|&%$#_{}]", _escape_latex, text)
    if isinstance(cell, TableEntry):
        return re.sub(r"-(?=\d)", "$-$", text)
    # Empty braces keep a leading [ or * from joining the line break before it, and two hyphens from making a dash.
    return re.sub(r"^(?=[\[*])|(?<=-)(?=-)", "{}", text)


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
        names = []
        for name, cell in zip(header, rows[0], strict=True):
            names.append(name)
            if isinstance(cell, TableEntry):
                names += [f"{name}_low", f"{name}_high", f"{name}_remark"]
        lines = [names]
        for row in rows:
            fields = []
            for cell in row:
                fields += cell.fields() if isinstance(cell, TableEntry) else [cell]
            lines.append(fields)
        return csv_text(lines)

    def save(self, path: storage.PathLike) -> None:
        """Write the form that the path's ending names: ``.md``, ``.tex`` or ``.csv``."""
        forms = {".md": self.markdown, ".tex": self.latex, ".csv": self.csv}
        suffix = storage.as_path(path).suffix.lower()
        if suffix not in forms:
            raise ValueError(f"path must end in .md, .tex or .csv, got {path!r}")
        storage.write_atomically(path, (forms[suffix]().rstrip("\n") + "\n").encode())
