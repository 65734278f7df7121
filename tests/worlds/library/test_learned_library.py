"""Learned worlds in a library."""

import pickle
import warnings

import pytest
from helpers import grid
from learned_worlds import grid_world, new_world, pictured, puck, puck_world, run_episode, seen_at

import gym_transfer as gt

OTHER = ["S.#.", "....", ".#.G"]
THIRD = ["S...", "##..", "...G"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    library = gt.TaskLibrary(folder)
    library.add("ring", grid_world())
    env = pictured(OTHER, start="random")
    library.add("other", new_world(env).fit(gt.Trajectories.collect(env, 4000)), experience=False)
    library.add("puck", puck_world())
    library.add("table", gt.wrappers.MDPExport(grid(["S.G"])).export())
    return folder


def test_a_world_is_recognised_from_one_picture_or_a_few_steps(folder):
    library = gt.TaskLibrary(folder)
    for env, name in ((pictured(), "ring"), (pictured(OTHER), "other"), (puck(), "puck"), (pictured(THIRD), None)):
        assert library.recognize([env.reset(seed=77)[0]]) == name
        assert library.recognize(gt.Trajectories.collect(env, 10, seed=77)) == name
    scores = library.match(gt.Trajectories.collect(pictured(OTHER), 10))
    assert list(scores) == ["other", "ring"]
    assert scores["other"] > scores["ring"] + 20


def test_a_stored_world_plans_and_no_use_changes_the_library(folder):
    library = pickle.loads(pickle.dumps(gt.TaskLibrary(folder)))
    world = library["ring"].world()
    assert run_episode(pictured(goal=(0, 3)), world.plan(goal=seen_at(pictured(), (0, 3))))[0] == 3
    world.new_task()
    assert library["ring"].world().task_number == 0
    with pytest.raises(ValueError, match="without its experience"):
        library["other"].world().fit()


def test_tables_and_learned_worlds_leave_each_other_alone(folder):
    library = gt.TaskLibrary(folder)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [entry.name for entry in library.rank(library["table"].mdp)] == ["table"]
    assert gt.TaskLibrary().recognize([0]) is None
    with pytest.raises(ValueError, match="none of the library's learned worlds takes"):
        library.recognize([[1.0, 2.0]])
    with pytest.raises(TypeError, match="list of observations"):
        library.recognize(3)
    with pytest.raises(ValueError, match="without a table"):
        library.add("both", grid_world(), [[0.0]])
