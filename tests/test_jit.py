import os

import pytest
from helpers import python


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_an_emptied_numba_cache_compiles_again(tmp_path, suffix):
    (tmp_path / "own.py").write_text(
        "from gym_transfer._jit import kernel\n@kernel()\ndef f(x): return x + 1\nprint(f(1))"
    )
    assert python("own.py", cwd=tmp_path) == "2\n"
    (damaged := next(tmp_path.rglob(f"*.{suffix}"))).write_bytes(b"")
    assert python("own.py", cwd=tmp_path) == "2\n"
    assert damaged.stat().st_size


@pytest.mark.slow
def test_code_cached_under_another_signature_is_not_run(tmp_path):
    (tmp_path / "own.py").write_text(
        "import numpy as np\nfrom gym_transfer._jit import kernel\n@kernel()\ndef f(x): return x[0] + 1\n"
        "print(f(np.array([1])), f(np.array([1.5])), len(f.stats.cache_hits))"
    )
    assert python("own.py", cwd=tmp_path) == "2 2.5 0\n"
    whole, fractional = sorted(tmp_path.rglob("*.nbc"))
    whole.write_bytes(fractional.read_bytes())
    assert python("own.py", cwd=tmp_path) == "2 2.5 1\n"


def test_named_tuples_that_differ_in_one_array_type_get_their_own_code(tmp_path):
    (tmp_path / "own.py").write_text(
        "import collections, numpy as np\nfrom gym_transfer._jit import kernel\n"
        "Memory = collections.namedtuple('Memory', 'plans a_name_that_makes_the_fingerprint_long')\n"
        "@kernel()\ndef f(x): return x.plans[0]\n"
        "both = [Memory(np.full(1, 200, np.uint8), 0), Memory(np.full(1, -1, np.int8), 0)]\n"
        "print(list(map(f, both * 500)) == [200, -1] * 500)"
    )
    assert python("own.py", cwd=tmp_path) == "True\n"


@pytest.mark.slow
def test_the_kernels_give_the_same_as_plain_python():
    program = """
import gymnasium as gym, gym_transfer as gt
for slip in (0, 0.2):
    envs = [gym.make("GymTransfer/Grid-v0", layout=rows, slip=slip) for rows in (["S.G"], ["SH", ".G"])]
    source, target = (gt.wrappers.MDPExport(env).export() for env in envs)
    for solver in ("auto", "dense"):
        distance = gt.ss2_distance(source, target, solver=solver)
        q = gt.transfer_q(gt.value_iteration(source), distance, extend=True)
        print(distance.states.round(9), q.round(9), [gt.QLearning(x, q).learn(50).episodes for x in (target, envs[1])])
"""
    assert python("-W", "error::RuntimeWarning", "-c", program, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}) == python(
        "-c", program
    )


@pytest.mark.slow
def test_the_first_run_says_once_that_it_compiles_and_the_next_is_silent(tmp_path):
    program = """
import logging, sys, gym_transfer as gt
logging.basicConfig(stream=sys.stdout, format="%(message)s")
gt.value_iteration(gt.FiniteMDP.from_arrays([[[1.0]]], [[1.0]]))
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert python("-c", program, env=env).count("is compiling") == 1
    assert python("-c", program, env=env) == ""
