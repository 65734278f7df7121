import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import grid, random_mdp
from scipy import sparse

import gym_transfer as gt
from gym_transfer.wrappers import MDPExport

P = np.array([[[0.5, 0.5, 0], [0, 0, 1]], [[0, 1, 0], [0.25, 0, 0.75]], [[0, 0, 1], [0, 0, 1]]])
R = np.arange(18.0).reshape(3, 2, 3)
EXPECTED = (P * R).sum(axis=2)


def test_every_input_form_gives_the_same_mdp():
    per_action = [sparse.csr_matrix(P[:, a]) for a in range(2)]
    for mdp in (
        gt.FiniteMDP.from_arrays(P, R),
        gt.FiniteMDP.from_arrays(P.tolist(), EXPECTED),
        gt.FiniteMDP.from_arrays(sparse.coo_array(P.reshape(6, 3)), sparse.csr_matrix(R.reshape(6, 3))),
        gt.FiniteMDP.from_mdptoolbox(P.transpose(1, 0, 2), R.transpose(1, 0, 2)),
        gt.FiniteMDP.from_mdptoolbox(per_action, EXPECTED),
    ):
        np.testing.assert_equal(mdp.to_arrays(), (P, EXPECTED))
    assert gt.FiniteMDP.from_mdptoolbox(per_action, [1, 2, 3]).rewards.tolist() == [[1, 1], [2, 2], [3, 3]]


def test_float32_rounding_is_accepted_and_repaired():
    mdp = gt.FiniteMDP.from_arrays(np.full((3, 1, 3), 1 / 3, dtype=np.float32), np.ones((3, 1)))
    np.testing.assert_allclose(mdp.transitions.sum(axis=1), 1, atol=1e-15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((P * 0.9, R), r"P\[0, 0\] sums to 0.9"),
        ((P * np.nan, R), "P must be finite"),
        ((P, R * np.nan), "R must be finite"),
        ((2 * P - P[::-1], R), "negative"),
        ((P, R[:2]), "R must have shape"),
        ((P.transpose(1, 0, 2), R), "from_mdptoolbox"),
        (([sparse.eye(3)] * 3, R), "from_mdptoolbox"),
        ((P, R, [0, 0, 1]), "terminal must be"),
        ((P, R, [3]), "terminal must be"),
        ((P, R, None, np.ones((2, 3))), "action_mask must be"),
        ((sparse.coo_array((10**9, 10**9)), R), "state-action pairs"),
    ],
)
def test_bad_arrays(arguments, message):
    with pytest.raises(ValueError, match=message):
        gt.FiniteMDP.from_arrays(*arguments)


def test_a_dense_form_that_cannot_fit_is_refused():
    mdp = gt.FiniteMDP.from_arrays(sparse.identity(10**6), np.zeros((10**6, 1)))
    with pytest.raises(MemoryError, match="GiB"):
        mdp.to_arrays()


@pytest.mark.parametrize("seed", range(5))
def test_value_iteration_solves_the_bellman_equation(seed):
    mdp = random_mdp(seed)
    q, (transitions, rewards) = gt.value_iteration(mdp, 0.9), mdp.to_arrays()
    np.testing.assert_allclose(q[mdp.action_mask], (rewards + 0.9 * transitions @ q.max(axis=1))[mdp.action_mask])
    assert np.isneginf(q[~mdp.action_mask & ~mdp.terminal[:, None]]).all()


def test_value_iteration_resolves_values_far_from_the_reward():
    q = gt.value_iteration(MDPExport(grid(["S" + "." * 199 + "G"])).export(), 0.5)
    assert q[0, 1] == 0.5**199 and (q[:-1].argmax(axis=1) == 1).all()


def test_an_mdp_runs_as_an_environment():
    mdp = gt.FiniteMDP.from_arrays(P, R, terminal=[2], initial=[0, 1, 0])
    env = gt.MDPEnv(mdp)
    check_env(env, skip_render_check=True)
    steps = [(env.reset(seed=seed), env.step(1)[:3])[1] for seed in range(1000)]
    assert set(steps) == {(0, 9.0, False), (2, 11.0, True)}
    assert np.mean([step[2] for step in steps]) == pytest.approx(0.75, abs=0.04)
    np.testing.assert_equal(MDPExport(env).export().to_arrays(), mdp.to_arrays())


def test_an_unavailable_action_is_refused():
    env = gt.MDPEnv(gt.FiniteMDP.from_arrays(P, R, action_mask=[[1, 0]] * 3))
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [1, 0]
    with pytest.raises(ValueError, match="unavailable"):
        env.step(1)
