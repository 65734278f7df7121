"""The sparse solver against the dense one, on MDPs built to break its shortcut."""

import dataclasses
import pickle

import gymnasium as gym
import numpy as np
import pytest
from helpers import CLIFF, grid
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import gym_transfer as gt
from gym_transfer.similarity import dense, fixed_point
from gym_transfer.wrappers import MDPExport


def tangle(rng, step, prizes):
    """Long one-way chains with jumps, traps that never end, states that must end, and endings that pay anything."""
    n, n_actions, n_ends = rng.integers(4, 40), rng.integers(1, 4), rng.integers(0, 4)
    ends = np.clip(np.arange(n)[:, None] + rng.integers(-2, rng.integers(0, 4), (n, n_actions)), 0, n - 1)
    ends = np.where(rng.random(ends.shape) < 0.1, rng.integers(n, size=ends.shape), ends)
    terminal = np.zeros(n, dtype=bool)
    terminal[[0, *rng.integers(n - 1, size=2)][:n_ends]] = True
    mask = rng.random(ends.shape) < 0.8
    mask[:, 0] = (rng.random(n) < 0.97) | (np.arange(n) == n - 1)  # a state without actions ends the episode too
    R = np.where((terminal | ~mask.any(axis=1))[ends], rng.choice(prizes, ends.shape), step)
    order = rng.permutation(n)
    return gt.FiniteMDP.from_arrays(np.eye(n)[ends][order][:, :, order], R[order], terminal[order], mask[order])


def assert_alike(source, target, **options):
    quick = gt.ss2_distance(source, target, **options)
    with pytest.MonkeyPatch.context() as patch:  # without the dense solver's own shortcuts
        solve = dense.solve
        patch.setattr(dense, "solve", lambda *arguments: solve(*arguments[:-2], True, ""))
        full = gt.ss2_distance(source, target, solver="dense", tol=1e-12, **options)
    assert (quick.solver, full.solver, quick.converged) == ("sparse", "dense", True)
    np.testing.assert_equal(quick.nearest(), full.nearest())
    np.testing.assert_allclose(quick.least_excess(), full.least_excess(), rtol=1e-12)
    assert quick.hausdorff() == pytest.approx(full.hausdorff(), rel=1e-12)
    u, v = np.indices((source.n_states, target.n_states)).reshape(2, -1)[:, ::7]
    np.testing.assert_allclose(quick.action_excesses(u, v), full.action_excesses(u, v), rtol=1e-12)
    q = np.random.default_rng(0).random(source.action_mask.shape)
    np.testing.assert_equal(gt.transfer_q(q, quick), gt.transfer_q(q, full))
    assert "excess" not in vars(quick)
    np.testing.assert_allclose(quick.states, full.states, rtol=1e-12)
    np.testing.assert_allclose(quick.excess, full.excess, rtol=1e-12)
    np.testing.assert_allclose(gt.ss2_distance(source, target, solver="dense", **options).excess, full.excess, 1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    rewards=st.sampled_from([(0, [1]), (0, [0, 1]), (0, [-1, 1]), (-1, [-1]), (-0.1, [-3, 0, 0.2, 1]), (1, [0, 2])]),
    constants=st.sampled_from([(0.9995, 0.5), (0.5, 0.05), (0.9, 0.95), (0.1, 0.5)]),
    same=st.booleans(),
    work=st.sampled_from([30, 4e6]),
)
def test_both_solvers_agree_relative_to_each_entry(seed, rewards, constants, same, work):
    rng = np.random.default_rng(seed)
    source = tangle(rng, *rewards)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fixed_point, "BLOCK_WORK", work)
        target = source if same else tangle(rng, *rewards)
        assert_alike(source, target, c_s=constants[0], c_a=constants[1], normalize="joint")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "envs",
    [
        lambda: [gym.make("GymTransfer/RandomObstacles-v0", size=15, layout_seed=seed) for seed in (0, 1)],
        lambda: [gym.make("FrozenLake-v1", map_name=size, is_slippery=False) for size in ("4x4", "8x8")],
        lambda: [gym.make(f"minigrid:MiniGrid-{name}-v0") for name in ("LavaGapS5", "Empty-5x5")],
        lambda: [
            gym.wrappers.TransformReward(grid(["S.H" + "." * n, "." * n + "#.G"]), lambda r: r - 1) for n in (4, 9)
        ],
    ],
    ids=["mazes", "holes", "MiniGrid", "step costs"],
)
def test_real_tasks_take_the_sparse_solver(envs):
    assert_alike(*(MDPExport(env).export() for env in envs()))


@pytest.mark.slow
def test_anything_else_goes_to_the_dense_solver():
    maze, slippery, cliff = (MDPExport(env).export() for env in (grid(), grid(slip=0.1), gym.make(CLIFF)))
    for target, options, cause in (
        (slippery, {}, "the target is stochastic"),
        (cliff, {}, "pay from 0 to 0.99"),
        (maze, {"stopping": "paper"}, "stopping='paper'"),
    ):
        assert gt.ss2_distance(maze, target, **options).solver == "dense"
        with pytest.raises(ValueError, match=cause):
            gt.ss2_distance(maze, target, solver="sparse", **options)
    with pytest.raises(ValueError, match="solver must be"):
        gt.ss2_distance(maze, maze, solver="fast")


def test_a_million_states_need_no_matrix():
    n, tail = 10**6, 50  # a short chain to the goal, and states that only loop
    ends = np.where(np.arange(n) < tail, np.maximum(np.arange(n) - 1, 0), np.arange(n))
    P = sparse.csr_array((np.ones(n), (np.arange(n), ends)), shape=(n, n))
    mdp = gt.FiniteMDP.from_arrays(P, (np.arange(n) == 1)[:, None] * 1.0, [0])
    d, q = gt.ss2_distance(mdp, mdp), gt.value_iteration(mdp)
    np.testing.assert_equal(d.nearest(), np.minimum(np.arange(n), tail))
    assert d.hausdorff() == d.floor
    assert d.actions(n - 1, 1)[0, 0] == pytest.approx(1)
    np.testing.assert_equal(gt.transfer_q([q, q], [d, d]), q)
    for ask in (lambda: d.states, lambda: d.excess, d.kantorovich):
        with pytest.raises(MemoryError, match=r"1,000,000 by 1,000,000 distances needs 7,450\.6 GiB"):
            ask()
    with pytest.raises(MemoryError, match="use a 'state' method"):
        gt.transfer_q(q, d, "avg")


def test_the_result_can_be_pickled_replaced_and_edited():
    mdp = MDPExport(grid(["S..G"])).export()
    d = pickle.loads(pickle.dumps(gt.ss2_distance(mdp, mdp)))
    assert dataclasses.replace(d, floor=0.0).nearest().tolist() == d.nearest().tolist() == [0, 1, 2, 3]
    d.excess[1] = 9
    assert d.nearest().tolist() == [0, 0, 2, 3]
