import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra

import gym_transfer as gt
from gym_transfer.graphs.routes import Routes

NODES = 12


def full_graph(n_nodes):
    graph = gt.TransitionGraph()
    for key in range(n_nodes):
        graph.node(key)
    return graph


@given(seed=st.integers(0, 10**6), directed=st.booleans(), batch=st.sampled_from([1, 3, 20, 3000]))
def test_distances_follow_any_changes_of_the_edges(seed, directed, batch):
    rng, graph, wanted = np.random.default_rng(seed), full_graph(NODES), {}
    routes = Routes(graph, directed, [0, 1])
    for _ in range(max(3, 100 // batch)):
        for _ in range(batch):
            if rng.random() * 30 < len(wanted):
                edge = list(wanted)[rng.integers(len(wanted))]
                graph.unlink(*edge)
                del wanted[edge]
            else:
                edge = tuple(rng.choice(NODES, 2, replace=False).tolist())
                graph.link(*edge)
                wanted[edge] = None
        matrix = np.zeros((NODES, NODES))
        for origin, end in wanted:
            matrix[end, origin] = 1
        hops = dijkstra(matrix, directed, indices=[0, 1], min_only=True)
        assert routes.hops() == {node: hop for node, hop in enumerate(hops) if hop < np.inf}
        assert graph.edges == list(wanted)
    graph.clear_edges()
    assert routes.hops() == {0: 0, 1: 0}


def test_a_withdrawal_is_repaired_where_it_happened(monkeypatch):
    graph = full_graph(1000)
    for node in range(1, 1000):
        graph.link(node, node // 2)
    routes, looked_at = Routes(graph, True, [0]), []
    successors = routes._successors
    monkeypatch.setattr(routes, "_successors", lambda node: looked_at.append(node) or successors(node))
    graph.unlink(999, 499)
    assert len(routes.hops()) == 999
    assert set(looked_at) == {499, 999}
