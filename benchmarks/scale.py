"""SS2 on large tasks, beside version 0.1.0 out of git's history. Each case has a process of its own, on one core."""

import json
import os
import subprocess
import sys
from pathlib import Path

from harness import checked_out, main, show

ROOT = Path(__file__).parents[1]
RELEASE = "fcf360f"


def run(package, n_states, **options):
    """A `case` under the package in that folder. A tiny one compiles first, so that the peak is not the compiler's."""
    for size in (20, n_states):
        command = [sys.executable, ROOT / "benchmarks/scale_case.py", json.dumps({"n_states": size, **options})]
        found = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(package)}))
    return found


def against(name, ours, other, other_name):
    speed = f"{other['seconds'] / ours['seconds']:,.1f}x as fast as {other_name}"
    both = f"{ours['seconds']:.2f} s and {ours['GB']:.2f} GB, against {other['seconds']:.0f} s and {other['GB']:.2f} GB"
    show(f"{name}, {ours['states']}", f"{speed}: {both}")


def large_tasks():
    with checked_out(RELEASE) as release:
        against("Slip 0.1", run(ROOT, 1000, slip=0.1), run(release, 1000, slip=0.1), "0.1.0")
        dense = run(ROOT, 10_100, solver="dense")
        old = run(release, 10_100)
        against("Sparse", run(ROOT, 10_100), dense, "dense")
        against("Dense", dense, old, "0.1.0")
        against("From `gym.make` to a table", run(ROOT, 102_000, whole=True), old, f"0.1.0 on {old['states']}")


if __name__ == "__main__":
    main(large_tasks)
