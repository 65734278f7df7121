"""The alphabets in which maps are written."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gym_transfer import _checks

Legend = str | Mapping[Any, str]

OURS = {"#": "#", ".": ".", "F": ".", "S": "S", "G": "G", "H": "H"}
MATRIX = {"1": "#", "0": ".", "S": "S", "G": "G", "H": "H", "R": "S", "C": "C"}
NAMED = {
    "d4rl": {"O": "."},
    "laplacian": {"X": "#", " ": "."},
    "movingai": {"G": ".", "S": ".", "@": "#", "O": "#", "T": "#", "W": "#"},
    "option_discovery": {"X": "#"},
    "simple_rl": {"W": "#", "-": ".", "A": "S", "L": "H"},
}
USAGE = "# wall, . or F floor, S start, G goal, H hole"

_WHOLE = re.compile(r"(-?\d+)(\.0*)?(e\+00)?", re.IGNORECASE)


def plain(cell: object) -> str:
    """A cell without what a program adds in printing it.

    >>> [plain(cell) for cell in (True, "1.000e+00", "0E+00", 2.0, "", "g")]
    ['1', '1', '0', '2', ' ', 'g']
    """
    text = str(cell).strip() or " "
    whole = _WHOLE.fullmatch(text)
    if whole:
        return whole[1]
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def read_legend(legend: Legend | None) -> dict[str, str]:
    """What a user's legend adds to the alphabet."""
    if isinstance(legend, str):
        name = re.sub("[- ]", "_", legend.lower())
        return NAMED[_checks.choice("legend", name, NAMED)]
    if legend is not None and not isinstance(legend, Mapping):
        raise TypeError(f"legend must be one of {', '.join(NAMED)}, or a dict such as {{'X': '#'}}; got {legend!r}")
    meanings = OURS | {"C": "C"}
    added = {}
    for cell, meaning in (legend or {}).items():
        if not isinstance(meaning, str) or meaning.upper() not in meanings:
            raise ValueError(f"legend maps {cell!r} to {meaning!r}; map it to one of {USAGE}, or C for start or goal")
        added[plain(cell)] = meanings[meaning.upper()]
    return added


class Alphabet:
    """Says what each cell of a map means.

    It starts from our own characters, or from those of a 0/1 matrix if the rows look like one. The legends add to that,
    and a later legend overrules an earlier one.
    """

    def __init__(self, rows: Sequence[Sequence[str]], *legends: Mapping[str, str]) -> None:
        legend_takes_digits = any({"0", "1"} & legend.keys() for legend in legends)
        if _looks_like_matrix(rows) and not legend_takes_digits:
            base = MATRIX
            self.usage = "1 wall, 0 floor, r start, g goal, c either"
        else:
            base = OURS
            self.usage = USAGE
        self.layers = [*reversed(legends), base]

    def meaning(self, cell: str) -> str | None:
        """One of ``# . S G H C``, or None. Case counts only where a legend has both."""
        text = plain(cell)
        forms = (text, text.swapcase()) if text.isascii() else (text,)
        for layer in self.layers:
            for form in forms:
                if form in layer:
                    return layer[form]
        return None

    def unknown(self, cells: Iterable[str]) -> set[str]:
        """Those of the cells that mean nothing."""
        return {cell for cell in set(cells) if self.meaning(cell) is None}


def _looks_like_matrix(rows: Sequence[Sequence[str]]) -> bool:
    # Titles and row labels are not yet told from the map, so the lower rows vote first, without their first cells.
    unlabelled = [row[1:] for row in rows]
    lower_half = unlabelled[len(rows) // 2 :]
    for voters in (lower_half, unlabelled, rows):
        lead = _matrix_lead(voters)
        if lead != 0:
            return lead > 0
    return False


def _matrix_lead(rows: Iterable[Sequence[str]]) -> int:
    """How many more rows hold a matrix's floor or wall than hold ours."""
    lead = 0
    for row in rows:
        characters = set("".join(map(plain, set(row))).upper())
        if characters & {"0", "1"}:
            lead += 1
        if characters & {"#", ".", "F"}:
            lead -= 1
    return lead


def legends_for(cells: Iterable[str]) -> list[str]:
    """The named legends that read all these cells."""
    distinct = set(cells)
    return [name for name, legend in NAMED.items() if not Alphabet([], legend).unknown(distinct)]
