"""What any world says of how far it can be trusted, and of whether some steps come from it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class Check:
    """What `World.check` has found. It is true if there are no `problems`.

    Args:
        problems: A sentence for each reason to distrust the world, with its likely cause.
        figures: What was measured, by name.

    >>> print(Check(["There is too little data."], {"steps": 12}))
    steps: 12
    There is too little data.
    """

    def __init__(self, problems: Iterable[str] = (), figures: Mapping[str, Any] | None = None) -> None:
        self._problems = list(problems)
        self._figures = dict(figures or {})

    @property
    def problems(self) -> list[str]:
        """A sentence for each reason to distrust the world, with its likely cause."""
        return self._problems

    @property
    def figures(self) -> dict[str, Any]:
        """What was measured, by name."""
        return self._figures

    def __bool__(self) -> bool:
        return not self.problems

    def _measurements(self) -> list[str]:
        """Return the lines that a print shows above the problems."""
        lines = []
        for name, value in self.figures.items():
            text = f"{value:.3g}" if isinstance(value, float) else str(value)
            lines.append(f"{name}: {text}")
        return lines

    def __str__(self) -> str:
        return "\n".join(self._measurements() + (self.problems or ["No problem was found."]))

    def __repr__(self) -> str:
        return f"Check({self.problems!r}, {self.figures!r})"


class Evidence(NamedTuple):
    """How well some observations suit one world, and whether they can have come from it."""

    log_likelihood: float
    is_plausible: bool
