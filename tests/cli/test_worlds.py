import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure
from recordings import Log, assert_same_outcomes, new_world, observed, walk

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.graphs.layout import node_positions
from gym_transfer.plots import plot_plan

ROOMS = "GymTransfer/FourRooms-v0(size=9, start=random)"


def rooms(**options):
    return gym.make("GymTransfer/FourRooms-v0", size=9, start="random", **options)


def test_from_a_data_file_to_a_policy_and_its_picture(run):
    gt.Trajectories.collect(rooms(), 5000).save("data.npz")
    assert json.loads(run("fit", "data.npz", "--out", "world.npz", "--json"))["steps"] == 5000
    arguments = ("--goal", "1,2", "--env", ROOMS, "--out", "plan.npz", "--plot", "plan.png", "--json")
    summary = json.loads(run("plan", "world.npz", *arguments))
    assert summary["covered_states"] == summary["n_states"] - 1
    assert Path("plan.png").stat().st_size > 5000
    assert success_rate(rooms(goal=(1, 2)), gt.QTable.load("plan.npz")) > 0.95
    assert "covered_states" in run("plan", "world.npz", "--plot", "recorded.png")


@pytest.mark.parametrize("suffix", ["npz", "hdf5"])
def test_arrays_under_other_names_and_types_give_the_same_world(run, suffix):
    log = walk(Log(gym.make("FrozenLake-v1", max_episode_steps=9)), 3000)
    names = ("Obs", "ACTIONS", "reward", "terminals", "timeouts", "next_observations")
    arrays = dict(zip(names, (np.float32(column)[:, None] for column in log.columns().values()), strict=True))
    if suffix == "npz":
        np.savez("data.npz", **arrays, qpos=np.zeros(3))
    else:
        with pytest.importorskip("h5py").File("data.hdf5", "w") as file:
            file.update(arrays)
    for more, space in [((), "Discrete(15)"), (("--env", "FrozenLake-v1"), "Discrete(16)")]:  # the goal is never met
        assert space in run("fit", f"data.{suffix}", "--out", "world.npz", *more)
        assert_same_outcomes(gt.WorldModel.load("world.npz"), observed(log, log.steps))


@pytest.mark.slow
def test_continuous_observations_and_minigrid(run):
    gt.Trajectories.collect(gym.make("MountainCar-v0"), 2000).save("car.npz")
    assert "pass --bins" in run("fit", "car.npz", "--out", "world.npz", "--kind", "world")
    run("fit", "car.npz", "--out", "world.npz", "--bins", "10")
    assert "covered_states" in run("plan", "world.npz", "--goal=-0.7,0", "--plot", "car.png")

    name = "MiniGrid-Empty-5x5-v0"
    gt.Trajectories.collect(gym.make(f"minigrid:{name}"), 3000).save("level.npz")
    run("fit", "level.npz", "--out", "world.npz")
    assert "--env" in run("plan", "world.npz", "--goal", "1,3")
    assert "covered_starts: 1" in run("plan", "world.npz", "--goal", "1,3", "--env", name)


def test_bad_input_gets_one_line_and_no_file_is_lost(run):
    gt.Trajectories.collect(rooms(), 50).save("data.npz")
    run("fit", "data.npz", "--out", "world.npz")
    np.savez("bare.npz", observations=[0, 1, 2], actions=[1, 1, 1])
    np.savez("other.npz", x=[1])
    np.savez("twice.npz", obs=[0, 1], states=[0, 1], actions=[0])
    np.savez("objects.npz", observations=np.array([{}, {}]), actions=[0])
    Path("buffer.pkl").write_bytes(b"\x80\x04.")
    Path("cut.npz").write_bytes(Path("data.npz").read_bytes()[:-50])
    for file, message in [
        ("bare.npz", "borders of the episodes"),
        ("other.npz", "holds no observations, but only x"),
        ("twice.npz", "obs and states"),
        ("objects.npz", "observations in objects.npz is no plain array"),
        ("buffer.pkl", "could run code"),
        ("cut.npz", "cut off"),
        ("world.npz", "not 'gym-transfer/trajectories'"),
        ("missing.npz", "No such file"),
    ]:
        assert message in run("fit", file, "--out", "new.npz")
    assert "would overwrite" in run("fit", "data.npz", "--out", "data.npz")
    assert "would overwrite" in run("plan", "world.npz", "--goal", "1", "--out", "world.npz")
    assert "cannot read the goal" in run("plan", "world.npz", "--goal", "top left")
    assert "made for observations" in run("plan", "world.npz", "--goal", "1", "--env", "FrozenLake-v1")
    assert not Path("new.npz").exists()


def test_the_picture_points_along_the_plan():
    env = gym.make("GymTransfer/Grid-v0", layout=["S..", "#.G"], start="random")
    world = new_world(env).fit(gt.Trajectories.collect(env, 500))
    ax = plot_plan(Figure().subplots(), world, world.plan(goal=0), env, goals=[0])
    uncovered, _, arrows, stars = ax.collections
    drawn = dict(zip(map(tuple, arrows.XY.tolist()), np.sign([arrows.U, arrows.V]).T.tolist(), strict=True))
    assert drawn == {(1, 0): [-1, 0], (2, 0): [-1, 0], (1, 1): [0, -1]}
    assert stars.get_offsets().tolist() == [[0, 0]]
    assert uncovered.get_offsets().tolist() == [[2, 1]]


def test_parts_that_no_edge_joins_are_drawn_apart():
    graph = gt.TransitionGraph()
    for state in [*range(9), *range(20, 29), 40]:
        graph.observe(state, state + 1)
    graph.node(50)
    positions = node_positions(graph)
    assert len(np.unique(positions.round(), axis=0)) == 4
    assert len(np.unique(positions.round(3), axis=0)) == 23
