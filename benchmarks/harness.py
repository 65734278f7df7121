"""What the benchmark scripts share: timing, running over seeds, and keeping a summary of each part."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from gym_transfer.experiments.estimates import median
from gym_transfer.experiments.report import write_csv

RESULTS = Path("results")
SUMMARIES = Path(__file__).parent / "summaries"
_shown = []

_FIT_ONCE = """
import json, resource, sys, time
import gym_transfer as gt
import torch
data = gt.Trajectories.load(sys.argv[1])
data = sum([data] * int(sys.argv[2]))
start = time.perf_counter()
gt.LearnedWorld(data.observation_space, data.action_space).fit(data)
print(json.dumps([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20]))
"""


def best_time(function, repeats=5):
    """The shortest of several runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def cost_of_a_fit(path, copies=1):
    """The seconds and the peak GiB of a learned world's fit, in a process of its own and on one thread.

    The peak includes the data and PyTorch.
    """
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-W", "ignore", "-c", _FIT_ONCE, path, str(copies)]
    return json.loads(subprocess.check_output(command, env=one_thread))


def with_worst(values, spec, worst=min):
    """The median over seeds, and the worst seed."""
    middle, last = ("never" if np.isinf(x) else format(x, spec) for x in (median(values), worst(values)))
    return f"{middle} (worst {last})"


def show(case, result):
    """Print one figure, and keep it for the summary."""
    _shown.append((case, str(result)))
    print(f"| {case} | {result} |", flush=True)


def main(*parts, optional=()):
    """Run the parts that the command line names, or all but the optional ones, and keep what each shows."""
    named = {part.__name__: part for part in (*parts, *optional)}
    if strange := set(sys.argv[1:]) - set(named):
        sys.exit(f"no part is called {strange.pop()}; the parts are {', '.join(named)}")
    for part in [named[name] for name in sys.argv[1:]] or parts:
        _shown.clear()
        part()
        write_csv(SUMMARIES / f"{Path(sys.argv[0]).stem}.{part.__name__}.csv", ["case", "result"], _shown)
