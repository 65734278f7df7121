"""The time of the common paths, over that of version 0.2.0 out of git's history.

The two versions run in processes of their own. They take turns at each case, so that a slow spell of the machine meets
both, and each counts with its shortest time.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from harness import checked_out, main, show

ROOT = Path(__file__).parents[1]
RELEASE = "25a040e"
TURNS = 20


def start(package):
    """A process that runs cases under the package in that folder."""
    environment = os.environ | {"PYTHONPATH": str(package), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, ROOT / "benchmarks/release_cases.py"]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def seconds(process, case):
    print(case, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def speed():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # two virtual cores can differ in speed by a fifth
    with checked_out(RELEASE) as release, start(ROOT) as new, start(release) as old:
        cases = json.loads(new.stdout.readline())
        old.stdout.readline()
        for case in cases:
            turns = [(seconds(new, case), seconds(old, case)) for _ in range(TURNS)]
            ours, theirs = map(min, zip(*turns, strict=True))
            show(case, f"{ours / theirs:.2f}x the time of 0.2.0")


if __name__ == "__main__":
    main(speed)
