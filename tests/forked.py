"""Running a script as ``python`` would, in a fork of a process that has already imported the heavy dependencies.

That saves some seconds for each script. None of our own modules is imported beforehand, nor one that registers
environments, so a script that forgets an import still fails. A test of what gets imported needs `helpers.python`.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["forked", "matplotlib.figure", "numba", "ot", "scipy.stats", "stable_baselines3", "torch._dynamo"]
)


def _run(arguments, cwd, logs):
    os.chdir(cwd)
    for descriptor, log in enumerate(logs, start=1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # the tests already fill the cores, so its studies start no workers
    is_module = arguments[0] == "-m"
    sys.argv = arguments[is_module:]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.abspath(arguments[0])))
    if is_module:
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(arguments[0], run_name="__main__")


def script(*arguments, cwd):
    """Run a file, or ``-m`` and a module, and return what it has printed."""
    with tempfile.TemporaryDirectory() as folder:
        printed, errors = Path(folder, "printed"), Path(folder, "errors")
        process = _CONTEXT.Process(target=_run, args=(list(map(str, arguments)), cwd, (printed, errors)))
        process.start()
        process.join()
        assert process.exitcode == 0, errors.read_text()
        return printed.read_text()
