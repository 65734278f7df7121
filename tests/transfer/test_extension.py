"""Transferred tables work where they land, or say why they will not."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformReward
from helpers import CLIFF, TAXI, grid, random_mdp
from stable_baselines3 import DQN

import gym_transfer as gt
from gym_transfer.sb3_ext import warm_start
from gym_transfer.transfer.score import transfer_score
from gym_transfer.wrappers import DiscreteObservation, MDPExport

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def export(env):
    return MDPExport(env).export(progress=False)


def maze(seed, **options):
    return export(gym.make("GymTransfer/RandomObstacles-v0", layout_seed=seed, **options))


def corridor(n, reward=lambda r: r):
    mdp = export(grid(["S" + "." * (n - 1) + "G"]))
    P, R = mdp.to_arrays()
    return gt.FiniteMDP.from_arrays(P, reward(R), mdp.terminal, initial=mdp.initial)


def solves(mdp, q):
    state = mdp.initial.argmax()
    for _ in range(mdp.n_states):
        state = state if mdp.terminal[state] else mdp.transitions[[state * 4 + q[state].argmax()]].indices[0]
    return mdp.terminal[state]


def earned(mdp, q, seeds=20):
    return np.mean([gt.QLearning(mdp, q, seed=seed).learn(2500).total_reward for seed in range(seeds)])


def test_thirty_pairs_are_all_solved_and_only_those_that_need_it_are_extended():
    short = 0
    for seed in range(30):
        source, target = maze(seed), maze(seed + 1)
        q, d = gt.value_iteration(source), gt.ss2_distance(source, target)
        plain = gt.transfer_q(q, d, extend=False)
        short += not solves(target, plain)
        assert solves(target, gt.transfer_q(q, d))
        assert np.array_equal(gt.transfer_q(q, d), plain) != target.initial[d.beyond_reach()].any()
        extended = gt.transfer_q(q, d, extend=True)
        assert solves(target, extended)
        assert np.flatnonzero((plain != extended).any(axis=1)).tolist() == d.beyond_reach().tolist()
    assert short == 6


@pytest.mark.parametrize("reward", [lambda r: r, lambda r: r - 1, lambda r: 0 * r - 1])
@pytest.mark.parametrize("gamma", [0.5, 0.99, 1])
def test_extending_goes_on_at_the_tables_own_discount(reward, gamma):
    source, target = corridor(4, reward), corridor(9, reward)
    q, d, best = gt.value_iteration(source, gamma), gt.ss2_distance(source, target), gt.value_iteration(target, gamma)
    assert d.beyond_reach().tolist() == [0, 1, 2, 3, 4]
    np.testing.assert_allclose(gt.transfer_q(q, d, extend=True)[:5], best[:5])
    np.testing.assert_allclose(gt.transfer_q(q[:], d, extend=True, gamma=gamma)[:5], best[:5])
    np.testing.assert_allclose(gt.transfer_q(q[:], d, extend=True)[:5], best[:5], rtol=1e-2 if gamma == 1 else 1e-9)


def test_reach_is_that_of_all_sources_together():
    sources, target = [corridor(2), corridor(6)], corridor(9)
    qs, ds = [gt.value_iteration(one) for one in sources], [gt.ss2_distance(one, target) for one in sources]
    is_planned = (gt.transfer_q(qs, ds) != gt.transfer_q(qs, ds, extend=False)).any(axis=1)
    assert np.flatnonzero(is_planned).tolist() == [0, 1, 2]
    assert solves(target, gt.rank_sources(sources, qs, target)[0].q)
    assert all(solves(target, one.q) for one in gt.rank_sources(sources, qs, target, extend=True))
    assert gt.uniform_distance(sources[1], target).beyond_reach().tolist() == [0, 1, 2]


def test_another_reward_scale_is_mapped():
    target, small, large = maze(0), maze(1), maze(1, goal_reward=100)
    wanted = gt.transfer_q(gt.value_iteration(small), gt.ss2_distance(small, target))
    q, d = gt.value_iteration(large), gt.ss2_distance(large, target)
    assert earned(target, gt.transfer_q(q, d, rescale=False)) < earned(target, wanted) / 5
    np.testing.assert_allclose(gt.transfer_q(q, d), wanted)
    with pytest.raises(ValueError, match="the target pays none"):
        gt.transfer_q(q, gt.ss2_distance(large, maze(0, goal_reward=0)), rescale=True)


def test_a_shift_of_the_rewards_counts_on_every_step():
    source, target = corridor(6), corridor(6, lambda r: 3 * r - 2)
    q = gt.transfer_q(gt.value_iteration(source), gt.ss2_distance(source, target), rescale=True)
    np.testing.assert_allclose(q, gt.value_iteration(target), atol=1e-12)


def test_a_learner_takes_the_tables_discount_and_refuses_another():
    mdp = corridor(3)
    q = gt.transfer_q(gt.value_iteration(mdp, 0.999), gt.ss2_distance(mdp, mdp))
    assert gt.QLearning(mdp, q).gamma == 0.999
    agent = gt.QLearning(mdp, q[:])
    assert agent.gamma == 0.95
    agent.q = q
    for conflict in (lambda: agent.learn(1), lambda: gt.QLearning(mdp, q, gamma=0.95)):
        with pytest.raises(ValueError, match=r"gamma=0\.999.*gamma=0\.95"):
            conflict()


def test_a_distance_the_wrong_way_round_is_refused(tmp_path):
    source, target, third = (export(grid(layout)) for layout in (["S...G"], ["G...S"], [".S.G."]))
    gt.save_q(tmp_path / "q", gt.value_iteration(source))
    source.save(tmp_path / "mdp")
    q, source = gt.load_q(tmp_path / "q"), gt.FiniteMDP.load(tmp_path / "mdp")
    assert solves(target, gt.transfer_q(q, gt.ss2_distance(source, target)))
    with pytest.raises(ValueError, match="table of the distance's target"):
        gt.transfer_q(q, gt.ss2_distance(target, source))
    with pytest.raises(ValueError, match="another MDP"):
        gt.transfer_q(q, gt.ss2_distance(third, target), extend=True)


@pytest.mark.parametrize("layout", ["S..G", "S....G"])
def test_another_mazes_table_that_is_one_row_off_is_refused(layout):
    env, other = grid(["S...G"]), export(grid([layout]))
    q, mdp = gt.value_iteration(other), export(env)
    for use in (
        lambda: gt.QLearning(env, q),
        lambda: gt.QLearning(mdp, q),
        lambda: gt.transfer_q(q, gt.ss2_distance(mdp, mdp)),
        lambda: warm_start(DQN("MlpPolicy", env), q),
    ):
        with pytest.raises(ValueError, match="table of another MDP"):
            use()
    with pytest.raises(ValueError, match="was not exported from"):
        DiscreteObservation(env, other)


@pytest.mark.parametrize("env", [grid(["S.G"], reward="constant"), corridor(2)], ids=["environment", "MDP"])
def test_every_setting_can_be_changed_between_calls(env):
    settings = {"alpha": 0.7, "gamma": 0.5, "epsilon": 0.9, "epsilon_decay": 0.01, "epsilon_min": 0.3, "ties": "first"}
    agent = gt.QLearning(env)
    vars(agent).update(settings)
    np.testing.assert_equal(agent.learn(90).q, gt.QLearning(env, **settings).learn(90).q)
    agent.alpha, before = 0, agent.q.copy()
    np.testing.assert_equal(agent.learn(90).q, before)
    agent.gamma = 2
    with pytest.raises(ValueError, match="gamma must be"):
        agent.learn(1)


@pytest.mark.parametrize("gamma", [0.9, 0.99])
@pytest.mark.parametrize(
    "make",
    [
        lambda: export(gym.make("FrozenLake-v1")),
        lambda: export(gym.make(CLIFF)),
        lambda: export(gym.make(TAXI)),
        lambda: export(TransformReward(grid(slip=0.1), lambda r: r - 0.04)),
        lambda: random_mdp(3, 8),
    ],
    ids=["FrozenLake", "CliffWalking", "Taxi", "step cost", "random"],
)
def test_the_optimal_table_ranks_first(make, gamma):
    mdp = make()
    q = gt.value_iteration(mdp, gamma)
    ranked = gt.rank_sources([mdp] * 5, [np.zeros(q.shape), q - 100, q + 100, q / 2, q], mdp)
    assert ranked[0].source == 4
    assert ranked[0].score == pytest.approx(1)
    assert ranked[1].score < ranked[0].score


@pytest.mark.parametrize("seed", range(20))
def test_the_optimal_table_scores_one_on_any_mdp(seed):
    base = random_mdp(seed, 7)
    P, R = base.to_arrays()
    mdp = gt.FiniteMDP.from_arrays(P, R - seed / 20, base.terminal, base.action_mask)
    q = np.where(mdp.action_mask, gt.value_iteration(mdp), 0)
    assert transfer_score(mdp, q) == pytest.approx(1, abs=1e-9)
    assert max(transfer_score(mdp, other) for other in (q - 1, q + 1, 2 * q)) < 1 - 1e-6


def test_scores_follow_real_rewards_on_frozen_lake():
    mdp = export(gym.make("FrozenLake-v1"))
    q = gt.value_iteration(mdp)
    ranked = gt.rank_sources([mdp] * 3, [q, np.zeros(q.shape), q - 100], mdp)
    assert ranked[0].source == 0
    assert ranked[1].score < 0.8
    assert earned(mdp, ranked[0].q) > 1.5 * max(earned(mdp, one.q) for one in ranked[1:])
