"""The questions that the SS2 paper leaves open: their jobs, and their part of the report."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gym_transfer.experiments.estimates import bootstrap
from gym_transfer.experiments.jobs.runner import Stage, by_group
from gym_transfer.experiments.report import figure, markdown_table, write_csv
from gym_transfer.plots import plot_curves
from gym_transfer.studies.ss2 import protocol
from gym_transfer.studies.ss2.protocol import Maze
from gym_transfer.transfer.tables import METHODS

# For each slip, the lengths of the shortest paths, and the pairs of mazes of each length.
_LENGTHS = {0.0: (16, 24, 32, 40, 50, 60, 80, 100), 0.1: (16, 40, 60, 80)}
_PAIRS = {0.0: 20, 0.1: 5}
# At most so many sources are used at once.
_GROUP = 10


class Extras:
    """Each method runs one question's jobs, and yields its blocks of the report.

    Args:
        stage: Runs the jobs.
        sets: The target and the sources of each set of mazes.
        trials: Target agents for each table.
        job_seed: Gives a job's seed from its key.
    """

    def __init__(
        self, stage: Stage, sets: dict[str, tuple[Maze, list[Maze]]], trials: int, job_seed: Callable[..., int]
    ) -> None:
        self.stage = stage
        self.sets = sets
        self.trials = trials
        self.job_seed = job_seed
        self.sources = len(next(iter(sets.values()))[1])
        self._summary: list[list[Any]] = []

    def report(self) -> list[str]:
        """Run them all, write ``extras.csv``, and return the blocks."""
        blocks = [*self._long_paths(), *self._shorter_sources(), *self._several(), *self._ties()]
        write_csv(self.stage.out / "extras.csv", ["study", "case", "method", "mean", "low", "high"], self._summary)
        return blocks

    def _table(self, study: str, keys: Sequence[str], labels: Sequence[str], cases: dict[Any, np.ndarray]) -> str:
        """Each case has a row for each run and a column for each of ``labels``."""
        rows = []
        for case, runs in cases.items():
            estimates = [bootstrap(column) for column in runs.T]
            name = ", ".join(f"{key} {value}" for key, value in zip(keys, case, strict=True))
            for label, estimate in zip(labels, estimates, strict=True):
                self._summary.append([study, name, label, *estimate])
            rows.append([*case, len(runs), *(f"{estimate:.1f}" for estimate in estimates)])
        return markdown_table([*keys, "runs", *labels], rows)

    def _pairs(self, slip: float) -> list[tuple[int, int]]:
        """The length and the number of each pair of mazes. A run with fewer sources has fewer."""
        lengths = _LENGTHS[slip] if self.sources >= _GROUP else _LENGTHS[slip][:2]
        count = max(1, _PAIRS[slip] * min(self.sources, 100) // 100)
        return [(length, pair) for length in lengths for pair in range(count)]

    def _run(self, folder: str, jobs: dict[Any, Any]) -> dict[Any, np.ndarray]:
        return {key: runs["performance"] for key, runs in by_group(self.stage(folder, jobs)).items()}

    def _long_paths(self) -> Iterator[str]:
        jobs = {
            (slip, length, pair): partial(protocol.run_horizon, length, slip, self.trials, self.job_seed(pair))
            for slip in _LENGTHS
            for length, pair in self._pairs(slip)
        }
        cases = self._run("horizon", jobs)
        labels = ("our stopping rule", "the paper's", "planning")
        with figure(self.stage.out / "horizon.png", 1, 2) as axes:
            for ax, slip in zip(axes, _LENGTHS, strict=True):
                runs = {length: one for (other, length), one in cases.items() if other == slip}
                plot_curves(ax, list(runs), dict(zip(labels, np.transpose(list(runs.values())), strict=True)))
                ax.set(title=f"slip {slip:g}", xlabel="shortest path (steps)", ylabel="relative performance (%)")
                ax.set_ylim(0, 100)
        yield "## Past the paper: long paths"
        yield "`state-act` from an optimal table, between random mazes; the source's path is up to 8 steps longer."
        yield self._table("long paths", ("slip", "path"), labels, cases)
        yield "![Transfer against path length](horizon.png)"

    def _shorter_sources(self) -> Iterator[str]:
        jobs = {
            (length, pair): partial(protocol.run_shorter, length, self.trials, self.job_seed(pair))
            for length, pair in self._pairs(0.0)
        }
        yield "## Past the paper: shorter sources"
        yield "The same from a source whose path is about half the target's. Extending plans what it cannot reach."
        yield self._table("shorter sources", ("path",), ("plain", "extended", "planning"), self._run("shorter", jobs))

    def _several(self) -> Iterator[str]:
        counts = [count for count in (1, 2, 5, _GROUP) if count <= self.sources]
        size = counts[-1]
        jobs = {}
        for name, (target, mazes) in self.sets.items():
            for first in range(0, self.sources - size + 1, size):
                group = mazes[first : first + size]
                seed = self.job_seed(name, first)
                jobs[name, first] = partial(protocol.run_several, group, target, counts, self.trials, seed)
        found = self._run("several", jobs)
        cases = {(name, count): runs[:, row] for (name,), runs in found.items() for row, count in enumerate(counts)}
        yield "## Past the paper: several sources"
        yield "SS2 from disjoint groups of sources into one target, with goal reward 1."
        yield self._table("several sources", ("mazes", "sources"), METHODS, cases)

    def _ties(self) -> Iterator[str]:
        jobs = {
            (name, run): partial(protocol.run_scratch, target, self.trials, self.job_seed(name, run))
            for name, (target, _) in self.sets.items()
            for run in range(min(self.sources, _GROUP))
        }
        yield "## Past the paper: a fairer scratch"
        yield "The protocol breaks ties towards the lowest action, so a table of zeros mostly pushes against one wall."
        yield self._table("scratch", ("mazes",), ("lowest action", "random action"), self._run("scratch", jobs))
