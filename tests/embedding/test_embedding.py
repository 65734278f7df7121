import copy
import itertools
import pickle
import random
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import grid, needs_gensim, observe_all, trained
from scipy import stats
from stable_baselines3 import DQN

import gym_transfer as gt
from gym_transfer.embedding import baselines
from gym_transfer.embedding.networks import NeuralEmbedding
from gym_transfer.embedding.state2emb import graded_similarity, state2emb_loss
from gym_transfer.sb3_ext import State2EmbExtractor, get_embedding
from gym_transfer.wrappers import EmbedObservation

METHODS = {
    "table": gt.State2Emb,
    "mlp": partial(gt.State2Emb, network="mlp"),
    "paper": partial(gt.State2Emb, objective="paper", hinge="apart"),
    "pvf": gt.PVF,
    "node2vec": gt.Node2Vec,
    "sr": gt.SuccessorRepresentation,
    "dsf": gt.DeepSuccessorFeatures,
}
each_method = pytest.mark.parametrize(
    "method", [pytest.param(one, id=name, marks=[needs_gensim] * (one is gt.Node2Vec)) for name, one in METHODS.items()]
)


def all_hops(env):
    layout = env.unwrapped.layout
    return np.array([layout.distances(state) for state in range(layout.n_states)])


def quality(embedding, env):
    """Rank correlation with path length, and the AUC of telling neighbours from other pairs."""
    i, j = np.triu_indices(env.unwrapped.layout.n_states, 1)
    states = np.array([env.unwrapped.observe(state) for state in range(j.max() + 1)])
    distance, hops = embedding.distance(states[i], states[j]), all_hops(env)[i, j]
    far, near = distance[hops > 1], distance[hops == 1]
    return stats.spearmanr(distance, hops)[0], stats.mannwhitneyu(far, near)[0] / len(far) / len(near)


@pytest.mark.slow
@pytest.mark.parametrize("world", ["EmptyRoom", "FourRooms", "MultiRoom"])
def test_both_objectives_on_the_full_graph(world):
    env = gym.make(f"GymTransfer/{world}-v0")
    for options, steps in (({}, 500), ({"network": "mlp"}, 2000)):
        correlation, auc = quality(trained(env, steps=steps, **options), env)
        assert correlation >= 0.98
        assert auc >= 0.99
        assert quality(trained(env, steps=steps, objective="paper", **options), env)[1] >= 0.99


def test_the_graded_optimum_is_the_top_eigenpairs():
    env = gym.make("GymTransfer/FourRooms-v0", size=11)
    embedding = trained(env, steps=800, dim=4)
    values, vectors = np.linalg.eigh(graded_similarity(all_hops(env)))
    best = (vectors[:, -4:] * values[-4:]) @ vectors[:, -4:].T
    learned = embedding.vectors[np.argsort(embedding.graph.keys)]
    assert np.abs(learned @ learned.T - best).max() < 0.03


def test_the_loss_by_hand():
    vectors, wanted = torch.tensor([[0.0, 0.0], [3.0, 4.0]]), torch.tensor([[1.0, -1.0], [-1.0, 1.0]])
    fit = (1 + 1 + 1 + 24**2) / 4
    assert state2emb_loss(vectors, vectors, wanted, "near", 1).item() == pytest.approx(fit + 8 / 4)
    assert state2emb_loss(vectors, vectors, wanted, "apart", 6).item() == pytest.approx(fit + 14 / 4, abs=1e-3)


@each_method
def test_every_method_puts_neighbours_close_and_whitens(method):
    env = gym.make("GymTransfer/FourRooms-v0", size=11)
    embedding = trained(env, method, steps=400, dim=5)
    assert quality(embedding, env)[1] > 0.9
    features = embedding.encode(range(env.observation_space.n))
    assert features.dtype == np.float32
    np.testing.assert_allclose(np.cov(features.T, bias=True), np.eye(5), atol=1e-3)


@each_method
def test_seeded_resumable_and_clear_of_global_random_state(method, tmp_path):
    def global_state():
        return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()  # noqa: NPY002

    before, env = global_state(), grid(observation="coords")
    first, second = (trained(env, method, 20, dim=3, seed=4) for _ in range(2))
    second.save(tmp_path / "e")
    copies = [first, type(second).load(tmp_path / "e"), copy.deepcopy(second)]
    for embedding in copies:
        embedding.observe(np.array([0, 1]), np.array([1, 1]))
        embedding.update(20)
    assert copies[0].to_bytes() == copies[1].to_bytes() == copies[2].to_bytes() != second.to_bytes()
    np.testing.assert_equal(global_state(), before)


@pytest.mark.parametrize("method", [gt.PVF, gt.SuccessorRepresentation])
def test_sparse_solvers_agree_with_dense_ones(method, monkeypatch):
    env = gym.make("GymTransfer/FourRooms-v0", size=11)
    dense = trained(env, method, dim=3).vectors
    monkeypatch.setattr(baselines, "_LARGEST_DENSE", 0)
    sparse = trained(env, method, dim=3).vectors
    np.testing.assert_allclose(sparse @ sparse.T, dense @ dense.T, atol=1e-4)


def test_successor_features_reach_their_fixed_point():
    embedding = gt.DeepSuccessorFeatures(spaces.Discrete(3), dim=2, gamma=0.5)
    for state in range(3):
        embedding.observe(state, (state + 1) % 3)
    embedding.update(600)
    wanted = np.linalg.solve(np.eye(3) - 0.5 * np.roll(np.eye(3), 1, axis=1), 0.5 * embedding.base_features())
    np.testing.assert_allclose(embedding.vectors, wanted, atol=0.01)


def test_node2vec_walks_follow_p():
    embedding = observe_all(gt.Node2Vec(spaces.Discrete(30), p=0.25), grid(["S" + "." * 28 + "G"]))
    walks = embedding.sample_walks()
    assert (np.abs(np.diff(walks)) == 1).all()
    inner = (walks[:, 1:-1] > 0) & (walks[:, 1:-1] < 29)
    assert (walks[:, 2:] == walks[:, :-2])[inner].mean() == pytest.approx(0.8, abs=0.02)


def test_one_way_edges_islands_and_a_growing_graph():
    embedding = gt.State2Emb(spaces.Box(0, 10**9, (1,), np.int64), dim=4)
    for state in [*range(600), 1000]:  # more states than there are landmarks
        embedding.observe([state], [state + 1])
        if state % 100 == 0:
            embedding.update(20)
    embedding.update(500)
    assert embedding.graph.successors([5]) == {(6,)}
    near, middle, far = embedding.distance([[0]] * 3, [[30], [150], [500]])
    assert near < middle < far
    assert embedding.distance([[1000]], [[1001]]) < embedding.distance([[1000]], [[300]])


def test_frozen_means_fixed_and_unseen_states_stay_apart():
    embedding = gt.State2Emb(spaces.Discrete(9))
    with pytest.raises(ValueError, match="learned nothing"):
        embedding.freeze()
    embedding.observe(0, 1)
    embedding.update(5)
    embedding.freeze()
    before = embedding.to_bytes()
    embedding.observe(1, 2)
    embedding.update(5)
    with pytest.warns(UserWarning, match="never learned state 7"):
        features = embedding.encode([7, 8, 7])
    assert (features[0] == features[2]).all()
    assert (features[0] != features[1]).any()
    assert np.isnan(embedding.distance([0], [7])).all()
    assert embedding.to_bytes() == before


def test_an_mlp_places_states_that_it_never_saw():
    embedding = gt.State2Emb(spaces.Box(0, 40, (1,), np.int64), network="mlp")
    for state in range(0, 40, 2):
        embedding.observe([state], [state + 2])
    embedding.update(300)
    near, far = embedding.distance([[11], [11]], [[12], [30]])
    assert near < far / 3


def test_bad_input():
    space = spaces.Discrete(3)
    for options in ({"dim": 0}, {"objective": "best"}, {"device": "cuda:99"}, {"learning_rate": 0}):
        with pytest.raises(ValueError, match=next(iter(options))):
            gt.State2Emb(space, **options)
    with pytest.raises(ValueError, match="not in the embedding's observation space"):
        gt.State2Emb(space).observe(0, 3)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        gt.State2Emb(spaces.MultiDiscrete([2, 2])).encode([0, 1])
    with pytest.raises(ValueError, match="equally many"):
        gt.State2Emb(space).distance([0], [0, 1])


def test_a_graph_warns_when_nothing_recurs():
    graph = gt.TransitionGraph()
    with pytest.warns(UserWarning, match="nearly every observation"):
        for state in range(10_001):
            graph.observe(state, state + 1)


class Degrees(gt.Embedding):
    def __init__(self, space, power, squash=None):
        super().__init__(space, dim=2)
        self.powers, self.squash, self.fits = (1, power), squash, np.zeros(1)

    def _fit(self, steps):
        self.fits += 1
        return self.graph.adjacency().sum(axis=1)[:, None] ** np.array(self.powers) + self.fits


class Tagged(gt.PVF):
    def __init__(self, space):
        super().__init__(space, dim=3)
        self.tag, self.weight = {"from": "room"}, np.float32(0.5)


@pytest.mark.parametrize(
    "method, attributes",
    [(partial(Degrees, power=3), {"powers": (1, 3), "fits": [2]}), (Tagged, {"tag": {"from": "room"}, "weight": 0.5})],
)
def test_a_users_subclass_is_saved_copied_and_wrapped(method, attributes, tmp_path):
    embedding = trained(grid(), method)
    embedding.save(tmp_path / "e")
    in_model = DQN("MlpPolicy", grid(), policy_kwargs=State2EmbExtractor.policy_kwargs(embedding), buffer_size=9)
    in_model.save(tmp_path / "model")
    copies = [type(embedding).load(tmp_path / "e"), copy.deepcopy(embedding), pickle.loads(pickle.dumps(embedding))]
    copies += [
        gym.make(EmbedObservation(grid(), embedding).spec).embedding,
        get_embedding(DQN.load(tmp_path / "model")),
    ]
    for one in (embedding, *copies):
        one.update()
        assert type(one) is type(embedding)
        assert vars(one).keys() == vars(embedding).keys()
        assert one.to_bytes() == embedding.to_bytes()
        assert {name: getattr(one, name) for name in attributes} == attributes


def test_what_a_file_cannot_hold_is_named(tmp_path):
    embedding = trained(grid(), Degrees, power=2, squash=np.tanh)
    assert copy.deepcopy(embedding).squash is np.tanh
    embedding.save(tmp_path / "e")
    for load, message in ((Degrees.load, "pass it as squash="), (gt.Embedding.load, "open it with Degrees.load")):
        with pytest.raises(ValueError, match=message):
            load(tmp_path / "e")
    assert Degrees.load(tmp_path / "e", squash=np.sin).squash is np.sin
    with pytest.warns(UserWarning, match="holds a Tagged"):
        assert type(gt.PVF.load(trained(grid(), Tagged).to_bytes())) is gt.PVF
    with pytest.raises(ValueError, match="holds a PVF"):
        gt.State2Emb.load(trained(grid(), gt.PVF).to_bytes())


def test_node2vec_names_what_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    with pytest.raises(ImportError, match="Node2Vec needs Gensim"):
        trained(grid(), gt.Node2Vec)


def test_an_mlp_encodes_a_continuous_observation_from_its_own_value():
    space, walk = gym.spaces.Box(0.0, 1.0, (1,)), np.linspace(0, 1, 200, dtype=np.float32)[:, None]
    smooth, binned = (gt.State2Emb(space, 2, network=n, state_key=gt.BinningKey(space, 10)) for n in ("mlp", "table"))
    for embedding in (smooth, binned):
        for step in itertools.pairwise(walk):
            embedding.observe(*step)
        embedding.update(300)
    assert len(np.unique(binned.encode(walk), axis=0)) == 10
    assert (np.diff(smooth.distance(walk[:1].repeat(100, axis=0), walk[:100])) > 0).all()
    np.testing.assert_array_equal(gt.State2Emb.load(smooth.to_bytes()).encode(walk), smooth.encode(walk))


@pytest.mark.parametrize("objective", ["graded", "paper"])
def test_a_tables_steps_in_numpy_are_those_of_pytorch(objective):
    class Plain(gt.State2Emb):
        _descend = NeuralEmbedding._descend

    found = []
    for kind in (gt.State2Emb, Plain):
        embedding = kind(gym.spaces.Discrete(40), objective=objective, batch_size=16, margin=0.3)
        for first in (0, 20):
            for state in range(first, first + 19):
                embedding.observe(state, state + 1)
            embedding.update(15)
        found.append(embedding)
    np.testing.assert_allclose(found[0].vectors, found[1].vectors, atol=1e-4)
    assert found[0].loss == pytest.approx(found[1].loss, rel=1e-4)
