"""The usual measures of transfer (Taylor and Stone), with bootstrap intervals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import trapezoid

from gym_transfer import _bootstrap, _checks, storage
from gym_transfer.experiments.runner import Redo, chosen, run_jobs

Method = Callable[[int], tuple[ArrayLike, ArrayLike]]


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return "{} [{}, {}]".format(*(format(part, spec or ".3g") for part in self))


def bootstrap(*samples: ArrayLike, statistic: Callable[..., np.ndarray] | None = None, seed: int = 0) -> Estimate:
    """A percentile bootstrap over seeds. Unlike SciPy's, it copes with one seed and with infinite values.

    Args:
        *samples: One value for each seed. Several samples are resampled in pairs.
        statistic: Takes an array of shape (resamples, seeds) for each sample and reduces the last axis. The default
            is the mean.
        seed: Seed of the resampling.

    >>> f"{bootstrap([2.0, 2.0, 2.0]):.1f}"
    '2.0 [2.0, 2.0]'
    """
    arrays = [np.asarray(sample, dtype=float) for sample in samples]
    if len({array.shape for array in arrays}) != 1 or arrays[0].ndim != 1 or not arrays[0].size:
        raise ValueError(f"samples must be equally long lists of numbers, got shapes {[a.shape for a in arrays]}")
    reduce = statistic or partial(np.mean, axis=-1)
    picks = _bootstrap.resamples(len(arrays[0]), seed)
    with np.errstate(invalid="ignore", divide="ignore"):
        value, resampled = reduce(*arrays), reduce(*(array[picks] for array in arrays))
    return Estimate(float(value), *_bootstrap.interval(resampled).tolist())


def median(values: np.ndarray) -> np.ndarray:
    """The median over the last axis, as a ``statistic``."""
    return np.median(values, axis=-1)


def speedup(steps: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """The baseline's median steps over ours, as a ``statistic``; 1 where they are equal, even if infinite."""
    ours, theirs = median(steps), median(baseline)
    return np.where(ours == theirs, 1.0, theirs / ours)


def steps_to_threshold(steps: np.ndarray, scores: np.ndarray, threshold: float) -> np.ndarray:
    """For each row of ``scores``, the first of ``steps`` at which it reaches ``threshold``; infinite if none.

    >>> steps_to_threshold(np.array([0, 10, 20]), np.array([[0, 1, 0], [0, 0, 0]]), 0.9).tolist()
    [10.0, inf]
    """
    return np.where(scores >= threshold, steps, np.inf).min(axis=-1)


@dataclass(frozen=True)
class Comparison:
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

    def metrics(self, method: str) -> dict[str, Estimate]:
        """Measure a method against the baseline.

        ``jumpstart`` is its lead in the first score. ``area`` is its mean score over the steps, and ``area_gain`` its
        lead in that. ``steps_to_threshold`` is a median, infinite if half the seeds never get there, and ``speedup``
        is the baseline's over this one.
        """
        ours, theirs = self.scores[method], self.scores[self.baseline]
        areas = [trapezoid(scores, self.steps) / np.ptp(self.steps) for scores in (ours, theirs)]
        times = [steps_to_threshold(self.steps, scores, self.threshold) for scores in (ours, theirs)]
        return {
            "jumpstart": bootstrap(ours[:, 0] - theirs[:, 0]),
            "area": bootstrap(areas[0]),
            "area_gain": bootstrap(areas[0] - areas[1]),
            "steps_to_threshold": bootstrap(times[0], statistic=median),
            "speedup": bootstrap(*times, statistic=speedup),
        }

    def __str__(self) -> str:
        from gym_transfer.experiments.report import markdown_table

        rows = {method: self.metrics(method) for method in self.scores}
        formats = {"steps_to_threshold": ",.0f"}
        cells = [
            [method, *(format(x, formats.get(name, ".2f")) for name, x in row.items())] for method, row in rows.items()
        ]
        return markdown_table(["method", *rows[self.baseline]], cells)


def _curve(method: Method, seed: int) -> dict[str, np.ndarray]:
    steps, scores = (np.asarray(part, dtype=float) for part in method(seed))
    if steps.ndim != 1 or steps.shape != scores.shape or len(steps) < 2:
        raise ValueError(
            f"steps and scores must be equally long, two or more; got shapes {steps.shape}, {scores.shape}"
        )
    if not (np.diff(steps) > 0).all() or not np.isfinite(scores).all():
        raise ValueError(f"steps must rise and scores must be finite, got {steps} and {scores}")
    return {"steps": steps, "scores": scores}


def compare(
    methods: Mapping[str, Method],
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
    threshold, first = _checks.number("threshold", threshold), _checks.integer("seed", seed)
    seeds = range(first, first + _checks.integer("n_seeds", n_seeds, 1))
    jobs = {f"{name}/{run}": partial(_curve, method, run) for name, method in methods.items() for run in seeds}
    again = [f"{name}/{run}" for name in chosen(redo, methods) for run in seeds]
    results = run_jobs(jobs, out, n_jobs=n_jobs, scheduler=scheduler, progress=progress, version=version, redo=again)
    steps = results[f"{baseline}/{first}"]["steps"]
    for name, result in results.items():
        if not np.array_equal(result["steps"], steps):
            raise ValueError(f"all curves must be measured at the same steps, but {name} differs from the baseline")
    scores = {name: np.stack([results[f"{name}/{run}"]["scores"] for run in seeds]) for name in methods}
    return Comparison(steps, scores, baseline, threshold)
