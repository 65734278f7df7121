"""SS2 on large tasks. Each case has a process of its own, on one core."""

import json
import subprocess
import sys
from pathlib import Path

from harness import main, show


def run(n_states, **options):
    """Run a `case`. A tiny one compiles first, so that the peak is not the compiler's."""
    for size in (20, n_states):
        arguments = json.dumps({"n_states": size, **options})
        output = subprocess.check_output([sys.executable, Path(__file__).with_name("scale_case.py"), arguments])
    return json.loads(output)


def cost(found):
    return f"{found['seconds']:.2f} s and {found['GB']:.2f} GB"


def large_tasks():
    slippery = run(1000, slip=0.1)
    show(f"Slip 0.1, {slippery['states']}", cost(slippery))
    dense = run(10_100, solver="dense")
    sparse = run(10_100)
    speed = f"{dense['seconds'] / sparse['seconds']:,.1f}x as fast as dense"
    show(f"Sparse, {sparse['states']}", f"{speed}: {cost(sparse)}, against {cost(dense)}")
    whole = run(102_000, whole=True)
    show(f"From `gym.make` to a table, {whole['states']}", cost(whole))


if __name__ == "__main__":
    main(large_tasks)
