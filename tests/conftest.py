import gc
import os
import sys

import pytest
from hypothesis import settings

os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["OMP_NUM_THREADS"] = "1"  # for every child process too, since the tests already fill the cores
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through all of PyTorch's modules


@pytest.fixture(autouse=True)
def shared_fits(request, monkeypatch, tmp_path_factory):
    """Learned worlds share a fit, across workers too, wherever all that goes into it is the same.

    That is sound because a fit depends on nothing else, which the tests that are marked ``own_fits`` show.
    """
    if "own_fits" not in request.keywords:
        from learned_worlds import share_fits

        folder = tmp_path_factory.getbasetemp()
        share_fits(monkeypatch, folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, in an empty folder."""
    from gym_transfer import cli  # only now, after the variables above are set

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["gym-transfer", *arguments])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code or capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return command
