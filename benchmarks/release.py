"""The time of the common paths, over that of version 0.2.0 out of git's history.

The two versions take turns, each in a process of its own, and each case counts with its shortest time.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from harness import checked_out, main, show

ROOT = Path(__file__).parents[1]
RELEASE = "25a040e"
TURNS = 4


def run(package):
    """The seconds of each case, under the package in that folder."""
    environment = os.environ | {"PYTHONPATH": str(package), "OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output([sys.executable, ROOT / "benchmarks/release_cases.py"], env=environment))


def speed():
    with checked_out(RELEASE) as release:
        turns = [(run(ROOT), run(release)) for _ in range(TURNS)]
    for case in turns[0][0]:
        ours = min(new[case] for new, _ in turns)
        theirs = min(old[case] for _, old in turns)
        show(case, f"{ours / theirs:.2f}x the time of 0.2.0")


if __name__ == "__main__":
    main(speed)
