import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import CLIFF, TAXI, grid, random_mdp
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
    assert q[0, 1] == 0.5**199
    assert (q[:-1].argmax(axis=1) == 1).all()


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


def plain_values(mdp, gamma, sweeps):
    values = np.zeros(mdp.n_states)
    for _ in range(sweeps):
        q = mdp.rewards + gamma * (mdp.transitions @ values).reshape(mdp.rewards.shape)
        values = np.where(mdp.live, np.where(mdp.action_mask, q, -np.inf).max(axis=1), 0)
    return values


@pytest.mark.parametrize("seed", range(12))
def test_sweeps_in_place_from_below_find_the_plain_values(seed):
    base = random_mdp(seed, 9, 2, 1 + seed % 3)
    P, R = base.to_arrays()
    mdp = gt.FiniteMDP.from_arrays(P, R - [0, 0.3, 1, 2][seed % 4], base.terminal, base.action_mask)
    np.testing.assert_allclose(gt.value_iteration(mdp, 0.9).max(axis=1), plain_values(mdp, 0.9, 500), atol=1e-8)


@pytest.mark.parametrize(("name", "start"), [(CLIFF, -13), ("FrozenLake-v1", 14 / 17), (TAXI, 7.93)])
def test_values_without_a_discount(name, start):
    mdp = MDPExport(gym.make(name)).export()
    values = gt.value_iteration(mdp, 1).max(axis=1)
    assert mdp.initial @ values == pytest.approx(start, abs=1e-9)
    np.testing.assert_allclose(values, plain_values(mdp, 1, 3000), atol=1e-9)


def test_without_a_discount_a_loop_must_not_pay_and_costs_must_end():
    def ring(there, back, out=None):  # two states in a ring, and a way out of the second
        P = np.eye(3)[[[1, 1], [0, 0 if out is None else 2], [2, 2]]]
        return gt.FiniteMDP.from_arrays(P, [[there, there], [back, back if out is None else out], [0, 0]], [2])

    for mdp, values in (
        (ring(0, 0), [0, 0]),
        (ring(0, 0, -5), [0, 0]),
        (ring(3, -4, 1), [4, 1]),
        (ring(0.1 + 0.2, -0.3, -1), [-0.7, -1]),
    ):
        np.testing.assert_allclose(gt.value_iteration(mdp, 1).max(axis=1)[:2], values)
    for mdp in (ring(3, -2, 0), ring(1e-12, 0, 1)):
        with pytest.raises(ValueError, match=r"action . in state 0 lies on a loop that pays"):
            gt.value_iteration(mdp, 1)
    with pytest.raises(ValueError, match="2 states are not finite: from state 0"):
        gt.value_iteration(ring(1, -2), 1)
    with pytest.raises(OverflowError):
        gt.value_iteration(ring(1e308, 1e308))
