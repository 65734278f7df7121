"""The result of `run_sequence`, with the measures of continual learning."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.integrate import trapezoid

from gym_transfer import _checks
from gym_transfer.experiments.estimates import (
    UNDEFINED,
    Average,
    Estimate,
    averaging,
    bootstrap,
    lead,
    steps_to_threshold,
)
from gym_transfer.experiments.result import StudyResult
from gym_transfer.experiments.table import Table, TableEntry


@dataclass(frozen=True)
class SequenceResult(StudyResult):
    """How several methods fared over the same tasks and seeds.

    Attributes:
        steps: Where in each task success was measured.
        success: For each method, an array of shape (seeds, tasks, steps).
        final: Its success on each task at the end of the run, shape (seeds, tasks).
        taken: The steps that it really took in each, shape (seeds, tasks).
        baseline: The method that learns each task from scratch.
        threshold: The success that counts as solved.
        returns: If the study is scored by return, each method's mean returns. ``success`` and ``final`` then hold them
            on a scale from 0 to 1.
    """

    steps: np.ndarray
    success: dict[str, np.ndarray]
    final: dict[str, np.ndarray]
    taken: dict[str, np.ndarray]
    baseline: str
    threshold: float
    returns: dict[str, np.ndarray] | None = None

    _WIDTH = 10.0

    def _areas(self, method: str) -> np.ndarray:
        return trapezoid(self.success[method], self.steps) / self.steps[-1]

    def _times(self, method: str) -> np.ndarray:
        return steps_to_threshold(self.steps, self.success[method], self.threshold)

    def _totals(self, method: str) -> np.ndarray:
        return np.minimum(self._times(method), self.steps[-1]).sum(axis=1)

    def metrics(self, method: str, against: str | None = None, average: Average = "mean") -> dict[str, Estimate]:
        """Measure a method against another, by default the baseline, on the same seeds.

        All are averaged over the seeds by the ``"mean"`` or the interquartile mean, ``"iqm"``.

        Returns:
            ``area``: Success over a task's training (AUC), averaged over the tasks; ``area_gain`` is the lead in that.
            ``forward_transfer``: Continual World's ``(AUC − AUC_other) / (1 − AUC_other)``, of each task's averaged
                curves, and then its mean over the tasks. It is NaN if the other is perfect in one.
            ``forgetting``: Continual World's success at a task's end less that at the run's end, as a mean over tasks.
            ``total_steps``: Steps to the threshold, summed over all tasks, the first included. A task that is not
                solved counts with all its steps, which makes this a lower bound. ``steps_saved`` is the lead in that.
        """
        _checks.choice("method", method, self.success)
        other = _checks.choice("method", against or self.baseline, self.success)
        middle = averaging(average)
        our_areas = self._areas(method)
        their_areas = self._areas(other)

        def forward_transfer(seeds: np.ndarray) -> np.ndarray:
            # It is no mean over seeds, so the bootstrap resamples the seeds' numbers.
            ours = middle(our_areas.T[:, seeds.astype(int)])
            theirs = middle(their_areas.T[:, seeds.astype(int)])
            by_task = np.where(theirs < 1 - 1e-12, (ours - theirs) / (1 - theirs), np.nan)
            return by_task.mean(axis=0)

        lost = self.success[method][:, :, -1] - self.final[method]
        return {
            "area": bootstrap(our_areas.mean(axis=1), statistic=middle),
            "area_gain": bootstrap(our_areas.mean(axis=1), their_areas.mean(axis=1), statistic=lead(average)),
            "forward_transfer": bootstrap(np.arange(len(lost)), statistic=forward_transfer),
            "forgetting": bootstrap(lost.mean(axis=1), statistic=middle),
            "total_steps": bootstrap(self._totals(method), statistic=middle),
            "steps_saved": bootstrap(self._totals(other), self._totals(method), statistic=lead(average)),
        }

    def table(self, against: str | None = None, average: Average = "mean") -> Table:
        rows: dict[str, Any] = {}
        for method in self.success:
            found = self.metrics(method, against, average)
            solved = np.isfinite(self._times(method))
            row: dict[str, Any] = {name: TableEntry(found[name]) for name in ("area", "forward_transfer", "forgetting")}
            if solved.all():
                row["total_steps"] = TableEntry(found["total_steps"], ",.0f")
            elif solved.any():
                row["total_steps"] = TableEntry(found["total_steps"], ",.0f", "at least")
            else:
                row["total_steps"] = TableEntry(UNDEFINED, ",.0f", "not reached")
            row["solved"] = f"{solved.sum()} of {solved.size}"
            if self.returns is not None:
                row["last_return"] = TableEntry(
                    bootstrap(self.returns[method][:, :, -1].mean(axis=1), statistic=averaging(average)), ",.1f"
                )
            rows[method] = row
        return Table(rows)

    def plot(self, ax: Any) -> Any:
        from gym_transfer.plots import plot_curves

        n_tasks = self.success[self.baseline].shape[1]
        length = self.steps[-1]
        steps = (length * np.arange(n_tasks)[:, None] + self.steps).ravel()
        for number in range(1, n_tasks):
            ax.axvline(number * length, color="0.85", linewidth=0.8)
        plot_curves(ax, steps, {name: runs.reshape(len(runs), -1) for name, runs in self.success.items()})
        measure = "success" if self.returns is None else "scaled return"
        ax.set(
            xlabel="environment steps", ylabel=f"{measure} on the present task", xlim=(0, steps[-1]), ylim=(-0.03, 1.03)
        )
        top = ax.secondary_xaxis("top", functions=(lambda x: x / length + 0.5, lambda x: (x - 0.5) * length))
        top.set(xlabel="task", xticks=range(1, n_tasks + 1, n_tasks // 21 + 1))
        ax.get_legend().set_loc("center left")
        ax.get_legend().set_bbox_to_anchor((1, 0.5))
        return ax
