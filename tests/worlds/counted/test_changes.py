"""Walls that change, and knowledge that is taken back."""

from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from helpers import edges, grid
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from protocols import changes

import gym_transfer as gt
from gym_transfer import plots
from gym_transfer.wrappers import MDPExport, ProgressShaping

OPEN, SHUT = ["S.G", ".#.", "..."], ["S#G", ".#.", "..."]


def cells(rows, **options):
    return grid(rows, observation="cell", **options)


def carried(env, steps=2000, seed=0):
    world = gt.Explorer(env, seed=seed).learn(steps).world
    world.new_task()
    return world


@pytest.mark.parametrize("slip", [0, 0.2])
def test_cells_keep_their_numbers_in_the_export_and_the_plots(slip):
    env = cells(SHUT, slip=slip)
    assert (env.observation_space.n, env.reset(seed=0)[0]) == (9, 0)
    direct, replayed, plain = (MDPExport(x).export() for x in (env, gym.Wrapper(env), grid(SHUT, slip=slip)))
    assert direct.fingerprint == replayed.fingerprint
    assert direct.exact
    assert not direct.live[[1, 2, 4]].any()
    np.testing.assert_allclose(gt.value_iteration(direct)[[0, 2, 3, 5, 6, 7, 8]], gt.value_iteration(plain))
    left, right = plots.plot_matching(*Figure().subplots(1, 2), grid(SHUT), env, gt.ss2_distance(plain, direct))
    np.testing.assert_array_equal(left.images[0].get_array(), right.images[0].get_array())


def test_a_layout_prints_as_its_map_and_is_one():
    layout = grid(rows := ["S.#", "H.G"]).unwrapped.layout
    assert isinstance(layout, gt.Layout)
    assert str(layout) == "\n".join(rows) == str(grid(layout).unwrapped.layout)


@given(
    st.sampled_from(["FourRooms", "MultiRoom", "RandomObstacles"]),
    st.sampled_from(["goal", "walls", "layout"]),
    st.sampled_from([None, "random"]),
    st.integers(0, 10**6),
)
def test_every_task_of_a_sequence_is_solvable_and_changes_as_asked(world, change, start, seed):
    options = {"n_walls": 3, "n_worlds": 3, "size": 10, "start": start} | ({"density": 0.1} if "Obs" in world else {})
    specs = gt.task_sequence(f"GymTransfer/{world}-v0", 5, change, seed, **options)
    assert specs[:2] == gt.task_sequence(f"GymTransfer/{world}-v0", 2, change, seed, **options)
    envs = [gym.make(EnvSpec.from_json(spec.to_json())).unwrapped for spec in specs]
    maps = [env.layout.walls.tobytes() for env in envs]
    assert len(set(maps[:3])) == (1 if change == "goal" else 3)
    assert set(maps[3:]) <= set(maps[:3])
    for before, env in pairwise(envs):
        assert env.observation_space.n == 100
        assert np.isfinite(env.shortest_path)
        assert env.goal != before.goal
        assert change == "layout" or env.start == before.start
    if change == "walls":
        region = [np.isfinite(env.layout.distances(env.task.goals)).sum() for env in envs]
        assert region[1] == region[0] - 3
        assert (envs[1].layout.walls >= envs[0].layout.walls).all()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("FrozenLake-v1", 2), {}, "plain grids"),
        (("GymTransfer/EmptyRoom-v0", 2, "layout"), {}, "only 1 layouts"),
        (("GymTransfer/EmptyRoom-v0", 2, "walls"), {"size": 4}, "room for only"),
        (("GymTransfer/EmptyRoom-v0", 2, "doors"), {}, "change must"),
        (("GymTransfer/EmptyRoom-v0", 0), {}, "n_tasks"),
        (("GymTransfer/Grid-v0", 2), {"layout": ["SG"]}, "no goal far"),
    ],
)
def test_impossible_sequences_are_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        gt.task_sequence(*arguments, **options)


def test_one_bump_withdraws_a_cell_and_entering_it_brings_it_back():
    world = carried(cells(OPEN))
    before = edges(world.graph)
    world.observe(0, 1, 0, 0, False)
    assert edges(world.graph) == {edge for edge in before if 1 not in edge}
    loaded = gt.WorldModel.load(world.to_bytes())
    assert edges(loaded.graph) == edges(world.graph)
    assert loaded.to_mdp().fingerprint == world.to_mdp().fingerprint
    world.observe(2, 0, 0, 1, False)  # so the wall is a thin one
    assert edges(world.graph) == before - {(0, 1), (1, 0)} | {(2, 1)}


def test_an_embedding_follows_its_graph():
    embedding = gt.State2Emb(gym.spaces.Discrete(8), dim=4)
    for state in range(8):
        embedding.observe(state, (state + 1) % 8)
    embedding.update(300)
    ring = embedding.distance([0], [7])
    embedding.graph.unlink(7, 0)
    embedding.graph.link(1, 0)  # as many edges as before
    embedding.update(300)
    assert embedding.distance([0], [7]) > 1.5 * ring


@pytest.mark.parametrize("slip", [0, 0.1])
def test_a_newly_opened_door_is_found(slip):
    old, new = (cells(rows, slip=slip) for rows in (["S.#..", "..#..", "G.#.."], ["S.#..", ".....", "..#.G"]))
    agent = gt.Explorer(new, carried(old)).learn(600)
    assert agent.total_reward > 0
    assert (6, 7) in edges(agent.world.graph)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_slip_is_no_change(seed):
    old, new = (gym.make("GymTransfer/FourRooms-v0", size=9, slip=0.2, start="random", task_seed=n) for n in (1, 2))
    world = carried(old, 4000, seed)
    shaped = [ProgressShaping(new, knowledge) for knowledge in (world, world.graph)]
    env = ProgressShaping(shaped[0], world.graph)
    gt.Explorer(env, world, seed=seed).learn(4000)
    assert [x.graph.withdrawals for x in (world, env, shaped[0])] == [0, 0, 0]


def test_a_wall_is_told_from_slip():
    world = carried(cells(OPEN, slip=0.1))
    agent = gt.Explorer(cells(SHUT, slip=0.1), world).learn(600)
    assert (0, 1) not in edges(world.graph)
    assert agent.q[0].argmax() == 3


@pytest.mark.parametrize("with_actions", [True, False])
def test_shaping_stops_leading_into_a_new_wall(with_actions):
    world = carried(cells(OPEN))
    env = ProgressShaping(cells(SHUT), world if with_actions else world.graph, scale=1, goal=2)
    env.reset(seed=0)
    assert [env.step(action)[1] for action in (3, 2)] == [-1, 1]  # the old way is the shorter
    for action in [1] if with_actions else [1, 2, 0] * 20:
        env.step(action)
    assert [env.step(action)[1] for action in (3, 2)] == [1, -1]
    assert (0, 1) in edges(world.graph)  # shaping has its own copy


@pytest.mark.parametrize("case", changes.CASES[1:3])
def test_a_carried_world_pays_after_a_change(case):
    runs = [changes.after_a_change(case, 0.0, seed) for seed in range(3)]
    assert sum(run["carried"] for run in runs) < sum(run["nothing carried"] for run in runs) / 1.3


def test_no_slip_leads_through_a_closed_door():
    world = carried(cells(OPEN, slip=0.3), 4000)
    for _ in range(30):
        world.observe(0, 1, 0, 0, False)
    assert not world.to_mdp().to_arrays().P[[0, 2], :, 1].any()
