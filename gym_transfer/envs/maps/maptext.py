"""Finding a map's cells in text, among separators, titles and a spreadsheet's labels.

``taken`` holds the characters to which a legend has given a meaning. Those are cells, and never separators.
"""

import csv
import re
import warnings
from collections.abc import Container, Sequence
from itertools import pairwise
from typing import NamedTuple

from gym_transfer.envs.layout import MAX_SIDE
from gym_transfer.envs.maps.legends import NAMED, Alphabet, legends_for, plain

_SEPARATORS = ",;\t"
_MOST_LINES = 4 * MAX_SIDE
_LONGEST_LINE = 32 * MAX_SIDE
_MOST_TITLE_LINES = 32
_WITHOUT_LABELS = "Write the map without separators, or with the letters . and # for its cells, and with no labels"
_MOVINGAI = re.compile(r"\s*type\s+\w+\s+height\s+(\d{1,9})\s+width\s+(\d{1,9})\s+map[ \t]*\n", re.IGNORECASE)
_SIZE = re.compile(r"\s*(\d{1,9})\s*[,;x\s]\s*(\d{1,9})[\s,;]*")


class Row(NamedTuple):
    """A line's cells, each with the column in which a text editor or a spreadsheet shows it."""

    number: int
    text: str
    columns: Sequence[int]
    cells: Sequence[str]
    delimited: bool = False


def check_size(name: str, rows: int, columns: int) -> None:
    """Refuse a map past the limit."""
    if columns > MAX_SIDE:
        raise ValueError(f"{name}: a map may have at most {MAX_SIDE} columns")
    if rows > MAX_SIDE:
        raise ValueError(f"{name}: a map may have at most {MAX_SIDE} rows")


def _letters(number: int, line: str, text: str) -> Row:
    """The cells of text that has no separator but, perhaps, spaces."""
    first = line.find(text) + 1
    words = text.split()
    if all(len(word) == 1 for word in words):
        return Row(number, line, [place for place, mark in enumerate(text, first) if not mark.isspace()], words)
    if all(len(word) == 1 or plain(word) != word for word in set(words)):  # as NumPy prints numbers
        return Row(number, line, range(1, len(words) + 1), words)
    return Row(number, line, range(first, first + len(text)), text)


def from_fields(number: int, line: str, fields: Sequence[str], taken: Container[str]) -> Row:
    """A row from its fields. An empty one is a cell only if the space is among the characters ``taken`` by a legend."""
    if " " in taken:
        cells = fields[0] if len(fields) == 1 else [field.strip() or " " for field in fields]
        return Row(number, line, range(1, len(cells) + 1), cells, len(fields) > 1)
    columns = [column for column, field in enumerate(fields, 1) if field.strip()]
    cells = [fields[column - 1].strip() for column in columns]
    if len(cells) == 1 and (len(fields) == 1 or len(plain(cells[0])) > 1):
        return _letters(number, line, cells[0])
    return Row(number, line, columns, cells, len(fields) > 1)


def _split(number: int, line: str, taken: Container[str]) -> Row:
    line = line.replace("\0", "\ufffd")  # Python 3.10's csv module raises at NUL
    separator = next((mark for mark in _SEPARATORS if mark in line and mark not in taken), None)
    spaces_are_cells = " " in taken
    is_quoted = '"' in line and '"' not in taken and not spaces_are_cells
    if separator is None and not is_quoted:
        return from_fields(number, line, [line], taken)
    delimiter = separator or "\f"  # no line holds a form feed, so this only takes the quotes off
    text = line if spaces_are_cells else line.rstrip(" ")
    fields = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return from_fields(number, line, fields, taken)


def _as_lines(text: str, taken: Container[str]) -> str:
    """The text with one row on each line, if it is D4RL's one string or a printed list of lists."""
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "`" not in taken:  # as pasted out of Markdown
        text = re.sub(r"^```\w*$", "", text, flags=re.MULTILINE)
    if "\\" not in taken and "\n" not in text.strip():
        text = text.replace("\\\\", "\n").replace("\\", "\n")
    if "[" not in taken and re.match(r"\s*\[\s*\[", text):
        text = "\n".join(map(_without_brackets, text.split("]", _MOST_LINES)))
    return text


def _without_brackets(row: str) -> str:
    """A row of a printed list of lists, as a line of CSV."""
    row = row.replace("[", "").replace("'", '"')
    return " ".join(row.split()).strip(", ")


def _rows(text: str, name: str, taken: Container[str]) -> list[Row]:
    """The rows from the first line that is not blank to the last."""
    blank = "\n"
    if " " not in taken:
        blank += " " + "".join(mark for mark in _SEPARATORS if mark not in taken)
    first_mark = len(text) - len(text.lstrip(blank))
    begin = text.rfind("\n", 0, first_mark) + 1
    end = (text + "\n").find("\n", len(text.rstrip(blank)))
    lines = text[begin:end].splitlines()
    if len(lines) > _MOST_LINES:
        check_size(name, len(lines), 0)

    rows = []
    n_filled = 0
    first_number = text.count("\n", 0, begin) + 1
    for number, line in enumerate(lines, first_number):
        where = f"{name}, line {number}"
        if len(line) > _LONGEST_LINE:
            check_size(where, 0, len(line))
        row = _split(number, line, taken)
        rows.append(row)
        if row.cells:
            n_filled += 1
        # A map that is far too large is refused early, with room left for a title and a column of labels.
        check_size(where, n_filled - _MOST_TITLE_LINES, len(row.cells) - 1)
    return rows


def _passes_for_row(row: Row, last: Row, alphabet: Alphabet) -> bool:
    """Whether a line is as wide as the map, and at least half of its cells mean something."""
    is_spaced = not row.delimited and len(last.text.split()) == len(last.cells)
    cells = row.text.split() if is_spaced else row.cells
    filled = [cell for cell in cells if cell != " "]
    n_unknown = sum(alphabet.meaning(cell) is None for cell in filled)
    return len(cells) == len(last.cells) and 2 * n_unknown <= len(filled)


def _is_title(row: Row, last: Row, alphabet: Alphabet) -> bool:
    """Whether a line is words, and not a row with a slip in it or in another alphabet."""
    unknown = alphabet.unknown(row.cells) - {" "}
    if not unknown or legends_for(row.cells):
        return False
    if row.text.lower().startswith("sep="):
        return True
    if _passes_for_row(row, last, alphabet):
        return False
    n_unknown_letters = sum(mark.isalnum() for mark in set("".join(unknown)))
    if n_unknown_letters >= 3:
        return True
    has_other_width = len(row.cells) != len(last.cells) and len(row.text.rstrip()) != len(last.text.rstrip())
    n_unknown = sum(cell in unknown for cell in row.cells)
    n_filled = sum(cell != " " for cell in row.cells)
    return has_other_width and 2 * n_unknown >= n_filled


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether the cells count up from 0 or from 1."""
    return any(list(cells) == [str(first + place) for place in range(len(cells))] for first in (0, 1))


def _without_index(rows: list[Row], name: str, alphabet: Alphabet, cornered: bool) -> list[Row]:
    """Drop a first column that numbers the rows, as pandas writes one.

    ``cornered`` says that a header with an empty first cell stands above it, which proves that it is one.
    """
    filled = [row for row in rows if row.cells]
    labels = [row.cells[0] for row in filled]
    is_delimited = all(row.delimited and len(row.cells) > 1 for row in filled)
    if not (is_delimited and _counts_up(labels)):
        return rows
    if not cornered and not alphabet.unknown(labels):
        if labels in (["0"], ["0", "1"]):  # from three rows on, the numbers are no cells, and so give themselves away
            raise ValueError(
                f"{name}: the first column counts the rows, so it may be cells or pandas' index. {_WITHOUT_LABELS}"
            )
        return rows

    rows = [row._replace(columns=row.columns[1:], cells=row.cells[1:]) for row in rows]
    has_whole_rows_in_a_cell = all(len(row.cells) == 1 and len(plain(row.cells[0])) > 1 for row in rows)
    if has_whole_rows_in_a_cell:
        return [Row(row.number, row.text, range(1, len(row.cells[0]) + 1), row.cells[0]) for row in rows]
    return rows


def _may_number_columns(cells: Sequence[str], last: Row) -> bool:
    """Whether the cells count the map's columns, perhaps but for a first column of row labels."""
    has_right_length = len(last.cells) - len(cells) in (0, 1)
    return bool(cells) and last.delimited and has_right_length and _counts_up(cells)


def _without_heading(rows: list[Row], name: str, alphabet: Alphabet) -> tuple[list[Row], tuple[int, int] | None]:
    """The rows below any title, size and column numbers, and the size if one is stated."""
    size = None
    cornered = False
    last = rows[-1]
    top = 0
    for top, row in enumerate(rows):  # noqa: B007
        filled = [cell for cell in row.cells if cell != " "]
        is_blank_row_of_map = not filled and len(row.cells) == len(last.cells)
        if row is last or is_blank_row_of_map:
            break
        if _may_number_columns(filled, last):
            cornered = row.columns[0] > last.columns[0] or row.cells[0] == " "
            if cornered or alphabet.unknown(filled):
                continue
            if filled == ["0", "1"]:
                raise ValueError(f"{name}, line {row.number}: '0,1' may be a row or pandas' header. {_WITHOUT_LABELS}")
        stated = _SIZE.fullmatch(row.text)
        if stated and alphabet.unknown(stated.groups()):
            size = (int(stated[1]), int(stated[2]))
        elif filled and not _is_title(row, last, alphabet):
            break
    return _without_index(rows[top:], name, alphabet, cornered), size


def _without_blank_lines(rows: list[Row], name: str) -> list[Row]:
    """Let the blank lines of double-spaced text go, with a warning. Any other blank row stays, to be refused."""
    filled = [row for row in rows if row.text.strip()]
    gaps = {below.number - above.number for above, below in pairwise(filled)}
    is_evenly_spaced = len(filled) >= 3 and len(gaps) == 1 and gaps != {1}
    blanks_are_cells = any(row.cells for row in rows if not row.text.strip())
    if not is_evenly_spaced or blanks_are_cells:
        return rows
    warnings.warn(f"{name} has blank lines between all its rows; they are not read as rows", stacklevel=2)
    return filled


def _without_trailing_blanks(rows: list[Row]) -> list[Row]:
    """Drop the blank lines at the end, unless they are as wide as the map and so may be rows of floor."""
    widths = [len(row.cells) for row in rows if row.text.strip() and row.cells]
    width = widths[-1] if widths else None
    rows = list(rows)
    while rows and len(rows[-1].cells) != width and not "".join(rows[-1].cells).strip():
        rows.pop()
    return rows


def read_text(text: str, name: str, legend: dict[str, str]) -> tuple[list[Row], Alphabet]:
    """Return the map's own rows, and their alphabet."""
    text = _as_lines(text, legend)
    legends = [legend]
    stated_size = None
    movingai_header = _MOVINGAI.match(text)
    if movingai_header:
        stated_size = (int(movingai_header[1]), int(movingai_header[2]))
        check_size(name, *stated_size)
        legends.insert(0, NAMED["movingai"])
        # The header's lines stay as blank ones, so that errors give the file's own line numbers.
        text = "\n" * movingai_header[0].count("\n") + text[movingai_header.end() :]

    rows = _without_trailing_blanks(_rows(text, name, legend))
    alphabet = Alphabet([row.cells for row in rows if row.cells], *legends)
    if rows and not movingai_header:
        rows, stated_size = _without_heading(rows, name, alphabet)
    rows = _without_blank_lines(rows, name)

    width = len(rows[0].cells) if rows else 0
    if stated_size and stated_size != (len(rows), width) and all(row.cells for row in rows):
        raise ValueError(
            f"{name} states {stated_size[0]} rows of {stated_size[1]} cells, but has {len(rows)} of {width}"
        )
    return rows, alphabet
