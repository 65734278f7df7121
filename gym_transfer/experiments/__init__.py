"""A resumable experiment runner, and transfer metrics."""

from gym_transfer.experiments.folder import StaleResultsWarning
from gym_transfer.experiments.metrics import Comparison, Estimate, bootstrap, compare
from gym_transfer.experiments.runner import JobsFailed, load_results, run_jobs

__all__ = [
    "Comparison",
    "Estimate",
    "JobsFailed",
    "StaleResultsWarning",
    "bootstrap",
    "compare",
    "load_results",
    "run_jobs",
]
