"""What the results of `compare` and of `run_sequence` both offer."""

from abc import ABC, abstractmethod
from typing import Any

from gym_transfer import storage
from gym_transfer.experiments.estimates import Average
from gym_transfer.experiments.report import figure
from gym_transfer.experiments.table import Table


class StudyResult(ABC):
    """It prints as its `table`."""

    _WIDTH = 5.5

    @abstractmethod
    def table(self, against: str | None = None, average: Average = "mean") -> Table:
        """The `metrics` of all methods, with words where a run never reached the threshold."""

    @abstractmethod
    def plot(self, ax: Any) -> Any:
        """Draw the mean learning curves, with 95% bands and labels, on a Matplotlib axis."""

    def save(self, folder: storage.PathLike, average: Average = "mean") -> None:
        """Write ``table.csv``, ``table.md``, ``table.tex``, ``curves.png`` and ``curves.pdf`` into a folder."""
        table = self.table(average=average)
        folder = storage.as_path(folder)
        for suffix in ("csv", "md", "tex"):
            table.save(folder / f"table.{suffix}")
        for suffix in ("png", "pdf"):
            with figure(folder / f"curves.{suffix}", 1, 1, self._WIDTH) as (ax,):
                self.plot(ax)

    def __str__(self) -> str:
        return str(self.table())
