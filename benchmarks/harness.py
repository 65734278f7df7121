"""What the benchmark scripts share: timing, running over seeds, and keeping a summary of each part."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from gym_transfer.experiments.report import write_csv

RESULTS = Path("results")
SUMMARIES = Path(__file__).parent / "summaries"
_shown = []


@contextmanager
def checked_out(commit):
    """A temporary folder that holds the package as it was at a commit."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "gym_transfer"], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield folder


def best_time(function, repeats=5):
    """The shortest of several runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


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
