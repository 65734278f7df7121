"""The usual measures of transfer (Taylor and Stone), with bootstrap intervals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import trapezoid

from gym_transfer import _checks, storage
from gym_transfer.experiments.estimates import (
    UNDEFINED,
    Average,
    Estimate,
    averaging,
    bootstrap,
    lead,
    median,
    speedup,
    steps_to_threshold,
)
from gym_transfer.experiments.jobs.runner import Redo, over_seeds, seed_range
from gym_transfer.experiments.result import StudyResult
from gym_transfer.experiments.table import Table, TableEntry

CurveFunction = Callable[[int], tuple[ArrayLike, ArrayLike]]


@dataclass(frozen=True)
class Comparison(StudyResult):
    """Learning curves of several methods on the same seeds.

    Attributes:
        steps: Where the curves were measured.
        scores: For each method, an array of shape (seeds, steps).
        baseline: The method that learns from scratch.
        threshold: The score that counts as solved.
    """

    steps: np.ndarray
    scores: dict[str, np.ndarray]
    baseline: str
    threshold: float

    def _times(self, method: str) -> np.ndarray:
        return steps_to_threshold(self.steps, self.scores[method], self.threshold)

    def _areas(self, method: str) -> np.ndarray:
        return trapezoid(self.scores[method], self.steps) / np.ptp(self.steps)

    def metrics(self, method: str, against: str | None = None, average: Average = "mean") -> dict[str, Estimate]:
        """Measure a method against another, by default the baseline, on the same seeds.

        ``jumpstart`` is its lead in the first score. ``area`` is its mean score over the steps, and ``area_gain`` its
        lead in that. These are averaged over seeds by the ``"mean"`` or the interquartile mean, ``"iqm"``.
        ``steps_to_threshold`` is a median, infinite if half the seeds never get there. ``speedup`` is the other's over
        this one, and NaN if neither gets there.
        """
        _checks.choice("method", method, self.scores)
        other = _checks.choice("method", against or self.baseline, self.scores)
        return {
            "jumpstart": bootstrap(self.scores[method][:, 0], self.scores[other][:, 0], statistic=lead(average)),
            "area": bootstrap(self._areas(method), statistic=averaging(average)),
            "area_gain": bootstrap(self._areas(method), self._areas(other), statistic=lead(average)),
            "steps_to_threshold": bootstrap(self._times(method), statistic=median),
            "speedup": bootstrap(self._times(method), self._times(other), statistic=speedup),
        }

    def table(self, against: str | None = None, average: Average = "mean") -> Table:
        return Table({method: self._row(method, against or self.baseline, average) for method in self.scores})

    def _row(self, method: str, other: str, average: Average) -> dict[str, TableEntry | str]:
        found = self.metrics(method, other, average)
        row: dict[str, TableEntry | str] = {name: TableEntry(estimate) for name, estimate in found.items()}
        steps = found["steps_to_threshold"]
        is_reached = not np.isinf(steps.value)
        row["steps_to_threshold"] = TableEntry(steps, ",.0f", "" if is_reached else "not reached")
        if not is_reached:
            row["speedup"] = TableEntry(UNDEFINED, remark="not reached")
        elif np.isinf(median(self._times(other))):
            row["speedup"] = TableEntry(UNDEFINED, remark=f"not reached by {other}")
        elif np.isinf(found["speedup"].value):
            row["speedup"] = TableEntry(found["speedup"], remark="reached at once")
        times = self._times(method)
        row["reached"] = f"{np.isfinite(times).sum()} of {len(times)}"
        return row

    def plot(self, ax: Any) -> Any:
        from gym_transfer.plots import plot_curves

        ax.axhline(self.threshold, color="0.6", linestyle=":", linewidth=1, label="threshold")
        ax.locator_params(axis="x", nbins=6)  # step counts are long labels
        plot_curves(ax, self.steps, self.scores).set(xlabel="environment steps", ylabel="score")
        return ax


def _curve(method: CurveFunction, seed: int) -> dict[str, np.ndarray]:
    """Run a method and check its curve. Stored results know their job by this function's name, so it must stay."""
    steps, scores = (np.asarray(part, dtype=float) for part in method(seed))
    if steps.ndim != 1 or steps.shape != scores.shape or len(steps) < 2:
        raise ValueError(
            f"steps and scores must be equally long, two or more; got shapes {steps.shape}, {scores.shape}"
        )
    if not (np.diff(steps) > 0).all() or not np.isfinite(scores).all():
        raise ValueError(f"steps must rise and scores must be finite, got {steps} and {scores}")
    return {"steps": steps, "scores": scores}


def compare(
    methods: Mapping[str, CurveFunction],
    *,
    baseline: str,
    threshold: float,
    n_seeds: int = 10,
    seed: int = 0,
    out: storage.PathLike | None = None,
    n_jobs: int = -1,
    scheduler: str | None = None,
    progress: bool = True,
    version: str | int | None = None,
    redo: Redo = False,
) -> Comparison:
    """Run each method on the same seeds with `run_jobs`, which explains the arguments from ``out`` on.

    Args:
        methods: Functions from a seed to a learning curve ``(steps, scores)``. All must use the same steps; make the
            first 0, so that jumpstart is measured before any learning.
        baseline: The name of the method that learns from scratch.
        threshold: The score that counts as solved.
        n_seeds: Runs of each method.
        seed: The first run's seed; the others count up from it.
        redo: ``True``, or the names of the methods to run again.
    """
    _checks.choice("baseline", baseline, methods)
    threshold = _checks.number("threshold", threshold)
    options: dict[str, Any] = {"n_jobs": n_jobs, "scheduler": scheduler, "progress": progress, "version": version}
    jobs = {name: partial(_curve, method) for name, method in methods.items()}
    results = over_seeds(jobs, seed_range(seed, n_seeds), out, redo, **options)
    steps = results[baseline]["steps"][0]
    for name, runs in results.items():
        if not all(np.array_equal(measured_at, steps) for measured_at in runs["steps"]):
            raise ValueError(f"all curves must be measured at the same steps, but {name} differs from the baseline")
    scores = {name: runs["scores"] for name, runs in results.items()}
    return Comparison(steps, scores, baseline, threshold)
