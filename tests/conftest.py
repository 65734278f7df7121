import os
import sys

import pytest
from hypothesis import settings

os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["OMP_NUM_THREADS"] = "1"  # for every child process too, since the tests already fill the cores
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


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
