"""The table of the steps that each method has needed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gym_transfer.experiments.estimates import steps_to_threshold
from gym_transfer.experiments.report import markdown_table
from gym_transfer.studies.curves import SOLVED


def steps_table(agent: str, seeds: range, steps: np.ndarray, curves: Mapping[str, Any], spent: list[int]) -> str:
    """The steps that each run needed on the new goal, and those ``spent`` in the source task."""
    rows = []
    for name, runs in curves.items():
        needed = steps_to_threshold(steps, np.array(runs), SOLVED)
        cells = [f"{count:,.0f}" if count < np.inf else f"over {steps[-1]:,}" for count in needed]
        rows.append([name, *cells])
    rows.append(["(the source task, once)", *(f"{count:,}" for count in spent)])
    header = [f"{agent}, steps to solve 90% of cells", *(f"seed {run}" for run in seeds)]
    return markdown_table(header, rows)
