"""What the benchmark scripts share: timing, running over seeds, and keeping a summary of each part."""

import sys
import time
from pathlib import Path

from gym_transfer.experiments.report import write_csv

RESULTS, SUMMARIES = Path("results"), Path(__file__).parent / "summaries"
_shown = []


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
