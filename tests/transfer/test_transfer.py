import numpy as np
import pytest
from helpers import random_mdp

import gym_transfer as gt
from gym_transfer.studies.ss2.protocol import maze_mdp, run_horizon

pytestmark = pytest.mark.filterwarnings("ignore:.*(extend|rescale)=True")  # test_extension.py has those


def by_hand(excess):
    n, m = np.shape(excess)
    source, target = (gt.FiniteMDP.from_arrays(np.eye(k)[:, None].repeat(2, 1), np.zeros((k, 2))) for k in (n, m))
    return gt.MDPDistance("song", source, target, np.array(excess, dtype=float))


def test_state_and_avg_by_hand():
    q, d = [[0, 3], [6, 9], [30, 60]], by_hand([[0, 9], [0, 2], [9, 1]])
    assert gt.transfer_q(q, d, "state").tolist() == [[0, 3], [30, 60]]
    np.testing.assert_allclose(gt.transfer_q(q, d, "avg"), [[2, 5], [22, 43]])
    uniform = gt.uniform_distance(d.source, d.target)
    assert gt.transfer_q(q, uniform, "avg").tolist() == [[12, 24]] * 2
    assert gt.transfer_q(q, uniform, "state").tolist() == [[0, 3]] * 2


def test_several_sources_act_as_one():
    qs, ds = [[[0, 3], [6, 9]], [[30, 60]]], [by_hand([[0, 9], [0, 2]]), by_hand([[9, 1]])]
    for method in ("state", "avg"):
        wanted = gt.transfer_q(np.vstack(qs), by_hand([[0, 9], [0, 2], [9, 1]]), method)
        np.testing.assert_equal(gt.transfer_q(qs, ds, method), wanted)
    with pytest.raises(ValueError, match="same target"):
        gt.transfer_q(qs, [ds[0], by_hand([[1, 2, 3]])], "state")


@pytest.mark.parametrize("method", ["state-act", "avg-act"])
@pytest.mark.parametrize("slip", [0, 0.2])
def test_action_matching_undoes_a_rotation(method, slip):
    source, target = maze_mdp(["S...G"], slip=slip)[0], maze_mdp(list("G...S"), slip=slip)[0]
    q = gt.transfer_q(gt.value_iteration(source), gt.ss2_distance(source, target), method)
    np.testing.assert_allclose(q, gt.value_iteration(target), atol=1e-9)


def test_tied_actions_keep_their_index():
    mdp = maze_mdp(["S.G"])[0]
    q = np.arange(12.0).reshape(3, 4)
    np.testing.assert_equal(gt.transfer_q(q, gt.ss2_distance(mdp, mdp))[:2], q[:2])


@pytest.mark.parametrize("method", ["state-act", "avg-act"])
def test_unequal_action_sets_give_a_finite_table_with_available_greedy_actions(method):
    source, target = random_mdp(1, 6, 2), random_mdp(2, 5, 4)
    q = gt.transfer_q(gt.value_iteration(source), gt.ss2_distance(source, target), method)
    assert np.isfinite(q).all()
    assert target.action_mask[np.arange(5), q.argmax(axis=1)][~target.terminal].all()


def test_bad_transfers():
    d, q = by_hand([[0, 1]]), [[0.0, 1.0]]
    for table, method, message in (
        (q, "state-act", "needs action distances"),
        (q, "best", "method must be"),
        (q * 2, "state", "source's shape"),
        ([[np.nan, 0]], "state", "is nan"),
    ):
        with pytest.raises(ValueError, match=message):
            gt.transfer_q(table, d, method)


@pytest.mark.parametrize("length", [40, 60, 80])
def test_transfer_works_on_long_mazes(length):
    ours, papers, planning = run_horizon(length, slip=0.0, trials=5, seed=0)["performance"]
    assert papers < 60 < 80 <= ours < planning + 2


def test_ranking_prefers_the_source_that_reaches_far_enough():
    sources = [maze_mdp(["S" + "." * n + "G"])[0] for n in (2, 20, 8)]
    target = maze_mdp(["S" + "." * 15 + "G"])[0]
    ranked = gt.rank_sources(sources, [gt.value_iteration(source) for source in sources], target)
    assert ranked[0].source == 1
    assert ranked[0].score == pytest.approx(1)
    assert ranked[1].score < 0.9
