import itertools
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import ot
import pytest
from helpers import DATA, python, random_mdp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import gym_transfer as gt
from gym_transfer.similarity import dense, fixed_point, transport
from gym_transfer.studies.ss2.protocol import load_mazes, maze_mdp

CASES = json.loads((DATA / "ss2_cases.json").read_text())
seeds = st.integers(0, 10**6)


def from_case(spec):
    P = np.zeros((spec["n_states"], spec["n_actions"], spec["n_states"]))
    R = np.zeros(P.shape[:2])
    for state, action, reward, outcomes in spec["actions"]:
        R[state, action] = reward
        for end, chance in outcomes:
            P[state, action, end] += chance
    return gt.FiniteMDP.from_arrays(P, R, spec["terminal"], P.any(axis=2))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_authors_numbers(case):
    source, target = from_case(case["source"]), from_case(case["target"])
    d = gt.ss2_distance(source, target, case["c_s"], case["c_a"], normalize=None)
    assert d.converged
    np.testing.assert_allclose(d.states, case["state_distance"], atol=1e-7, rtol=0)
    assert (d.hausdorff(), d.kantorovich()) == pytest.approx((case["hausdorff"], case["kantorovich"]), abs=1e-7)
    if "action_distance" in case:
        ours = [
            [d.actions(u, v)[a, b] for v, b, *_ in case["target"]["actions"]] for u, a, *_ in case["source"]["actions"]
        ]
        np.testing.assert_allclose(ours, case["action_distance"], atol=1e-7, rtol=0)
    if "song_distance" in case:
        song = gt.song_distance(source, target, case["c_a"])
        np.testing.assert_allclose(song.states, case["song_distance"], atol=1e-6, rtol=0)


def plain_sweep(source, target, d, c_s=None, c_a=0.5):
    """The paper's Eq. 6 and 7 on POT, or Song's without ``c_s``. Both contract, so their fixed point is unique."""
    (P, R), (Q, S) = source.to_arrays(), target.to_arrays()
    new = np.empty_like(d)
    for u, v in np.ndindex(d.shape):
        if c_s is None:
            new[u, v] = max(abs(R[u, a] - S[v, a]) + c_a * ot.emd2(P[u, a], Q[v, a], d) for a in range(P.shape[1]))
        elif source.terminal[u] or target.terminal[v]:
            new[u, v] = 1 - c_s * (source.terminal[u] and target.terminal[v])
        else:
            ours, theirs = np.flatnonzero(source.action_mask[u]), np.flatnonzero(target.action_mask[v])
            x = np.array(
                [
                    [(1 - c_a) * abs(R[u, a] - S[v, b]) + c_a * ot.emd2(P[u, a], Q[v, b], d) for b in theirs]
                    for a in ours
                ]
            )
            new[u, v] = 1 - c_s * (1 - max(x.min(axis=0).max(), x.min(axis=1).max()))
    return new


@pytest.mark.parametrize("path", ["plans kept", "plans dropped", "small tiles"])
@settings(max_examples=15)
@given(seed=seeds, supports=st.tuples(st.sampled_from([1, 2, 5]), st.sampled_from([1, 2, 5])))
def test_every_fast_path_is_the_plain_fixed_point(path, seed, supports):
    with pytest.MonkeyPatch.context() as patch:
        if path == "plans dropped":
            patch.setattr(dense, "MAX_PLAN_BYTES", 0)
        if path == "small tiles":
            patch.setattr(fixed_point, "BLOCK_WORK", 1)
        source, target = random_mdp(seed, 5, 3, supports[0]), random_mdp(seed + 1, 6, 2, supports[1])
        d = gt.ss2_distance(source, target, 0.9, 0.6, normalize=None).states
        np.testing.assert_allclose(plain_sweep(source, target, d, 0.9, 0.6), d, atol=1e-7)
        source, target = (random_mdp(seed + i, 5 + i, 2, supports[i], masked=False) for i in (0, 1))
        d = gt.song_distance(source, target).states
        np.testing.assert_allclose(plain_sweep(source, target, d), d, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("support", [1, 4])
def test_states_that_cannot_avoid_the_end_lie_below_the_floor(seed, support):
    P, R = random_mdp(seed, 5, 2, support, masked=False).to_arrays()
    P[3] = np.eye(5)[4]
    for mdp in (gt.FiniteMDP.from_arrays(P, R, [4]), maze_mdp(["S.", ".G"], slip=0.3)[0]):
        d = gt.ss2_distance(mdp, mdp, 0.9, 0.6, normalize=None)
        np.testing.assert_allclose(plain_sweep(mdp, mdp, d.states, 0.9, 0.6), d.states, atol=1e-7)
        assert d.excess.diagonal()[-2] < 0
        assert d.nearest()[-1] == mdp.n_states - 1


@settings(max_examples=300)
@given(seeds, st.integers(1, 34), st.integers(1, 34), st.booleans())
def test_the_small_solver_agrees_with_pot_at_any_scale(seed, k, m, tied):
    rng = np.random.default_rng(seed)
    p, q = (x / x.sum() for x in (rng.integers(1, 3, n) if tied else rng.random(n) for n in (k, m)))
    cost = rng.integers(0, 4, (k, m)).astype(float) if tied else rng.random((k, m)) - 0.1
    for scale in (1, 1e-200):
        assert transport.transport_cost(p, q, cost * scale) / scale == pytest.approx(ot.emd2(p, q, cost), abs=1e-12)


@pytest.mark.parametrize("tied", [False, True])
def test_the_solver_takes_hundreds_of_outcomes(tied):
    rng = np.random.default_rng(0)
    p, q = (x / x.sum() for x in (np.ones(n) if tied else rng.random(n) for n in (200, 100)))
    cost = rng.integers(0, 30, (200, 100)).astype(float) if tied else rng.random((200, 100))
    assert transport.transport_cost(p, q, cost) == pytest.approx(ot.emd2(p, q, cost), abs=1e-12)


@pytest.mark.slow
def test_actions_with_more_outcomes_than_a_byte_can_number():
    rng = np.random.default_rng(0)
    P = np.eye(140)[rng.integers(140, size=(140, 1))]
    P[:2] = rng.dirichlet(np.ones(140), (2, 1))
    mdp = gt.FiniteMDP.from_arrays(P, rng.random((140, 1)))
    d = gt.ss2_distance(mdp, mdp, 0.9, 0.5, normalize=None).states
    x = 0.5 * np.ptp(mdp.rewards[:2]) + 0.5 * ot.emd2(P[0, 0], P[1, 0], d)
    assert d[0, 1] == pytest.approx(1 - 0.9 * (1 - x), abs=1e-7)


@pytest.mark.parametrize("n", [4, 40])
def test_huge_costs_do_not_drown_tiny_ones(n):
    rng, p = np.random.default_rng(0), np.full(n, 1 / n)
    small, cost = rng.random((n - 1, n - 1)), np.ones((n, n))
    cost[1:, 1:], cost[0, 0] = 1e-40 * small, 0
    assert transport.transport_cost(p, p, cost) * 1e40 == pytest.approx(ot.emd2(p[1:], p[1:], small), rel=1e-9)


@given(seeds, st.sampled_from([1, 3]))
def test_symmetry_triangle_and_relabelling(seed, support):
    a, b, c = (random_mdp(seed + i, 4 + i, 2 + i % 2, support) for i in range(3))
    ab, ba, bc, ac = (gt.ss2_distance(*pair).states for pair in ((a, b), (b, a), (b, c), (a, c)))
    np.testing.assert_allclose(ab, ba.T, atol=1e-9)
    assert (ac[:, None] <= ab[:, :, None] + bc + 1e-7).all()
    rng, (P, R) = np.random.default_rng(seed), a.to_arrays()
    pairs = np.ix_(order := rng.permutation(a.n_states), rng.permutation(a.n_actions))
    relabelled = gt.FiniteMDP.from_arrays(P[pairs][:, :, order], R[pairs], a.terminal[order], a.action_mask[pairs])
    np.testing.assert_allclose(gt.ss2_distance(relabelled, b).states, ab[order], atol=1e-9)


def corridor(n, slip=0.0):
    return maze_mdp(["S" + "." * (n - 1) + "G"], slip=slip)[0]


@pytest.mark.parametrize("slip", [0, 0.1])
def test_states_far_from_the_reward_are_told_apart(slip):
    source, target = corridor(130, slip), corridor(100, slip)
    assert gt.ss2_distance(source, target).nearest()[5:].tolist() == list(range(35, 131))
    assert gt.ss2_distance(source, target, stopping="paper").nearest()[5] != 35


@pytest.mark.parametrize("metric", [gt.ss2_distance, gt.song_distance])
@pytest.mark.parametrize("slip", [0, 0.2])
@pytest.mark.parametrize("kept", [0, 2**31])
def test_shells_and_lower_bounds_change_no_entry_however_small(metric, slip, kept, monkeypatch):
    source = maze_mdp(["H" + "." * 30 + "S...", "#" * 20 + "." * 14 + "#", "G" + "." * 34], slip=slip)[0]
    target = maze_mdp(["S" + "." * 45 + "G", "." * 5 + "#" * 42], slip=slip)[0]
    monkeypatch.setattr(dense, "MAX_PLAN_BYTES", kept)
    options = {"solver": "dense"} if metric is gt.ss2_distance else {}
    fast, solve = metric(source, target, **options), dense.solve
    monkeypatch.setattr(dense, "solve", lambda *arguments: solve(*arguments[:-2], True, ""))
    plain = metric(source, target, tol=1e-10, **options)
    np.testing.assert_allclose(fast.excess, plain.excess, rtol=1e-6)
    assert fast.sweeps < plain.sweeps


def test_rounding_in_expected_rewards_is_not_a_difference():
    P, R = corridor(100).to_arrays()
    noise = np.random.default_rng(0).choice([0, 2e-16], R.shape)
    exact, noisy = (gt.FiniteMDP.from_arrays(P, rewards, [100]) for rewards in (R - 1, R - 1 + noise))
    assert gt.ss2_distance(exact, noisy).nearest().tolist() == list(range(101))


def test_normalisation():
    one, hundred = (maze_mdp(["S..G"], goal_reward=reward)[0] for reward in (1, 100))
    np.testing.assert_equal(gt.ss2_distance(one, hundred).states, gt.ss2_distance(one, one, normalize=None).states)
    assert gt.ss2_distance(one, hundred, normalize="joint").actions(2, 2)[1, 1] == pytest.approx(0.5 * 0.99 + 0.00025)
    with pytest.raises(ValueError, match=r"rewards in \[0, 1\]"):
        gt.ss2_distance(one, hundred, normalize=None)


def test_trouble_is_never_silent(monkeypatch):
    for solver in ("dense", "sparse"):
        with pytest.raises(ValueError, match="not converged"):
            gt.ss2_distance(corridor(20), corridor(30), solver=solver, max_sweeps=1)
        with pytest.raises(ValueError, match="about 145 steps"):
            gt.ss2_distance(corridor(200), corridor(200), c_a=0.01, solver=solver)
    huge = gt.FiniteMDP.from_arrays(sparse.identity(10**6), np.zeros((10**6, 1)))
    with pytest.raises(MemoryError, match=r"needs 14,901\.2 GiB"):
        gt.ss2_distance(huge, huge, solver="dense")
    monkeypatch.setattr(transport, "_MAX_ITERATIONS", 1)
    with pytest.raises(RuntimeError, match="POT could not solve"):
        gt.ss2_distance(corridor(9), corridor(20)).kantorovich()


def test_bad_arguments():
    mdp = random_mdp(0)
    for options in ({"c_s": 1}, {"c_a": 0}, {"c_a": float("nan")}, {"normalize": "both"}, {"n_jobs": 0}):
        with pytest.raises(ValueError, match=next(iter(options))):
            gt.ss2_distance(mdp, mdp, **options)
    with pytest.raises(ValueError, match="same actions"):
        gt.song_distance(mdp, corridor(3))
    with pytest.raises(ValueError, match="no action distances"):
        gt.uniform_distance(mdp, mdp).actions(0, 0)


def maze_distances(slip, n_jobs=2):
    target, (source,) = load_mazes("small", 1)
    source, target = (maze_mdp(maze, slip=slip)[0] for maze in (source, target))
    return gt.ss2_distance(source, target, n_jobs=n_jobs, solver="dense").excess


@pytest.mark.slow
@pytest.mark.parametrize("slip", [0, 0.1])
def test_threads_and_forks_change_no_bit(slip, monkeypatch):
    wanted = maze_distances(slip, n_jobs=1)
    monkeypatch.setattr(fixed_point, "BLOCK_WORK", 1)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_equal(list(pool.map(maze_distances, [slip] * 3)), [wanted] * 3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_equal(pool.apply_async(maze_distances, [slip]).get(60), wanted)


@pytest.mark.slow
def test_kernels_compile_where_no_cache_is_writable():
    code = """
import numba.core.caching as caching
def refuse(self): raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
import gym_transfer as gt
from gym_transfer.similarity.sweeps import commit
mdp = gt.FiniteMDP.from_arrays([[[1.0]]], [[0.0]])
print(gt.ss2_distance(mdp, mdp, 0.5, 0.5).states.round(3), type(commit._cache).__name__)
"""
    assert python("-c", code).strip() == "[[0.667]] NullCache"


@pytest.mark.slow
def test_a_long_run_shows_progress_and_stops_on_ctrl_c():
    code = """
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
import gym_transfer as gt
from gym_transfer.studies.ss2.protocol import maze_mdp
mdp = maze_mdp(["S" + "." * 49] + ["." * 50] * 48 + ["." * 49 + "G"], slip=0.1)[0]
import logging; logging.disable()  # on a new install, the notice of compiling would come before the bar
import sys; sys.stderr.isatty = lambda: True  # the bar tells that it is under way
gt.ss2_distance(mdp, mdp)
"""
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as process:
        assert b"comparing" in process.stderr.read(20)
        os.kill(process.pid, signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]


def test_a_long_comparison_writes_no_bar_into_a_log(monkeypatch, capsys):
    monkeypatch.setattr(fixed_point, "time", SimpleNamespace(monotonic=partial(next, itertools.count(0, 10))))
    limits = fixed_point.Limits(0, 0, 10, 1, progress=True)
    assert fixed_point.iterate(lambda sweep: [sweep < 3], limits) == (True, 3)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    fixed_point.iterate(lambda sweep: [sweep < 3], limits)
    assert "comparing states" in capsys.readouterr().err
